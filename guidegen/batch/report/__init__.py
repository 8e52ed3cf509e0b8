"""The report: one self-contained HTML page for checking extracted values against their texts."""

from guidegen.batch.report.page import check_report, write_report

__all__ = ["check_report", "write_report"]

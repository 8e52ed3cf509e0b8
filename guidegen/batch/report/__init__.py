"""A page for checking extracted values against their sources. It is one file that loads nothing."""

from guidegen.batch.report.page import check_report, write_report

__all__ = ["check_report", "write_report"]

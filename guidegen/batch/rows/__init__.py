"""Rows from files as people save them. A file is read rightly, or a message says why it is not."""

from guidegen.batch.rows.row import FileFormat, ReadOptions, Row, column_key
from guidegen.batch.rows.table import Table

__all__ = ["FileFormat", "ReadOptions", "Row", "Table", "column_key"]

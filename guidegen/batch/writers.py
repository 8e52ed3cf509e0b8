"""The bytes of an output file. The same row and line always give the same bytes."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from guidegen.batch.row_results import RowResult
from guidegen.batch.rows import Row, Table, column_key

# JSON allows these bare, but some readers end a line at them, and terminals obey them.
_UNSAFE_IN_A_LINE = re.compile("[\x7f-\x9f\u2028\u2029]")
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f]*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)*([eE][-+]?[0-9]+)?")


class Writer(Protocol):
    @property
    def header(self) -> bytes: ...

    def render(self, row: Row, result: RowResult) -> bytes: ...


@dataclass(frozen=True, slots=True)
class ResultColumns:
    """How lines spread over columns: each of `fields` is a key of `line[key]`."""

    key: str
    fields: Sequence[str]
    has_rest: bool
    """Whether `line[key]` can hold more than the fields. That goes into one column, as JSON."""
    extras: Sequence[str]


class JsonLinesWriter:
    header = b""

    def render(self, row: Row, result: RowResult) -> bytes:
        text = json.dumps(result, ensure_ascii=False)
        return _encoded(_UNSAFE_IN_A_LINE.sub(lambda c: f"\\u{ord(c[0]):04x}", text) + "\n")


class CsvWriter:
    """The input's columns, then the results. With a BOM, Excel reads it as UTF-8."""

    def __init__(self, table: Table, columns: ResultColumns, separator: str, *, bom: bool) -> None:
        self._columns = columns
        self._separator = separator
        self._has_files = table.has_many_files
        self._inputs = list(table.columns)
        results = [*columns.fields, *[columns.key] * columns.has_rest, *columns.extras, "error"]
        names = _apart(["file"] * self._has_files + results, self._inputs)
        front = self._has_files
        self.header = codecs.BOM_UTF8 * bom + self._record(
            [*names[:front], *self._inputs, *names[front:]]
        )

    def render(self, row: Row, result: RowResult) -> bytes:
        columns = self._columns
        rest = result.get(columns.key)
        fields = [None] * len(columns.fields)
        if columns.fields and isinstance(rest, dict):
            fields = [rest.get(name) for name in columns.fields]
            rest = {name: v for name, v in rest.items() if name not in columns.fields} or None
        known = result | _least_sure(result)
        return self._record(
            [
                *[row.file] * self._has_files,
                *map(row.cells.get, self._inputs),
                *fields,
                *[rest] * columns.has_rest,
                *map(known.get, [*columns.extras, "error"]),
            ]
        )

    def _record(self, values: Iterable[Any]) -> bytes:
        text = io.StringIO()
        # Quotes keep a cell whole in a spreadsheet that splits on another separator.
        writer = csv.writer(text, delimiter=self._separator, quoting=csv.QUOTE_ALL)
        writer.writerow(map(_cell, values))
        return _encoded(text.getvalue())


def _cell(value: Any) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def _least_sure(result: RowResult) -> dict[str, Any]:
    scores = [
        (0.0 if field.get("filled") else field["confidence"], pointer)
        for pointer, field in result.get("fields", {}).items()
        if field.get("filled") or field.get("confidence") is not None
    ]
    if not scores:
        return {}
    confidence, pointer = min(scores)
    return {"least_sure": pointer.removeprefix("/"), "confidence": round(confidence, 3)}


def _apart(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """`names`, changed where they would be mistaken for an input column or for each other."""
    keys, apart = set(map(column_key, taken)), []
    for name in names:
        unique, number = name, 1
        while column_key(unique) in keys:
            number += 1
            unique = f"{name[:190]}_{number}"
        keys.add(column_key(unique))
        apart.append(unique)
    return apart


def _encoded(text: str) -> bytes:
    """Half of a surrogate pair, which JSON input can hold, is written as its JSON escape."""
    return text.encode(errors="backslashreplace")

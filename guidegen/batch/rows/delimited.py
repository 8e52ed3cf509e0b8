"""CSV and its kin. The separator is the one under which the wanted columns appear."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from guidegen.batch.rows.grid import (
    HEAD_LINES,
    GridLine,
    find_header,
    fits,
    likely_columns,
    rows_below,
)
from guidegen.batch.rows.row import ReadOptions, Row
from guidegen.errors import InputError

_SEPARATORS = (",", ";", "\t", "|")
_NONE = "\udfff"  # The separator of a single column: no decoded text holds it.
_LONGEST_CELL = 2**31 - 1
_LONGEST_NAME = 40


def read_delimited(text: TextIO, name: str, read_options: ReadOptions) -> Iterator[Row]:
    heads = _heads(text)
    headers = {sep: line for sep in heads if (line := find_header(heads[sep], read_options))}
    if not headers:
        columns = max(map(likely_columns, heads.values()), key=len)
        raise read_options.missing_from(columns).at(name)

    def merit(separator: str) -> tuple[int, ...]:
        header = headers[separator]
        is_table = header.width > 1 and fits(header, heads[separator])
        count = read_options.count_in(header.cells)
        return count, is_table, -header.number, len(header.cells), separator == _NONE

    separator = max(headers, key=merit)
    is_quoted = _is_quoted(text, separator)
    if not is_quoted:
        read_options.note(f"{name}: took quotes as plain text, as they do not enclose whole cells.")
    head = list(islice(_lines(text, separator, is_quoted), HEAD_LINES))
    header = find_header(head, read_options)
    if header is None:
        broken = next(line for line in _lines(text, separator) if line.error)
        raise InputError(broken.error).at(f"{name}:{broken.number}")
    lines = _whole(_lines(text, separator, is_quoted), name)
    yield from rows_below(header, head, lines, name, read_options)


def looks_delimited(text: TextIO, read_options: ReadOptions, *, needs_names: bool) -> bool:
    """Whether this is a table and not prose, for a file whose name does not say."""
    for head in _heads(text).values():
        lines = [line for line in head if line.width]
        if len(lines) < 2:
            continue
        length, count = Counter(len(line.cells) for line in lines).most_common(1)[0]
        first = next(line for line in lines if len(line.cells) == length)
        has_names = read_options.count_in(first.cells) > 0
        is_even = length > 1 and count >= max(2, 0.6 * len(lines))
        if is_even and (has_names or not needs_names) and all(map(_could_be_name, first.cells)):
            return True
        if length == 1 and has_names and first is lines[0]:
            return True
    return False


def _is_quoted(text: TextIO, separator: str) -> bool:
    """Where text seldom holds the separator, many programs write cells as they are."""
    if separator in ",;" or not any(line.error for line in _lines(text, separator)):
        return True
    return any("\n" in cell for line in _lines(text, separator) for cell in line.cells)


def _could_be_name(cell: str) -> bool:
    return len(cell) <= _LONGEST_NAME and not cell.endswith((".", "!"))


def _heads(text: TextIO) -> dict[str, list[GridLine]]:
    """The first lines, as each separator would cut them. Excel's `sep=` line names its own."""
    text.seek(0)
    declared = re.fullmatch(r'"?sep=([^"\s]|\t)"?\n', text.readline(10))
    separators = (declared[1],) if declared else (*_SEPARATORS, _NONE)
    return {sep: list(islice(_lines(text, sep), HEAD_LINES)) for sep in separators}


class _Swallowed(GridLine):
    """A line whose open quote ran on into those below it."""


def _lines(text: TextIO, separator: str, is_quoted: bool = True) -> Iterator[GridLine]:
    text.seek(0)
    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(
        text,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        number = reader.line_num + 1
        try:
            yield GridLine(number, [cell.strip() for cell in next(reader)])
        except StopIteration:
            return
        except csv.Error:
            kind = GridLine if reader.line_num == number else _Swallowed
            yield kind(
                number,
                [],
                "A cell starts with a quote, and does not end with one. "
                'Put quotes around the whole cell, and double those inside it: "a ""b"" c".',
            )


def _whole(lines: Iterator[GridLine], name: str) -> Iterator[GridLine]:
    """Stop at a fault that leaves it unknown where the next row starts."""
    for line in lines:
        if isinstance(line, _Swallowed):
            raise InputError(line.error).at(f"{name}:{line.number}")
        yield line

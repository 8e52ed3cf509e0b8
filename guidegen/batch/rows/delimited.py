"""Reading CSV, TSV and the like. The separator is the one that reveals the wanted columns."""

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
    fits_lines_below,
    likely_columns,
    rows_below,
)
from guidegen.batch.rows.row import ReadOptions, Row
from guidegen.errors import InputError

_SEPARATORS = (",", ";", "\t", "|")
_NO_SEPARATOR = "\udfff"  # For a file with one column: no decoded text holds this character.
_LONGEST_CELL = 2**31 - 1
_LONGEST_NAME = 40


def read_delimited(text: TextIO, name: str, read_options: ReadOptions) -> Iterator[Row]:
    """Yield the rows of a delimited file, after detecting its separator, quoting and header."""
    heads = _heads_by_separator(text)
    headers = {sep: line for sep in heads if (line := find_header(heads[sep], read_options))}
    if not headers:
        columns = max(map(likely_columns, heads.values()), key=len)
        raise read_options.missing_from(columns).at(name)

    def rank(separator: str) -> tuple[int, ...]:
        header = headers[separator]
        is_table = header.width > 1 and fits_lines_below(header, heads[separator])
        count = read_options.count_in(header.cells)
        return count, is_table, -header.number, len(header.cells), separator == _NO_SEPARATOR

    separator = max(headers, key=rank)
    is_quoted = _is_quoted(text, separator)
    if not is_quoted:
        read_options.note(f"{name}: took quotes as plain text, as they do not enclose whole cells.")
    head = list(islice(_parse_lines(text, separator, is_quoted), HEAD_LINES))
    header = find_header(head, read_options)
    if header is None:
        broken = next(line for line in _parse_lines(text, separator) if line.error)
        raise InputError(broken.error).at(f"{name}:{broken.number}")
    lines = _refuse_runaway_quotes(_parse_lines(text, separator, is_quoted), name)
    yield from rows_below(header, head, lines, name, read_options)


def looks_delimited(text: TextIO, read_options: ReadOptions, *, needs_names: bool) -> bool:
    """Return whether this is a table and not prose, for a file whose name does not say.

    With `needs_names`, it counts as a table only if its header has a wanted column.
    """
    for head in _heads_by_separator(text).values():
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
    """Return whether quotes in this file enclose cells, or are only characters of the text.

    With a separator that text seldom holds, such as a tab, many programs never quote a cell.
    """
    if separator in ",;" or not any(line.error for line in _parse_lines(text, separator)):
        return True
    return any("\n" in cell for line in _parse_lines(text, separator) for cell in line.cells)


def _could_be_name(cell: str) -> bool:
    return len(cell) <= _LONGEST_NAME and not cell.endswith((".", "!"))


def _heads_by_separator(text: TextIO) -> dict[str, list[GridLine]]:
    """Return the first lines as each separator splits them. Excel's `sep=` line names the one."""
    text.seek(0)
    declared = re.fullmatch(r'"?sep=([^"\s]|\t)"?\n', text.readline(10))
    separators = (declared[1],) if declared else (*_SEPARATORS, _NO_SEPARATOR)
    return {sep: list(islice(_parse_lines(text, sep), HEAD_LINES)) for sep in separators}


class _RunawayQuote(GridLine):
    """A line with an unclosed quote, which made the parser consume the lines below it."""


def _parse_lines(text: TextIO, separator: str, is_quoted: bool = True) -> Iterator[GridLine]:
    """Yield the file's lines from its start. One that cannot be parsed has an `error`."""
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
            kind = GridLine if reader.line_num == number else _RunawayQuote
            yield kind(
                number,
                [],
                "A cell starts with a quote, and does not end with one. "
                'Put quotes around the whole cell, and double those inside it: "a ""b"" c".',
            )


def _refuse_runaway_quotes(lines: Iterator[GridLine], name: str) -> Iterator[GridLine]:
    """Pass the lines on, but raise at a runaway quote: the next row's start is then unknown."""
    for line in lines:
        if isinstance(line, _RunawayQuote):
            raise InputError(line.error).at(f"{name}:{line.number}")
        yield line

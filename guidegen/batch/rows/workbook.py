"""Reading Excel workbooks. Each cell becomes the text that a CSV file would hold for it."""

import datetime
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import IO, Any

from guidegen.batch.rows.grid import HEAD_LINES, GridLine, find_header, likely_columns, rows_below
from guidegen.batch.rows.row import ReadOptions, Row
from guidegen.errors import GuidegenError, InputError, describe, suggest


def read_workbook(file: IO[bytes], name: str, read_options: ReadOptions) -> Iterator[Row]:
    """Yield the rows of the sheet that `--sheet` names, or of the only one with a wanted column."""
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # All are about formatting.
            with closing(load_workbook(file, read_only=True, data_only=True)) as book:
                yield from _read_sheet(book.worksheets, name, read_options)
    except GuidegenError as error:
        raise error.at(name) from None
    except Exception as error:  # A damaged archive fails in zipfile, zlib, the XML parser or here.
        raise InputError(
            f"This cannot be read as an xlsx workbook ({describe(error)}). "
            "Save it again as xlsx or CSV."
        ).at(name) from None


def _read_sheet(sheets: list[Any], name: str, read_options: ReadOptions) -> Iterator[Row]:
    heads = {sheet: _head(sheet) for sheet in _sheets_to_search(sheets, read_options.sheet)}
    headers = {s: line for s, head in heads.items() if (line := find_header(head, read_options))}
    if not headers:
        raise read_options.missing_from(
            max(map(likely_columns, heads.values()), key=len, default=[])
        )
    if len(headers) > 1:
        titles = " and ".join(f'"{sheet.title}"' for sheet in headers)
        raise InputError(f"The sheets {titles} each have such rows. Choose one with --sheet.")
    ((sheet, header),) = headers.items()
    # A sheet has no separators to miscount: a cell beyond the header is in a column with no name.
    width = max(line.width for line in _lines(sheet))
    head = [_with_width(line, width) for line in heads[sheet]]
    lines = (_with_width(line, width) for line in _lines(sheet))
    yield from rows_below(
        _with_width(header, width), head, lines, f"{name}[{sheet.title}]", read_options
    )


def _head(sheet: Any) -> list[GridLine]:
    head = list(islice(_lines(sheet), HEAD_LINES))
    width = max((line.width for line in head), default=0)
    return [_with_width(line, width) for line in head]


def _with_width(line: GridLine, width: int) -> GridLine:
    """Return the line, padded or cut to `width` cells."""
    return GridLine(line.number, (line.cells + [""] * width)[:width])


def _sheets_to_search(sheets: list[Any], title: str | None) -> list[Any]:
    """Return the sheet with this title, or every visible sheet if there is no title."""
    if title is None:
        return [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if named := [sheet for sheet in sheets if sheet.title.casefold() == title.casefold()]:
        return named
    titles = [sheet.title for sheet in sheets]
    raise InputError(
        f'There is no sheet "{title}".{suggest(title, titles)} There are: {", ".join(titles)}.'
    )


def _lines(sheet: Any) -> Iterator[GridLine]:
    sheet.reset_dimensions()  # Some programs state too small a size, which would hide rows.
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        yield GridLine(number, [_text(cell) for cell in cells])


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    match cell.value:
        case None:
            return ""
        case bool(flag):
            return "TRUE" if flag else "FALSE"
        case int(number) if set(cell.number_format) == {"0"}:  # Postcodes keep their zeros.
            return f"{number:0{len(cell.number_format)}d}"
        case float(number):
            return f"{number:.15g}"  # Excel keeps 15 digits.
        case datetime.datetime() as moment:
            return moment.isoformat(" ").removesuffix(" 00:00:00")
        case str(text):
            return unescape(text).replace("\r\n", "\n").replace("\r", "\n").strip()
        case other:
            return str(other)

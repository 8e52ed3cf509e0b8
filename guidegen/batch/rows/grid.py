"""Turning the lines of a CSV file or a sheet into rows: finding the header, and naming cells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from guidegen.batch.rows.row import ReadOptions, Row
from guidegen.errors import InputError
from guidegen.records.column_names import column_key

HEAD_LINES = 100
"""The header is looked for among this many lines."""


@dataclass(frozen=True, slots=True)
class GridLine:
    """The cells of one line of a CSV file or a sheet, before it is known which is the header."""

    number: int
    cells: list[str]
    error: str | None = None

    @property
    def width(self) -> int:
        """The number of cells up to the last one that is not empty."""
        return max((n for n, cell in enumerate(self.cells, start=1) if cell), default=0)


def find_header(head: Sequence[GridLine], read_options: ReadOptions) -> GridLine | None:
    """Return the first line that has the most of the wanted names, or None if there is none.

    A line of data that only happens to hold such a name is not taken.
    """
    named = [line for line in head if read_options.count_in(line.cells)]
    if not named:
        return None
    header = max(
        named, key=lambda line: (read_options.count_in(line.cells), fits_lines_below(line, head))
    )
    above = takewhile(lambda line: line.width, reversed(head[: head.index(header)]))
    # A title or a row of group names above a header has gaps. A full line is the real header.
    if header.width > 1 and any(all(up.cells[1:]) and up.width >= header.width for up in above):
        return None
    return header


def fits_lines_below(header: GridLine, head: Sequence[GridLine]) -> bool:
    """Return whether most lines below have a cell for each header name, and no text beyond."""
    below = [line for line in head if line.width and line.number > header.number]
    fitting = [line for line in below if line.width <= header.width <= len(line.cells)]
    return 2 * len(fitting) > len(below)


def likely_columns(head: Sequence[GridLine]) -> list[str]:
    """Return the names that a person would take for the header, for an error message."""
    widths = Counter(line.width for line in head if line.width)
    usual = widths.most_common(1)[0][0] if widths else 0
    return next(([c for c in line.cells if c] for line in head if line.width >= usual), [])


def rows_below(
    header: GridLine,
    head: Sequence[GridLine],
    lines: Iterable[GridLine],
    name: str,
    read_options: ReadOptions,
) -> Iterator[Row]:
    """Yield the rows below `header`. `lines` starts at the top of the file, as `head` does."""
    columns = _column_names(header, name, read_options)
    if any(line.width and line.number < header.number for line in head):
        read_options.note(
            f"{name}:{header.number}: took this as the header, and left out what is above."
        )
    # Some programs end every row, but not the header, with a separator.
    lengths = Counter(
        len(line.cells) for line in head if line.width and line.number > header.number
    )
    longest = max(len(columns), lengths.most_common(1)[0][0] if lengths else 0)
    was_short = False
    for line in lines:
        place = f"{name}:{line.number}"
        if line.number <= header.number or not (line.width or line.error):
            continue
        if header.width > 1 and line.cells == header.cells:
            read_options.note(f"{place}: left out a repeat of the header.")
            continue
        if len(line.cells) < header.width and not line.error and not was_short:
            was_short = True
            read_options.note(
                f"{place}: fewer cells than the header has. The rest are taken as empty."
            )
        padded = line.cells + [""] * (len(columns) - len(line.cells))
        named = zip(columns, header.cells, padded, strict=False)
        cells = {column: cell for column, title, cell in named if title or cell}
        error = line.error
        if line.width > len(columns) or len(line.cells) > longest:
            error = (
                f"The row has {len(line.cells)} cells, and the header {len(columns)}. "
                "Put quotes around text that holds the separator."
            )
        yield Row(place, cells, error)


def _column_names(header: GridLine, name: str, read_options: ReadOptions) -> list[str]:
    """Return a unique name for every column, including those with no title or a repeated one."""
    names: dict[str, None] = {}
    for number, title in enumerate(header.cells, start=1):
        if title in names and column_key(title) in map(column_key, read_options.names):
            raise InputError(f'Two columns are named "{title}". Rename one.').at(
                f"{name}:{header.number}"
            )
        unique = title or f"column {number}"
        while unique in names:
            unique = f"{unique} (column {number})"
        names[unique] = None
    return list(names)

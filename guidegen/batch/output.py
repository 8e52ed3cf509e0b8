"""Where a job's rows go, and how a job goes on after it was stopped.

A row is added to the journal first, and then to the output. So the output is always the start of
what the journal renders to, and resuming is writing the rest. Anything else is not ours to change.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Self

from guidegen.batch.journal import Identity, Journal, write_all, writing
from guidegen.batch.lines import Line, Tally
from guidegen.batch.rows import Row, Table
from guidegen.batch.writers import Writer
from guidegen.errors import InputError

_OR_OVERWRITE = "Write to another file, or start again with --overwrite."


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.resume")


def holds_data(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device, which cannot be read back. `/dev/stdout` counts as one."""
    is_descriptor = path.parent in (Path("/dev"), Path("/dev/fd"))
    return is_descriptor or (path.exists() and not path.is_file())


class Output:
    """The file at `path`, or standard output. Nothing is changed there before `begin`."""

    def __init__(self, path: Path | None, table: Table, writer: Writer) -> None:
        self.tally = Tally()
        self._path = path
        self._resumable = path if path and not is_stream(path) else None
        self._table = table
        self._writer = writer
        self._is_resumed = False
        self._file: IO[bytes] = sys.stdout.buffer
        self._open = ExitStack()
        self._journal = Journal(journal_path(self._resumable) if self._resumable else None)
        self._open.callback(self._journal.close)

    @property
    def can_resume(self) -> bool:
        return self._resumable is not None

    def resume(self, identity: Identity, overwrite: bool) -> None:
        """Take up what an earlier run of this job wrote. Raise if the file holds anything else.

        Whoever deletes the file, or asks to overwrite it, wants new results. Even then this job's
        unfinished work is kept, so that the same command always goes on.
        """
        if not (path := self._resumable):
            return
        may_replace = overwrite or not holds_data(path)
        try:
            tally = self._earlier(path, identity)
        except InputError:
            if may_replace:
                return
            raise
        if not may_replace or 0 < tally.rows < len(self._table):
            self._is_resumed, self.tally = True, tally

    def begin(self, identity: Identity) -> None:
        """Get ready for new rows. Loading a model may have updated it, so it is checked again."""
        if self._is_resumed:
            self._refuse(self._journal.changes(identity) or [])
        written = 0
        if self._path:
            with writing(self._path):
                appends = self._is_resumed or not self._resumable
                self._file = self._open.enter_context(self._path.open("ab" if appends else "wb", 0))
                written = self._file.tell() if self._is_resumed else 0
        if self._is_resumed:
            self._journal.drop_torn_line()
        else:
            self._journal.restart(identity)
        for data in self._rendered():
            self._write(data[written:])
            written = max(written - len(data), 0)

    def add(self, row: Row, line: Line) -> None:
        self._journal.append(line)
        self._write(self._writer.render(row, line))
        self.tally.add(line)

    def __iter__(self) -> Iterator[tuple[Row, Line]]:
        """The rows that are done, each with its line."""
        return zip(self._table, self._journal.lines(), strict=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def _earlier(self, path: Path, identity: Identity) -> Tally:
        changes = self._journal.changes(identity)
        if changes is None:
            raise InputError(f"The file exists already. {_OR_OVERWRITE}").at(str(path))
        self._refuse(changes)
        if path.exists():
            self._compare(path)
        tally = Tally()
        for line in self._journal.lines():
            tally.add(line)
        return tally

    def _rendered(self) -> Iterator[bytes]:
        return chain([self._writer.header], (self._writer.render(*pair) for pair in self))

    def _write(self, data: bytes) -> None:
        with writing(self._path or "<stdout>"):
            write_all(self._file, data)

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            raise InputError(
                f"These results cannot be continued, as the {' and the '.join(changes)} changed. "
                f"{_OR_OVERWRITE}"
            ).at(str(self._path))

    def _compare(self, path: Path) -> None:
        with writing(path), path.open("rb") as file:
            is_ours = all(data.startswith(file.read(len(data))) for data in self._rendered())
            if not is_ours or file.read(1):
                raise InputError(
                    "The file was changed after it was written. Move it away and run the same "
                    "command, which writes it again, or replace it with --overwrite."
                ).at(str(path))

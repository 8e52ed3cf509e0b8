"""A job's output file and its journal, kept in step so that the job can be resumed.

The rule is that the output is always a prefix of what the journal's whole lines render to. These
are the writes, in order, with what the next run does if the process dies during each:

1. `begin` of a new job empties the output. An empty output may be replaced, so the next run starts
   from row 0, or else continues the old journal if that is this same job's and is unfinished.
2. It empties the journal and writes the identity. Without a whole first line the journal counts as
   empty, and the next run starts from row 0.
3. It writes the output's header, if the format has one. The next run writes the missing bytes.
4. `add` appends a row's result to the journal. The next run drops the torn line, and runs that row
   again. A row is done once its line, with the newline, is in the journal.
5. It appends the rendered row to the output. The next run renders the row from the journal, and
   writes the missing bytes.

`begin` of a resumed job drops the torn line and then completes the output, which are both safe to
repeat. Writes are unbuffered, so they survive a kill, but they are not synced to the disk. An
output that breaks the rule, after an edit or a power cut, is refused and left as it is.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO

from guidegen.batch.file_io import holds_data, is_stream, write_all, writing
from guidegen.batch.identity import Identity
from guidegen.batch.journal import Journal
from guidegen.batch.row_results import RowCounts, RowResult
from guidegen.batch.rows import Row, Table
from guidegen.batch.writers import Writer
from guidegen.errors import InputError

_OR_OVERWRITE = "Write to another file, or start again with --overwrite."


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.resume")


class JobOutput:
    """Writes a job's rows to the file at `path`, or to standard output if that is None.

    Call `resume`, which only reads, then `begin`, then `add` for each row, and then `close`.
    Standard output, a pipe or a device cannot be resumed, and gets a temporary journal, from which
    the report is made.
    """

    def __init__(self, path: Path | None, table: Table, writer: Writer) -> None:
        self.counts = RowCounts()
        """The rows that are done, by this run and by earlier ones."""
        self._path = path
        self._resumable_path = resumable = path if path and not is_stream(path) else None
        self._table = table
        self._writer = writer
        self._is_resumed = False
        self._file: IO[bytes] = sys.stdout.buffer
        self._open_files = ExitStack()
        self._journal = Journal(journal_path(resumable) if resumable else None)
        self._open_files.callback(self._journal.close)

    @property
    def can_resume(self) -> bool:
        return self._resumable_path is not None

    def resume(self, identity: Identity, overwrite: bool, wanted: int) -> None:
        """Decide whether to continue what an earlier run wrote, and count its rows.

        If this same job has fewer than `wanted` rows and its files are intact, it is continued,
        even with `--overwrite` or a deleted output. So repeating a stopped command never loses its
        work. To restart such a job, delete its journal, `FILE.resume`, along with the output.

        In every other case, `--overwrite` or an empty or missing output starts from the first row.

        Raises:
            InputError: The output is not this job's, or was edited, and may not be replaced.
        """
        if not (path := self._resumable_path):
            return
        may_replace = overwrite or not holds_data(path)
        try:
            counts = self._check_earlier_run(path, identity)
        except InputError:
            if may_replace:
                return
            raise
        is_unfinished = 0 < counts.rows < wanted
        if is_unfinished or not may_replace:
            self._is_resumed, self.counts = True, counts

    def begin(self, identity: Identity) -> None:
        """Make both files ready for new rows: start them afresh, or repair those being resumed.

        The identity is checked again, since loading the model may have fetched a newer commit.
        """
        if self._is_resumed:
            self._refuse_changes(self._journal.changes(identity) or [])
        to_skip = 0  # The bytes that the output holds already.
        if self._path:
            with writing(self._path):
                mode = "ab" if self._is_resumed or not self.can_resume else "wb"
                self._file = self._open_files.enter_context(self._path.open(mode, buffering=0))
                to_skip = self._file.tell() if self._is_resumed else 0
        if self._is_resumed:
            self._journal.drop_torn_line()
        else:
            self._journal.restart(identity)
        for data in self._render_journal():
            self._write(data[to_skip:])
            to_skip = max(to_skip - len(data), 0)

    def add(self, row: Row, result: RowResult) -> None:
        """Write the next row's result: to the journal first, and then to the output."""
        self._journal.append(result)
        self._write(self._writer.render(row, result))
        self.counts.add(result)

    def __iter__(self) -> Iterator[tuple[Row, RowResult]]:
        """Yield each row that is done, with its result from the journal."""
        return zip(self._table, self._journal.lines(), strict=False)

    def close(self) -> None:
        self._open_files.close()

    def _check_earlier_run(self, path: Path, identity: Identity) -> RowCounts:
        """Return the counts of the journal's rows, or raise if they cannot be continued."""
        changes = self._journal.changes(identity)
        if changes is None:
            raise InputError(f"The file exists already. {_OR_OVERWRITE}").at(str(path))
        self._refuse_changes(changes)
        if path.exists():
            self._check_is_prefix(path)
        counts = RowCounts()
        for result in self._journal.lines():
            counts.add(result)
        return counts

    def _render_journal(self) -> Iterator[bytes]:
        """Yield the bytes that the output should hold: the header, and then each finished row."""
        return chain([self._writer.header], (self._writer.render(*pair) for pair in self))

    def _write(self, data: bytes) -> None:
        with writing(self._path or "<stdout>"):
            write_all(self._file, data)

    def _refuse_changes(self, changes: list[str]) -> None:
        if changes:
            raise InputError(
                f"These results cannot be continued, as the {' and the '.join(changes)} changed. "
                f"{_OR_OVERWRITE}"
            ).at(str(self._path))

    def _check_is_prefix(self, path: Path) -> None:
        """Raise unless the output is a prefix of what the journal renders to."""
        with writing(path), path.open("rb") as file:
            matches = all(data.startswith(file.read(len(data))) for data in self._render_journal())
            if not matches or file.read(1):
                raise InputError(
                    "The file was changed after it was written. Move it away and run the same "
                    "command, which writes it again, or replace it with --overwrite."
                ).at(str(path))

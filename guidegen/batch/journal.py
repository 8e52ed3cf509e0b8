"""The journal from which a job is resumed: its identity, and then each finished row's result.

It is a JSON Lines file:

    {"guidegen_resume_format": 1, "job": {"input": "9f2c...", "schema": "41d0...", ...}}
    {"row": 0, "value": {"word": "apple"}, ...}
    {"row": 1, "error": "rows.csv:3: ..."}

The first line has a digest of each part of the identity, so that a refusal can say which part
changed. The rows follow from 0 without a gap, so their count is the number of the next row to run.
The file is only appended to, so a crash can leave only its last line torn, which means without its
newline. Every reader here ignores such a line. `output` says when each line is written.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from guidegen.batch.file_io import write_all, writing
from guidegen.batch.identity import Identity, digest
from guidegen.errors import InputError

FORMAT = 1
_FORMAT_KEY = "guidegen_resume_format"

JournalLine = dict[str, Any]


class Journal:
    """An open journal. It is locked, so that only one process at a time can use it.

    Opening it creates the file if there is none. With no `path`, the file is a temporary one.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._place = str(path or tempfile.gettempdir())
        with writing(self._place):
            self._file: IO[bytes] = (
                path.open("a+b", buffering=0) if path else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            )
        if not _lock(self._file):
            self._file.close()
            raise InputError("Another run is writing these results. Wait for it, or stop it.").at(
                self._place
            )

    def changes(self, identity: Identity) -> list[str] | None:
        """Return the names of the parts of `identity` that differ from the stored identity.

        The list is empty for the same job. None means that no identity is stored.
        """
        first = next(self._whole_lines(), None)
        if first is None:
            return None
        header = self._parse(first, 1)
        version = header.get(_FORMAT_KEY)
        if version != FORMAT or not isinstance(header.get("job"), dict):
            raise InputError(
                f"This has the resume format {version}, and this guidegen reads {FORMAT}. "
                "Finish with the version that began, or start again with --overwrite."
            ).at(self._place)
        return [
            part for part, value in identity.items() if header["job"].get(part) != digest(value)
        ]

    def lines(self) -> Iterator[JournalLine]:
        """Yield the lines after the identity. Raise InputError at one that is damaged."""
        stored = self._whole_lines()
        next(stored, None)
        for number, text in enumerate(stored):
            line = self._parse(text, number + 2)
            if line.get("row") != number:
                raise self._damaged(number + 2)
            yield line

    def restart(self, identity: Identity) -> None:
        """Empty the journal, and write the identity of a job that starts from row 0."""
        with writing(self._place):
            self._file.truncate(0)
            self._file.seek(0)
        self.append({_FORMAT_KEY: FORMAT, "job": {part: digest(v) for part, v in identity.items()}})

    def drop_torn_line(self) -> None:
        """Cut off a last line that a crash left unfinished, so that the next can be appended."""
        end = sum(map(len, self._whole_lines()))
        with writing(self._place):
            self._file.truncate(end)

    def append(self, line: JournalLine) -> None:
        """Write one line. It has reached the operating system when this returns."""
        with writing(self._place):
            write_all(self._file, json.dumps(line).encode() + b"\n")

    def close(self) -> None:
        """Release the lock. A journal to which nothing was ever written is deleted."""
        is_unused = self._file.seek(0, 2) == 0
        self._file.close()
        if self.path and is_unused:
            self.path.unlink(missing_ok=True)

    def _whole_lines(self) -> Iterator[bytes]:
        with open(self._file.fileno(), "rb", closefd=False) as buffered:
            buffered.seek(0)
            yield from (line for line in buffered if line.endswith(b"\n"))

    def _parse(self, text: bytes, number: int) -> JournalLine:
        try:
            line = json.loads(text)
        except ValueError:
            raise self._damaged(number) from None
        if not isinstance(line, dict):
            raise self._damaged(number)
        return line

    def _damaged(self, number: int) -> InputError:
        return InputError(
            "This line is damaged. Remove it and those below it, or start again with --overwrite."
        ).at(f"{self._place}:{number}")


def _lock(file: IO[bytes]) -> bool:
    """Lock the file, and return False if another process has it. The lock ends with the process."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Any other error is from a file system that has no locks.
        return not isinstance(error, BlockingIOError | PermissionError)
    return True

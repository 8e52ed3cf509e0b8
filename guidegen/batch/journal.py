"""What is stored for resuming: a line that identifies the job, then each finished row's line."""

import hashlib
import json
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from guidegen.batch.lines import Line
from guidegen.errors import InputError

FORMAT = 1
_KEY = "guidegen_resume_format"

Identity = Mapping[str, Any]
"""All that decides a job's results, by the name that a message would call it."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Report a failed write, such as on a full disk."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write the file: {error.strerror}.").at(str(place)) from None


def write_all(file: IO[bytes], data: bytes) -> None:
    """An unbuffered file may take only a part of what it is given."""
    while data:
        data = data[file.write(data) :]
    file.flush()


class Journal:
    """It is only appended to, so whenever a run dies, all but the last line are whole.

    With no `path` it is temporary. Only one process at a time can have it open.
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
        """The parts of `identity` that differ from those stored, or None if nothing is stored."""
        first = next(self._whole_lines(), None)
        if first is None:
            return None
        header = self._parse(first, 1)
        if header.get(_KEY) != FORMAT or not isinstance(header.get("job"), dict):
            raise InputError(
                f"This has the resume format {header.get(_KEY)}, and this guidegen reads {FORMAT}. "
                "Finish with the version that began, or start again with --overwrite."
            ).at(self._place)
        return [
            part for part, value in identity.items() if header["job"].get(part) != digest(value)
        ]

    def lines(self) -> Iterator[Line]:
        stored = self._whole_lines()
        next(stored, None)
        for number, text in enumerate(stored):
            line = self._parse(text, number + 2)
            if line.get("row") != number:
                raise self._damaged(number + 2)
            yield line

    def restart(self, identity: Identity) -> None:
        with writing(self._place):
            self._file.truncate(0)
            self._file.seek(0)
        self.append({_KEY: FORMAT, "job": {part: digest(v) for part, v in identity.items()}})

    def drop_torn_line(self) -> None:
        end = sum(map(len, self._whole_lines()))
        with writing(self._place):
            self._file.truncate(end)

    def append(self, line: Line) -> None:
        with writing(self._place):
            write_all(self._file, json.dumps(line).encode() + b"\n")

    def close(self) -> None:
        is_unused = self._file.seek(0, 2) == 0
        self._file.close()
        if self.path and is_unused:
            self.path.unlink(missing_ok=True)

    def _whole_lines(self) -> Iterator[bytes]:
        with open(self._file.fileno(), "rb", closefd=False) as buffered:
            buffered.seek(0)
            yield from (line for line in buffered if line.endswith(b"\n"))

    def _parse(self, text: bytes, number: int) -> Line:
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
    """Whether this process now has the file to itself. The lock ends when the process does."""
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

"""A run's text as it is written, and a bar while a long prompt is read."""

import re
import sys
import threading
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

from guidegen.records.outputs import Chunk

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class LiveText:
    """On a terminal, generated text is green, and no text can act as an escape sequence."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._console = Console(file=file)
        self._role: str | None = None
        self._at_line_start = True
        self._bar: Progress | None = None
        self._lock = threading.RLock()

    def show(self, chunk: Chunk) -> None:
        thinking = "".join(choice.thinking or "" for choice in chunk.choices if not choice.index)
        if self._role and not chunk.role and not chunk.text.strip():
            return
        if chunk.role and chunk.role != self._role:
            self.end_line()
            self._write(f"[{chunk.role}]\n", "bold")
        self._role = chunk.role
        if self._console.is_terminal:
            self._write(thinking, "dim")
        self._write(chunk.text, "green" if chunk.generated else "")

    def show_progress(self, done: int, total: int) -> None:
        """A prompt that takes one pass gets no bar, and neither does a pipe."""
        with self._lock:
            if done >= total:
                self._remove_bar()
            elif self._bar:
                self._bar.update(self._bar.task_ids[0], completed=done)
            elif sys.stderr.isatty():
                if self._console.is_terminal:
                    self.end_line()
                columns = "Reading the prompt", BarColumn(), MofNCompleteColumn(), "tokens"
                console = Console(stderr=True)
                self._bar = Progress(
                    *columns, console=console, transient=True, redirect_stdout=False
                )
                self._bar.add_task("", total=total, completed=done)
                self._bar.start()

    def end_line(self) -> None:
        self._write("" if self._at_line_start else "\n")

    def close(self) -> None:
        self._remove_bar()
        self.end_line()

    def _remove_bar(self) -> None:
        with self._lock:
            if self._bar:
                self._bar.stop()
            self._bar = None

    def _write(self, text: str, style: str = "") -> None:
        if not text:
            return
        with self._lock:
            self._at_line_start = text.endswith("\n")
            if self._console.is_terminal:
                self._remove_bar()
                visible = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
                self._console.out(visible, style=style, end="", highlight=False)
            else:
                self._file.write(text)
                self._file.flush()

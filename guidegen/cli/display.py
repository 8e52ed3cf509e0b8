"""What the commands show on a terminal: notes, prompts, and a run's text as it is written."""

import re
import sys
import threading
from collections.abc import Sequence
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

from guidegen.records.outputs import Chunk

INTERRUPTED = 130
"""The exit status after Ctrl-C."""

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the line feed


def note(message: object) -> None:
    """Print a message for the user. It goes to standard error, so it never mixes with results."""
    print(_escape_controls(str(message)) if sys.stderr.isatty() else message, file=sys.stderr)


def print_prompts(prompts: Sequence[tuple[str | None, str]], row_number: int | None = None) -> None:
    """Print the prompt of each call to standard error, under the call's name, for `--show-prompt`.

    One newline is always added before the closing line, so that a prompt's own last newline shows.
    A terminal gets control characters as escapes, and a file or a pipe gets the exact text.
    """
    if not prompts:
        note("There is no prompt to show, since no call was finished in this run.")
    for number, (name, prompt) in enumerate(prompts, start=1):
        call = f"call {number}" if name is None else f'call {number}, "{name}"'
        row = "" if row_number is None else f", for row {row_number}"
        text = f"--- Prompt of {call}{row} ---\n{prompt}\n--- End of the prompt ---"
        note(text)


def _escape_controls(text: str) -> str:
    """Write each control character as its Python escape, so that a terminal does not obey it."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class LiveText:
    """Writes a run's text to a file as it arrives, with a bar while a long prompt is computed.

    On a terminal, generated text is green, thinking is dim, and control characters are escaped. Any
    other file gets the exact text, without the thinking.
    """

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._console = Console(file=file)
        self._role: str | None = None
        self._at_line_start = True
        self._bar: Progress | None = None
        self._lock = threading.RLock()

    def show(self, chunk: Chunk) -> None:
        """Write a chunk, after the name of its role if that has changed."""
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
        """Show `done` of a prompt's `total` tokens in a bar, if standard error is a terminal.

        A prompt that takes one pass gets no bar. This is called from another thread than `show`.
        """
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
        """Write a newline, unless the last text ended with one."""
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
                self._console.out(_escape_controls(text), style=style, end="", highlight=False)
            else:
                self._file.write(text)
                self._file.flush()

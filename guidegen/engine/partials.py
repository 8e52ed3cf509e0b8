"""The value so far, on each chunk of a constrained output."""

from collections.abc import Callable
from dataclasses import replace

from guidegen.constraints import Language
from guidegen.records.outputs import Choice


def with_partials(emit: Callable[[Choice], None], language: Language) -> Callable[[Choice], None]:
    """Only final text is emitted, so the values that are read from it only grow."""
    text = ""

    def emit_with_partial(choice: Choice) -> None:
        nonlocal text
        text += choice.text + " " * bool(choice.finish_reason)  # The space ends an open number.
        emit(replace(choice, partial=language.partial(text)))

    return emit_with_partial

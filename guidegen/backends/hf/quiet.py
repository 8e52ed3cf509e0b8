"""Keeps the Hugging Face libraries' logs out of the caller's output while a model loads."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_CHATTY = ("transformers", "huggingface_hub", "accelerate", "bitsandbytes")


@contextmanager
def quietly() -> Iterator[None]:
    """Silence their warnings, and their progress bars unless stderr is a terminal.

    The loader raises an error for anything important that they would have reported.
    """
    import transformers

    bars: Any = transformers.utils.logging
    with ExitStack() as undo:
        if bars.is_progress_bar_enabled() and not (sys.stderr and sys.stderr.isatty()):
            bars.disable_progress_bar()
            undo.callback(bars.enable_progress_bar)
        for logger in map(logging.getLogger, _CHATTY):
            if logger.getEffectiveLevel() == logging.WARNING:  # Any other level is the user's.
                undo.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        yield

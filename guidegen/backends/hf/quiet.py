"""Keeps the libraries' chatter out of the caller's output while a model loads."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_CHATTY = ("transformers", "huggingface_hub", "accelerate", "bitsandbytes")


@contextmanager
def quietly() -> Iterator[None]:
    """Progress bars still show on a terminal. What matters in their reports, we raise."""
    import transformers

    bars: Any = transformers.utils.logging
    with ExitStack() as undo:
        if bars.is_progress_bar_enabled() and not (sys.stderr and sys.stderr.isatty()):
            bars.disable_progress_bar()
            undo.callback(bars.enable_progress_bar)
        for logger in map(logging.getLogger, _CHATTY):
            if logger.getEffectiveLevel() == logging.WARNING:  # Any other level was asked for.
                undo.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        yield

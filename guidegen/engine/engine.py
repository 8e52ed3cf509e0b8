"""The seam between programs and whatever answers their calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from guidegen.records.calls import Call, Segment
from guidegen.records.outputs import Choice, Usage
from guidegen.text.chat import ChatTemplate

OnChoice = Callable[[Choice, Usage], None]
"""Takes what has become final of one choice, and the call's usage so far. It must not block."""

OnProgress = Callable[[int, int], None]
"""Takes how many of a prompt's tokens are computed, and how many there are. It must not block."""


@dataclass(frozen=True, slots=True)
class Reply:
    choices: list[Choice]
    usage: Usage
    thinking: tuple[Segment, ...] = ()
    """What stands in the prompt before choice 0's text, for later calls in the same turn."""
    prompt: str = ""
    """The text that the model was given, with the chat template applied."""
    cached_encoding: Any = None
    """For the next call of the same transcript, which is cheaper with it."""


class Engine(Protocol):
    @property
    def concurrency(self) -> int:
        """How many calls at once keep the engine busy."""

    @property
    def context(self) -> int:
        """How many tokens the model sees at once."""

    @property
    def can_chat(self) -> bool:
        """Whether turns may have roles."""

    @property
    def chat_template(self) -> ChatTemplate | None:
        """The model's chat template, if it has one and this process is the one that renders it."""

    async def run(
        self, call: Call, on_choice: OnChoice | None = None, on_progress: OnProgress | None = None
    ) -> Reply:
        """Answer a call, or raise a GuidegenError. Cancelling the task stops the work.

        The callbacks may be called from any thread.
        """

    async def measure(self, call: Call) -> int:
        """How many tokens the call's prompt has, also if that is more than the context holds."""

    async def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """[texts, width]: the mean of each text's last hidden states."""

    def close(self) -> None: ...

"""Computing a lane again, for models whose cache cannot always be cut back."""

from collections.abc import Sequence

from guidegen.backends.llama.batch import Run
from guidegen.backends.llama.context import Context

_WORTH_SAVING = 16  # tokens


class Replayer:
    """Recurrent layers keep one state for a lane, and sliding windows lose their old cells.

    The latest replays stay in lanes of their own, so a prefix that many prompts share is computed
    once more, not once for each.
    """

    def __init__(self, context: Context, lanes: Sequence[int]) -> None:
        self._context = context
        self._saved: dict[int, list[int]] = {
            lane: [] for lane in lanes
        }  # least recently used first

    def fill(self, lane: int, tokens: list[int]) -> None:
        """Bring an empty lane to the state after `tokens`."""
        done = self._resume(lane, tokens)
        self._context.logits([Run(lane, done, tokens[done:])])
        if len(tokens) - done >= _WORTH_SAVING:
            oldest = next(iter(self._saved))
            del self._saved[oldest]
            self._context.clear(oldest)
            self._context.share(lane, oldest)
            self._saved[oldest] = tokens

    def _resume(self, lane: int, tokens: list[int]) -> int:
        """Give the lane the longest saved prefix of `tokens`, and return its length."""
        usable = [s for s, saved in self._saved.items() if saved and tokens[: len(saved)] == saved]
        if not usable:
            return 0
        source = max(usable, key=lambda s: len(self._saved[s]))
        saved = self._saved[source] = self._saved.pop(source)
        self._context.share(source, lane)
        return len(saved) if self._context.cut(lane, len(saved)) else 0

"""How long a pass takes for its size, as measured on the latest passes."""

from collections import defaultdict, deque

import numpy as np

from guidegen.backends.backend import Limits

_USUAL_PASS_COST = 16.0  # a pass's fixed cost in tokens, for sizes that are not measured
_TOKEN_SECONDS = 1e-3  # assumed until a pass is measured
_SAMPLES = 5  # for each range of sizes
_LIFETIME = 256  # passes. Loads change, and a size that looked bad gets a new try.
_REFIT_EVERY = 4  # passes


class PassTimes:
    """A curve from a pass's number of tokens to its seconds, fitted to recent passes.

    If the back end states its `Limits.pass_cost`, the curve comes from that and is never refitted.
    """

    def __init__(self, limits: Limits) -> None:
        self.is_measured = limits.pass_cost is None
        self._shape = np.arange(limits.pass_tokens + 1) + (limits.pass_cost or _USUAL_PASS_COST)
        self._samples: dict[int, deque[tuple[float, int, int]]] = defaultdict(
            lambda: deque(maxlen=_SAMPLES)
        )
        self._passes = 0
        self._curve: list[float] = (self._shape * _TOKEN_SECONDS).tolist()
        self.floor: float = self._curve[-1] / limits.pass_tokens
        """The lowest seconds per token of any size of pass."""

    def of(self, tokens: int) -> float:
        """Return the estimated seconds for a pass of this many tokens."""
        return self._curve[min(tokens, len(self._curve) - 1)]

    def record(self, tokens: int, seconds: float) -> None:
        """Add a measured pass, and refit the curve now and then."""
        if not self.is_measured:
            return
        self._passes += 1
        samples = self._samples[(tokens**2).bit_length()]  # two ranges for each doubling
        samples.append((seconds / self._shape[tokens], tokens, self._passes))
        if len(samples) < _SAMPLES or self._passes % _REFIT_EVERY == 0:
            self._fit()

    def _fit(self) -> None:
        """Interpolate between the median recent samples of each range of sizes."""
        points = []
        for _, samples in sorted(self._samples.items()):
            if fresh := sorted(s for s in samples if s[2] > self._passes - _LIFETIME):
                points.append(fresh[(len(fresh) - 1) // 2])
        scales, sizes, _ = zip(*points, strict=True)
        curve = self._shape * np.interp(np.arange(len(self._shape)), sizes, scales)
        # Timing noise only adds time, so no pass is taken to be slower than a larger one.
        curve = np.minimum.accumulate(curve[::-1])[::-1]
        self._curve = curve.tolist()
        self.floor = float((curve[1:] / np.arange(1, len(curve))).min())

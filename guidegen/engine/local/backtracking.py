"""Where a decoder turns off when its output led nowhere, and the tokens that it has ruled out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from guidegen.records.outputs import Token

MOST_DEAD_ENDS = 64
MOST_REJECTIONS = 24
_LEAST_SHARE = 1e-9  # A model that is sure to the last bit still has a second choice.


@dataclass(slots=True)
class _Fork:
    banned: list[int] = field(default_factory=list)
    share: float = 1.0
    """How much of the model's probability the other tokens have."""


class Detours:
    """Bans hold at a position of the output, for as long as the tokens before it stay."""

    def __init__(self) -> None:
        self._forks: dict[int, _Fork] = {}
        self.dead_ends = 0
        self.rejections = 0

    def banned(self, position: int) -> list[int]:
        return self._forks[position].banned if position in self._forks else []

    def ban(self, position: int, token: Token) -> None:
        self._forks = {at: fork for at, fork in self._forks.items() if at <= position}
        fork = self._forks.setdefault(position, _Fork())
        fork.banned.append(token.id)
        fork.share *= _share_of_others(token)

    def likeliest(self, tokens: Sequence[Token], positions: Sequence[int]) -> int | None:
        """Of these positions, the one where the model came nearest to writing something else."""
        best, best_share, reached = None, -1.0, 1.0
        for position in positions:
            token = tokens[position]
            if token.origin == "forced":
                continue
            reached *= self._forks[position].share if position in self._forks else 1.0
            if (share := reached * _share_of_others(token)) > best_share:
                best, best_share = position, share
            reached *= math.exp(token.constrained_logprob or 0.0)
        return best


def _share_of_others(token: Token) -> float:
    return max(-math.expm1(token.constrained_logprob or 0.0), _LEAST_SHARE)

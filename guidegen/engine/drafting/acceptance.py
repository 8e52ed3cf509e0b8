"""From drafters' guesses to the chance of each token, corrected by how such guesses turned out."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from guidegen.engine.drafting.drafter import Guess

_FIRST_STEP = 0.8
_LEAST_STEP = 0.05  # so that it keeps following a workload that changes
_MOST_TRUST = 8.0


@dataclass(slots=True)
class Bet:
    """All the guesses at one token."""

    chance: float = 0.0
    odds: float = 0.0
    clues: list[Hashable] = field(default_factory=list)


class Odds:
    """A softmax regression, learnt online. Each clue multiplies a token's odds by a factor."""

    def __init__(self) -> None:
        self._trust: dict[Hashable, float] = defaultdict(float)  # the factors' logarithms
        self._surprise: dict[Hashable, float] = defaultdict(float)

    def weigh(self, guesses: Iterable[Guess]) -> dict[int, Bet]:
        bets: dict[int, Bet] = defaultdict(Bet)
        for guess in guesses:
            bets[guess.token].odds += guess.odds
            bets[guess.token].clues += guess.clues
        for bet in bets.values():
            bet.odds *= math.exp(sum([self._trust[clue] for clue in bet.clues]))
        total = 1 + sum([bet.odds for bet in bets.values()])
        for bet in bets.values():
            bet.chance = bet.odds / total
        return bets

    def learn(self, bets: dict[int, Bet], chosen: int) -> None:
        errors: dict[Hashable, float] = defaultdict(float)
        for token, bet in bets.items():
            for clue in bet.clues:
                errors[clue] += (token == chosen) - bet.chance
        for clue, error in errors.items():
            self._surprise[clue] += error**2
            step = max(_FIRST_STEP / math.sqrt(1 + self._surprise[clue]), _LEAST_STEP)
            trust = self._trust[clue] + step * error
            self._trust[clue] = min(max(trust, -_MOST_TRUST), _MOST_TRUST)

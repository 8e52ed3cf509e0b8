"""A head's worth, measured through the engine on rows that it has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from guidegen.model import Model
from guidegen.records.outputs import Usage
from guidegen.training.draft.task import TrainingTask


@dataclass(frozen=True)
class HeadEvaluation:
    rows: int = 0
    drafted: Usage = field(default_factory=Usage)
    plain: Usage = field(default_factory=Usage)


def evaluations(lm: Model, task: TrainingTask) -> Iterator[HeadEvaluation]:
    """The totals after each held-out row, which runs alone with the head and without.

    A first short run caches its prompt, so that neither of the two pays for it.
    """
    evaluation = HeadEvaluation()
    for row in task.held_out:
        runs = [
            next(lm.map(task.program, [row], errors="return", max_tokens=tokens, draft=draft))
            for tokens, draft in [(2, False), (task.max_tokens, True), (task.max_tokens, False)]
        ]
        if not any(run.error for run in runs[1:]):
            drafted, plain = (
                _sum(evaluation.drafted, runs[1].usage),
                _sum(evaluation.plain, runs[2].usage),
            )
            yield (evaluation := HeadEvaluation(evaluation.rows + 1, drafted, plain))


def _sum(usage: Usage, more: Usage) -> Usage:
    return usage.plus(more, usage.seconds + more.seconds)

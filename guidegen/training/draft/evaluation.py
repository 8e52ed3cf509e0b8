"""Measures how much a head helps, by running held-out rows through the engine."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from guidegen.model import Model
from guidegen.records.outputs import Usage
from guidegen.training.draft.task import TrainingTask


@dataclass(frozen=True)
class HeadEvaluation:
    """The total usage of `rows` held-out rows, with the head (`drafted`) and without (`plain`)."""

    rows: int = 0
    drafted: Usage = field(default_factory=Usage)
    plain: Usage = field(default_factory=Usage)


def evaluations(lm: Model, task: TrainingTask) -> Iterator[HeadEvaluation]:
    """Yield the running totals after each held-out row, run alone with the head and without it.

    A short first run caches the row's prompt, so that neither of the two pays for prefill.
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

"""Generates the model's answers to a task's rows: greedy ones first, and then sampled ones."""

from collections.abc import Iterator
from itertools import cycle, islice

from guidegen.model import Model
from guidegen.records.result import Result
from guidegen.training.draft.task import TrainingTask

_MOST_ANSWERS = 16  # to one row
_TEMPERATURE = 0.7
_FAILURES_AT_FIRST = 20  # If this many runs fail before any succeeds, give up.


def answers(lm: Model, task: TrainingTask, done: int) -> Iterator[Result]:
    """Yield each run's result, skipping the first `done`. If the first ones all fail, raise."""
    count, failures = len(task.rows), 0
    for start, end, temperature in [(0, count, 0.0), (count, count * _MOST_ANSWERS, _TEMPERATURE)]:
        rows = islice(cycle(task.rows), max(start, done), end)
        for result in lm.map(
            task.program, rows, errors="return", max_tokens=task.max_tokens, temperature=temperature
        ):
            done += 1
            failures += bool(result.error)
            if result.error and failures == done == min(count, _FAILURES_AT_FIRST):
                raise result.error
            yield result

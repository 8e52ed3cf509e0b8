"""Scores the measurements, and lays them out as one Markdown table."""

import json
from statistics import mean

import jsonschema_rs

from benchmarks.restaurants.engines import ENGINES
from benchmarks.restaurants.worker import Measurement
from benchmarks.restaurants.workload import Workload

HEADER = [
    "Engine",
    "Rows",
    "s a row",
    "Rows a second",
    "Field accuracy",
    "Ours, same rows",
    "Valid",
    "Peak MB",
    "Our speed",
]


def field_accuracy(answers: list[str], gold: list[str]) -> float:
    """The share of gold fields matched exactly. An answer that is no JSON object matches none."""
    pairs = zip(map(_fields, answers), map(_fields, gold), strict=False)
    return mean(
        name in given and given[name] == value
        for given, wanted in pairs
        for name, value in wanted.items()
    )


def valid_share(answers: list[str], workload: Workload) -> float:
    validator = jsonschema_rs.validator_for(workload.schema)

    def is_valid(answer: str) -> bool:
        try:
            return validator.is_valid(json.loads(answer))
        except json.JSONDecodeError:
            return False

    return mean(map(is_valid, answers))


def table(measurements: dict[str, Measurement], workload: Workload) -> str:
    """Each line is compared with the last of our engines at or above it."""
    lines = [HEADER]
    ours = None
    for name, measurement in measurements.items():
        if ENGINES[name].role == "ours":
            ours = measurement
        lines.append([name, *_cells(measurement, ours, workload)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cells(run: Measurement, ours: Measurement | None, workload: Workload) -> list[str]:
    gold = workload.answers[: run.rows]
    return [
        str(run.rows),
        f"{run.seconds / run.rows:.3f}",
        f"{run.rows_per_second:.2f}",
        f"{field_accuracy(run.answers, gold):.3f}" if run.answers else "",
        f"{field_accuracy(ours.answers, gold):.3f}" if run.answers and ours else "",
        f"{valid_share(run.answers, workload):.1%}" if run.answers else "",
        f"{run.peak_bytes / 1e6:.0f}",
        f"{ours.rows_per_second / run.rows_per_second:.2f}x" if ours else "",
    ]


def _fields(answer: str) -> dict[str, object]:
    try:
        value = json.loads(answer)
    except json.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}

"""Scores the measurements, and lays them out as one Markdown table."""

import json
from statistics import mean

import jsonschema_rs

from benchmarks.figures import Bar, Panel, Role, markdown
from benchmarks.restaurants.engines import ENGINES
from benchmarks.restaurants.worker import Measurement
from benchmarks.restaurants.workload import Workload

Measurements = dict[str, Measurement]


def field_accuracy(answers: list[str], gold: list[str]) -> float:
    """Return the share of gold fields matched exactly. An answer that is no object matches none."""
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


def table(measurements: Measurements, workload: Workload) -> str:
    """Return the table. A peer is compared with guidegen in its own mode: batched or not."""
    return markdown([_row(name, measurements, workload) for name in measurements])


def panels(measurements: Measurements, workload: Workload) -> list[Panel]:
    """Return a chart panel for the engines that take batches, and one for the others."""
    kind = "GGUF" if workload.gguf else workload.quantize or workload.dtype
    bars: dict[bool, list[Bar]] = {}
    for name, run in measurements.items():
        engine = ENGINES[name]
        accuracy = _accuracy(run, run.rows, workload)
        note = f"{run.rows} rows, field accuracy {accuracy}" if accuracy else ""
        bar = Bar(engine.label, engine.role, run.rows_per_second, note)
        bars.setdefault(engine.batches, []).append(bar)
    titles = {True: "Extraction in batches", False: "Extraction, one request at a time"}
    return [Panel(f"{titles[key]}, {kind}", "rows a second", bars[key]) for key in bars]


def _row(name: str, measurements: Measurements, workload: Workload) -> dict[str, str]:
    engine, run = ENGINES[name], measurements[name]

    def fastest(role: Role) -> Measurement | None:
        like = (role, engine.reads_gguf, engine.batches)
        runs = (
            other
            for key, other in measurements.items()
            if (ENGINES[key].role, ENGINES[key].reads_gguf, ENGINES[key].batches) == like
        )
        return max(runs, key=lambda other: other.rows_per_second, default=None)

    ours = fastest("ours") if engine.role == "peer" else None
    floor = fastest("floor") if engine.role == "ours" else None
    return {
        "Engine": engine.label,
        "Rows": str(run.rows),
        "s a row": f"{run.seconds / run.rows:.3f}",
        "Over the floor": f"{floor.rows_per_second / run.rows_per_second:.2f}x" if floor else "",
        "Our speed": f"{ours.rows_per_second / run.rows_per_second:.2f}x" if ours else "",
        "Tokens a pass": f"{run.tokens_per_pass:.1f}" if run.tokens_per_pass else "",
        "Field accuracy": _accuracy(run, run.rows, workload),
        "Ours, same rows": _accuracy(ours, run.rows, workload) if ours else "",
        "Valid": f"{valid_share(run.answers, workload):.1%}" if run.answers else "",
        "Peak MB": f"{run.peak_bytes / 1e6:.0f}",
    }


def _accuracy(run: Measurement, rows: int, workload: Workload) -> str:
    return f"{field_accuracy(run.answers, workload.answers[:rows]):.3f}" if run.answers else ""


def _fields(answer: str) -> dict[str, object]:
    try:
        value = json.loads(answer)
    except json.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}

"""Measures the extractor's accuracy and confidence with a few examples, and what quotes cost.

python -m benchmarks.extraction [--data FOLDER] [--rows 128] [--model ID]

The folder holds schema.json, examples.jsonl and rows.jsonl, whose rows have a `text` and a `gold`
value. The second run makes a quote of each field that is a free string.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import guidegen as gg
from benchmarks.restaurants.workload import MAX_TOKENS, WARM_UP

VENUES = Path(__file__).parents[1] / "examples" / "venues"
Rows = list[dict[str, Any]]


def read_lines(path: Path) -> Rows:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines() if line.strip()]


def auroc(confidences: np.ndarray, is_right: np.ndarray) -> float:
    """Return the chance that a right field is more confident than a wrong one. Ties count half."""
    signs = np.sign(confidences[is_right, None] - confidences[None, ~is_right])
    return float((signs.mean() + 1) / 2) if signs.size else float("nan")


def run(model: str | None, program: gg.Program, rows: Rows) -> tuple[list[gg.Generation], float]:
    """Return the answers and the rows a second. The model is loaded anew, for an empty cache."""
    with gg.load(model, dtype="float32", device="cpu") as lm:
        list(lm.map(program, ({"text": text} for text in WARM_UP)))
        started = time.perf_counter()
        answers = [result.generations[0] for result in lm.map(program, rows)]
        return answers, len(rows) / (time.perf_counter() - started)


def scores(answers: list[gg.Generation], rows: Rows, strings: list[str]) -> dict[str, str]:
    cells = [(a, row, key) for a, row in zip(answers, rows, strict=True) for key in row["gold"]]
    is_right = np.array([a.value[key] == row["gold"][key] for a, row, key in cells])
    confidences = np.array([a.fields[f"/{key}"].confidence for a, _, key in cells])
    is_string = np.array([key in strings for *_, key in cells])
    exact = [
        (span := a.fields[f"/{key}"].span) is not None and row["text"][slice(*span)] == a.value[key]
        for a, row, key in cells
        if key in strings and a.value[key] is not None
    ]
    by_doubt = np.array_split(is_right[np.argsort(confidences, kind="stable")], 4)
    return {
        "field accuracy": f"{is_right.mean():.3f}",
        f"accuracy on {', '.join(strings)}": f"{is_right[is_string].mean():.3f}",
        "of those strings, with an exact span": f"{sum(exact)} of {len(exact)}",
        "AUROC of confidence": f"{auroc(confidences, is_right):.3f}",
        "accuracy by quarter, least sure first": " ".join(f"{q.mean():.2f}" for q in by_doubt),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=VENUES)
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--model")
    options = parser.parse_args()
    rows = read_lines(options.data / "rows.jsonl")[: options.rows]
    examples = read_lines(options.data / "examples.jsonl")
    plain = json.loads((options.data / "schema.json").read_text("utf-8"))
    fields = plain["properties"]
    strings = [key for key, field in fields.items() if "string" in field.get("type", "")]
    quoted = plain | {"properties": fields | {k: fields[k] | {"x-quote": True} for k in strings}}

    columns = []
    for schema in (plain, quoted):
        program = gg.extractor(schema, examples=examples, max_tokens=MAX_TOKENS)
        answers, speed = run(options.model, program, rows)
        columns.append(scores(answers, rows, strings) | {"rows a second": f"{speed:.2f}"})
    print(f"| {len(rows)} rows | free strings | quotes |\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} | {columns[0][name]} | {columns[1][name]} |")


if __name__ == "__main__":
    main()

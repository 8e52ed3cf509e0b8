"""Measures a classifier's accuracy, calibration and cost.

python -m benchmarks.classification [--model ID] [--embedder ID] [--written]
python -m benchmarks.classification --task FOLDER [--rows 100] [--examples]

Without a folder it runs the four small tasks of classification_samples.json, which are
model-written and model-labelled. A folder holds schema.json, instructions.txt and train.jsonl, of
which the last rows are classified, and with --examples all the others are the examples.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import guidegen as gg
from benchmarks.accuracy import read_rows

SAMPLES = Path(__file__).with_name("classification_samples.json")


def sample_schema(sample: dict[str, Any]) -> dict[str, Any]:
    labels = sample["labels"]
    field: dict[str, Any] = {"enum": labels}
    if isinstance(labels, dict):
        field = {"oneOf": [{"const": name, "description": text} for name, text in labels.items()]}
    if sample.get("multi"):
        field = {"type": "array", "items": field, "uniqueItems": True}
    return {"type": "object", "properties": {"label": field}, "required": ["label"]}


def measure(lm: gg.Model, name: str, program: gg.Program, rows: list[Any]) -> None:
    """Print one line about `rows`, which are pairs of a text and its label or labels."""
    started = time.perf_counter()
    answers = [result.generations[0] for result in lm.map(program, ({"text": t} for t, _ in rows))]
    seconds = (time.perf_counter() - started) / len(rows)
    found = [next(iter(answer.value.values())) for answer in answers]
    pairs = [(_as_set(value), _as_set(gold)) for value, (_, gold) in zip(found, rows, strict=True)]
    f1 = 2 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)
    confidence = np.mean([field.confidence for a in answers for field in a.fields.values()])
    tokens = np.mean([a.usage.prompt_tokens - a.usage.cached_tokens for a in answers])
    asked = np.mean([bool(answer.prompt) for answer in answers])
    print(
        f"{name}: {len(rows)} rows, F1 {f1:.2f}, mean confidence {confidence:.2f}, model asked for "
        f"{asked:.0%}, {tokens:.0f} new prompt tokens and {seconds:.2f} s a row",
        flush=True,
    )


def _as_set(value: Any) -> set[Any]:
    return set(value) if isinstance(value, list) else {value}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--embedder", default="auto")
    parser.add_argument("--written", action="store_true", help="Let the model write the JSON.")
    parser.add_argument("--task", type=Path)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--examples", action="store_true")
    given = parser.parse_args()
    # Scoring cannot honour `whitespace`, so giving it makes the model write its answer.
    options = {"embedder": given.embedder, "whitespace": "spaced" if given.written else None}
    with gg.load(given.model, dtype="float32", device="cpu") as lm:
        if not given.task:
            for name, sample in json.loads(SAMPLES.read_text("utf-8")).items():
                schema, told = sample_schema(sample), sample["instructions"]
                measure(
                    lm, name, gg.extractor(schema, instructions=told, **options), sample["rows"]
                )
            return
        rows = read_rows(given.task / "train.jsonl")
        program = gg.extractor(
            given.task / "schema.json",
            instructions=(given.task / "instructions.txt").read_text("utf-8").strip(),
            examples=rows[: -given.rows] if given.examples else [],
            **options,
        )
        held_out = [(row["text"], *row["value"].values()) for row in rows[-given.rows :]]
        measure(lm, given.task.name, program, held_out)


if __name__ == "__main__":
    main()

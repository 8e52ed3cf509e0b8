"""Measures how many dates and amounts the extractor gets right, and how many of those have a span.

python -m benchmarks.dates_and_numbers [--model ID] [--rows FILE]

Each row of dates_and_numbers.jsonl asks for one described field of a short text, without examples.
The rows are model-written and model-labelled. To measure another version of guidegen, run this
file by its path with that version on PYTHONPATH.
"""

import argparse
import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import pydantic

import guidegen as gg

TYPES = {"date": date, "datetime": datetime, "number": float, "integer": int, "decimal": Decimal}


def score(lm: gg.Model, row: dict[str, Any]) -> tuple[bool, bool, Any]:
    """Return whether a row's value is right, whether it has a span, and the value."""
    name, kind = row["field"], TYPES[row["type"]]
    field = pydantic.Field(description=row["description"])
    schema = pydantic.create_model("Record", **{name: (kind, field)})
    takes_order = "date_order" in inspect.signature(gg.extractor).parameters
    options = {"date_order": row.get("date_order")} if takes_order else {}
    try:
        answer = lm.extract(row["text"], schema, max_tokens=48, **options)
    except gg.GuidegenError as error:
        return False, False, error
    value, label = (
        getattr(answer.value, name),
        pydantic.TypeAdapter(kind).validate_python(row["value"]),
    )
    return value == label, answer.fields[f"/{name}"].span is not None, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rows", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    options = parser.parse_args()
    rows = [json.loads(line) for line in options.rows.read_text(encoding="utf-8").splitlines()]
    with gg.load(options.model) as lm, ThreadPoolExecutor(len(rows)) as pool:
        scores = list(pool.map(partial(score, lm), rows))
    for row, (is_right, has_span, value) in zip(rows, scores, strict=True):
        if not (is_right and has_span):
            print(f"{row['field']}: {value} for {row['value']}{'' if has_span else ', no span'}")
    print("| values | rows | right | right, with a span |\n" + "|---" * 4 + "|")
    for name, is_date in (("dates", True), ("numbers", False)):
        own = [s for row, s in zip(rows, scores, strict=True) if ("date" in row["type"]) == is_date]
        right = [has_span for is_right, has_span, _ in own if is_right]
        print(f"| {name} | {len(own)} | {len(right)} | {sum(right)} |")


if __name__ == "__main__":
    main()

"""Measures field accuracy and model passes for each `whitespace`, on the restaurants workload."""

import argparse
import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import guidegen as gg
from benchmarks.restaurants.workload import MAX_TOKENS, Workload

LAYOUTS: dict[str | int, dict[str, Any]] = {
    "spaced": {},
    "compact": {"separators": (",", ":")},
    2: {"indent": 2},
    "flexible": {},
}


def measure(lm: gg.Model, workload: Workload, whitespace: str | int) -> str:
    """Return one line of figures. The prompt's examples get the same spacing as the output."""
    examples = [
        example | {"value": json.dumps(json.loads(example["value"]), **LAYOUTS[whitespace])}
        for example in workload.examples
    ]
    laid_out = replace(workload, examples=examples)
    right = fields = tokens = passes = 0
    for text, answer in zip(workload.texts, workload.answers, strict=True):
        result = lm.generate(
            laid_out.messages(text),
            schema=workload.schema,
            whitespace=whitespace,
            max_tokens=MAX_TOKENS,
        )
        gold = json.loads(answer)
        right += sum(result.value.get(key) == value for key, value in gold.items())
        fields += len(gold)
        tokens += len(result.tokens)
        passes += result.usage.forward_passes
    rows = len(workload.texts)
    return f"accuracy {right / fields:.2f}, {tokens / rows:.1f} tokens, {passes / rows:.1f} passes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, default=Path(__file__).parents[1] / "examples" / "venues"
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=16)
    parser.add_argument("--no-examples", action="store_true", help="give the instructions alone")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    workload = Workload.read(options.data, options.rows, model=options.model)
    workload = replace(workload, examples=[]) if options.no_examples else workload
    with gg.load(options.model) as lm:
        for whitespace in LAYOUTS:
            print(f"{whitespace!s:10}{measure(lm, workload, whitespace)}", flush=True)


if __name__ == "__main__":
    main()

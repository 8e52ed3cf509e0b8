"""Extracts from one case's rows for benchmarks/accuracy.py, with whichever guidegen is on the path.

It uses only the public names of version 0.1.0, so that any checkout can run it.
"""

import dataclasses
import json
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import guidegen as gg

WARM_UP = "Good morning. This text only warms the model up."


def result_line(result: gg.Result) -> dict[str, Any]:
    if result.error:
        return {"error": str(result.error)}
    fields = result.generations[0].fields
    return {
        "value": result["value"],
        "fields": {pointer: dataclasses.asdict(field) for pointer, field in fields.items()},
    }


def main() -> None:
    job = json.load(sys.stdin)
    checkout, output = map(Path, sys.argv[1:])
    if not Path(gg.__file__).resolve().is_relative_to(checkout):
        sys.exit(f"guidegen was imported from {gg.__file__}, and not from {checkout}.")
    warnings.simplefilter("ignore", gg.BudgetWarning)
    with gg.load(job["model"], dtype="float32", device="cpu") as lm:
        loaded = time.perf_counter()
        program = gg.extractor(
            job["schema"], instructions=job["instructions"], examples=job["examples"]
        )
        list(lm.map(program, [{"text": WARM_UP}], errors="return"))
        started = time.perf_counter()
        results = list(lm.map(program, [{"text": text} for text in job["texts"]], errors="return"))
        seconds = time.perf_counter() - started
    lines = [result_line(result) for result in results]
    output.write_text(json.dumps({"setup": started - loaded, "seconds": seconds, "lines": lines}))


if __name__ == "__main__":
    main()

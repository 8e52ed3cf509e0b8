"""Measures the peak memory of `guidegen extract` on some rows, and on ten times as many.

python -m benchmarks.peak_memory [--data FOLDER] [--rows 32] [--model MODEL]
"""

import argparse
import itertools
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

VENUES = Path(__file__).parents[1] / "examples" / "venues"


def peak_megabytes(data: Path, rows: int, model: str) -> float:
    lines = (data / "rows.jsonl").read_text("utf-8").splitlines(keepends=True)
    with TemporaryDirectory() as folder:
        source = Path(folder, "rows.jsonl")
        source.write_text("".join(itertools.islice(itertools.cycle(lines), rows)), "utf-8")
        command = [sys.executable, "-m", "guidegen", "extract", str(source), "-m", model]
        command += [
            "--schema",
            str(data / "schema.json"),
            "--examples",
            str(data / "examples.jsonl"),
        ]
        command += ["--instructions", (data / "instructions.txt").read_text("utf-8").strip()]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("guidegen extract failed")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=VENUES)
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    arguments = parser.parse_args()
    counts = arguments.rows, 10 * arguments.rows
    few, many = (peak_megabytes(arguments.data, rows, arguments.model) for rows in counts)
    print(f"{counts[0]} rows: {few:.0f} MB; {counts[1]} rows: {many:.0f} MB; {many / few - 1:+.1%}")


if __name__ == "__main__":
    main()

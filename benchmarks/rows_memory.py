"""Measures the peak memory of `guidegen extract` on a scripted model, as the rows grow tenfold.

Each size runs in a process of its own: CSV in, CSV and a report out.

    python -m benchmarks.rows_memory [--rows 100000]
"""

import argparse
import csv
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np

import guidegen as gg
from guidegen.cli import options
from guidegen.cli.main import app

LOGITS = np.zeros(257)
LOGITS[ord("t")] = 10  # Every answer is `true`.


def measure(rows: int) -> tuple[float, float]:
    """Run a job of this many rows in this process, and return its peak MB and its seconds."""
    options.load_model = lambda *_: gg.from_function(lambda _: LOGITS)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with Path("rows.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "text", "kept"])
            writer.writerows([n, f"Order {n} came late.", f"{n} " * 40] for n in range(rows))
        Path("schema.json").write_text('{"type": "boolean"}')
        command = "extract rows.csv --schema schema.json -o out.csv --report out.html"
        started = time.perf_counter()
        status = app(command.split(), standalone_mode=False)
        seconds = time.perf_counter() - started
        with Path("out.csv").open(newline="", encoding="utf-8-sig") as file:
            written = sum(int(row["id"]) == n for n, row in enumerate(csv.DictReader(file)))
    if status or written != rows:
        raise RuntimeError(f"Exit status {status}, with {written} of {rows} rows in order.")
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000, help="the larger size")
    most = parser.parse_args().rows
    sizes = (most // 10, most)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        figures = list(pool.map(measure, sizes))
    print("| Rows | Peak MB | Seconds |\n|---|---|---|")
    for rows, (megabytes, seconds) in zip(sizes, figures, strict=True):
        print(f"| {rows:,} | {megabytes:.1f} | {seconds:.0f} |")
    print(f"\nPeak memory on ten times the rows: {figures[1][0] / figures[0][0]:.2f} times.")


if __name__ == "__main__":
    main()

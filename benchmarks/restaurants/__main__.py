"""Runs the restaurants workload on each engine in turn, and prints one table."""

import argparse
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.figures import write_panels
from benchmarks.restaurants.engines import ENGINES
from benchmarks.restaurants.environments import interpreter
from benchmarks.restaurants.table import panels, table
from benchmarks.restaurants.worker import ROOT, Measurement, measure_with
from benchmarks.restaurants.workload import Workload


def main() -> None:
    options = _parse_options()
    model = {name: getattr(options, name) for name in ("model", "gguf", "dtype", "quantize")}
    try:
        workload = Workload.read(options.data, options.rows, **model)
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"{options.data} is not laid out like examples/venues: {error!r}")
    measurements = _measure_all(options.engines, workload, options.peer_rows)
    if measurements:
        print(table(measurements, workload))
    if options.json:
        write_panels(options.json, panels(measurements, workload))
    if failed := [name for name in options.engines if name not in measurements]:
        sys.exit(f"Failed, with the errors above: {', '.join(failed)}")


def _measure_all(names: list[str], workload: Workload, peer_rows: int) -> dict[str, Measurement]:
    """Measure each engine. One that fails is left out, so that the others' results are kept."""
    measurements = {}
    for name in names:
        engine = ENGINES[name]
        takes_all = engine.batches and engine.role != "peer"
        share = workload if takes_all else workload.first(peer_rows)
        print(f"Running {name} on {len(share.texts)} rows", file=sys.stderr)
        try:
            measurements[name] = measure_with(interpreter(engine.requirements), name, share)
        except subprocess.CalledProcessError:
            continue
        if takes_all and engine.role == "ours":
            workload = replace(workload, answers=measurements[name].answers)
    return measurements


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.restaurants",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--data", type=Path, default=ROOT / "examples" / "venues", help="the rows and their task")
    add("--rows", type=_count, default=128, help="the most rows for guidegen and the floor")
    add("--peer-rows", type=_count, default=16, help="for peers, and for one request at a time")
    add("--engines", type=_engines, help="separated by commas; or else all for --model or --gguf")
    add("--model", type=_source, default="HuggingFaceTB/SmolLM2-360M-Instruct", help="id or folder")
    add("--gguf", type=_source, help="the same model as a GGUF file, for engines that read one")
    add("--dtype", default="float32", help="of guidegen and the floors, but not of the peers")
    add("--quantize", help="of guidegen and its own floor")
    add("--json", type=Path, help="write the figures here, for benchmarks.chart")
    options = parser.parse_args()
    if options.engines is None:
        options.engines = [n for n in ENGINES if ENGINES[n].reads_gguf == bool(options.gguf)]
    if not options.gguf and any(ENGINES[name].reads_gguf for name in options.engines):
        parser.error("these engines need --gguf")
    return options


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"give a whole number above 0, not {text!r}")
    return int(text)


def _engines(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in ENGINES]:
        raise argparse.ArgumentTypeError(f"no engine {unknown[0]!r}: use {', '.join(ENGINES)}")
    return [name for name in ENGINES if name in names]


def _source(text: str) -> str:
    # The engines run in the repository's root, where a relative path would mean something else.
    return str(Path(text).resolve()) if Path(text).exists() else text


if __name__ == "__main__":
    main()

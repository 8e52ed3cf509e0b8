"""Times one engine in a process of its own: `python -m ...worker ENGINE WORKLOAD MEASUREMENT`."""

import importlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.restaurants.workload import WARM_UP, Workload

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Measurement:
    """What one engine did on the workload, without its warm-up."""

    rows: int
    seconds: float
    peak_bytes: int  # resident memory of the largest process, loading included
    answers: list[str]  # none from a floor
    tokens_per_pass: float | None  # output tokens of a row, for each pass that it took part in

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds


def measure_with(python: Path, engine: str, workload: Workload) -> Measurement:
    """Measure the engine under that interpreter. Raise `CalledProcessError` if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        given, taken = Path(folder, "workload.json"), Path(folder, "measurement.json")
        given.write_text(json.dumps(asdict(workload)))
        command: list[str | Path] = [python, "-m", __name__, engine, given, taken]
        subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)
        return Measurement(**json.loads(taken.read_text()))


def _measure(engine: str, workload: Workload) -> Measurement:
    extract = importlib.import_module(f"{__package__}.engines.{engine}").prepare(workload)
    with closing(extract) if hasattr(extract, "close") else nullcontext():
        extract(WARM_UP)
        start = time.perf_counter()
        answers = extract(workload.texts)
        seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    processes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak_bytes = max(resource.getrusage(who).ru_maxrss for who in processes) * unit
    tokens_per_pass = getattr(extract, "tokens_per_pass", None)
    return Measurement(len(workload.texts), seconds, peak_bytes, answers, tokens_per_pass)


if __name__ == "__main__":
    engine, given, taken = sys.argv[1:]
    measurement = _measure(engine, Workload(**json.loads(Path(given).read_text())))
    Path(taken).write_text(json.dumps(asdict(measurement)))

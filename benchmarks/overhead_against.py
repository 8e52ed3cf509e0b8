"""Compares guidegen's own processor time with another checkout's, on the cases of overhead.py.

python -m benchmarks.overhead_against CHECKOUT [--rounds 11]

Each checkout runs in a process of its own. The two take turns on every case, so that the machine's
drift affects both alike, and each figure is the median of the rounds' ratios.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve()
TOKENS = 256
CALLS = 40


def serve() -> None:
    """Print the cases' names, and then the processor time of each case that is asked for."""
    import guidegen as gg

    overhead = runpy.run_path(str(HERE.with_name("overhead.py")))
    lm = overhead["instant_model"]()
    warnings.simplefilter("ignore", gg.BudgetWarning)

    def generate(arguments: dict[str, object], is_streamed: bool, draft: bool) -> None:
        async def program(p: gg.Transcript) -> None:
            p.write("Go on")
            await p.gen(max_tokens=TOKENS, **arguments)

        list((lm.stream if is_streamed else lm.run)(program, draft=draft))

    cases: dict[str, Callable[[], object]] = {}
    for name, arguments in overhead["TOKEN_CASES"].items():
        cases[name] = partial(generate, arguments, False, False)
        cases[f"{name}, streamed"] = partial(generate, arguments, True, False)
        cases[f"{name}, with lookup"] = partial(generate, arguments, False, True)
    for name, source in overhead["CALL_CASES"].items():
        cases[f"{CALLS} calls, {name}"] = partial(lm.run, source, {"n": CALLS})
    print("\t".join(cases), flush=True)
    for name in sys.stdin:
        started = time.process_time()
        cases[name.strip()]()
        print(time.process_time() - started, flush=True)


class Worker:
    """The process that runs the cases on one checkout."""

    def __init__(self, checkout: Path) -> None:
        command = [sys.executable, "-P", HERE, "--serve"]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, text=True
        )
        self.cases = self.process.stdout.readline().strip().split("\t")

    def seconds(self, case: str) -> float:
        print(case, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    ours, theirs = Worker(HERE.parents[1]), Worker(arguments.checkout.resolve())
    print("| Case | This checkout's time / the other's |\n|---|---|")
    medians = []
    with ours.process, theirs.process:
        for case in ours.cases:
            ratios = []
            for number in range(1 + arguments.rounds):  # The first round warms both up.
                order = (ours, theirs) if number % 2 else (theirs, ours)
                seconds = {worker: worker.seconds(case) for worker in order}
                ratios.append(seconds[ours] / seconds[theirs])
            medians.append(statistics.median(ratios[1:]))
            print(f"| {case} | {medians[-1]:.2f} |", flush=True)
    print(f"| Geometric mean | {statistics.geometric_mean(medians):.2f} |")


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()

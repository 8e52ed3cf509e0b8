"""Measures the extractor's value F1 and time on labelled tasks, beside another checkout's.

python -m benchmarks.accuracy [FOLDER[=GIVEN] ...] [--rows N] [--against CHECKOUT] [--model ID]

A folder holds schema.json, instructions.txt, train.jsonl and test.jsonl, whose rows have a `text`
and a `value`. GIVEN is what the extractor gets as examples: `train` (the default), `none`, or the
path of a file. Without a folder, it runs examples/venues with that folder's three examples.

Each checkout extracts in a process of its own, in float32 on the CPU, and this one scores both.
The time of a row leaves out loading the model, and the setup: making the extractor and running one
warm-up text. Version 0.1.0 cannot choose among examples, so for the other checkout `train` means
the first three training rows, unless --against-train says otherwise.

Answers are kept in --cache, so cases and sides can be run one at a time, and then shown together.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import guidegen as gg
from guidegen.evaluation.targets import target_for
from guidegen.extraction.labels import labelled_rows

ROOT = Path(__file__).resolve().parents[1]
VENUES = ROOT / "examples" / "venues"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
Rows = list[dict[str, Any]]


def read_rows(path: Path) -> Rows:
    """Return each row's text and value. The project's own sample calls the value `gold`."""
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines() if line.strip()]
    return [{"text": row["text"], "value": row.get("value", row.get("gold"))} for row in rows]


@dataclass(frozen=True)
class Case:
    """A task, and the examples that the extractor is given for it."""

    folder: Path
    given: str
    limit: int | None

    @property
    def rows(self) -> Rows:
        test, sample = self.folder / "test.jsonl", self.folder / "rows.jsonl"
        return read_rows(sample if sample.exists() and not test.exists() else test)[: self.limit]

    def job(self, model: str, training_rows: int | None) -> dict[str, Any]:
        """Return all that a worker needs. It never sees the test rows' labels."""
        if self.given == "train":
            examples = read_rows(self.folder / "train.jsonl")[:training_rows]
        else:
            examples = [] if self.given == "none" else read_rows(Path(self.given))
        return {
            "model": model,
            "schema": json.loads((self.folder / "schema.json").read_text("utf-8")),
            "instructions": (self.folder / "instructions.txt").read_text("utf-8").strip(),
            "examples": examples,
            "texts": [row["text"] for row in self.rows],
        }


@dataclass(frozen=True)
class Side:
    """A checkout of guidegen whose extractor is measured."""

    checkout: Path
    training_rows: int | None
    may_run: bool

    def answers(self, job: dict[str, Any], cache: Path, keep: bool) -> dict[str, Any] | None:
        """Return the job's answers and times, from the cache unless the source has changed."""
        path = cache / f"{digest(json.dumps([str(self.checkout), job]).encode())}.json"
        files = sorted(self.checkout.glob("guidegen/**/*.py"))
        source = digest(b"".join(file.read_bytes() for file in files))
        if path.exists():
            kept: dict[str, Any] = json.loads(path.read_text())
            if keep or kept["source"] == source:
                return kept
        if not self.may_run:
            return None
        found = {"source": source, "commit": self._commit()} | self._run(job)
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(found))
        return found

    def _run(self, job: dict[str, Any]) -> dict[str, Any]:
        worker = Path(__file__).with_name("accuracy_worker.py")
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "answers.json")
            subprocess.run(
                [sys.executable, "-P", worker, self.checkout, output],
                input=json.dumps(job).encode(),
                env=os.environ | {"PYTHONPATH": str(self.checkout)},
                check=True,
            )
            return dict(json.loads(output.read_text()))

    def _commit(self) -> str:
        command = ["git", "-C", str(self.checkout), "describe", "--always", "--dirty"]
        found = subprocess.run(command, capture_output=True, text=True, check=False)
        return found.stdout.strip() or self.checkout.name


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def score(case: Case, job: dict[str, Any], lines: Rows) -> gg.Evaluation:
    target = target_for(gg.extractor(job["schema"], examples=job["examples"]), "text", None)
    return target.score(target.cases(labelled_rows(case.rows, "test row"), print), lines)


def table_lines(case: Case, sides: list[Side], arguments: argparse.Namespace) -> list[list[str]]:
    """Return a line of the table for each side that has answers. The other checkout's is first."""
    lines, baseline = [], None
    for side in sides:
        job = case.job(arguments.model, side.training_rows)
        if not (found := side.answers(job, arguments.cache, arguments.keep)):
            continue
        scores, rows, change = score(case, job, found["lines"]), len(job["texts"]), ""
        if baseline:
            comparison = scores.compare(baseline)
            change = "{:+.3f} ({:+.3f} to {:+.3f})".format(
                comparison.difference, *comparison.interval
            )
        baseline, count = scores, len(job["examples"])
        is_cut = case.given == "train" and side.training_rows is not None
        given = "training rows" if case.given == "train" else f"in {Path(case.given).name}"
        lines.append(
            [
                case.folder.name,
                f"{'the first ' * is_cut}{count} {given}" if count else "nothing",
                found["commit"],
                str(rows),
                "{:.3f} ({:.3f} to {:.3f})".format(scores.value_f1, *scores.interval),
                change,
                "" if scores.auroc is None else f"{scores.auroc:.2f}",
                str(scores.failed),
                str(sum(row.is_example for row in scores.rows)),
                f"{found['seconds'] / rows:.2f}",
                f"{found['setup']:.1f}",
            ]
        )
    return lines


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="FOLDER[=GIVEN]", default=[f"{VENUES}={VENUES}/examples.jsonl"])
    add("--rows", type=int, help="Use only the first test rows.")
    add("--against", type=Path, metavar="CHECKOUT", help="Another checkout to measure.")
    add("--against-train", type=int, default=3, metavar="N", help="Its training rows; 0 is all.")
    add("--model", default=MODEL)
    add("--cache", type=Path, default=Path.home() / ".cache" / "guidegen" / "accuracy")
    add(
        "--run",
        choices=["both", "this", "against", "none"],
        default="both",
        help="Which sides to run. The others are shown only if they are in the cache.",
    )
    add("--keep", action="store_true", help="Use cached answers even if the source has changed.")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    sides = [Side(ROOT, None, arguments.run in ("both", "this"))]
    if arguments.against:
        may_run = arguments.run in ("both", "against")
        sides.insert(0, Side(arguments.against.resolve(), arguments.against_train or None, may_run))
    header = ["Task", "Given", "Commit", "Rows", "Value F1 (95% interval)", "Change (paired)"]
    header += ["AUROC", "Failed", "Also examples", "Seconds a row", "Setup seconds"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for named in arguments.cases:
        folder, _, given = named.partition("=")
        case = Case(Path(folder), given or "train", arguments.rows)
        for line in table_lines(case, sides, arguments):
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()

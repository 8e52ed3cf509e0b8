"""Record what a release does, so that the tests in this folder hold later versions to it.

Run it from a folder outside both checkouts, with the release first on the path:

    PYTHONPATH=RELEASE:THIS_CHECKOUT/tests python -m compatibility.record RELEASE

It writes releases/VERSION/. Never record a release again from other code than that release's.
"""

import json
import sys
import tempfile
import tomllib
from pathlib import Path

import guidegen as gg

from . import jobs, seeded, surface, training

RELEASES = Path(__file__).parent / "releases"
_ROWS_DONE = 3


def recorded(name):
    """Return the entries of each release's file `name`, as (release, key, value)."""
    return [
        (path.parent.name, key, value)
        for path in sorted(RELEASES.glob(f"*/{name}.json"))
        for key, value in json.loads(path.read_bytes()).items()
    ]


def record(release):
    assert Path(gg.__file__).is_relative_to(release), f"guidegen comes from {gg.__file__}."
    version = tomllib.loads((release / "pyproject.toml").read_text())["project"]["version"]
    folder = RELEASES / version
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "seeded": {name: seeded.outcome(name) for name in seeded.CASES},
        "jobs": {output: _stopped_job(output) for output in jobs.JOBS},
        "training": {"stopped train-draft": _stopped_training()},
        "names": surface.names(),
        "dict_keys": surface.dict_keys(),
        "options": surface.options(),
        "commands": surface.commands(),
        "routes": surface.routes(),
    }
    for name, entries in files.items():
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _stopped_job(output):
    """Run a job to its end. Return its files, whole and as a kill in mid-row would leave them."""
    with tempfile.TemporaryDirectory() as folder:
        jobs.write_inputs(folder)
        status, err, _ = jobs.run_job(output, folder)
        assert status in (0, 1), (status, err)
        whole = Path(folder, output).read_bytes().decode()
        journal = Path(folder, f"{output}.resume").read_bytes().decode()
    lines = journal.splitlines(keepends=True)
    return {
        "status": status,
        "rows done": _ROWS_DONE,
        "stopped journal": "".join(lines[: 1 + _ROWS_DONE]) + lines[1 + _ROWS_DONE][:7],
        "stopped output": "".join(whole.splitlines(keepends=True)[:_ROWS_DONE])[:-5],
        "journal": journal,
        "output": whole,
    }


def _stopped_training():
    with tempfile.TemporaryDirectory() as folder:
        return training.stopped_training(folder)


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())

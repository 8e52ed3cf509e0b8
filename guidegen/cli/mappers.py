"""Where a job's rows are run: in this process, or on Ray's workers."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from guidegen.batch.job import Job, Mapper
from guidegen.cli import options
from guidegen.cli.identity import model_identity
from guidegen.cli.options import ModelChoice
from guidegen.integrations.ray_cluster import LOCAL, connected, share_out
from guidegen.integrations.ray_workers import Recipe, Workers
from guidegen.loading import model_name

Settings = Mapping[str, Any]
Runner = Callable[[Job, ModelChoice, Settings, int], AbstractContextManager[Mapper]]
"""Gets a model ready for some number of a job's rows."""


@contextmanager
def in_this_process(job: Job, model: ModelChoice, settings: Settings, _: int) -> Iterator[Mapper]:
    with options.load_model(model) as lm:
        yield job.mapper(lm, settings)


@dataclass(frozen=True)
class OnRay:
    address: str
    workers: int | None
    code: Path | None
    """The folder of the caller's modules, if the job uses any."""
    note: Callable[[str], None]

    @contextmanager
    def __call__(
        self, job: Job, model: ModelChoice, settings: Settings, rows: int
    ) -> Iterator[Mapper]:
        # Workers have their own current folder and environment.
        name = _absolute(model_name(model.name))
        draft = model.draft if model.draft in ("lookup", "none") else _absolute(model.draft)
        load = partial(options.load_model, model._replace(name=name, draft=draft))
        recipe = Recipe(lambda: job.mapper(load(), settings), self.code)
        use_gpus = model.device != "cpu" and "://" not in name
        # Ray prints a worker's death on standard output, where it would pass for a result.
        with redirect_stdout(sys.stderr), connected(self.address, use_gpus):
            if self.address != LOCAL:
                _learn_commit(name)
            count, resources = share_out(self.workers, use_gpus)
            with closing(Workers(recipe, resources, self.note)) as workers:
                workers.start(count, rows)
                yield workers


def _absolute(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.absolute()) if os.path.exists(path) else name  # noqa: PTH110 (it never raises)


def _learn_commit(name: str) -> None:
    """A job knows a hub model by the commit in this machine's cache, which workers do not fill."""
    from huggingface_hub import snapshot_download

    if "://" not in name and model_identity(name) == [name, None]:
        with suppress(Exception):  # The workers will say what is wrong with the name.
            snapshot_download(name.partition(":")[0], allow_patterns="config.json")

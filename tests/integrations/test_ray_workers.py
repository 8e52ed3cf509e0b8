"""Sharing out batches, on a stand-in for Ray whose workers die when they are told to."""

from dataclasses import dataclass
from types import SimpleNamespace

from guidegen.integrations import ray_workers


class RayError(Exception):
    pass


@dataclass(eq=False)
class Call:
    worker: SimpleNamespace
    rows: list


class StandIn:
    """A death is known at once, before any other call is answered."""

    exceptions = SimpleNamespace(RayError=RayError, RayTaskError=type("Task", (RayError,), {}))

    def __init__(self):
        self.workers = []

    def remote(self, **_):
        return lambda _: SimpleNamespace(remote=self._hire)

    def wait(self, calls):
        return [max(calls, key=lambda call: call.worker.is_dead)], None

    def get(self, call):
        if call.worker.is_dead:
            raise RayError
        return call.rows

    def kill(self, worker):
        worker.is_dead = True

    def _hire(self, _):
        run = SimpleNamespace(remote=lambda rows: Call(worker, rows))
        self.workers.append(worker := SimpleNamespace(run=run, is_dead=False))
        return worker


def test_a_lost_machines_idle_workers_are_not_blamed_on_the_rows(monkeypatch):
    ray, rows = StandIn(), [{"text": str(number)} for number in range(6)]
    monkeypatch.setattr(ray_workers, "import_ray", lambda: ray)
    workers = ray_workers.WorkerPool(None, {}, lambda _: None)
    workers.start(6, len(rows))
    assert list(workers(rows)) == rows
    for worker in ray.workers:
        ray.kill(worker)
    assert list(workers(rows[:1])) == rows[:1]

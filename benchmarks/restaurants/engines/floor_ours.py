"""The compute floor as in `floor`, by our own back end and kernels, with no engine above them."""

from benchmarks.restaurants.engines.floor import distinct_tokens
from benchmarks.restaurants.workload import Extract, Workload
from guidegen.backends.backend import Backend, Feed
from guidegen.backends.hf.loading import load_backend
from guidegen.records.options.loading import load_settings


def prepare(workload: Workload) -> Extract:
    options = load_settings(device="cpu", dtype=workload.dtype, quantize=workload.quantize)
    return floor_of(load_backend(workload.model, options), workload, distinct_tokens(workload))


def floor_of(backend: Backend, workload: Workload, distinct: list[int]) -> Extract:
    cache = backend.fork(None, 0)
    return workload.floor(distinct, lambda tokens: backend.forward([Feed(cache, 0, tokens, 1)]))

"""guidegen on transformers, given each row when it has answered the one before."""

from benchmarks.restaurants.engines.guidegen import Extractor, load
from benchmarks.restaurants.workload import Extract, Workload


def prepare(workload: Workload) -> Extract:
    return Extractor(load(workload), workload, batches=False)

"""guidegen on llama.cpp, given each row when it has answered the one before."""

import guidegen as gg
from benchmarks.restaurants.engines.guidegen import Extractor
from benchmarks.restaurants.workload import Extract, Workload


def prepare(workload: Workload) -> Extract:
    return Extractor(gg.load(workload.gguf, device="cpu"), workload, batches=False)

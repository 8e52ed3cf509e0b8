"""guidegen on llama.cpp, with the same program as on transformers."""

import guidegen as gg
from benchmarks.restaurants.engines.guidegen import Extractor
from benchmarks.restaurants.workload import Extract, Workload


def prepare(workload: Workload) -> Extract:
    return Extractor(gg.load(workload.gguf, device="cpu"), workload, batches=True)

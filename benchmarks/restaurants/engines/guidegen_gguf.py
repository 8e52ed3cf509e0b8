"""guidegen on llama.cpp, with the same program as on transformers."""

import guidegen as gg
from benchmarks.restaurants.engines.guidegen import extract_with
from benchmarks.restaurants.workload import Extract, Workload


def prepare(workload: Workload) -> Extract:
    return extract_with(gg.load(workload.gguf, device="cpu"), workload)

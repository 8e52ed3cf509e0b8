"""The compute floor as in `floor_ours`, on the GGUF file."""

from benchmarks.restaurants.engines.floor_gguf import distinct_tokens
from benchmarks.restaurants.engines.floor_ours import floor_of
from benchmarks.restaurants.engines.llama_cpp_python import load
from benchmarks.restaurants.workload import Extract, Workload
from guidegen.backends.llama.loading import load_gguf
from guidegen.records.options.loading import load_settings


def prepare(workload: Workload) -> Extract:
    distinct = distinct_tokens(workload, load(workload.gguf, vocab_only=True))
    return floor_of(load_gguf(str(workload.gguf), load_settings(device="cpu")), workload, distinct)

"""The engines. Each is a module here with `prepare(workload) -> Extract`, which is not timed.

An Extract that runs another process has a `close` method to end it. One that counts its passes has
`tokens_per_pass`, for its latest call.
"""

from dataclasses import dataclass

from benchmarks.figures import Role


@dataclass(frozen=True)
class EngineInfo:
    """How an engine is labelled, run and compared."""

    label: str
    role: Role
    requirements: str | None = None  # a file in requirements/; None runs in this environment
    reads_gguf: bool = False
    batches: bool = True  # or it gets one request at a time


# Keyed by module name, in running order: a floor counts the tokens that ours wrote before it, and
# engines that are compared run close together.
ENGINES = {
    "guidegen": EngineInfo("guidegen", "ours"),
    "floor_ours": EngineInfo("Prefill alone, by our back end", "floor"),
    "floor": EngineInfo("Prefill alone, by transformers", "floor"),
    "outlines": EngineInfo("outlines", "peer", "outlines.txt"),
    "outlines_cached": EngineInfo("outlines, given a prefilled cache", "peer", "outlines.txt"),
    "guidegen_single": EngineInfo("guidegen, one at a time", "ours", batches=False),
    "guidance": EngineInfo("guidance", "peer", "guidance.txt", batches=False),
    "guidegen_gguf": EngineInfo("guidegen", "ours", reads_gguf=True),
    "floor_ours_gguf": EngineInfo("Prefill alone, by our back end", "floor", reads_gguf=True),
    "floor_gguf": EngineInfo("Prefill alone, by llama-cpp-python", "floor", reads_gguf=True),
    "llama_server": EngineInfo("llama-server", "peer", reads_gguf=True),
    "guidegen_single_gguf": EngineInfo(
        "guidegen, one at a time", "ours", reads_gguf=True, batches=False
    ),
    "llama_cpp_python": EngineInfo("llama-cpp-python", "peer", reads_gguf=True, batches=False),
}

"""The engines. Each is a module here with `prepare(workload) -> Extract`, which is not timed.

An Extract that runs another process has a `close` method to end it.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Engine:
    role: Literal["ours", "peer", "floor"]
    requirements: str | None = None  # a file in requirements/; None runs in this environment
    reads_gguf: bool = False


# Keyed by module name, in running order: a floor counts the tokens that ours wrote before it.
ENGINES = {
    "guidegen": Engine("ours"),
    "outlines": Engine("peer", "outlines.txt"),
    "outlines_cached": Engine("peer", "outlines.txt"),
    "guidance": Engine("peer", "guidance.txt"),
    "floor": Engine("floor"),
    "guidegen_gguf": Engine("ours", reads_gguf=True),
    "llama_cpp_python": Engine("peer", reads_gguf=True),
    "llama_server": Engine("peer", reads_gguf=True),
    "floor_gguf": Engine("floor", reads_gguf=True),
}

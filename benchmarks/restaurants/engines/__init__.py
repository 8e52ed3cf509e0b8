"""The engines. Each is a module here with `prepare(workload) -> Extract`, which is not timed."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Engine:
    role: Literal["ours", "peer", "floor"]
    requirements: str | None = None  # a file in requirements/; None runs in this environment


# Keyed by module name, in running order: a floor counts the tokens that ours wrote before it.
ENGINES = {
    "guidegen": Engine("ours"),
    "outlines": Engine("peer", "outlines.txt"),
    "outlines_cached": Engine("peer", "outlines.txt"),
    "guidance": Engine("peer", "guidance.txt"),
    "floor": Engine("floor"),
}

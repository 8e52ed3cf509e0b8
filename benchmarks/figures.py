"""What a benchmark hands to `benchmarks.chart`, and the tables that it prints."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

Role = Literal["ours", "peer", "floor"]


@dataclass(frozen=True)
class Bar:
    label: str
    role: Role
    rate: float
    note: str = ""


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    bars: list[Bar]


def write_panels(path: Path, panels: list[Panel]) -> None:
    path.write_text(json.dumps([asdict(panel) for panel in panels], indent=2) + "\n", "utf-8")


def read_panels(path: Path) -> list[Panel]:
    return [
        Panel(panel["title"], panel["unit"], [Bar(**bar) for bar in panel["bars"]])
        for panel in json.loads(path.read_text("utf-8"))
    ]


def markdown(rows: list[dict[str, str]]) -> str:
    """A table with a column for each key. One that is empty throughout is left out."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [names, *([row[name] for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)

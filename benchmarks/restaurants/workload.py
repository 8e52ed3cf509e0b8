"""The task that every engine runs. Peers' environments import it, so it has no dependencies."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

MAX_TOKENS = 120
PASS_TOKENS = 256  # in each pass of a floor

# These are in no data set, so the warm-up caches the shared prefix and no timed row.
WARM_UP = [
    "Quillon's Larder is a family restaurant by the river that serves French food.",
    "Zigzag Kettle, a coffee shop near Old Toll Bridge, is not for children.",
]

Messages = list[dict[str, str]]
Extract = Callable[[list[str]], list[str]]
"""An engine: takes the rows' texts, and returns the JSON text of each row's value."""


@dataclass(frozen=True)
class Workload:
    """The model, the prompt's parts and the rows of one benchmark run."""

    model: str
    instructions: str
    schema: dict[str, Any]
    examples: list[dict[str, str]]  # each has a `text`, and its `value` as JSON text
    texts: list[str]
    answers: list[str]  # JSON text for each row: the gold value, or what an engine wrote
    gguf: str | None = None
    dtype: str = "float32"  # for guidegen and the floors. The peers always run in float32.
    quantize: str | None = None

    @classmethod
    def read(cls, folder: Path, rows: int, **model: Any) -> "Workload":
        examples = _read_lines(folder / "examples.jsonl")
        # A text that came twice would be served by a cache, or drafted whole by lookup.
        records = [*{row["text"]: row for row in _read_lines(folder / "rows.jsonl")}.values()][
            :rows
        ]
        if not records:
            raise ValueError("rows.jsonl has no rows")
        return cls(
            **model,
            instructions=(folder / "instructions.txt").read_text("utf-8").strip(),
            schema=json.loads((folder / "schema.json").read_text("utf-8")),
            examples=[{"text": e["text"], "value": json.dumps(e["value"])} for e in examples],
            texts=[record["text"] for record in records],
            answers=[json.dumps(record["gold"]) for record in records],
        )

    def first(self, rows: int) -> "Workload":
        return replace(self, texts=self.texts[:rows], answers=self.answers[:rows])

    def shared_messages(self) -> Messages:
        messages = [{"role": "system", "content": self.instructions}]
        for example in self.examples:
            messages.append({"role": "user", "content": example["text"]})
            messages.append({"role": "assistant", "content": example["value"]})
        return messages

    def messages(self, text: str) -> Messages:
        return [*self.shared_messages(), {"role": "user", "content": text}]

    def distinct_tokens(self, encode: Callable[[str, str], list[int]]) -> list[int]:
        """Return the tokens that a perfect prefix cache would have to compute after the warm-up.

        `encode` gives the tokens of a row's whole chat, from its text and its answer.
        """
        seen = [encode(text, "") for text in WARM_UP]
        distinct = []
        for tokens in map(encode, self.texts, self.answers):
            distinct += tokens[max(common_length(tokens, other) for other in seen) :]
            seen.append(tokens)
        return distinct

    def floor(self, distinct: list[int], prefill: Callable[[list[int]], object]) -> Extract:
        """Return the compute floor as an engine: it only prefills the `distinct` tokens."""

        def run(texts: list[str]) -> list[str]:
            tokens = distinct[:PASS_TOKENS] if texts == WARM_UP else distinct
            for start in range(0, len(tokens), PASS_TOKENS):
                prefill(tokens[start : start + PASS_TOKENS])
            return []

        return run


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Return how many leading tokens two sequences share."""
    shortest = min(len(first), len(second))
    return next((at for at in range(shortest) if first[at] != second[at]), shortest)


def _read_lines(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]

"""outlines as it comes: padded batches through transformers' `generate`.

- It has no prefix cache, so every row pays for the whole prompt. outlines_cached adds one.
- The default back end, outlines_core. No back end fast-forwards tokens, and model passes are
  over 90% of the time, so another has little to gain.
- The default whitespace pattern, an optional space. One pattern serves every gap, so none can
  require `json.dumps` spacing; this one lets the model copy it from the examples.
- Batches of 32, sorted by length. With the prefix cached, 16 are slower and 64 no faster.
"""

from collections.abc import Callable
from typing import Any

import outlines
import torch
from outlines.inputs import Chat
from outlines.types import JsonSchema
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.restaurants.workload import MAX_TOKENS, Extract, Messages, Workload

BATCH_SIZE = 32


def prepare(workload: Workload) -> Extract:
    return batched(workload, load(workload), lambda chats: {})


def load(workload: Workload) -> outlines.models.Transformers:
    network = AutoModelForCausalLM.from_pretrained(workload.model, dtype=torch.float32)
    return outlines.from_transformers(network, AutoTokenizer.from_pretrained(workload.model))


def batched(
    workload: Workload,
    model: outlines.models.Transformers,
    arguments: Callable[[list[Messages]], dict[str, Any]],
) -> Extract:
    """Return an `Extract`. `arguments` gives further arguments of `generate` for each batch."""
    generator = outlines.Generator(model, JsonSchema(workload.schema))

    def extract(texts: list[str]) -> list[str]:
        # Rows of like length share a batch, so that little of it is padding.
        order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        answers: dict[int, str] = {}
        for start in range(0, len(order), BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            chats = [workload.messages(texts[row]) for row in rows]
            written = generator.batch(
                [Chat(chat) for chat in chats],
                max_new_tokens=MAX_TOKENS,
                do_sample=False,
                **arguments(chats),
            )
            answers.update(zip(rows, written, strict=True))
        return [answers[row] for row in range(len(texts))]

    return extract

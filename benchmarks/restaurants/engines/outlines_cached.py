"""outlines with a prefix cache written for it here, which about halves its time.

outlines has no such feature, but it hands extra arguments to transformers' `generate`, and that
takes a filled cache. outlines pads on the left, so each row needs the prefix at its own offset.
The settings are otherwise those of the outlines engine.
"""

from typing import Any

import torch
from transformers import DynamicCache

from benchmarks.restaurants.engines.outlines import batched, load
from benchmarks.restaurants.workload import WARM_UP, Extract, Messages, Workload, common_length


def prepare(workload: Workload) -> Extract:
    model = load(workload)

    def encode(chat: Messages) -> list[int]:
        prompt = model.hf_tokenizer.apply_chat_template(
            chat, tokenize=False, add_generation_prompt=True
        )
        return model.hf_tokenizer.encode(prompt)

    first, second = (encode(workload.messages(text)) for text in WARM_UP)
    prefix = first[: common_length(first, second)]
    with torch.no_grad():
        shared = model.model(torch.tensor([prefix]), logits_to_keep=1).past_key_values

    def arguments(chats: list[Messages]) -> dict[str, Any]:
        lengths = [len(encode(chat)) for chat in chats]
        return {"cache": _shifted(shared, [max(lengths) - n for n in lengths])}

    return batched(workload, model, arguments)


def _shifted(shared: DynamicCache, paddings: list[int]) -> DynamicCache:
    """Return a copy of the prefix for each row, moved right by the padding before that row.

    The prefix's tail rolls round to lie under the padding's mask; `generate` computes it again.
    """
    cache = DynamicCache()
    for index, layer in enumerate(shared.layers):
        keys, values = (  # [rows, heads, prefix, head size]
            torch.cat([states.roll(padding, dims=2) for padding in paddings])
            for states in (layer.keys, layer.values)
        )
        cache.update(keys, values, index)
    return cache

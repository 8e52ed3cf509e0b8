"""A transformers model that runs many sequences in each pass, over our own cache pool."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, islice
from typing import Any

import torch
from transformers import AttentionInterface

from guidegen.backends.backend import Cache, Feed, Limits, Logits
from guidegen.backends.hf.attention import PackedBatch, packed_attention
from guidegen.backends.hf.pool import Pool
from guidegen.backends.logits import HostLogits
from guidegen.backends.slots import SlotTable
from guidegen.text.chat import ChatTemplate
from guidegen.text.vocabulary import Vocabulary

_ATTENTION = "guidegen"
AttentionInterface.register(_ATTENTION, packed_attention)


class PackedBackend:
    """The stock model code does everything but attention."""

    def __init__(
        self, model: Any, vocabulary: Vocabulary, chat: ChatTemplate, limits: Limits
    ) -> None:
        self._model = model
        self._model.config._attn_implementation = _ATTENTION
        self._table = SlotTable()
        self._pool = Pool(limits.cache_tokens)
        self.vocabulary = vocabulary
        self.chat = chat
        self.limits = limits

    @property
    def used_tokens(self) -> int:
        return self._table.used_tokens

    def fork(self, cache: Cache | None, length: int) -> Cache:
        return self._table.fork(cache, length)

    def free(self, cache: Cache) -> None:
        self._table.free(cache)

    @torch.inference_mode()
    def forward(self, feeds: Sequence[Feed]) -> list[list[Logits]]:
        self._table.place(list(feeds))
        device = self._model.device
        sequences = [(self._table.slots(feed.cache), len(feed.tokens)) for feed in feeds]
        tokens = [token for feed in feeds for token in feed.tokens]
        positions = [p for feed in feeds for p in range(feed.start, feed.start + len(feed.tokens))]
        ends = accumulate(len(feed.tokens) for feed in feeds)
        wanted = [
            r for feed, end in zip(feeds, ends, strict=True) for r in range(end - feed.rows, end)
        ]
        output = self._model(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.tensor([positions], device=device),
            logits_to_keep=torch.tensor(wanted, dtype=torch.long, device=device),
            use_cache=False,
            packed_batch=PackedBatch(self._pool, self._table.size, sequences, device),
        )
        logits = output.logits[0].float().cpu().numpy()  # [rows, vocabulary]
        rows = (
            HostLogits(partial(logits.__getitem__, i), self.vocabulary) for i in range(len(wanted))
        )
        return [list(islice(rows, feed.rows)) for feed in feeds]

    def close(self) -> None:
        del self._model, self._pool

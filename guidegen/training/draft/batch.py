"""Packs training examples into one batch of the head's entries, and computes their attention."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from guidegen.training.draft.corpus import TrainingExample

_ROW_STEP = 64  # oneDNN compiles and keeps a kernel for each shape, so rows are padded.


class TrainingBatch:
    """The entries of several examples, concatenated and padded.

    Entries that predict a feature of an answer are the queries, and the others are only context.
    `tokens`, `features` and `positions` have a row for each entry. `queries` holds indices into
    those, and `targets` the features to predict, [queries, hidden].
    """

    def __init__(self, examples: Sequence[TrainingExample], device: torch.device) -> None:
        def joined(parts: list[Tensor]) -> Tensor:
            return _padded(torch.cat(parts).to(device))

        self._entries = [len(example.tokens) - 1 for example in examples]
        self._queries = [len(example.tokens) - example.first for example in examples]
        ends = zip(accumulate(self._entries), self._queries, strict=True)
        self.tokens = joined([example.tokens[1:] for example in examples])
        self.features = joined([example.features[:-1] for example in examples])
        self.positions = joined([torch.arange(count) for count in self._entries])
        self.queries = joined([torch.arange(end - count, end) for end, count in ends])
        self.targets = joined([example.features[example.first :] for example in examples])
        self.query_numbers = joined([torch.arange(1, count + 1) for count in self._queries])
        """Each query's number within its answer, from 1. Padding has 0."""

    def attend(self, queries: Tensor, true_states: Tensor, drafted: Sequence[Tensor]) -> Tensor:
        """Attend as at one depth of a draft, where a query's latest entries come from predictions.

        `queries` and the result are [queries, heads, head dim]. `true_states` holds the keys and
        values of all entries, made from the model's features. `drafted[d]` holds those of the
        queries' entries, made from features that were predicted d + 1 steps ahead.
        """
        contexts, attended = _parts(true_states, self._entries), []
        parts = (_parts(rows, self._queries) for rows in (queries, *drafted))
        for context, own, *drafts in zip(contexts, *parts, strict=True):
            places = torch.arange(len(context), device=context.device)
            back = places[-len(own) :, None] - places  # [queries, entries]
            depth = len(drafts)
            visible = [back[:, -len(own) :] == depth - 1 - d for d in range(depth)]
            mask = torch.cat([back >= depth, *visible], dim=1)
            states = torch.cat([context, *drafts]).float().permute(1, 2, 0, 3)
            with torch.autocast(context.device.type, enabled=False):
                output = scaled_dot_product_attention(
                    own.float().transpose(0, 1)[None], states[:1], states[1:], mask, enable_gqa=True
                )
            attended.append(output[0].transpose(0, 1))
        return _padded(torch.cat(attended))


def _parts(rows: Tensor, lengths: list[int]) -> Sequence[Tensor]:
    return rows[: sum(lengths)].split_with_sizes(lengths)


def _padded(rows: Tensor) -> Tensor:
    return pad(rows, (0, 0) * (rows.dim() - 1) + (0, -len(rows) % _ROW_STEP))

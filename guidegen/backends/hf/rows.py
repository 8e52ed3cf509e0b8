"""A tensor of logits as the rows that the engine reads."""

from functools import partial

from torch import Tensor

from guidegen.backends.backend import Logits
from guidegen.backends.logits import HostLogits
from guidegen.text.vocabulary import Vocabulary


def host_rows(logits: Tensor, vocabulary: Vocabulary) -> list[Logits]:
    """`logits` is [rows, vocabulary]. They leave their device in one copy."""
    values = logits.float().cpu().numpy()
    return [HostLogits(partial(values.__getitem__, i), vocabulary) for i in range(len(values))]

"""Wraps a tensor of logits in the `Logits` objects that the engine samples from."""

from functools import partial

from torch import Tensor

from guidegen.backends.backend import Logits
from guidegen.backends.logits import HostLogits
from guidegen.text.vocabulary import Vocabulary


def host_rows(logits: Tensor, vocabulary: Vocabulary) -> list[Logits]:
    """Copy `logits`, [rows, vocabulary], to the host at once, and wrap each row."""
    values = logits.float().cpu().numpy()
    return [HostLogits(partial(values.__getitem__, i), vocabulary) for i in range(len(values))]

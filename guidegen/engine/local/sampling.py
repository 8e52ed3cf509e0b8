"""Narrowing a mask after a veto, by more than the one token, so that few samples are needed."""

import numpy as np

from guidegen.engine.local.guide import Guide
from guidegen.text.vocabulary import Mask, Vocabulary

_SAMPLES_BEFORE_SWEEP = 32


def narrow(mask: Mask, token: int, vetoes: int, guide: Guide, vocabulary: Vocabulary) -> None:
    """Rule out each token that starts as badly as `token`. After many vetoes, try all the rest."""
    suspects = [token] if vetoes != _SAMPLES_BEFORE_SWEEP else np.flatnonzero(mask).tolist()
    for suspect in suspects:
        is_text = suspect not in vocabulary.control
        if mask[suspect] and is_text and (start := guide.vetoed_start(suspect)):
            mask[vocabulary.prefixes.starting_with(start)] = False
    mask[token] = False

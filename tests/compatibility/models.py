"""Models for the recordings. Their logits come from a hash, so they are the same on every CPU."""

import hashlib
import string
from functools import cache

import numpy as np

import guidegen as gg

CHAT = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</{{ m.role }}>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
THINKING_CHAT = CHAT.replace("<assistant>", "<assistant><think>")

_COMMON = string.ascii_lowercase + string.digits + ' ,."]}'
_MERGES = 't h|th e|Ġ the|i n|e r|a n|o n|Ġ a|Ġ c|Ġc a|Ġca t|: /|:/ /|" :|" ,|{ "|" }|1 0|10 0'


def hashed_logits(texts, window=None):
    """Return a model function over the tokens `texts`, of which the last ends the text.

    Every token of the prompt changes the logits, or only the last `window` of them do.
    """
    bias = np.array([8.0 * all(c in _COMMON for c in text) for text in texts])
    bias[-1] = 7.5

    def next_logits(tokens):
        seen = tokens[-window:] if window else tokens
        digest = hashlib.shake_128(np.array(seen, "<u4").tobytes()).digest(4 * len(texts))
        return bias + (np.frombuffer(digest, "<u4") >> 12) / 2**17

    return next_logits


def byte_model(window=None, chat_template=CHAT, on_call=lambda tokens: None, **options):
    """Return a model with one token for each byte. `on_call` sees each list that it is given."""
    logits = hashed_logits([*map(chr, range(256)), "<end>"], window)

    def next_logits(tokens):
        on_call(tokens)
        return logits(tokens)

    return gg.from_function(next_logits, chat_template=chat_template, **options)


def subword_model():
    """Return a model with tokens of several bytes, which token healing needs."""
    tokenizer = subword_tokenizer()
    texts = [tokenizer.decode([token]) for token in range(len(tokenizer))]
    return gg.from_function(hashed_logits(texts), tokenizer, chat_template=CHAT)


@cache
def subword_tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    merges = [tuple(pair.split()) for pair in _MERGES.split("|")]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges), "<end>"]
    core = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", chat_template=CHAT)

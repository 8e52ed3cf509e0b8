"""Token healing: finding the last tokens of a text that a longer token could replace."""

from collections.abc import Sequence

from guidegen.text.vocabulary import Vocabulary

_REACH = 4  # A token seldom spans more than this many of the tokens before it.


def open_tail(vocabulary: Vocabulary, tokens: Sequence[int]) -> int:
    """How many of the last tokens spell the start of a longer one. Control tokens never do.

    A prompt that ends in `http:` has an open tail, since `://` is a token. So does forced text.
    """
    count, tail = 0, b""
    for depth, token in enumerate(reversed(tokens[-_REACH:]), start=1):
        if token in vocabulary.control:
            break
        tail = vocabulary.tokens[token] + tail
        if vocabulary.prefixes.extends(tail):
            count = depth
    return count

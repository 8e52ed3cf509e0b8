"""Masks over a real vocabulary, compared with trying each token on the matcher."""

import numpy as np
import pytest

from guidegen.backends.hf.tokenizer import load_tokenizer, read_vocabulary
from tests.conftest import SMOL
from tests.constraints.json_schema.support import matcher_for

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 2, "maxLength": 9},
        "code": {"type": "string", "pattern": "^[a-z]{2,5}-é?$"},
        "tags": {"type": "array", "items": {"enum": ["red", "rest", None]}},
        "size": {"type": "integer", "maximum": 40},
    },
    "required": ["name", "code"],
}


@pytest.fixture(scope="module")
def vocabulary():
    return read_vocabulary(load_tokenizer(SMOL))


def taken_tokens(matcher, vocabulary, healing_prefix):
    taken = np.zeros(vocabulary.size, dtype=bool)
    taken[list(vocabulary.prefixes.prefixes_of(healing_prefix))] = True
    for token in vocabulary.prefixes.starting_with(healing_prefix):
        data = vocabulary.tokens[token][len(healing_prefix) :]
        taken[token] = matcher.consume(data)
        matcher.rollback(len(data) if taken[token] else 0)
    return taken


@pytest.mark.parametrize(
    ("text", "whitespace"),
    [
        ("{", None),
        ('{"name":', None),
        ('{"name": "', None),
        ('{"name": "abcdef', None),
        ('{"name": "a\\', None),
        ('{"name": "ab", "code": "a', None),
        ('{"name": "ab", "code": "ab-", "tags": [', None),
        ('{"name": "ab", "code": "ab-", "size": 4', None),
        ('{"name":"ab","code":"ab-","tags":["re', "compact"),
        ('{\n  "name": "ab",', 2),
        ('{ "name" : "ab', "flexible"),
    ],
)
def test_a_mask_has_every_accepted_token_and_few_others(vocabulary, text, whitespace):
    matcher = matcher_for(SCHEMA, whitespace, vocabulary)
    assert matcher.consume(text.encode())
    mask, taken = matcher.allowed(), taken_tokens(matcher, vocabulary, b"")
    assert not (taken & ~mask).any()
    assert (mask & ~taken).sum() <= 12


@pytest.mark.parametrize("healing_prefix", [b" ", b":", b'":', b"zzzzq"])
def test_a_token_may_span_the_healed_prompt_and_the_value(vocabulary, healing_prefix):
    matcher = matcher_for(True, None, vocabulary)
    mask, taken = matcher.allowed(healing_prefix), taken_tokens(matcher, vocabulary, healing_prefix)
    assert not (taken & ~mask).any()
    assert (mask & ~taken).sum() <= 12

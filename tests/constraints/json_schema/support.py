"""Ways to drive a schema's matcher, and an independent validator to compare it with."""

import json
import random

import jsonschema
import numpy as np

from guidegen.constraints.json_schema import JsonSchema
from guidegen.text.vocabulary import byte_vocabulary

BYTES = byte_vocabulary()


def matcher_for(schema, whitespace=None, vocabulary=BYTES):
    return JsonSchema(schema, whitespace).matcher(vocabulary)


def takes(schema, text, whitespace=None):
    """Return whether the matcher accepts the text byte by byte. Each byte must be in the mask."""
    language = schema if isinstance(schema, JsonSchema) else JsonSchema(schema, whitespace)
    matcher = language.matcher(BYTES)
    for byte in text if isinstance(text, bytes) else text.encode():
        is_allowed = matcher.allowed()[byte]
        if not matcher.consume(bytes([byte])):
            return False
        assert is_allowed, (text, chr(byte))
    return matcher.can_end()


def is_valid(schema, value):
    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return validator(schema, format_checker=jsonschema.FormatChecker()).is_valid(value)


def strict_loads(text):
    def without_repeats(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    return json.loads(text, object_pairs_hook=without_repeats)


def random_walk(matcher, seed, steps, vocabulary=BYTES):
    """Consume random allowed tokens, often punctuation, and yield the text after each."""
    rng, text = random.Random(seed), b""
    yield text
    for _ in range(steps):
        options = [vocabulary.tokens[token] for token in np.flatnonzero(matcher.allowed())]
        rng.shuffle(options)
        liked = rng.choice([b'"', b'",]}', b"ab01,", b"[{", b""])
        options.sort(key=lambda data: data[0] not in liked)
        data = next(filter(matcher.consume, options), None)
        if data is None:
            assert matcher.can_end(), text
            return
        text += data
        yield text

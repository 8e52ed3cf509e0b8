"""The matcher on random schemas, compared with the `jsonschema` package."""

import itertools
import json
import random

import pytest

from guidegen.constraints.json_schema import JsonSchema
from guidegen.errors import ConstraintError
from tests.constraints.json_schema import generated
from tests.constraints.json_schema.support import BYTES, is_valid, random_walk, strict_loads

BATCHES = [range(start, start + 100) for start in range(0, 400, 100)]


def in_every_order(value):
    if isinstance(value, dict):
        for keys in itertools.permutations(value):
            for members in itertools.product(*(in_every_order(value[key]) for key in keys)):
                yield dict(zip(keys, members, strict=True))
    elif isinstance(value, list):
        yield from map(list, itertools.product(*map(in_every_order, value)))
    else:
        yield value


def compiled(seed, whitespace=None):
    rng = random.Random(seed)
    schema = generated.schema(rng, rng.choice([1, 2, 2, 3]))
    try:
        return schema, JsonSchema(schema, whitespace)
    except ConstraintError:
        return schema, None


def is_taken(language, value):
    matcher = language.matcher(BYTES)
    return matcher.consume(json.dumps(value).encode()) and matcher.can_end()


@pytest.mark.parametrize("seeds", BATCHES)
def test_a_value_is_accepted_in_some_key_order_exactly_when_it_is_valid(seeds):
    for seed in seeds:
        schema, language = compiled(seed)
        rng = random.Random(-seed)
        for value in (generated.value(rng) for _ in range(20)):
            taken = bool(language) and any(is_taken(language, v) for v in in_every_order(value))
            assert taken == is_valid(schema, value), (schema, value)


@pytest.mark.parametrize(
    ("seeds", "whitespace"), list(zip(BATCHES, [None, "compact", "flexible", 2], strict=True))
)
def test_every_place_that_a_model_can_reach_has_a_valid_closing(seeds, whitespace):
    for seed in seeds:
        schema, language = compiled(seed, whitespace)
        matcher = language.matcher(BYTES) if language else None
        for text in random_walk(matcher, seed, 30) if matcher else ():
            closing = matcher.closing()
            assert is_valid(schema, strict_loads(text + closing)), (schema, text, closing)
            assert closing.startswith(matcher.forced())
            assert matcher.consume(closing) and matcher.can_end()
            matcher.rollback(len(closing))

"""Both matchers against a list of every quote, made by brute force."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guidegen.constraints.languages import prepare
from guidegen.constraints.quotes.source import QuoteSource
from guidegen.errors import ConstraintError
from guidegen.records.calls import Constraint
from guidegen.text.vocabulary import Vocabulary

PIECES = ["ab", "ab", " a", " ab", "a b", 'b"', '"a', '\\"', "\\n", "é ", "三支", 'a"', ' "']
TOKENS = [*(bytes([b]) for b in range(256)), *(p.encode() for p in PIECES), b"\xe4\xb8", b"a", b""]
VOCABULARY = Vocabulary(
    TOKENS, lambda text: list(text.encode()), control=[len(TOKENS) - 2], end=[len(TOKENS) - 1]
)
TEXT_TOKENS = range(len(TOKENS) - 2)

texts = st.text('ab  \n"\\é三支🙂.\x01', min_size=1, max_size=12).filter(str.strip)
seeds = st.integers(0, 1000)


def quotes_of(text):
    source = QuoteSource(text)
    return {text[start:end] for start in source.starts for end in source.ends if start < end}


def walk(matcher, valid, seed, is_exact):
    """Take random steps, and compare all that the matcher says with `valid` at each."""
    random, done = np.random.default_rng(seed), b""
    starts = {text[:n] for text in valid for n in range(len(text) + 1)}
    while True:
        wanted = [t for t in TEXT_TOKENS if done + TOKENS[t] in starts]
        allowed = np.flatnonzero(matcher.allowed()).tolist()
        assert allowed == wanted if is_exact else set(wanted) <= set(allowed)
        for token in {*allowed, *range(256, len(TEXT_TOKENS)), ord("a"), ord('"')}:
            is_taken = matcher.consume(TOKENS[token])
            assert is_taken == (token in wanted)
            matcher.rollback(len(TOKENS[token]) * is_taken)
        assert matcher.can_end() == (done in valid)
        assert done + matcher.closing() in valid
        assert all(
            text.startswith(done + matcher.forced()) for text in valid if text.startswith(done)
        )
        if not wanted:
            return
        data = TOKENS[random.choice(wanted)]
        assert matcher.consume(data)
        done += data


@settings(derandomize=True, deadline=None, max_examples=100)
@given(texts, seeds)
def test_a_plain_quote_allows_just_the_sources_quotes(text, seed):
    matcher = prepare(Constraint("quote", text)).matcher(VOCABULARY)
    walk(matcher, {quote.encode() for quote in quotes_of(text)}, seed, is_exact=True)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(texts, st.sampled_from([b" ", b"a", b'"', b"zz"]))
def test_a_healed_quote_starts_with_tokens_that_span_the_healing_prefix(text, healing_prefix):
    mask = prepare(Constraint("quote", text)).matcher(VOCABULARY).allowed(healing_prefix)
    spelled = [healing_prefix + quote.encode() for quote in quotes_of(text)]
    for token in TEXT_TOKENS:
        if not healing_prefix.startswith(TOKENS[token]):
            assert mask[token] == any(each.startswith(TOKENS[token]) for each in spelled)


@pytest.mark.parametrize(
    ("keywords", "takes"),
    [
        ({}, lambda quote: True),
        ({"minLength": 2, "maxLength": 3}, lambda quote: 2 <= len(quote) <= 3),
        ({"pattern": "^a[^é]*b"}, lambda quote: re.search("^a[^é]*b", quote)),
        ({"not": {"const": "a"}}, lambda quote: quote != "a"),
    ],
)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(texts, seeds)
def test_a_schemas_quote_meets_its_other_keywords_with_no_dead_end(keywords, takes, text, seed):
    quote = {"type": "string", "x-quote": True, **keywords}
    schema = {"type": "array", "items": {"anyOf": [quote, {"enum": ["ab?", None]}]}, "minItems": 1, "maxItems": 1}  # fmt: skip
    values = [*filter(takes, quotes_of(text)), "ab?", None]
    valid = {json.dumps([value], ensure_ascii=False).encode() for value in values}
    matcher = prepare(Constraint("schema", schema, quoted=text)).matcher(VOCABULARY)
    walk(matcher, valid, seed, is_exact=False)


def test_a_value_is_checked_apart_from_the_matcher():
    schema = {"items": {"x-quote": True}}
    language = prepare(Constraint("schema", schema, quoted="A public house"))
    assert language.value('["public house", 3]') == ["public house", 3]
    for check in (lambda: language.value('["pub"]'), lambda: prepare(Constraint("quote", "public")).value("pub")):  # fmt: skip
        with pytest.raises(ConstraintError, match="'pub' is not a quote"):
            check()

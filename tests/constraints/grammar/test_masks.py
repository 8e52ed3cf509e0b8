import numpy as np
import pytest
from llguidance import LLMatcher
from transformers import AutoTokenizer

from guidegen.backends.hf.tokenizer import read_vocabulary
from guidegen.constraints.grammar.masks import LlguidanceMatcher
from guidegen.errors import ConstraintError
from guidegen.files import bundled
from tests.constraints.probes import grammar, regex

WORDS = 'start: "(" WORD WORD ")"\n%import common.WORD\n%ignore " "'


@pytest.fixture(scope="module")
def vocabulary():
    return read_vocabulary(AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"))


def assert_mask_is_exact(matcher, vocabulary, healing_prefix):
    """Try every token. Only those that end within the healing prefix and the forced text may be missing."""
    mask, settled = matcher.allowed(healing_prefix), healing_prefix + matcher.forced()
    assert mask.any() or not settled
    for token, data in enumerate(vocabulary.tokens):
        if token in vocabulary.control:
            assert not mask[token]
        elif not settled.startswith(data):
            fits = data.startswith(healing_prefix) and matcher.consume(data[len(healing_prefix) :])
            assert mask[token] == fits, data
            if fits:
                matcher.rollback(len(data) - len(healing_prefix))


@pytest.mark.parametrize(
    "healing_prefix",
    [b"", b" ", b" the", b":", b"\xc3", b"\xa9", b"\x80\x99", "é".encode(), b"\n", b'"'],
)
@pytest.mark.parametrize(
    ("kind", "source"),
    [
        (regex, "[a-zäé]*"),
        (regex, r"//\w+|[^a-z]{2}"),
        (regex, "international(ly)?"),
        (regex, ""),
        (grammar, bundled("json")),
        (grammar, WORDS),
    ],
    ids=range(6),
)
def test_the_mask_after_a_healing_prefix_equals_brute_force(
    vocabulary, kind, source, healing_prefix
):
    assert_mask_is_exact(kind(source).matcher(vocabulary), vocabulary, healing_prefix)


@pytest.mark.parametrize(
    ("source", "written"),
    [
        (bundled("json"), b'{"a": ["caf\xc3'),
        (bundled("sql"), b"SELECT a FROM t OR"),
        (WORDS, b"( ab"),
        ('root ::= "<" ([^<>] | root)* ">"', b"<a<"),
    ],
    ids=range(4),
)
def test_the_mask_within_a_text_equals_brute_force(vocabulary, source, written):
    matcher = grammar(source).matcher(vocabulary)
    assert matcher.consume(written)
    assert_mask_is_exact(matcher, vocabulary, b"")


def test_a_control_token_is_reached_only_as_text(vocabulary):
    matcher = regex("(?s).*").matcher(vocabulary)
    assert not matcher.allowed()[list(vocabulary.control)].any()
    assert matcher.consume(b"<|im_end|>")
    assert not matcher.consume(b"\xff")


def test_an_llguidance_error_raises_instead_of_looking_like_the_end():
    with pytest.raises(ConstraintError, match="missing"):
        LlguidanceMatcher("start: missing")


def test_a_rejection_or_the_end_of_the_grammar_leaves_the_matcher_usable():
    matcher = LlguidanceMatcher("start: /ab?/")
    assert not matcher.consume(b"ac")
    assert matcher.consume(b"ab")
    assert not matcher.allowed().any() and not matcher.consume(b"b") and matcher.consume(b"")
    matcher.rollback(1)
    assert matcher.can_end() and np.flatnonzero(matcher.allowed()).tolist() == [ord("b")]


def test_asking_for_forced_text_does_not_move_the_matcher():
    matcher = LlguidanceMatcher('start: "a" ("bcd" /[xy]/ | "z")')
    assert matcher.consume(b"ab") and matcher.forced() == b"cd" and not matcher.can_end()
    assert matcher.consume(b"c") and matcher.forced() == b"d"
    matcher.rollback(2)
    assert matcher.forced() == b"" and matcher.consume(b"z") and matcher.can_end()


@pytest.mark.parametrize("stops_on_the_way", [[], [b"a1]"]])
def test_a_mask_does_not_depend_on_the_ways_that_were_tried_before(stops_on_the_way):
    matcher = LlguidanceMatcher('start: "a" NUMBER "]" "]" | "b" NUMBER ")"\nNUMBER: /[12]+/')
    for text in (b"a1", *stops_on_the_way, b"b1"):
        matcher.rollback(len(matcher.text))
        assert matcher.consume(text)
        allowed = matcher.allowed()
    assert np.flatnonzero(allowed).tolist() == [*b")12"]


def test_llguidance_lexes_greedily_and_by_bytes():
    """If this fails after an upgrade, lexemes.py may no longer be needed."""
    matcher = LlguidanceMatcher('start: /[0-9]+/ "1"')
    assert matcher.consume(b"11") and not matcher.can_end()
    assert not LlguidanceMatcher('start: /aé?/ "è"').consume("aè".encode())


def test_llguidance_has_its_own_regex_dialect():
    """If this fails after an upgrade, regex.py may be able to do less."""
    assert LlguidanceMatcher(r"start: /\d/").consume("٣".encode())
    assert not LlguidanceMatcher("start: /[ac&&bc]/").consume(b"&")
    assert LLMatcher.validate_grammar("start: /a{,2}/")

"""Whatever goes wrong in a draft, the model stays usable and holds on to nothing."""

import gc
import weakref

import numpy as np
import pytest

import guidegen as gg
from guidegen.constraints.grammar.language import compile_regex
from guidegen.engine.drafting.small_model import SmallModelDrafter
from guidegen.engine.local.guide import Guide
from guidegen.errors import ConstraintError
from tests.byte_models import wanting
from tests.engine.drafting.support import (
    PIECES,
    ConstantDrafter,
    backend_of,
    drafted,
    drafters_for,
    piece_logits,
)


def test_every_cache_is_given_back():
    backend = backend_of(piece_logits(), PIECES, cache_tokens=0)
    small = backend_of(piece_logits(), PIECES, sequences=1)
    lm = drafted(backend, SmallModelDrafter(small, "small", backend.vocabulary, 3))
    assert lm.generate("abc", max_tokens=40).usage.forward_passes < 20
    assert backend.used_tokens == small.used_tokens == 0


def test_a_failing_drafter_fails_the_call_and_not_the_model():
    faults = [RuntimeError("no luck")]

    def flaky(tokens):
        if faults:
            raise faults.pop()
        return piece_logits()(tokens)

    backend = backend_of(piece_logits(), PIECES)
    lm = drafted(
        backend, SmallModelDrafter(backend_of(flaky, PIECES), "small", backend.vocabulary, 3)
    )
    with pytest.raises(gg.ModelError, match="no luck"):
        lm.generate("abc", max_tokens=8)
    assert len(lm.generate("abc", max_tokens=8).tokens) == 8


def test_a_draft_token_that_is_too_complex_to_follow_harms_nothing(monkeypatch):
    from llguidance import LLParserLimits

    from guidegen.constraints.grammar import masks

    monkeypatch.setattr(masks, "_LIMITS", LLParserLimits(max_items_in_row=30))
    names = [f"r{n}" for n in range(100, 140)]
    rules = "".join(f'\n{name}: "{name}" | "(" {name} ")"' for name in names)
    grammar = f'start: "a" ("a" | "c")+ | "b" wide\nwide: {" | ".join(names)}{rules}'
    with pytest.raises(gg.ConstraintError, match="cannot follow"):
        wanting("br100", draft=None).generate("", grammar=grammar)
    lm = wanting("aaca", draft_size=8)
    assert lm.generate("", grammar=grammar).text == "aaca"


def test_a_panic_in_a_drafted_pass_fails_only_the_calls_under_way():
    class Panic(BaseException):
        """As Rust extensions raise."""

    faults = [Panic("out of the blue")]

    def flaky(tokens):
        if faults:
            raise faults.pop()
        return np.eye(257)[ord("a")]

    lm = drafted(backend_of(flaky), ConstantDrafter(b"a"))
    with pytest.raises(gg.ModelError, match="out of the blue"):
        lm.generate("", max_tokens=12)
    assert lm.generate("", max_tokens=12).text == "a" * 12


def test_a_mask_that_fails_behind_a_space_leaves_the_matcher_in_place(monkeypatch):
    vocabulary = backend_of(piece_logits(), PIECES).vocabulary
    matcher = compile_regex(" [ab]+").matcher(vocabulary)
    guide, masks = Guide(vocabulary, matcher, b"", ()), [matcher.allowed()]

    def allowed(healing_prefix=b""):
        if not masks:
            raise ConstraintError("too complex")
        return masks.pop()

    monkeypatch.setattr(matcher, "allowed", allowed)
    assert guide.forced() == [] and guide.open_bytes == b" "
    with pytest.raises(ConstraintError, match="too complex"):
        guide.allowed()
    assert matcher.forced() == b" "


def test_no_decoder_outlives_its_call_whether_it_ends_or_is_cancelled():
    backend = backend_of(piece_logits(), PIECES)
    seen, witness = weakref.WeakSet(), ConstantDrafter([])
    witness.propose = lambda nodes: [seen.add(node.decoder) or [] for node in nodes]
    lm = drafted(backend, witness, *drafters_for("small model", backend))
    with lm.stream(gg.Program("abc{{ gen(max_tokens=4000, min_tokens=4000) }}")) as stream:
        next(chunk for chunk in stream if chunk.choices[0].tokens)
        assert len(seen) == 1
    lm.generate("abc", max_tokens=8, n=2)
    lm.select("abc", ["a", "b"])  # Its pass comes after all that the others left to do.
    gc.collect()
    assert not seen

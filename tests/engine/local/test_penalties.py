"""Whatever offsets `Penalties` computes reach the sampler, also under drafts and rollbacks."""

from collections import Counter

import pytest

from guidegen.backends.backend import Adjustment
from guidegen.engine.local.penalties import Penalties
from guidegen.records.options.calls import sampling_settings
from tests.byte_models import scripted
from tests.engine.drafting.support import PIECES, RECORD
from tests.engine.local.test_overlap import choices, model, numbers

ON = {"repetition_penalty": 1.000001}


def test_draft_tokens_are_counted_for_one_position_and_rolled_back_tokens_not_at_all():
    penalties = Penalties(sampling_settings(repetition_penalty=2), 257)
    for token in (5, 3, 5, 9):
        penalties.add(token)
    penalties.remove(9)
    penalties.remove(5)
    assert penalties.adjustment((7, 3)) == Adjustment([3, 5, 7], 2)
    assert penalties.adjustment() == Adjustment([3, 5], 2)


def test_a_call_without_penalties_counts_nothing(monkeypatch):
    monkeypatch.setattr(Penalties, "__init__", None)
    assert scripted(lambda _: "a").generate("", max_tokens=3, temperature=1).text == "aaa"


def test_offsets_follow_the_counts_of_the_output(monkeypatch):
    monkeypatch.setattr(Penalties, "_offsets", lambda _, c: {t: -0.4 * n for t, n in c.items()})
    lm = scripted(lambda _: {"a": 0.5, "b": 0.3, "c": 0.2})  # -0.69, -1.20 and -1.61
    assert lm.generate("aaa", max_tokens=6, **ON).text == "aababc"


@pytest.mark.parametrize("call", [{"max_tokens": 20}, {"schema": RECORD, "max_tokens": 38}])
@pytest.mark.parametrize("bias", [-100, 100])
def test_offsets_give_the_same_output_with_drafts_and_on_a_device(monkeypatch, call, bias):
    def offsets(_, counts):
        total = Counter({token: -0.3 * count for token, count in counts.items()})
        total[PIECES.convert_tokens_to_ids("b")] += bias
        return dict(total)

    monkeypatch.setattr(Penalties, "_offsets", offsets)
    expected = choices(model(), call | ON)
    for lm in (model(drafts=True), model([]), model([], drafts=True)):
        for ours, theirs in zip(choices(lm, call | ON), expected, strict=True):
            assert numbers(ours) == pytest.approx(numbers(theirs), abs=1e-4)

"""`lm.classify`, `gg.classifier`, and an extractor whose schema only asks for a label."""

import asyncio
import json
import math
import pickle
from enum import Enum, IntEnum
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel, field_validator

import guidegen as gg
from guidegen.extraction.classification import matching, scorer
from guidegen.extraction.classification.label_schema import label_schema
from guidegen.extraction.classification.task import LabelledText, LabelTask
from tests.byte_models import CHAT, END, scripted

KINDS = ["bug", "fee"]
SCHEMA = {"type": "object", "properties": {"kind": {"enum": KINDS}}, "required": ["kind"]}
EXAMPLES = [(f"The app crashes on screen {n}.", "bug") for n in range(10)]
EXAMPLES += [(f"You charged me {n} euros.", "fee") for n in range(10)]


class Kind(Enum):
    BUG = "bug"
    FEE = "fee"


def model(lean, labels=KINDS, seen=None, **options):
    """A byte model. `lean(text)` gives the probability of each label's first letter."""

    def choose(prompt):
        before, _, answer = prompt.rpartition("</user><assistant>")
        text = before.rpartition("<user>")[2]
        if text.endswith("Yes or No."):
            asked = text.split('"')[-2]
            first = (
                {"Y": 0.999, "N": 0.001}
                if asked in text.split("\n")[0]
                else {"Y": 0.001, "N": 0.999}
            )
            return {"": first, "Y": "e", "Ye": "s", "N": "o"}.get(answer, END)
        answer = answer.removeprefix("Label: ")
        if not answer:
            return lean(text)
        return next((w[len(answer)] for w in labels if w.startswith(answer) and w != answer), END)

    return scripted(choose, seen, **{"chat_template": CHAT, "context": 4096, **options})


def biased(text):
    """It says "bug" 9 times in 10 whatever it reads, and a little less when it reads of money."""
    return {"b": 0.75, "f": 0.25} if "paid" in text else {"b": 0.9, "f": 0.1}


@pytest.fixture(autouse=True)
def _nothing_is_fitted_yet():
    scorer.scorer_for.cache_clear()


def test_the_models_bias_is_divided_out():
    answer = model(biased).classify("I paid.", KINDS)
    odds = (0.25 / 0.1) / (0.75 / 0.9)
    assert (answer.value, answer.text, list(answer.probabilities)) == ("fee", "fee", ["fee", "bug"])
    assert answer.probabilities["fee"] == pytest.approx(odds / (1 + odds), abs=1e-4)
    assert answer.prompt.endswith("<user>I paid.</user><assistant>Label: ")


def test_below_the_threshold_the_value_is_none():
    lm = model(biased)
    assert lm.classify("I paid.", KINDS, threshold=0.7).value == "fee"
    unsure = lm.classify("I paid.", KINDS, threshold=0.8)
    assert (unsure.value, unsure.text, next(iter(unsure.probabilities))) == (None, "", "fee")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (Kind, Kind.FEE),
        (Literal["bug", "fee"], "fee"),
        ({Kind.BUG: "a fault", Kind.FEE: "money"}, Kind.FEE),
        (np.array(KINDS), "fee"),
        (IntEnum("Code", ["BUG", "FEE"]), 2),
    ],
)
def test_the_value_is_the_label_as_given(labels, expected):
    answer = asyncio.run(model(biased).aclassify("I paid.", labels))
    assert answer.value == expected == next(iter(answer.probabilities))
    assert isinstance(answer.value, type(expected))


@pytest.mark.parametrize("text", [None, math.nan, "", " \n"])
def test_an_empty_cell_is_refused(text):
    lm = gg.scripted({"label": "bug"})
    with pytest.raises(gg.InputError, match="not blank"):
        lm.classify(text, KINDS)
    with pytest.raises(gg.InputError, match="not blank"):
        lm.run(gg.bundled("classify"), {"text": text, "labels": KINDS})


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("bug, fee", {}, "must be a list"),
        ([], {}, "no labels"),
        (["bug", math.nan], {}, "not nan"),
        (KINDS, {"threshold": 80}, "from 0 to 1"),
        (KINDS, {"temperature": 1}, 'no argument "temperature"'),
        (KINDS, {"examples": [("a", "bug"), ("b", "feee")]}, 'example 2: .*Did you mean "fee"'),
        (KINDS, {"examples": [{"text": "a", "label": KINDS}]}, "multi=True"),
        (KINDS, {"examples": [{"text": None, "label": "bug"}]}, "example 1: The text"),
    ],
)
def test_wrong_arguments_are_explained(labels, options, message):
    with pytest.raises(gg.InputError, match=message):
        gg.scripted({}).classify("Hello.", labels, **options)


def test_a_small_task_needs_no_embedder_and_a_named_one_is_used(monkeypatch, tmp_path):
    with pytest.raises(gg.ModelError, match="embedder="):
        model(biased).classify("I paid.", KINDS, embedder=tmp_path)
    monkeypatch.setattr("guidegen.backends.embedder._embed", None)
    assert model(biased).classify("I paid.", KINDS, examples=EXAMPLES[8:12]).value == "fee"


def test_the_bias_is_measured_once_for_each_model_and_rows_do_not_affect_each_other():
    seen, rows = [], [{"text": text} for text in ("I paid.", "It broke.", "We paid too.")]
    lm, program = model(biased, seen=seen), pickle.loads(pickle.dumps(gg.classifier(KINDS)))
    together = [result.generations[0] for result in lm.map(program, rows)]
    measured = sum("[text]" in prompt for prompt in seen)
    alone = [lm.classify(row["text"], KINDS) for row in rows]
    assert [a.probabilities for a in alone] == [a.probabilities for a in together]
    assert sum("[text]" in prompt for prompt in seen) == measured > 0
    assert sum(a.usage.prompt_tokens > 2 * len(a.prompt) for a in together) == 1
    assert model(lambda _: {"b": 0.2, "f": 0.8}).classify("a", KINDS).fields[
        ""
    ].confidence == pytest.approx(0.5)


def test_a_run_that_fails_while_it_measures_the_bias_spoils_no_other():
    failures = [RuntimeError("once")]

    def lean(text):
        if text == "[text]" and failures:
            raise failures.pop()
        return biased(text)

    lm = model(lean)
    with pytest.raises(gg.ModelError):
        lm.classify("I paid.", KINDS)
    assert lm.classify("I paid.", KINDS).value == "fee"


def test_examples_are_fitted_once_and_settle_a_clear_text_without_the_model(monkeypatch):
    fits, seen = [], []
    monkeypatch.setattr(
        scorer, "LabelMatcher", lambda task: fits.append(1) or matching.LabelMatcher(task)
    )
    lm = model(biased, seen=seen)
    for text, label in [("You charged me 70 euros.", "fee"), ("The app crashes.", "bug")]:
        answer = lm.classify(text, KINDS, examples=list(EXAMPLES), embedder=None)
        assert (answer.value, answer.prompt) == (label, "")
    assert (fits, seen) == ([1], [])
    doubtful = lm.classify("Zzz", KINDS, examples=EXAMPLES, embedder=None)
    assert doubtful.value == "bug"
    assert doubtful.prompt.count("<user>") == 7


def test_examples_that_predict_nothing_give_no_confidence():
    draw = np.random.default_rng(0)
    texts = [" ".join(map(str, draw.integers(100, 130, 4))) for _ in range(200)]
    examples = tuple(LabelledText(text, (int(draw.integers(2)),)) for text in texts)
    matcher = matching.LabelMatcher(
        LabelTask(("a", "b"), ("", ""), None, examples * 2, False, "none")
    )
    assert max(abs(np.diff(matcher.match(text).logits)[0]) for text in texts) < 1.5


def test_a_sure_model_overrules_the_shortlist():
    labels = [*(f"parcel {letter}" for letter in "abcdefghijk"), "zebra"]
    lm = model(lambda text: "z" if "striped" in text else {"p": 0.9, "z": 0.1}, labels)
    assert lm.classify("A striped parcel.", labels, embedder=None).value == "zebra"


def test_hundreds_of_labels_need_not_fit_in_the_context():
    labels = [f"part {number}" for number in range(100, 700)]
    lm = gg.from_function(lambda _: np.zeros(257), context=512)
    answer = lm.classify("I need part 417.", labels, embedder=None)
    assert (answer.value, len(answer.probabilities)) == ("part 417", 600)
    assert sum(answer.probabilities.values()) == pytest.approx(1)


def test_many_labels_are_matched_by_meaning():
    labels = ["weather", "cooking", "football", "banking", "music", "gardening"]
    lm = gg.from_function(lambda _: np.zeros(257), context=2048)
    assert lm.classify("Simmer the onions in butter.", labels).value == "cooking"


@pytest.mark.parametrize("examples", [[], EXAMPLES])
@pytest.mark.parametrize("wanted", [[], ["fee"], KINDS])
def test_several_labels_each_have_their_own_probability(wanted, examples):
    text = f"Zzz {' '.join(wanted)}"
    answer = model(biased).classify(text, KINDS, multi=True, examples=examples, embedder=None)
    assert sorted(answer.value) == wanted
    assert [label for label in KINDS if answer.probabilities[label] > 0.5] == wanted


def test_a_script_answers_without_any_model(monkeypatch):
    monkeypatch.setattr("guidegen.backends.embedder._embed", None)
    assert gg.scripted({"label": Kind.FEE}).classify("a", Kind, examples=EXAMPLES).value is Kind.FEE
    assert gg.scripted({"label": [2, 1]}).classify("a", range(9), multi=True).value == [1, 2]
    assert (
        gg.scripted({"label": {1: 0.6}}).classify("a", [1, 2], multi=True, threshold=0.7).value
        == []
    )
    with pytest.raises(gg.ConstraintError, match="scripted answer 'other'"):
        gg.scripted({"label": "other"}).classify("a", KINDS)


def test_an_engine_without_probabilities_chooses_but_takes_no_threshold():
    lm = model(biased)
    lm._engine.gives_probabilities = False
    answer = lm.classify("I paid.", Kind)
    assert (answer.value, answer.probabilities) == (Kind.BUG, None)
    assert set(lm.classify("I paid.", Kind, multi=True).value) <= set(Kind)
    for ask in (
        lambda: lm.classify("a", Kind, threshold=0.5),
        lambda: lm.extract("a", SCHEMA, threshold=0.5),
    ):
        with pytest.raises(gg.InputError, match="this server does not give"):
            ask()


# Through an extractor


class Ticket(BaseModel):
    kind: Kind


def test_a_one_field_schema_is_classified():
    answer = model(biased).extract("I paid a fee.", Ticket)
    assert (answer.value, answer.text) == (Ticket(kind=Kind.FEE), '{"kind": "fee"}')
    assert answer.fields == {"/kind": gg.Field(answer.probabilities["fee"], (9, 12))}
    assert answer.probabilities["fee"] == pytest.approx(0.75, abs=1e-4)
    assert model(biased).extract("I paid.", Ticket, threshold=0.8).value is None


def test_a_list_of_labels_keeps_to_its_sizes():
    def found(text, **sizes):
        schema = {"properties": {"kinds": {"type": "array", "items": {"enum": KINDS}, **sizes}}}
        return model(biased).extract(text, schema | {"type": "object"}).value["kinds"]

    assert found("I paid, bug fee") == ["fee", "bug"]
    assert found("I paid, bug fee", maxItems=1) == ["fee"]
    assert (found("I paid"), found("I paid", minItems=1)) == ([], ["fee"])


def test_descriptions_reach_the_model():
    options = [{"const": "bug", "description": "A fault."}, {"const": "fee", "title": "Money"}]
    schema = {"type": "object", "properties": {"kind": {"oneOf": options, "description": "Why."}}}
    prompt = model(biased).extract("I paid.", schema, instructions="Route it.").prompt
    assert (
        "Route it.\nWhy.\nAnswer with one of these labels:\n- bug: A fault.\n- fee: Money" in prompt
    )


@pytest.mark.parametrize(
    "schema",
    [
        {"enum": [*KINDS, None]},
        {"enum": KINDS, "pattern": "^b"},
        {"properties": {"a": {"enum": KINDS}, "b": {"enum": KINDS}}},
        {"properties": {"a": {"enum": KINDS}}, "required": ["b"]},
        {"type": "array", "items": {"enum": KINDS}, "contains": {"const": "bug"}},
        {"properties": {"a": True}},
        True,
    ],
)
def test_other_schemas_are_not_classification(schema):
    assert label_schema(schema) is None


@pytest.mark.parametrize(
    "options",
    [
        {"n": 2},
        {"temperature": 1},
        {"logprobs": 0},
        {"whitespace": "compact"},
        {"chunk_tokens": 16},
    ],
)
def test_an_option_that_scoring_cannot_honour_makes_the_model_write(options):
    lm, text = model(biased), "I paid for it, and then I paid for it again."
    answer = lm.extract(text, SCHEMA, **options)
    assert answer.probabilities is None
    assert answer.value == json.loads(answer.text)
    with pytest.raises(gg.InputError, match=f"threshold cannot be used.*{next(iter(options))}"):
        lm.extract(text, SCHEMA, threshold=0.5, **options)


def test_a_budget_is_honoured():
    assert model(biased).extract("I paid.", SCHEMA, max_tokens=15).probabilities
    with pytest.raises(gg.BudgetError):
        model(biased).extract("I paid.", SCHEMA, max_tokens=14)


def test_a_text_longer_than_the_context_is_read_in_chunks():
    answer = model(biased, context=600).extract("I paid. " * 100, SCHEMA)
    assert (answer.probabilities, "\f" in answer.prompt) == (None, True)


def test_a_label_that_the_class_refuses_is_not_returned():
    class NoFees(Ticket):
        @field_validator("kind")
        @classmethod
        def check(cls, kind):
            assert kind is Kind.BUG
            return kind

    assert model(biased).extract("I paid.", NoFees).value.kind is Kind.BUG


def test_a_threshold_needs_a_schema_of_labels():
    with pytest.raises(gg.InputError, match="threshold is for a schema with one field"):
        gg.extractor({"type": "object", "properties": {"age": {"type": "integer"}}}, threshold=0.5)

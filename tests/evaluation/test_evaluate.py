"""`gg.evaluate` gives the scores that were worked out by hand."""

import json
import math
from decimal import Decimal

import numpy as np
import pydantic
import pytest

import guidegen as gg
from guidegen.evaluation import statistics
from guidegen.evaluation.facts import match_field

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": ["string", "null"]},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["city", "tags"],
}
ROWS = [
    {"text": "row-a", "value": {"city": "New York", "tags": ["x", "y"]}},
    {"text": "row-b", "value": {"city": None, "tags": ["x"]}},
    {"text": "row-c", "value": {"city": "Rome", "tags": []}},
    {"text": "row-d", "value": {"city": "Oslo", "tags": ["z"]}},
]
ANSWERS = {
    "row-a": {"city": "new  york", "tags": ["Y", "x"]},  # 3 right
    "row-b": {"city": "<b>Bonn</b>", "tags": ["x", "x"]},  # 1 right, 2 extra
    "row-c": {"city": None, "tags": []},  # 1 missing
    "row-d": {"city": 5},  # It fails, so 2 are missing.
}


def answering(answers, name="value"):
    """A model that gives the answer for whichever key comes last in the prompt."""
    return gg.scripted({name: lambda prompt: answers[max(answers, key=prompt.rfind)]})


@pytest.fixture
def scores():
    return gg.evaluate(answering(ANSWERS), gg.extractor(SCHEMA), ROWS)


def test_value_f1_counts_facts_and_a_failed_row_as_misses(scores):
    assert (scores.precision, scores.recall, scores.value_f1) == (4 / 6, 4 / 7, 8 / 13)
    city, tags = scores.fields.values()
    assert (city.precision, city.recall, city.f1, city.facts) == (1 / 2, 1 / 3, 2 / 5, 3)
    assert (tags.precision, tags.recall, tags.f1, tags.facts) == (3 / 4, 3 / 4, 3 / 4, 4)
    assert (scores.row_accuracy, scores.field_accuracy, scores.failed) == (1 / 4, 3 / 8, 1)
    assert [(m.field, m.label, m.answer, m.place) for m in scores.mistakes] == [
        ("city", None, "<b>Bonn</b>", "row 2"),
        ("tags", None, "x", "row 2"),
        ("city", "Rome", None, "row 3"),
    ]


def test_it_prints_and_shows_in_a_notebook(scores):
    assert "Value F1 is 0.615" in str(scores)
    assert "count as misses: 1 of 4. The first is row 4" in str(scores)
    assert str(scores).splitlines()[-1].startswith("3 of 8 fields are right")
    assert "&lt;b&gt;Bonn" in scores._repr_html_() and "<b>" not in scores._repr_html_()
    assert json.loads(json.dumps(scores.to_dict(), allow_nan=False)) == scores.to_dict()


@pytest.mark.parametrize(
    ("label", "answer", "is_same"),
    [
        (22, 22.0, True),
        (True, 1, False),
        (False, None, False),
        ("1", 1, False),
        ("STRASSE", "straße", True),
        ("now here", "nowhere", False),
        (None, [], True),
        ({"a": [1, 2], "b": None}, {"a": [2, 1]}, True),
        ([{"a": "x", "b": 1}], [{"a": "x", "b": 2}], False),
    ],
)
def test_what_counts_as_the_same_fact(label, answer, is_same):
    match = match_field(label, answer)
    assert (not match.missing and not match.extra) == is_same


def test_the_interval_is_close_to_the_normal_approximation_and_repeats():
    counts = np.array([[1.0, 1]] * 280 + [[0.0, 1]] * 120)
    margin = 1.96 * math.sqrt(0.7 * 0.3 / 400)
    assert statistics.interval(counts) == pytest.approx((0.7 - margin, 0.7 + margin), abs=0.006)
    assert statistics.interval(counts) == statistics.interval(counts.copy())


def test_a_small_perfect_sample_gets_the_clopper_pearson_bound():
    assert statistics.interval(np.ones((10, 2))) == pytest.approx((0.6915, 1), abs=1e-4)


def test_a_paired_interval_sees_a_gain_that_the_separate_intervals_hide():
    old = np.array([[1.0, 1]] * 50 + [[0.0, 1]] * 50)
    new = np.array([[1.0, 1]] * 58 + [[0.0, 1]] * 42)
    assert statistics.interval(new)[0] < statistics.interval(old)[1]
    assert statistics.paired_interval(new, old) == pytest.approx((0.03, 0.135), abs=0.011)


def test_auroc_counts_pairs_and_a_tie_as_half():
    assert statistics.auroc([(0.9, True), (0.5, True), (0.5, False), (0.7, False)]) == 2.5 / 4
    assert statistics.auroc([(0.9, True)]) is None


def test_two_runs_are_compared_only_on_the_same_rows(scores):
    perfect = answering({row["text"]: row["value"] for row in ROWS})
    comparison = gg.evaluate(perfect, gg.extractor(SCHEMA), ROWS).compare(scores)
    assert comparison.difference == pytest.approx(5 / 13)
    assert (comparison.rows_better, comparison.rows_worse) == (3, 0)
    with pytest.raises(gg.InputError, match="row 1: The two runs differ"):
        gg.evaluate(perfect, gg.extractor(SCHEMA), ROWS[::-1]).compare(scores)


@pytest.mark.parametrize(("rows", "verdict"), [(5, "Too few rows"), (6, "This run is better")])
def test_a_verdict_needs_enough_rows_that_differ(rows, verdict):
    old, new = (
        gg.evaluate(gg.scripted({"x": answer}), "{{ text }}{{ gen('x') }}", [("t", "b")] * rows)
        for answer in "ab"
    )
    assert verdict in str(new.compare(old))


def test_rows_that_are_also_examples_are_reported():
    program = gg.extractor(SCHEMA, examples=[("ROW-A ", ROWS[0]["value"])])
    found = gg.evaluate(answering(ANSWERS), program, ROWS)
    assert found.to_dict()["also_examples"] == ["row 1"]
    assert "Without them, value F1 is 0.286" in str(found)  # 2 of 7


class Bill(pydantic.BaseModel):
    total: Decimal = pydantic.Field(serialization_alias="sum")
    currency: str = "EUR"


def test_a_class_is_scored_with_its_defaults_and_its_decimals_by_value():
    lm = gg.scripted({"value": {"total": "22.00"}})
    found = gg.evaluate(lm, gg.extractor(Bill), [("x", Bill(total=22)), ("y", {"total": 22.5})])
    assert [row.wrong_fields for row in found.rows] == [[], ["total"]]
    assert list(found.fields) == ["total", "currency"]


def test_a_value_that_is_no_object_is_one_field():
    lm, rows = gg.scripted({"value": ["a", "b"]}), [("x", ["b", "c", "d"])]
    assert gg.evaluate(lm, gg.extractor(list[str]), rows).fields["value"].f1 == 2 / 5


TEMPLATE = "{{ tone }} {{ ticket }} {{ gen('why') }} {{ gen('amount', regex='[0-9.]+') }}"


@pytest.mark.parametrize(
    "rows",
    [
        [{"ticket": "a", "amount": 12.5}, {"ticket": "b", "Amount": "3"}],
        [("a", {"amount": "12.5"}), ("b", {"amount": 3})],
    ],
)
def test_a_templates_labelled_captures_are_scored(rows):
    lm = gg.scripted({"why": "so", "amount": "12.50"})
    found = gg.evaluate(lm, TEMPLATE, rows, inputs={"tone": "Dry"})
    assert (found.value_f1, list(found.fields)) == (0.5, ["amount"])
    assert 'The capture "why" has no label' in str(found)


def test_a_python_programs_captures_are_scored():
    async def program(p, text):
        p.write(text)
        await p.select("is_urgent", ["yes", "no"])

    rows = [{"id": 1, "text": "a", "is_urgent": True}, {"id": 2, "text": "b", "is_urgent": "No"}]
    found = gg.evaluate(gg.scripted({"is_urgent": "yes"}), program, rows)
    assert [row.is_right for row in found.rows] == [True, False]


def test_a_captures_confidence_is_its_probability():
    logits = np.full(257, -30.0)
    logits[[ord("a"), ord("b")]] = np.log([0.75, 0.25])
    lm = gg.from_function(lambda tokens: logits)
    found = gg.evaluate(lm, "{{ text }}{{ select('x', ['a', 'b']) }}", [("t", "a")])
    assert found.rows[0].confidence == pytest.approx(0.75, abs=1e-3)


def test_the_rows_may_be_a_file(tmp_path):
    (tmp_path / "rows.csv").write_text('body,city,tags\nrow-a,New York,"[""x""]"\n')
    found = gg.evaluate(
        answering(ANSWERS), gg.extractor(SCHEMA), tmp_path / "rows.csv", column="body"
    )
    assert (found.value_f1, found.rows[0].place) == (4 / 5, f"{tmp_path / 'rows.csv'}:2")


@pytest.mark.parametrize(
    ("program", "rows", "message"),
    [
        (SCHEMA, ROWS, r"pass gg.extractor\(schema\)"),
        (gg.extractor(SCHEMA), [], "no labelled rows"),
        (gg.extractor(SCHEMA), ROWS[0], "Give a list"),
        (gg.extractor(SCHEMA), [(" ", ROWS[0]["value"])], "Row 1 has no text"),
        (gg.extractor(SCHEMA), [{"text": "a", "gold": {}}], "label_column= can name"),
        ("{{ text }}{{ gen('kind') }}", [{"text": "a", "kindd": "b"}], 'Did you mean "kindd"'),
        ("{{ text }}{{ gen('kind') }}", [("a", {"sort": "b"})], 'keys are captures: "kind"'),
        ("{{ a }}{{ b }}{{ gen('c') }}", [{"a": 1, "c": 2}], 'row 1: The input "b" is missing'),
    ],
)
def test_bad_input_is_refused(program, rows, message):
    with pytest.raises(gg.InputError, match=message):
        gg.evaluate(gg.scripted({}), program, rows)

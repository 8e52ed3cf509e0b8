import json

import pytest

from tests.byte_models import END, scripted
from tests.extraction.test_classification import biased, model
from tests.server.programs.client import Client

EXTRACT = "/v1/extract"
TEXT = '🙂 Ada, "Bo" and Cy met in Rome.'
NAMES = {"type": "array", "items": {"type": "string", "x-quote": True}}
SCHEMA = {
    "type": "object",
    "properties": {"names": NAMES, "count": {"type": "integer"}, "city": {"type": "string"}},
    "required": ["names", "count", "city"],
}
VALUE = {"names": ['Ada, "Bo"', "Cy"], "count": 31, "city": "Rome"}


def reader(value, **options):
    """It answers with `value`, and is unsure of the digit 3 alone."""
    answer = json.dumps(value)

    def choose(text):
        written = text.rpartition("JSON:")[2].lstrip()
        wanted = answer[len(written) :][:1] or END
        return {"3": 0.75, "4": 0.25} if wanted == "3" else wanted

    return scripted(choose, **options)


@pytest.fixture
def client(serve):
    return Client(serve(reader(VALUE)))


def test_a_record_comes_with_spans_and_confidence(client):
    answer = client.post(EXTRACT, text=TEXT, schema=SCHEMA)
    assert (answer["value"], answer["finish_reason"]) == (VALUE, "complete")
    spans = {pointer: field["span"] for pointer, field in answer["fields"].items()}
    assert spans == {"/names/0": [2, 11], "/names/1": [16, 18], "/count": None, "/city": [26, 30]}
    assert answer["fields"]["/count"]["confidence"] == pytest.approx(0.75)


def test_a_stream_tells_each_field_once_as_the_result_will(client):
    *partials, result, end = client.events(EXTRACT, text=TEXT, schema=SCHEMA, draft=False)
    assert (result["type"], result["value"], end) == ("result", VALUE, "[DONE]")
    assert {"names": ['Ada, "Bo"', "Cy"], "count": 31, "city": "Ro"} in [
        p["value"] for p in partials
    ]
    told = [pair for partial in partials for pair in partial["fields"].items()]
    assert told == [*result["fields"].items()][:-1]


def test_a_copied_date_is_streamed_as_parsed_in_the_given_order(serve):
    client = Client(serve(reader({"day": "03/04/2021", "city": "Rome"})))
    fields = {"day": {"type": "string", "format": "date"}, "city": {"type": "string"}}
    request = {"text": "03/04/2021 Rome", "schema": {"properties": fields}, "draft": False}
    *partials, result, _ = client.events(EXTRACT, date_order="month-first", **request)
    assert result["value"] == {"day": "2021-03-04", "city": "Rome"}
    assert {"day": "2021-03-04", "city": "Ro"} in [partial["value"] for partial in partials]
    told = [pair for partial in partials for pair in partial["fields"].items()]
    assert told == [("/day", result["fields"]["/day"])]
    assert client.post(EXTRACT, **request)["fields"]["/day"]["ambiguous"] is True


def test_a_long_text_streams_one_merged_result(serve):
    client = Client(serve(reader({"city": "Rome"})))
    text, schema = "Words go by. " * 20 + "Rome.", {"properties": {"city": {"type": "string"}}}
    result, _ = client.events(EXTRACT, text=text, schema=schema, chunk_tokens=64)
    assert result["fields"]["/city"]["span"] == [260, 264]


def test_instructions_and_examples_reach_the_prompt(serve):
    seen = []
    client = Client(serve(reader(7, seen=seen)))
    examples = [{"text": "two", "value": 2}]
    body = {"schema": {"type": "integer"}, "instructions": "Count.", "examples": examples}
    assert client.post(EXTRACT, text="seven", **body)["value"] == 7
    assert seen[0].index("Count.") < seen[0].index("two") < seen[0].index("seven")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"schema": "schema.json"}, "schema: Input should be a valid dictionary"),
        ({"schema": {"type": "strin"}}, "strin"),
        ({"examples": [{"text": "a", "value": 1}]}, "example 1 does not fit"),
        ({"n": 2}, "one answer"),
        ({"chunk_tokens": 16, "text": "a " * 40_000}, "1,000 chunks"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_wrong_request_is_refused_before_any_event(client, body, words, stream):
    error = client.post(EXTRACT, 400, **{"text": TEXT, "schema": SCHEMA, "stream": stream} | body)
    assert words in error["message"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("text", "schema", "message"),
    [(" \n", SCHEMA, "is empty"), (TEXT, {"city": "string"}, "lists its fields under")],
)
def test_a_blank_text_or_a_mistaken_schema_is_refused(client, stream, text, schema, message):
    assert message in client.post(EXTRACT, 400, text=text, schema=schema, stream=stream)["message"]


def test_a_schema_of_labels_gives_probabilities_and_takes_a_threshold(serve):
    client = Client(serve(model(biased)))
    request = {"text": "I paid.", "schema": {"properties": {"kind": {"enum": ["bug", "fee"]}}}}
    answer = client.post(EXTRACT, **request)
    assert answer["value"] == {"kind": "fee"}
    assert answer["probabilities"] == pytest.approx({"fee": 0.75, "bug": 0.25}, abs=1e-4)
    assert client.events(EXTRACT, **request, threshold=0.8)[-2]["value"] is None

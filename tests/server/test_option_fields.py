"""The request fields that are made from the declarations of call options."""

from collections.abc import Mapping

import httpx2
import pydantic
import pytest

import guidegen as gg
from guidegen.records.options.calls import SamplingOptions
from guidegen.records.options.declaration import declarations
from guidegen.server import limits
from guidegen.server.api.chat import ChatRequest
from guidegen.server.api.completions import CompletionRequest
from guidegen.server.option_fields import from_json, json_field
from guidegen.server.settings import Settings
from tests.server.support import HELLO, answering
from tests.serving import serving

ROUTES = {"/v1/chat/completions": {"messages": HELLO}, "/v1/completions": {"prompt": "a"}}


@pytest.fixture(scope="module", params=ROUTES)
def post(request):
    with serving(answering("Hi")) as url, httpx2.Client(base_url=url) as client:
        yield lambda **fields: client.post(request.param, json=ROUTES[request.param] | fields)


@pytest.mark.parametrize("request_type", [ChatRequest, CompletionRequest])
def test_every_sampling_option_is_a_field_and_no_option_of_a_program_is(request_type):
    names = request_type.field_names()
    assert names >= declarations(SamplingOptions).keys()
    assert not names & {"name", "hidden", "list_append", "on_progress", "timeout", "chat_arguments"}


def test_only_the_options_that_differ_from_their_defaults_reach_the_call(post, monkeypatch):
    passed, gen = [], gg.Transcript.gen
    monkeypatch.setattr(
        gg.Transcript, "gen", lambda p, **options: passed.append(options) or gen(p, **options)
    )
    given = {"temperature": 0, "top_p": 0.5, "repetition_penalty": 2, "max_tokens": 3}
    assert post(**given, top_k=-1, min_p=0, stop=[], followed_by="x").status_code == 200
    assert passed == [given | {"followed_by": ["x"], "n": 1}]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("top_p", 1.5),
        ("top_k", -2),
        ("top_k", -1.0),
        ("min_p", "0.1"),
        ("repetition_penalty", 0),
        ("max_tokens", 0),
        ("min_tokens", True),
        ("think", -1),
        ("on_limit", "cut"),
        ("regex", 3),
        ("draft", 1),
    ],
)
def test_a_wrong_option_is_refused_by_name(post, name, value):
    response = post(**{name: value})
    assert (response.status_code, response.json()["error"]["param"]) == (400, name)


def test_options_at_their_defaults_are_harmless_beside_choices(post):
    off = {"presence_penalty": 0, "frequency_penalty": 0.0, "logit_bias": {}, "top_p": 1}
    assert post(choices=["Hi", "No"], top_k=-1, stop=[], **off).status_code == 200


@pytest.mark.parametrize("declared", [Mapping[int, float], dict[int | str, float] | None])
def test_an_option_with_integer_keys_gets_them_back_from_json(declared):
    kind, default = json_field(declared, None)
    given = pydantic.TypeAdapter(kind).validate_python({"97": 5, "a": 1}, strict=True)
    assert (from_json(declared, given), default) == ({97: 5, "a": 1}, {})
    assert from_json(Mapping[str, float], given) == {"97": 5, "a": 1}


def test_a_sampling_option_that_is_a_dict_is_bounded_and_a_schema_is_not():
    large = dict.fromkeys(range(1_025), 1)
    limits.check_limits(Settings(), {"schema": large})
    for name in declarations(SamplingOptions):
        with pytest.raises(limits.LimitError, match=f"{name} has 1025 entries"):
            limits.check_limits(Settings(), {name: large})

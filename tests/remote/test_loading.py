"""URLs, models, options and keys."""

import asyncio
import html
import json
import logging
import re
import traceback
from urllib.parse import quote

import pytest
from typer.testing import CliRunner

import guidegen as gg
from guidegen.cli.main import app
from guidegen.records.options.declaration import declarations
from guidegen.records.options.loading import ServerOptions
from guidegen.remote.address import address_of
from guidegen.remote.connection import Connection
from guidegen.remote.loading import DIALECTS
from tests.remote.standin import Sends, says

KEY = "sk-secret/0123456789"


def ask(url, **options):
    with gg.load(url, **options) as lm:
        return lm.generate("a").text


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/chat/completions"])
def test_the_usual_ways_to_write_a_url_all_work(start, path):
    assert ask(start(says("ok")).url.removesuffix("/v1") + path) == "ok"


def test_loading_works_inside_a_running_event_loop(start):
    async def notebook():
        return ask(start(says("ok")).url)

    assert asyncio.run(notebook()) == "ok"


def test_one_of_several_models_must_be_named(start):
    server = start(lambda body: says(body["model"]), models=("small", "large"))
    assert ask(server.url, model="large") == "large"
    with pytest.raises(gg.ModelError, match="small, large"):
        gg.load(server.url)
    with pytest.raises(gg.ModelError, match='Did you mean "large"'):
        gg.load(server.url, model="larg")


def test_a_server_behind_a_gateway_is_named_by_the_caller(start):
    server = start(says("1"), models=None, kind="sglang")
    with pytest.raises(gg.ServerError, match="model="):
        gg.load(server.url)
    with gg.load(server.url, model="any", server="sglang") as lm:
        lm.generate("a", regex="1")
    assert "ebnf" in server.bodies[0]


@pytest.mark.parametrize(
    "listing", [*map(Sends, (400, 403, 404, 501)), Sends(200, "<html>"), Sends(200, [{"id": "a"}])]
)
def test_a_named_model_needs_no_list(start, listing):
    server = start(says("ok"), kind="openai", models=listing)
    assert ask(server.url, model="any") == "ok"
    with pytest.raises(gg.ServerError):
        gg.load(server.url)


def test_a_server_whose_own_routes_are_hidden_is_used_as_a_plain_one(start):
    server = start(says("ok"), kind="llamacpp")
    assert ask(server.url) == "ok"
    with pytest.raises(gg.ServerError, match="props"):
        gg.load(server.url, server="llama-server")


def test_the_command_line_takes_a_url_and_a_servers_options(start, tmp_path):
    server = start(says("[1]"), kind="openai", models=None)
    (tmp_path / "a.txt").write_text("One")
    (tmp_path / "s.json").write_text('{"type": "array"}')
    files = [str(tmp_path / "a.txt"), "--schema", str(tmp_path / "s.json")]
    options = f"-m {server.url} --remote-model big --server completions --concurrency 2".split()
    done = CliRunner().invoke(app, ["extract", *files, *options])
    assert json.loads(done.stdout)["value"] == [1]
    assert (server.bodies[0]["model"], server.paths) == ("big", ["/v1/completions"])


def test_a_server_that_cannot_chat_extracts_with_a_plain_prompt(start):
    server = start(says("[1]"), kind="openai")
    with gg.load(server.url, server="completions") as lm:
        assert lm.extract("One", list[int]).value == [1]
    assert "One" in server.bodies[0]["prompt"]


@pytest.mark.parametrize(
    "options",
    [{"device": "cuda"}, {"quantize": "int8"}, {"overflow": "slide"}, {"chat_template": "x"}, {"draft": "gpt2"},
     {"server": "tgi"}, {"model": 3}, {"concurrency": 0}, {"retries": -1}, {"read_timeout": "5"}],
)  # fmt: skip
def test_an_option_that_cannot_apply_is_refused_by_name(start, options):
    with pytest.raises(gg.InputError, match=next(iter(options))):
        gg.load(start().url, **options)


def test_the_key_comes_from_the_argument_or_else_the_environment(start, monkeypatch):
    server = start(says("ok"), key=KEY)
    monkeypatch.setenv("GUIDEGEN_API_KEY", "another-key")
    assert ask(server.url, api_key=KEY) == "ok"
    monkeypatch.setenv("GUIDEGEN_API_KEY", f"{KEY}\n")
    assert ask(server.url) == "ok"


def test_openais_key_goes_only_to_the_host_that_it_is_for(start, monkeypatch):
    server, other = start(says("ok")), start(says("ok"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert address_of("https://api.openai.com/v1", None).key == KEY
    assert address_of("http://api.openai.com/v1", None).key is None
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    ask(server.url), ask(other.url)
    assert (set(server.keys), set(other.keys)) == ({f"Bearer {KEY}"}, {None})


def test_the_key_follows_no_redirect_and_passes_no_proxy(start, monkeypatch):
    other = start(says("ok"))
    server = start(Sends(307, headers={"Location": f"{other.url}/completions"}))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
    with pytest.raises(gg.ServerError, match=f"Moved to {other.url}.*redirect"):
        ask(server.url, api_key=KEY)
    assert not other.paths
    assert [
        address_of(f"{scheme}://example.test", KEY).may_use_proxy for scheme in ("http", "https")
    ] == [False, True]
    assert not address_of("http://0.0.0.0:8000", None).may_use_proxy


def test_an_unusable_proxy_is_a_typed_error(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", "ftp://127.0.0.1")
    with pytest.raises(gg.InputError, match="proxy"):
        Connection(address_of("https://example.test", None), None, None).open(1)


@pytest.mark.parametrize("escaped", [json.dumps, repr, quote, html.escape])
def test_the_key_is_found_however_it_is_escaped(escaped):
    key = "SECRET+\"&'\\=1"
    redacted = address_of("http://localhost", key).redacted(escaped(key))
    assert redacted.strip("\"'") == "[key]"


def test_a_finish_reason_cannot_show_the_key(remote):
    lm, _ = remote(says("a", finish="gsk_Secret123"), api_key="gsk_Secret123")
    with pytest.raises(gg.ServerError, match="reason: unknown"):
        lm.generate("a")


@pytest.mark.parametrize(
    "reply",
    [
        Sends(401, {"error": {"message": f"Bad key {KEY}"}}),
        Sends(400, {"error": {"message": {"got": KEY}}}),
        Sends(500, "x" * 390 + KEY),
        Sends(422, '{"detail": "' + KEY.replace("/", r"\/") + '"}'),
        says(f"data: {KEY}\n\n".encode()),
        says({"text": [KEY]}),
        says(b'data: {"error": "%s"}\n\n' % KEY.encode()),
    ],
)
def test_the_key_is_in_no_error_log_or_repr_even_if_the_server_repeats_it(remote, caplog, reply):
    caplog.set_level(logging.DEBUG)
    lm, _ = remote(reply, api_key=KEY, retries=0)
    with pytest.raises(gg.ServerError) as caught:
        lm.generate("a")
    error = caught.value
    told = [
        *traceback.format_exception(error),
        repr(error),
        caplog.text,
        repr(vars(lm._engine.dialect.connection)),
    ]
    assert "[key]" in str(error) and "sk-sec" not in "".join(told)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("http://me:SECRET@{}", None),
        ("http://{}/v1?key=SECRET", None),
        ("http://me:SECRET", None),
        ("http://{}/SECRET-0123456/v1", "SECRET-0123456"),
        ("http://{}", "SECRET\nx"),
        ("http://{}", "SECRETé"),
        ("http://{}", b"SECRET"),
    ],
)
def test_a_secret_in_a_bad_url_or_a_bad_key_is_not_repeated(start, url, key):
    with pytest.raises(gg.InputError) as caught:
        gg.load(url.format(f"127.0.0.1:{start().server_port}"), api_key=key)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_the_server_option_takes_exactly_the_names_of_the_dialects():
    check = declarations(ServerOptions)["server"].check
    assert set(re.findall('"(.+?)"', check.wording)) == DIALECTS.keys()
    assert all(map(check.accepts, DIALECTS))

"""What a template from a request cannot do to the server."""

import asyncio
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

import guidegen as gg
from guidegen.files import TEMPLATES
from guidegen.server.programs import children, limits, wire
from guidegen.server.programs.replay import Replay
from tests.byte_models import END, scripted, wanting
from tests.server.programs.client import Client
from tests.server.support import wait_until
from tests.serving import serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux keeps every limit.")

SLOW_LOOP = (
    '{% set s = "a" * 9000000 %}\n{% for _ in range(99999) %}{% do s.count("aa") %}{% endfor %}'
)
# Nested lists that share their halves are small, and comparing two is one call that never ends.
SLOW_CALL = (
    "{% set n = namespace(a=[], b=[]) %}{% for _ in range(60) %}"
    "{% set n.a, n.b = [n.a, n.a], [n.b, n.b] %}{% endfor %}{{ n.a == n.b }}"
)
HOARD = '{% set all = [] %}\n{% for i in range(40) %}{% do all.append("a" * (40000000 + i)) %}{% endfor %}'


def started_by(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):  # The thread has ended.
            found += map(int, path.read_text().split())
    return found


@pytest.fixture
def fork_servers():
    """`fork_servers()` gives the processes that this one has started during the test."""
    before = set(started_by(os.getpid()))
    return lambda: sorted(set(started_by(os.getpid())) - before)


def test_a_slow_loop_ends_at_its_line(client, monkeypatch):
    monkeypatch.setattr(limits, "CPU_SECONDS", 0.3)
    error = client.refusal(SLOW_LOOP)
    assert "0.3 seconds of processor time" in error["message"]
    assert error["line"] == 2


def test_one_endless_call_is_killed_and_holds_up_nobody(serve, fork_servers, lm, monkeypatch):
    monkeypatch.setattr(limits, "CPU_SECONDS", 0.5)
    client = Client(serve(lm))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(client.refusal, SLOW_CALL)
        wait_until(lambda: any(map(started_by, fork_servers())))
        assert client.run("{{ 1 + 1 }}")["text"] == "2"
        assert not slow.done()
        assert "0.5 seconds of processor time" in slow.result()["message"]


def test_the_server_keeps_a_clock_of_its_own(client, monkeypatch):
    monkeypatch.setattr(limits, "WALL_SECONDS", 0.3)
    assert "0.3 seconds of its own" in client.refusal(SLOW_CALL)["message"]


def test_waiting_for_the_model_is_not_the_templates_time(serve, monkeypatch):
    client = Client(serve(scripted(lambda _: threading.Event().wait(1.2) or END)))
    client.run("")
    monkeypatch.setattr(limits, "WALL_SECONDS", 1)
    assert client.run("a{{ gen() }}")["text"] == "a"


def test_memory_is_capped(client):
    error = client.refusal(HOARD)
    assert "256 MB of memory" in error["message"]
    assert error["line"] == 2


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ('{{ "a" * 4000001 }}', "4,000,000 characters of text"),
        ('{% for _ in range(1001) %}{{ select(none, ["a"], hidden=true) }}{% endfor %}', "1,000 calls"),
        ("{% for _ in range(5001) %}{% hidden %}{% endhidden %}{% endfor %}", "5,000 blocks"),
        ("{% macro m() %}{% hidden %}{{ m() }}{% endhidden %}{% endmacro %}{{ m() }}", "32 blocks inside"),
        ("{{ select(none, range(10001)) }}", "options has 10001 texts"),
        ('{{ select(none, ["a" * 500001]) }}', "limit is 500000"),
        ('{{ quote(none, "a" * 5000000) }}', "bytes for one call"),
        ('{% geneach "a", join="b" * 2000 %}{% endgeneach %}', "1,000 characters between"),
        ("{{ gen(n=129) }}", "limit is 128"),
        ("{{ gen(max_tokens=40000) }}", "limit is 32768"),
        ("{{ gen(logprobs=21) }}", "limit is 20"),
        ('{{ gen(stop="a" * 20000) }}', "limit is 10000"),
        ('{{ gen(stop_regex="(a{999}){999}") }}', "20,000 parts"),
    ],
)  # fmt: skip
def test_what_a_template_asks_of_the_server_is_bounded(client, template, words):
    assert words in client.refusal(template)["message"]


def test_no_call_starts_once_the_tokens_are_spent(client, monkeypatch):
    monkeypatch.setattr(limits, "TOKENS", 5)
    error = client.refusal("{{ gen() }}\n{{ gen() }}\n{{ gen() }}", max_tokens=3)
    assert "5 generated tokens" in error["message"]
    assert error["line"] == 3


@pytest.mark.parametrize(
    "template",
    [
        "{% include path %}",
        "{{ gen(grammar=path) }}",
        "{{ gen(schema=path) }}",
        '{{ gen(schema={"$ref": "file://" ~ path}) }}',
        "{{ gen(grammar=bundled(path)) }}",
        '{{ gen(schema=bundled("json") / path) }}',
        '{{ bundled("json").joinpath(path).read_text() }}',
        "{{ gen(schema=dict) }}",
        "{{ path.__class__ }}",
    ],
)
def test_a_template_can_name_no_file_and_no_python_object(client, tmp_path, template):
    (path := tmp_path / "schema.json").write_text('{"const": "private"}')
    assert "private" not in client.refusal(template, inputs={"path": str(path)})["message"]


@pytest.mark.parametrize(
    "template",
    [
        '{{ bundled("sql") }}{{ [bundled("sql")] }}',
        '{{ gen(grammar=bundled("qa")) }}',
        '{{ gen(schema=bundled("sql")) }}',
        '{% include "a" * 5000 %}',
    ],
)
def test_a_template_is_not_told_where_guidegen_is_installed(client, template):
    answer = client.http.post("/v1/programs/run", json={"template": template})
    assert answer.status_code in (200, 400) and str(TEMPLATES.parent) not in answer.text


@pytest.mark.parametrize("folder", [TEMPLATES, Path("..", TEMPLATES.name)])
def test_a_template_cannot_try_out_where_guidegen_is_installed(client, folder):
    inputs = {"path": str(folder / "qa.j2"), "question": "Why?"}
    assert "outside" in client.refusal("{% include path %}", inputs=inputs, max_tokens=1)["message"]


def test_the_servers_limit_on_tokens_also_holds_where_a_template_gives_none(serve):
    client = Client(serve(wanting("abcdef", "x"), max_tokens=4))
    assert client.run("x{{ gen() }}", max_tokens=None)["text"] == "xabcd"


@pytest.mark.parametrize(
    "message",
    [
        b"\x80\x04N.",  # a pickle
        b"[" * 100_000,
        b'[null, [], ["close"]]',
        b'[null, [], ["end"]]',
        b'[null, [], ["turn", 0]]',
        b'[null, [["yes", "a"]], ["write"]]',
        b'[null, [], ["failed", ["SystemExit", "", null]]]',
    ],
    ids=lambda message: message[:30],
)
def test_the_server_takes_only_the_steps_that_it_knows(lm, message):
    async def replaying(p):
        reader = asyncio.StreamReader()
        reader.feed_data(wire.framed(message))
        await Replay(p, children.ChildConnection((reader, SimpleNamespace()), None), None).run()

    with pytest.raises(gg.TemplateError, match="makes no sense"):
        lm.run(replaying)


def test_a_client_that_leaves_frees_its_child_and_the_model(serve, fork_servers, monkeypatch):
    monkeypatch.setenv("GUIDEGEN_API_KEY", "secret")
    seen = []
    lm = scripted(lambda _: threading.Event().wait(0.01) or "a", seen)
    client = Client(serve(lm))
    body = {"template": "a{{ gen() }}", "stream": True}
    with client.http.stream("POST", "/v1/programs/run", json=body) as response:
        lines = response.iter_lines()
        next(line for line in lines if '"generated":true' in line)
        [fork_server] = fork_servers()
        [child] = started_by(fork_server)
        assert b"secret" not in Path(f"/proc/{child}/environ").read_bytes()
        assert "torch" not in Path(f"/proc/{child}/maps").read_text()
    wait_until(lambda: not started_by(fork_server))
    client.run("b{{ gen(max_tokens=20) }}", draft=False)
    assert all(text.startswith("b") for text in seen[-10:])


def test_the_calls_of_templates_share_passes(serve):
    seen, is_full = [], threading.Event()

    def choose(text):
        if len({row[0] for row in seen[-4:]}) == 4:
            is_full.set()
        return END if is_full.is_set() or threading.Event().wait(0.01) else "a"

    client = Client(serve(scripted(choose, seen)))
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(lambda n: client.run(f"{n}{{{{ gen() }}}}", draft=False), range(4))]
    assert [result["generations"][0]["choices"][0]["finish_reason"] for result in results] == [
        "endoftext"
    ] * 4


def test_a_fork_server_that_died_is_replaced_and_none_outlives_the_server(lm, fork_servers):
    with serving(lm) as url:
        client = Client(url)
        client.run("")
        [first] = fork_servers()
        os.kill(first, signal.SIGKILL)
        os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
        assert client.run("{{ 6 * 7 }}")["text"] == "42"
    assert fork_servers() == []


def test_a_system_without_fork_starts_an_interpreter(serve, fork_servers, monkeypatch):
    monkeypatch.setattr(children, "CAN_FORK", False)
    assert Client(serve(wanting("b", "a"))).run("a{{ gen() }}")["text"] == "ab"
    assert fork_servers() == []

import asyncio

import pytest

import guidegen as gg
from tests.byte_models import CHAT, random_model, wanting


@gg.program
async def triage(p, ticket, tone="calm"):
    with p.user():
        p.write(f"{tone}: {ticket}")
    with p.assistant():
        kind = await p.select("kind", ["bug", "billing"])
        p.write(f" ({kind}) ")
        await p.gen("why", max_tokens=6)


def test_a_function_equals_its_template():
    template = (
        "{% user %}calm: {{ ticket }}{% enduser %}{% assistant %}"
        "{{ select('kind', ['bug', 'billing']) }} ({{ kind }}) {{ gen('why', max_tokens=6) }}"
        "{% endassistant %}"
    )
    lm, row = random_model(chat_template=CHAT), {"ticket": "It broke.", "unused": 1}
    function, jinja = (
        lm.run(program, row, temperature=1, seed=5) for program in (triage, template)
    )
    assert (dict(function), function.text) == (dict(jinja), jinja.text)


def test_forks_share_their_prefix_and_their_passes():
    prefix, starts = "A long shared prefix. " * 5, ["one", "two", "three"]

    async def branching(p):
        p.write(prefix)
        branches = p.fork(3)
        for branch, start in zip(branches, starts, strict=True):
            branch.write(start)
        await asyncio.gather(*(b.gen("x", max_tokens=200, list_append=True) for b in branches))
        p.write(branches[1]["x"][0])

    lm = random_model()
    result = lm.run(branching)
    passes = lm._engine.loop._passes
    assert result["x"] == [lm.generate(prefix + start, max_tokens=200).text for start in starts]
    assert result.text == prefix + result["x"][1]
    assert result.usage.cached_tokens >= 2 * len(prefix)
    assert passes < 500


def test_forks_have_their_own_noise_and_a_fixed_order():
    async def one(branch, delay):
        await asyncio.sleep(delay)
        await branch.gen("x", list_append=True)

    async def branching(p, delays):
        await asyncio.gather(*(one(p.fork(), delay) for delay in delays))

    lm, settings = random_model(), {"seed": 0, "temperature": 1, "max_tokens": 9}
    first, second = (
        lm.run(branching, {"delays": d}, **settings)["x"] for d in ([0, 0.02], [0.02, 0])
    )
    assert first == second
    assert first[0] != first[1]


def test_programs_compose():
    template = gg.Program("{{ word }}{{ gen('x') }}")

    async def outer(p):
        await template(p, word="a")
        p["length"] = len(p["x"])

    assert dict(wanting("abc").run(outer)) == {"x": "bc", "length": 2}


def test_two_calls_at_once_on_one_transcript_are_refused():
    async def racing(p):
        await asyncio.gather(p.gen(), p.gen())

    with pytest.raises(gg.TemplateError, match=r"p\.fork\(\)"):
        wanting("abc").run(racing)


def test_errors_name_the_programs_line():
    async def misspelt(p):
        await p.gen(max_token=1)

    line = misspelt.__code__.co_firstlineno + 1
    with pytest.raises(gg.InputError, match=rf'test_python_programs.py:{line}: .*"max_tokens"'):
        wanting("").run(misspelt)
    with pytest.raises(gg.InputError, match='"ticket" is missing'):
        wanting("").run(triage)
    with pytest.raises(gg.TemplateError, match="async def"):
        gg.program(lambda p: None)


@pytest.mark.parametrize("error", [KeyError, SystemExit])
def test_the_programs_own_exception_reaches_the_caller(error):
    async def failing(p):
        raise error

    lm = wanting("ok")
    with pytest.raises(error):
        lm.run(failing)
    assert lm.generate("").text == "ok"


def test_a_program_that_would_wait_for_itself_is_refused():
    lm = wanting("ok")

    async def nested(p):
        lm.generate("")

    with pytest.raises(gg.TemplateError, match="another run"):
        lm.run(nested)


def test_a_cancel_that_nobody_asked_for_is_an_error():
    async def cancelled(p):
        raise asyncio.CancelledError

    with pytest.raises(gg.TemplateError, match="cancelled"):
        wanting("").run(cancelled)


def test_tools_may_run_programs_that_use_tools():
    lm = wanting("")

    def outer(text):
        return lm.run("{{ inner(text) }}", {"inner": lambda t: t.upper(), "text": text}).text

    rows = [{"outer": outer, "text": "a"}] * 70
    assert [result.text for result in lm.map("{{ outer(text) }}", rows, timeout=60)] == ["A"] * 70

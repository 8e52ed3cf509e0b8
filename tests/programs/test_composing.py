"""Seeing a call's outcome from a program, and calling one program from another."""

import asyncio

import pytest

import guidegen as gg
from tests.byte_models import CHAT, random_model, wanting

AGE = {"properties": {"age": {"type": "integer"}}, "required": ["age"]}


def test_last_is_the_latest_call_of_its_own_branch():
    async def looking(p):
        with pytest.raises(gg.TemplateError, match="none has been made"):
            _ = p.last
        await p.gen("a", max_tokens=2)
        branch = p.fork()
        await branch.select("b", ["c", "x"], probabilities=True, hidden=True)
        return p.last, branch.last

    own, branchs = wanting("abc").run(looking).returned
    assert (own.text, own.finish_reason) == ("ab", "length")
    assert branchs.probabilities["c"] == pytest.approx(1)


def test_a_generations_prompt_is_what_the_model_was_shown():
    seen = []
    lm = wanting("", seen=seen, chat_template=CHAT)
    answer = lm.generate([{"role": "user", "content": "Hi"}])
    assert answer.prompt == seen[0] == "<user>Hi</user><assistant>"


def test_counting_tokens_leaves_a_seeded_result_as_it_is():
    async def writing(p, counts):
        p.write("four")
        count = await p.count_tokens() if counts else None
        await p.gen("x", temperature=1, max_tokens=9)
        return count

    counting, plain = (random_model().run(writing, {"counts": c}, seed=1) for c in (True, False))
    assert (counting.returned, counting["x"]) == (4, plain["x"])


def test_a_nested_program_has_its_own_prompt_and_captures_and_shares_the_usage():
    async def outer(p):
        p.write("outer")
        await p.gen("x", max_tokens=2)
        return await p.run("{{ word }}{{ gen('x') }}", {"word": "inner"}, max_tokens=3)

    lm = random_model()
    with lm.stream(outer, max_tokens=50) as stream:
        streamed, result = "".join(chunk.text for chunk in stream), stream.result()
    inner = result.returned
    assert inner["x"] == lm.generate("inner", max_tokens=3).text
    assert result["x"] == lm.generate("outer", max_tokens=2).text
    assert streamed == result.text == "outer" + result["x"]
    assert len(result.generations) == 1
    assert (inner.usage.generated_tokens, result.usage.generated_tokens) == (3, 5)


def test_nested_programs_run_together_with_draws_of_their_own():
    async def outer(p):
        results = await asyncio.gather(*(p.run("{{ gen('x') }}") for _ in range(2)))
        return [result["x"] for result in results]

    lm, settings = random_model(), {"seed": 1, "temperature": 1, "max_tokens": 9}
    first, second = lm.run(outer, **settings).returned
    assert first != second
    assert asyncio.run(lm.arun(outer, **settings)).returned == [first, second]


def test_a_bundled_template_and_an_extractor_can_be_called_from_a_chat():
    async def outer(p, text):
        with p.assistant():
            label = await p.run(gg.bundled("classify"), {"text": text, "labels": "a, b"})
            value = await p.run(gg.extractor(AGE), {"text": text})
            p.write(f"{label['label']} {value['value']['age']}")

    result = gg.scripted({"label": "b", "value": {"age": 36}}).run(outer, {"text": "Ada is 36."})
    assert (result.text, dict(result)) == ("b 36", {})


def test_a_template_calls_a_program_as_a_function():
    functions = {"ages": gg.extractor(AGE)}
    lm = gg.scripted({"value": {"age": 36}})
    template = "{% for text in ['36'] %}{{ ages(text=text).value.age }}{% endfor %}"
    assert lm.run(gg.Program(template, functions=functions)).text == "36"
    with pytest.raises(gg.TemplateError, match=r"by name.*text"):
        lm.run(gg.Program("{{ ages('36') }}", functions=functions))


@pytest.mark.parametrize(
    ("options", "message"), [({}, '"word" is missing'), ({"timeout": 1}, 'no argument "timeout"')]
)
def test_a_nested_programs_fault_reaches_the_caller(options, message):
    async def outer(p):
        await p.run("{{ word }}", **options)

    with pytest.raises(gg.InputError, match=message):
        wanting("").run(outer)


def test_a_detached_branchs_generation_can_be_adopted():
    async def choosing(p):
        short, long = p.fork(2, detached=True)
        await asyncio.gather(short.gen("x", max_tokens=1), long.gen("x", max_tokens=2))
        p.adopt(long.last)
        await p.gen("y")

    with wanting("abc").stream(choosing) as stream:
        streamed, result = "".join(chunk.text for chunk in stream), stream.result()
    assert (streamed, dict(result)) == ("abc", {"x": "ab", "y": "c"})
    assert [generation.text for generation in result.generations] == ["ab", "c"]
    assert result.usage.generated_tokens == 4

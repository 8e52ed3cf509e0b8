"""Seeded calls whose outputs must never change. Add cases, but do not edit a recorded one."""

import asyncio
import enum
import warnings
from functools import partial

from pydantic import BaseModel, Field, field_validator

import guidegen as gg

from .models import THINKING_CHAT, byte_model, subword_model

WARM = {"temperature": 1.0, "seed": 7}
SHORT = {"max_tokens": 8, **WARM}
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
TEXT = "On Monday, Ines Duarte flew to Porto with 3 bags."
LONG_TEXT = " ".join(f"On day {day}, {name} flew to {city}." for day, name, city in zip(
    range(1, 7), ["Ada", "Bo", "Cy", "Di", "Ed", "Flo"], ["Oslo", "Rome", "Lima"] * 2, strict=True
))  # fmt: skip
LARK = 'start: item ("," item)~2\nitem: /[0-9]{1,2}/ | "(" item ")"'
GBNF = 'root ::= word " " word\nword ::= [a-f] [a-z]? [a-z]?'
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "age": {"type": "integer", "minimum": 1, "maximum": 120},
        "tags": {"type": "array", "items": {"enum": ["a", "b"]}, "minItems": 1, "maxItems": 2},
    },
    "required": ["name", "age", "tags"],
    "additionalProperties": False,
}


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"
    GREY = "grey"


class Visit(BaseModel):
    """A journey."""

    person: gg.Quote = Field(max_length=12, description="Who travelled")
    city: gg.Quote | None = Field(max_length=12)
    bags: int = Field(ge=0, le=9)


class Visits(BaseModel):
    people: list[gg.Quote] = Field(min_length=1, max_length=8)
    count: int = Field(ge=0, le=99)


class Lucky(BaseModel):
    number: int = Field(ge=10, le=99)

    @field_validator("number")
    @classmethod
    def _is_lucky(cls, number):
        if number % 3:
            raise ValueError("It must be a multiple of 3")
        return number


@gg.program
async def inner(p, word):
    p.write(f" {word}:")
    return await p.gen("inner", max_tokens=3)


@gg.program
async def nested(p):
    await p.gen("before", max_tokens=3)
    first, second = await inner(p, word="one"), await inner(p.fork(), word="two")
    await p.gen("after", max_tokens=3)
    return [first, second]


@gg.program
async def forks(p):
    p.write("Start")
    await p.gen("trunk", max_tokens=3)
    branches = [*p.fork(2), p.fork()]
    branches.append(branches[0].fork())
    await asyncio.gather(*(b.gen(f"b{i}", max_tokens=4) for i, b in enumerate(branches)))
    p["set"] = 1
    with p.hidden():
        await p.select("aside", ["x", "y", "z"])
    await p.geneach("items", lambda: p.gen(regex="[a-z]{2}"), min=2, max=3, join=" ")
    await p.quote("quoted", TEXT, max_tokens=12)
    await p.gen("own_seed", max_tokens=4, seed=3)


def generate(prompt="Once", model=byte_model, **options):
    return model, lambda lm: lm.generate(prompt, **options)


def select(options, prompt="Pick: ", model=byte_model, **arguments):
    return model, lambda lm: lm.select(prompt, options, **arguments)


def run(program, inputs=None, model=byte_model, **settings):
    return model, lambda lm: lm.run(program, inputs, **settings)


def extract(text, schema, model=byte_model, **options):
    return model, lambda lm: lm.extract(text, schema, **options)


def bundled(name, inputs, **settings):
    return byte_model, lambda lm: lm.run(gg.bundled(name), inputs, **WARM, **settings)


def mapped(program, rows, **settings):
    return byte_model, lambda lm: list(lm.map(program, rows, **settings))


repetitive = partial(byte_model, window=1)
thinker = partial(byte_model, chat_template=THINKING_CHAT)
DRAFTED = {"prompt": "ab ab ab", "max_tokens": 90, "min_tokens": 90, "temperature": 0.05, "seed": 1}

# Each case is a function that makes a model, and a function that calls it.
CASES = {
    "greedy": generate(max_tokens=8, logprobs=2),
    "temperature": generate(**SHORT),
    "huge and negative seeds": (byte_model, lambda lm: [
        lm.generate("Once", max_tokens=6, temperature=1, seed=seed) for seed in (0, -5, 2**70)
    ]),
    "top_k": generate(top_k=3, **SHORT),
    "top_p": generate(top_p=0.5, **SHORT),
    "min_p": generate(min_p=0.4, **SHORT),
    "repetition_penalty": generate(model=repetitive, repetition_penalty=1.5, max_tokens=24),
    "all sampling options": generate(
        temperature=1.7, top_k=20, top_p=0.9, min_p=0.05, repetition_penalty=1.2, seed=2, max_tokens=12
    ),
    "n": generate(n=3, **SHORT),
    "end of text": generate(regex="[a-c]+", max_tokens=60, min_tokens=3, **WARM),
    "stop": generate(stop=list("aeiou"), max_tokens=40, **WARM),
    "stop_regex": generate(stop_regex="[0-9][a-z]", max_tokens=40, **WARM),
    "messages": generate(QUESTION, **SHORT),
    "regex": generate(regex=r"[A-Z][a-z]{2}-\d{2}", logprobs=1, **WARM),
    "followed_by": generate(regex="[0-9]+", followed_by=[" ", ","], max_tokens=30, **WARM),
    "lark": generate(grammar=LARK, **WARM),
    "gbnf": generate(grammar=GBNF, n=2, **WARM),
    "schema": generate(schema=SCHEMA, **WARM),
    "schema with subwords": generate(schema=SCHEMA, model=subword_model, **WARM),
    "regex closed in budget": generate(regex="[a-z]+ [0-9]{3}!", **SHORT),
    "grammar closed in budget": generate(grammar='start: "(" start ")" | /[a-z]{3,}/', **SHORT),
    "schema closed in budget": generate(schema=SCHEMA, max_tokens=38, **WARM),
    "budget error": generate(regex="[a-z]{20}", on_limit="error", **SHORT),
    "validator": generate(schema=Lucky, n=3, **WARM),
    "greedy validator": generate(schema=Lucky),
    "select": select(["1", "10", "100", "one"], probabilities=True),
    "select with temperature": (byte_model, lambda lm: [
        lm.select("Pick: ", list("abcdef"), temperature=4, seed=seed) for seed in range(4)
    ]),
    "select an enum": select(Colour, probabilities=True, temperature=5, seed=1, logprobs=1),
    "select with subwords": select([1, 10, 100, "the cat"], model=subword_model, probabilities=True),
    "healing": (subword_model, lambda lm: [
        lm.generate(prompt, max_tokens=4, token_healing=heals, **WARM)
        for prompt in ("See http:", "I saw ", "I saw th") for heals in (True, False)
    ]),
    "healing under a regex": generate("I saw ", subword_model, regex="(the|cat) [a-z]", **WARM),
    "thinking": generate(QUESTION, thinker, think=6, regex="[0-9]{2}", n=2, **WARM),
    "thinking closed at once": generate(QUESTION, thinker, think=0, **SHORT),
    "thinking before select": select(["a", "b", "c"], QUESTION, thinker, think=5, **WARM),
    "drafts on": generate(model=repetitive, **DRAFTED),
    "drafts off for a run": generate(model=repetitive, draft=False, **DRAFTED),
    "drafts off for a model": generate(model=partial(repetitive, draft=None), **DRAFTED),
    "sliding context": generate(
        model=partial(byte_model, context=16, overflow="slide"), max_tokens=24, min_tokens=24, **WARM
    ),
    "quote": run('Who? "{{ quote("who", text, max_tokens=20) }}"', {"text": TEXT}, **WARM),
    "geneach": run(
        'List: {% geneach "xs", min=2, max=4 %}{{ gen(regex="[a-z]{2}") }}{% endgeneach %}. '
        '{{ gen("after", max_tokens=3) }}', **WARM
    ),
    "hidden and list_append": run(
        '{{ gen("a", hidden=true) }}{% hidden %}So {{ select("b", ["x", "y"]) }}{% endhidden %}'
        '{% for _ in range(2) %}{{ b }}{{ gen("c", list_append=true) }}{% endfor %}', max_tokens=3, **WARM
    ),
    "roles and macros": run(
        '{% macro ask(q) %}{% user %}{{ q }}{% enduser %}{% assistant %}{{ gen("a") }}'
        '{% endassistant %}{% endmacro %}{{ ask("One?") }}{{ ask("Two?") }}', max_tokens=3, **WARM
    ),
    "forks": run(forks, **WARM),
    "nested programs": run(nested, **WARM),
    "included template": run(
        '{% include "classify.j2" %}', {"text": TEXT, "labels": ["a", "b", "c"]}, **WARM
    ),
    "bundled qa": bundled("qa", {"question": "Why?"}, max_tokens=5),
    "bundled reason": bundled("reason", {"question": "Why?"}, max_tokens=5),
    "bundled extract": bundled("extract", {"text": TEXT, "schema": SCHEMA}),
    "stream": (byte_model, lambda lm: "".join(
        chunk.text for chunk in lm.stream('A {{ gen("x", stop="zz") }}.', **SHORT)
    )),
    "map": mapped('{{ x }}: {{ gen("y") }}', [{"x": "a"}, {"x": "b"}, {"x": "a"}], **SHORT),
    "extract": extract(TEXT, Visit),
    "extract with examples": extract(
        TEXT, Visit, instructions="Find the trip.", **WARM,
        examples=[{"text": "Al left.", "value": {"person": "Al", "city": None, "bags": 0}}],
    ),
    "extract without a chat template": extract(
        TEXT, SCHEMA, partial(byte_model, chat_template=None), **WARM
    ),
    "extract in chunks": extract(LONG_TEXT, Visits, chunk_tokens=64, max_tokens=60, **WARM),
    "extract past the context": extract(
        LONG_TEXT * 3, Visit, partial(byte_model, context=600), **WARM
    ),
    "map an extractor": (byte_model, lambda lm: list(lm.map(
        gg.extractor(Visit, chunk_tokens=100), [{"text": TEXT}, {"text": LONG_TEXT}], **WARM
    ))),
}  # fmt: skip


def outcome(name):
    """Run a case, and return its result, or its error's type, as JSON data."""
    make_model, call = CASES[name]
    with make_model() as lm, warnings.catch_warnings():
        warnings.simplefilter("ignore", gg.BudgetWarning)
        try:
            return stable(call(lm))
        except gg.BudgetError:
            return {"raises": "BudgetError"}


def stable(value):
    """Return `value` as JSON data, without what depends on timing, caching or drafting."""
    if isinstance(value, gg.Result):
        return stable(value.to_dict() | {"returned": value.returned})
    if isinstance(value, gg.Generation):
        return stable(value.to_dict())
    if isinstance(value, list):
        return [stable(item) for item in value]
    if isinstance(value, dict):
        if "usage" in value:
            value = value | {"usage": {"prompt_tokens": value["usage"]["prompt_tokens"]}}
        if "origins" in value:
            origins = [origin.replace("drafted", "sampled") for origin in value["origins"]]
            value = value | {"origins": "".join(origin[0] for origin in origins)}
        return {key: stable(item) for key, item in value.items()}
    return round(value, 4) if isinstance(value, float) else value

from enum import Enum

from pydantic import BaseModel, Field

import guidegen as gg
from tests.byte_models import CHAT, END, scripted


class Role(Enum):
    HOST = "host"
    GUEST = "guest"


class Person(BaseModel):
    name: gg.Quote = Field(description="As it is\n    written.")
    roles: list[Role]
    boss: "Person | None" = None


class Party(BaseModel):
    """A party."""

    people: list[Person]


def prompt_of(text, schema, chat_template=CHAT, **arguments):
    seen = []
    lm = scripted(lambda _: {"]": 0.5, "}": 0.4, END: 0.1}, seen, chat_template=chat_template)
    lm.extract(text, schema, **arguments)
    return seen[0].rpartition("{")[0]


def test_the_prompt_lists_fields_at_every_depth_with_descriptions_and_options():
    assert prompt_of("Hi", Party) == (
        "<system>Extract the details from the user's text as JSON.\nA party.\nFields:\n"
        "- people\n"
        "- people[].name: As it is written.\n"
        '- people[].roles: One of "host", "guest".\n'
        "- people[].boss</system><user>Hi</user><assistant>"
    )


def test_examples_stand_in_for_the_fields_that_have_no_description():
    prompt = prompt_of("Hi", Party, instructions="Find them.", examples=[("é", Party(people=[]))])
    assert prompt == (
        "<system>Find them.\nA party.\nFields:\n- people[].name: As it is written.</system>"
        '<user>é</user><assistant>{"people": []}</assistant><user>Hi</user><assistant>'
    )


def test_a_model_without_chat_gets_plain_text():
    schema = {"type": "object", "properties": {"a": {}}}
    prompt = prompt_of("Hi", schema, None, instructions="Go.", examples=[("One", {"a": 1})])
    assert prompt == 'Go.\n\nText: One\nJSON: {"a": 1}\n\nText: Hi\nJSON: '

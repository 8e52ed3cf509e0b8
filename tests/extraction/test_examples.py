"""Which examples a prompt shows."""

import re

import guidegen as gg
from tests.byte_models import CHAT, replying

SCHEMA = {"properties": {"colour": {"type": ["string", "null"]}, "size": {"type": "string"}}}
POOL = [(f"plain box {n}", {"colour": None, "size": "big"}) for n in range(40)]
POOL += [(f"red ball {n}", {"colour": "red", "size": "small"}) for n in range(5)]


def shown(text="a thing", examples=POOL, **options):
    lm = gg.scripted({"value": {}})
    prompt = lm.extract(text, SCHEMA, examples=examples, **options).prompt
    return re.findall(r"user: (.*)", prompt)[:-1]


def test_a_few_examples_are_all_shown_in_their_order():
    assert shown(examples=POOL[38:43]) == [text for text, _ in POOL[38:43]]


def test_examples_are_chosen_from_the_whole_pool_and_are_the_same_for_every_text():
    assert shown(shots=2) == shown("red ball 3", shots=2) == ["plain box 0", "red ball 0"]
    assert (len(shown()), shown(shots=0)) == (8, [])


def test_the_nearest_example_comes_last():
    chosen = shown("red ball 3", shots=3, nearest=True, embedder=None)
    assert [text[:8] for text in chosen] == ["red ball"] * 3
    assert chosen[-1] == "red ball 3"


def test_chosen_examples_leave_half_of_the_context_free():
    long = [("." * 900 + text, value) for text, value in POOL[36:]]
    prompt = replying("{}", chat_template=CHAT).extract("a", SCHEMA, examples=long).prompt
    assert prompt.count("." * 900) == 2  # The context has 4,096 tokens, of one byte each.


def test_a_schema_of_labels_honours_shots():
    schema = {"properties": {"size": {"enum": ["big", "small"]}}, "required": ["size"]}
    examples = [(text, {"size": value["size"]}) for text, value in POOL]
    lm = gg.scripted({"value": {"size": "big"}})
    assert lm.extract("a", schema, examples=examples, shots=2).prompt.count("user:") == 3

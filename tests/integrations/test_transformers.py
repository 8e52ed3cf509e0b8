"""The processor in transformers' own generate(), on a random model that wants nothing valid."""

import json
import re
from typing import Literal

import jsonschema
import numpy as np
import pydantic
import pytest
import torch

import guidegen as gg
from guidegen.integrations import masking
from tests.backends.hf.tiny import VOCABULARY, tiny
from tests.byte_models import piece_tokenizer

END = 2
PATTERN = r"(red|green|süß) [0-9]{2,4}-[a-f]{3}"
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "picks": {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True},
    },
    "required": ["name", "picks"],
    "additionalProperties": False,
}
PROMPTS = ["a", "a much longer prompt", "red 12"]
WAYS = {
    "greedy": {},
    "sampled": {"do_sample": True, "num_return_sequences": 3},
    "beams": {"num_beams": 3, "num_return_sequences": 3},
    "sampled beams": {"num_beams": 2, "do_sample": True},
}


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = piece_tokenizer("re", "red", "12", "99", '":', '",')
    tokenizer.pad_token, tokenizer.padding_side = "<unk>", "left"
    return tokenizer


@pytest.fixture(scope="module")
def model():
    return tiny("llama", vocab_size=VOCABULARY + 8)


@pytest.fixture
def generate(model, tokenizer):
    def run(processor, prompts, **arguments):
        """The tokens after each prompt, which is text or a list of tokens."""
        torch.manual_seed(0)
        ids = [tokenizer(p).input_ids if isinstance(p, str) else p for p in prompts]
        inputs = tokenizer.pad({"input_ids": ids}, return_tensors="pt")
        arguments = {"max_new_tokens": 80, "logits_processor": [processor], **arguments}
        return model.generate(**inputs, **arguments)[:, inputs.input_ids.shape[1] :].tolist()

    return run


def texts(tokenizer, outputs):
    return tokenizer.batch_decode(outputs, skip_special_tokens=True)


def allowed(processor, tokens, scores=None):
    scores = torch.zeros(1, VOCABULARY + 8) if scores is None else scores
    return set(np.flatnonzero(processor(torch.tensor([tokens]), scores)[0].isfinite()).tolist())


@pytest.mark.parametrize("way", WAYS)
def test_every_row_of_a_padded_batch_matches_the_regex(model, tokenizer, generate, way):
    processor = gg.TransformersProcessor(model, tokenizer, regex=PATTERN)
    outputs = generate(processor, PROMPTS, **WAYS[way])
    assert len({output.index(END) for output in outputs}) > 1  # Some rows waited for others.
    for output, text in zip(outputs, texts(tokenizer, outputs), strict=True):
        assert re.fullmatch(PATTERN, text)
        assert processor.value(output) == processor.value(text) == text


@pytest.mark.parametrize("way", WAYS)
def test_every_row_meets_the_schema(model, tokenizer, generate, way):
    processor = gg.TransformersProcessor(model, tokenizer, schema=SCHEMA, whitespace="compact")
    outputs = generate(processor, PROMPTS, **WAYS[way])
    for output, text in zip(outputs, texts(tokenizer, outputs), strict=True):
        jsonschema.validate(json.loads(text), SCHEMA)
        assert processor.value(output) == json.loads(text)


def test_greedy_rows_are_those_of_the_engine_without_healing(model, tokenizer, generate):
    outputs = generate(gg.TransformersProcessor(model, tokenizer, regex=PATTERN), PROMPTS)
    with gg.from_transformers(model, tokenizer) as lm:
        own = [lm.generate(p, regex=PATTERN, token_healing=False).text for p in PROMPTS]
    assert texts(tokenizer, outputs) == own


@pytest.mark.parametrize("drafter", ["assistant_model", "prompt_lookup_num_tokens"])
def test_assisted_decoding_changes_no_output(model, tokenizer, generate, drafter):
    processor = gg.TransformersProcessor(model, tokenizer, regex=r"([a-c]{2}[0-3] ){6}")
    assistant = tiny("llama", vocab_size=VOCABULARY + 8, num_hidden_layers=1)
    assistant.generation_config.assistant_confidence_threshold = 0
    assisted = {drafter: assistant if drafter == "assistant_model" else 5}
    for prompt in ("aa0 bb1 cc2 ab3 ba0 ca1 ", "x"):
        assert generate(processor, [prompt], **assisted) == generate(processor, [prompt])


def test_a_draft_that_breaks_the_constraint_is_taken_back(model, tokenizer):
    processor = gg.TransformersProcessor(model, tokenizer, regex="[ab][0-1]x")
    a, b, zero, one, x = tokenizer.convert_tokens_to_ids(list("ab01x"))
    for draft in ([], [a], [a, x], [a, x, a], [a, zero], [a, zero, x], [a, zero, x, END]):
        allowed(processor, [x, *draft])
    assert {zero, one} <= allowed(processor, [x, b])
    assert allowed(processor, [x, a, one]) == {x}


def test_a_used_processor_is_as_good_as_a_new_one(model, tokenizer, generate):
    def new():
        return gg.TransformersProcessor(model, tokenizer, regex=PATTERN)

    used, prompt = new(), tokenizer("ab").input_ids
    output = generate(used, [prompt])[0]
    other = tokenizer("!").input_ids
    for again in (
        [prompt],
        [prompt + output],
        [prompt + output + other],
        [prompt + other],
        PROMPTS,
    ):
        generate(used, [prompt])
        assert generate(used, again) == generate(new(), again)


def test_a_finished_batch_can_be_the_next_prompt(model, tokenizer):
    processor = gg.TransformersProcessor(model, tokenizer, regex=PATTERN)
    tokens = tokenizer(PROMPTS, return_tensors="pt", padding=True).input_ids
    for _ in range(2):
        length = tokens.shape[1]
        tokens = model.generate(tokens, logits_processor=[processor], max_new_tokens=80)
        assert all(re.fullmatch(PATTERN, text) for text in texts(tokenizer, tokens[:, length:]))


def test_a_cut_output_is_an_error_and_can_be_continued_or_reset(model, tokenizer, generate):
    processor = gg.TransformersProcessor(model, tokenizer, regex="[a-f]{8}")
    prompt = tokenizer("ab").input_ids
    [cut] = generate(processor, [prompt], max_new_tokens=3)
    with pytest.raises(gg.BudgetError, match="Allow more tokens") as caught:
        processor.value(cut)
    assert caught.value.partial_text == tokenizer.decode(cut)
    assert len(processor.value(cut + generate(processor, [prompt + cut])[0])) == 8
    processor.reset()
    assert len(processor.value(generate(processor, [prompt + cut])[0])) == 8


def test_a_likely_token_that_only_the_matcher_refuses_is_masked(model, tokenizer):
    processor = gg.TransformersProcessor(
        model, tokenizer, schema={"type": "integer", "maximum": 95}
    )
    twelve, ninety_nine = tokenizer.convert_tokens_to_ids(["12", "99"])
    assert {twelve, ninety_nine} & allowed(processor, [5]) == {twelve}


def test_an_unlikely_token_that_was_not_checked_ends_the_output(model, tokenizer, monkeypatch):
    monkeypatch.setattr(masking, "CHECKED", 1)
    processor = gg.TransformersProcessor(
        model, tokenizer, schema={"type": "integer", "maximum": 95}
    )
    ninety_nine = tokenizer.convert_tokens_to_ids("99")
    assert ninety_nine in allowed(processor, [5])
    assert allowed(processor, [5, ninety_nine]) == {END}
    with pytest.raises(gg.ConstraintError):
        processor.value([ninety_nine, END])


def test_only_the_end_tokens_that_generate_stops_at_are_allowed_and_no_padding(model, tokenizer):
    a, bang = tokenizer.convert_tokens_to_ids(["a", "!"])
    for ends in ([END, bang], [bang]):
        processor = gg.TransformersProcessor(model, tokenizer, regex="a.?", eos_token_id=ends)
        assert allowed(processor, [5]) == {a}
        then = allowed(processor, [5, a])
        assert then & {0, 1, END, bang} == set(ends)
        assert max(then) < len(tokenizer)
        assert processor.value([a, bang, 0]) == "a"


def test_the_constraint_wins_where_other_processors_leave_it_nothing(model, tokenizer, generate):
    processor = gg.TransformersProcessor(model, tokenizer, regex="xxx")
    outputs = generate(processor, ["a"], do_sample=True, no_repeat_ngram_size=1, min_new_tokens=9)
    assert texts(tokenizer, outputs) == ["xxx"]


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]

    @pydantic.field_validator("kind")
    @classmethod
    def is_welcome(cls, kind):
        assert kind == "cat", "no dogs"
        return kind


def test_a_python_type_gives_an_instance_and_its_validators_run_afterwards(model, tokenizer):
    processor = gg.TransformersProcessor(model, tokenizer, schema=Pet)
    assert processor.value('{"kind": "cat"}') == Pet(kind="cat")
    with pytest.raises(gg.ConstraintError, match="no dogs"):
        processor.value('{"kind": "dog"}')


def test_a_grammar_and_quotes(model, tokenizer, generate):
    processor = gg.TransformersProcessor(model, tokenizer, grammar='root ::= "(" [ab] ")"')
    assert texts(tokenizer, generate(processor, ["a"]))[0] in ("(a)", "(b)")
    processor = gg.TransformersProcessor(model, tokenizer, schema=gg.Quote, source="one two")
    assert processor.value(generate(processor, ["a"])[0]) in "one two"


@pytest.mark.parametrize(
    ("output", "error", "words"),
    [
        ("blue", gg.ConstraintError, "does not match"),
        ([END], gg.ConstraintError, "ends before it is complete"),
        ([1, END], gg.ConstraintError, "after the prompt"),
        ([3 + 0xFF, END], gg.ConstraintError, "not UTF-8"),
        (torch.zeros(2, 2, dtype=torch.long), gg.InputError, "one output"),
        (None, gg.InputError, "one output"),
        (b"red 12-abc", gg.InputError, "one output"),
    ],
)
def test_value_refuses_what_is_not_one_valid_output(model, tokenizer, output, error, words):
    with pytest.raises(error, match=words):
        gg.TransformersProcessor(model, tokenizer, regex=PATTERN).value(output)


def test_wrong_arguments_are_named(model, tokenizer):
    for given, arguments, words in [
        ((model, tokenizer), {}, "needs a constraint"),
        ((model, tokenizer), {"regx": "a"}, 'Did you mean "regex"'),
        ((model, tokenizer), {"regex": "a", "schema": {}}, "one constraint"),
        ((model, tokenizer), {"regex": "a", "eos_token_id": "</s>"}, "eos_token_id"),
        ((tokenizer, model), {"regex": "a"}, "first argument"),
        ((model, "gpt2"), {"regex": "a"}, "second argument"),
    ]:
        with pytest.raises(gg.GuidegenError, match=words):
            gg.TransformersProcessor(*given, **arguments)
    with pytest.raises(gg.InputError, match="same vocabulary"):
        allowed(gg.TransformersProcessor(model, tokenizer, regex="a"), [5], torch.zeros(1, 99))

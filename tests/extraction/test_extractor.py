import json
import re

import pytest
from pydantic import BaseModel, Field

import guidegen as gg
from tests.byte_models import CHAT, END, scripted

QUOTE = {"type": "string", "x-quote": True}
NAMES = [f"Name{n}" for n in range(30)]
STORY = " ".join(f"Then 🙂 came {name}, who sat down for a while." for name in NAMES)


def having(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def reader(answer, texts=None, context=640):
    """A model that answers the last user turn with `answer(text)`, which is added to `texts`."""

    def choose(prompt):
        text, written = prompt.rpartition("<user>")[2].split("</user><assistant>")
        if texts is not None:
            texts[text] = prompt
        wanted = json.dumps(answer(text), ensure_ascii=False).encode()
        return [*wanted, END][min(len(written.encode(errors="surrogateescape")), len(wanted))]

    return scripted(choose, chat_template=CHAT, context=context)


def names(text):
    return {"names": re.findall(r"Name\d+", text)}


class Guests(BaseModel):
    names: list[gg.Quote] = Field(description="Who came")


def test_a_long_text_gives_one_choice_with_each_item_once_and_offsets_into_the_whole():
    texts = {}
    (result,) = reader(names, texts).map(gg.extractor(Guests), [{"text": STORY}])
    (generation,) = result.generations
    assert result["value"] == generation.value == Guests(names=NAMES)
    assert json.loads(generation.text) == {"names": NAMES}
    assert [STORY[slice(*field.span)] for field in generation.fields.values()] == NAMES
    assert generation.finish_reason == "complete"
    assert sum(len(names(text)["names"]) for text in texts) > len(NAMES)
    assert generation.usage.generated_tokens == result.usage.generated_tokens


def test_a_text_that_fits_is_read_whole_unless_chunks_are_asked_for():
    whole, chunked = {}, {}
    assert reader(names, whole, 4096).extract(STORY, Guests).value.names == NAMES
    assert (
        reader(names, chunked, 4096).extract(STORY, Guests, chunk_tokens=300).value.names == NAMES
    )
    assert list(whole) == [STORY]
    assert 200 < max(len(text.encode()) for text in chunked) <= 300


def test_chunks_leave_room_for_the_runs_max_tokens():
    texts = {}
    reader(names, texts).run(gg.extractor(Guests), {"text": STORY}, max_tokens=250)
    prompts = [prompt.rpartition("<assistant>")[0] + "<assistant>" for prompt in texts.values()]
    assert 300 < max(len(prompt.encode()) for prompt in prompts) <= 640 - 250


def test_a_merged_answer_is_streamed_once():
    with reader(names).stream(gg.extractor(Guests), {"text": STORY}) as stream:
        sent = [json.loads(chunk.text) for chunk in stream if chunk.generated]
    assert sent == [{"names": NAMES}]


def test_each_of_n_choices_is_merged():
    choices = reader(names).extract(STORY, Guests, n=2).choices
    assert [(choice.index, choice.value.names) for choice in choices] == [(0, NAMES), (1, NAMES)]


def test_chunks_without_a_required_quote_are_passed_over():
    schema, lm = having(x=QUOTE | {"pattern": "^Name17$"}), reader(lambda text: {})
    start = STORY.index("Name17")
    assert lm.extract(STORY, schema).fields["/x"].span == (start, start + 6)
    with pytest.raises(gg.ConstraintError, match="no text that meets the schema"):
        lm.extract(STORY.lower(), schema)


def test_a_chunk_that_fails_fails_the_whole_text():
    lm = reader(lambda text: 1 / 0 if "Name20" in text else names(text))
    with pytest.raises(gg.ModelError):
        lm.extract(STORY, Guests)
    assert lm.extract("Name1", Guests).value.names == ["Name1"]


def test_a_prompt_that_leaves_no_room_is_an_error_with_the_counts():
    with pytest.raises(gg.ContextError, match=r"take 7\d\d tokens, and the context holds 640"):
        reader(names).extract(STORY, Guests, instructions="x" * 650)


def test_chunks_fit_a_real_tokenizers_count():
    def next_logits(tokens):
        lengths.append(len(tokens))
        return [0.0] * 50257

    lengths, text = [], "plain words here. " * 150 + "🙂三支笔" * 100 + "plain words. " * 50
    lm = gg.from_function(next_logits, "gpt2", context=256)
    assert (
        lm.extract(text, having(x={"type": "boolean"}), max_tokens=20).finish_reason == "complete"
    )
    assert 200 < max(lengths) < 256 - 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"examples": [("Al came", {"names": ["Bo"]})]}, "example 1 .* 'Bo' is not a quote"),
        ({"examples": [{"text": "a"}]}, 'Example 1 must have a "text" and a "value"'),
        ({"chunk_tokens": 2}, "chunk_tokens must be"),
        ({"instructions": ["a"]}, "instructions must be a string"),
        ({"source": "a"}, 'no argument "source"'),
    ],
)
def test_wrong_arguments_fail_before_a_model_is_needed(arguments, message):
    with pytest.raises(gg.InputError, match=message):
        gg.extractor(Guests, **arguments)

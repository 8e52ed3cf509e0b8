"""Every real vocabulary of a causal model that llama.cpp ships, under a scripted model."""

from contextlib import closing

import numpy as np
import pytest
from transformers import AutoTokenizer

import guidegen as gg
from guidegen.backends.backend import Limits
from guidegen.backends.function import FunctionBackend
from guidegen.backends.llama.builds import place
from guidegen.backends.llama.tokenizer import Tokenizer
from guidegen.backends.llama.weights import load_weights
from guidegen.engine.local.engine import LocalEngine
from guidegen.text.chat import ChatTemplate
from tests.backends.llama.tiny import TOKENS, write_model
from tests.llama_files import SMALL_MODEL, gguf, vendor

END_TOKENS = {
    "aquila": "<|endoftext|> </s>",
    "baichuan": "</s>",
    "command-r": "<|END_OF_TURN_TOKEN|>",
    "deepseek-coder": "<｜end▁of▁sentence｜>",
    "deepseek-llm": "<｜end▁of▁sentence｜>",
    "falcon": "<|endoftext|>",
    "gemma-4": "<eos> <|tool_response> <turn|>",
    "gpt-2": "<|endoftext|>",
    "gpt-neox": "<|endoftext|>",
    "llama-bpe": "<|end_of_text|> <|eot_id|>",
    "llama-spm": "</s>",
    "mpt": "<|endoftext|>",
    "phi-3": "<|endoftext|> <|end|> </s>",
    "qwen2": "<|endoftext|> <|im_end|>",
    "qwen35": "<|endoftext|> <|im_end|>",
    "refact": "<|endoftext|>",
    "starcoder": "<|endoftext|>",
}
ENCODERS = {"bert-bge", "nomic-bert-moe"}
SEPARATOR = "\n__ggml_vocab_test__\n"
WITH_EXAMPLES = set(END_TOKENS) - {"aquila", "baichuan", "gpt-neox"}


def vocabulary_file(name):
    return vendor() / "models" / f"ggml-vocab-{name}.gguf"


def opened(path):
    return closing(load_weights(path, place("cpu"), vocabulary_only=True))


@pytest.fixture(scope="module", params=END_TOKENS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def vocabulary(name):
    with opened(vocabulary_file(name)) as weights:
        yield Tokenizer(weights).vocabulary()


def wanting(vocabulary, whole, seen=None):
    """A model that writes on towards the text `whole`, best in long tokens, and then ends."""

    def next_logits(tokens):
        if seen is not None:
            seen.append(tokens)
        written = vocabulary.spell(tokens[len(vocabulary.start) :])
        rest = (b" " * vocabulary.adds_space + whole.encode())[len(written) :]
        logits = np.full(vocabulary.size, -30.0)
        logits[vocabulary.end[0]] = -10
        for token in vocabulary.prefixes.prefixes_of(rest):
            logits[token] = len(vocabulary.tokens[token])
        return logits

    limits = Limits(context=512, cache_tokens=4096, sequences=2, pass_tokens=512)
    return gg.Model(
        LocalEngine(FunctionBackend(next_logits, vocabulary, ChatTemplate(None), limits))
    )


def test_no_shipped_vocabulary_is_left_out():
    shipped = set((vendor() / "models").glob("ggml-vocab-*.gguf"))
    assert shipped == {vocabulary_file(name) for name in (*END_TOKENS, *ENCODERS)}


def test_the_original_tokenizers_ids_spell_their_texts(name, vocabulary):
    texts = ["  naïve\t文\n", "a🦊b", "süß ü ÿ ▁ \x00"]
    for text in texts:
        assert vocabulary.spell(vocabulary.encode(text.encode())) == text.encode()
    assert vocabulary.spell(vocabulary.encode("🦊".encode()[1:3])) == "🦊".encode()[1:3]
    if name in WITH_EXAMPLES:
        texts = vocabulary_file(name).with_suffix(".gguf.inp").read_bytes().decode()
        lines = vocabulary_file(name).with_suffix(".gguf.out").read_text().splitlines()
        texts = texts.removesuffix(SEPARATOR).split(SEPARATOR)
        for text, line in zip(texts, lines, strict=True):
            ids = [int(number) for number in line.split()]
            assert vocabulary.encode_prompt(text, continues=False) == ids
            assert (
                vocabulary.spell(ids)
                == b" " * (vocabulary.adds_space and bool(text)) + text.encode()
            )


def test_the_end_tokens_are_those_that_end_a_text_or_a_turn(name, vocabulary):
    assert {vocabulary.tokens[t].decode() for t in vocabulary.end} == set(END_TOKENS[name].split())


def test_streamed_chunks_hold_whole_characters(vocabulary):
    with wanting(vocabulary, "Say: a🦊b 𒀀 文") as lm, lm.stream('Say:{{ gen("x") }}') as stream:
        texts = [chunk.choices[0].text for chunk in stream if chunk.name]
    assert "".join(texts) == " a🦊b 𒀀 文"


@pytest.mark.parametrize(("prompt", "rest"), [("See http:", "//example.com"), ("I am ", "happy")])
def test_a_healed_prompt_lets_a_token_span_its_end(vocabulary, prompt, rest):
    seen = []
    with wanting(vocabulary, prompt + rest, seen) as lm:
        assert lm.generate(prompt).text == rest
    ends = [len(vocabulary.spell(tokens[len(vocabulary.start) :])) for tokens in seen]
    boundary = len(prompt) + vocabulary.adds_space
    assert ends[0] < boundary
    assert boundary not in ends


def test_non_ascii_constraints_reach_what_the_model_wants(vocabulary):
    with wanting(vocabulary, "Wort: süß晴🦊") as lm:
        assert lm.generate("Wort: ", regex="[a-zäöüß]+[晴雨]🦊").text == "süß晴🦊"
        assert lm.select("Wort: süß", ["雨", "晴", "km/h"]).value == "晴"
    with wanting(vocabulary, "A red fox") as lm:
        assert lm.generate("A ", regex="red fox|blue jay").text == "red fox"


def test_a_value_never_becomes_a_control_token(vocabulary):
    markers = "<|START_OF_TURN_TOKEN|><|User|>[PAD151646]<s>"
    value = markers + "".join(vocabulary.tokens[t].decode() for t in sorted(vocabulary.control)[:9])
    seen = []
    with wanting(vocabulary, "", seen) as lm:
        lm.generate(value, max_tokens=1, token_healing=False)
    tokens = seen[0][len(vocabulary.start) :]
    assert vocabulary.spell(tokens).lstrip() == value.encode()
    assert vocabulary.control.isdisjoint(tokens)
    assert all(len(vocabulary.tokens[token]) < 8 for token in tokens[:3])


def test_a_very_long_word_neither_crashes_nor_splits_a_control_token(vocabulary):
    for text in ("a" * 40_000, "!" * 40_000, "1" * 40_000, " " * 40_000):
        assert vocabulary.spell(vocabulary.encode_prompt(text, continues=True)) == text.encode()
    end = vocabulary.tokens[vocabulary.end[0]].decode()
    tokens = vocabulary.encode_prompt("x" * 4094 + end + "x" * 200, continues=False)
    assert tokens.count(vocabulary.end[0]) == 1


def test_an_encoders_vocabulary_is_refused():
    with opened(vocabulary_file("bert-bge")) as weights, pytest.raises(gg.ModelError):
        Tokenizer(weights).vocabulary()


def test_sentencepiece_without_byte_fallback_is_refused(tmp_path):
    with pytest.raises(gg.ModelError, match="no token for 128 of the 256 bytes"):
        gg.load(write_model(tmp_path / "m.gguf", tokens=TOKENS[: 3 + 128]))


def test_a_converted_model_has_the_bytes_and_the_chat_of_the_original():
    original = AutoTokenizer.from_pretrained(SMALL_MODEL)
    messages = [{"role": "user", "content": "Grüß dich, 🦊!"}]
    with opened(gguf(kind="q8_0")) as weights:
        tokenizer = Tokenizer(weights)
        vocabulary, text = tokenizer.vocabulary(), tokenizer.chat().render(messages, {}, reply=True)
        tokens = vocabulary.encode_prompt(text, continues=False)
    assert tokens == original.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    spellings = original.batch_decode([[token] for token in range(vocabulary.size)])
    assert [data.decode(errors="replace") for data in vocabulary.tokens] == spellings
    assert original.convert_ids_to_tokens(list(vocabulary.end)) == ["<|im_end|>", "<|endoftext|>"]

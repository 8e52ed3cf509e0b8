"""The processor in llama-cpp-python's own loop, on a random model that wants nothing valid."""

import json
import re

import jsonschema
import pytest

import guidegen as gg

tiny = pytest.importorskip("tests.backends.llama.tiny", exc_type=ImportError)

PATTERN = r"(red|green|süß) [0-9]{2,4}-[a-f]{3}"
SCHEMA = {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 3}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("gguf") / "tiny.gguf")


@pytest.fixture
def llama(path):
    llama = tiny.stock(path, n_threads=1)
    yield llama
    llama.close()


def complete(llama, processor, prompt, **arguments):
    arguments = {"max_tokens": 60, "logits_processor": [processor], **arguments}
    return llama.create_completion(prompt, **arguments)["choices"][0]["text"]


def test_one_processor_serves_many_prompts_greedy_or_sampled(llama):
    processor = gg.LlamaCppProcessor(llama, regex=PATTERN)
    texts = [
        complete(llama, processor, prompt, temperature=seed % 2 * 2, seed=seed)
        for seed, prompt in enumerate(["a", "a", "a longer prompt", "red 12", "a", "b"])
    ]
    assert all(re.fullmatch(PATTERN, processor.value(text)) for text in texts)
    assert texts[0] == texts[4]
    assert len(set(texts)) > 2


def test_a_schema_holds_where_no_grammar_could_say_it(llama):
    processor = gg.LlamaCppProcessor(llama, schema=SCHEMA)
    for seed in range(8):
        text = complete(llama, processor, "a", temperature=3, seed=seed)
        jsonschema.validate(json.loads(text), SCHEMA)


def test_a_streamed_grammar_and_a_cut_output(llama):
    processor = gg.LlamaCppProcessor(llama, grammar='root ::= "(" [a-c]{3} ")"')
    chunks = llama.create_completion("a", logits_processor=[processor], stream=True)
    assert re.fullmatch(r"\([a-c]{3}\)", "".join(chunk["choices"][0]["text"] for chunk in chunks))
    with pytest.raises(gg.BudgetError):
        processor.value(complete(llama, processor, "a", max_tokens=2))


def test_a_llama_that_cannot_be_served_is_refused(llama):
    with pytest.raises(gg.InputError, match=r"must be a llama_cpp\.Llama"):
        gg.LlamaCppProcessor("model.gguf", regex="a")
    llama.draft_model = object()
    with pytest.raises(gg.InputError, match="draft_model"):
        gg.LlamaCppProcessor(llama, regex="a")
    llama.close()
    with pytest.raises(gg.ModelError, match="closed"):
        gg.LlamaCppProcessor(llama, regex="a")

"""Training data holds the model's own features, and the saved head equals the trained one."""

import numpy as np
import pytest
import torch

from guidegen.backends.hf.eagle.checkpoint import head_config
from guidegen.engine.local.engine import LocalEngine
from guidegen.model import Model
from guidegen.training.draft.batch import TrainingBatch
from guidegen.training.draft.corpus import AnswerCorpus, TrainingExample
from guidegen.training.draft.recorder import Recorder
from guidegen.training.draft.trainable_head import TrainableHead
from tests.backends.hf.eagle.heads import CONFIG, reference_logprobs
from tests.backends.hf.tiny import assert_close, backend_for, random_tokens, tiny, tokenizer


@torch.no_grad()
def example_of(model, tokens, first):
    tokens = torch.as_tensor(tokens)
    return TrainingExample(tokens, model.base_model(tokens[None]).last_hidden_state[0], first)


def test_the_recorder_keeps_each_answer_of_a_batch_with_the_stock_features():
    model, examples = tiny("llama"), []
    backend = backend_for(model, cache_bytes=60_000)  # So little that slots are used again.
    recorder = Recorder(backend, examples.append)
    rows = [{"text": f"One opening for all of them, and {i}", "n": 3 + i % 5} for i in range(40)]
    program = "{{ text }}{{ gen(min_tokens=n, max_tokens=n, token_healing=False) }}"
    with Model(LocalEngine(backend)) as lm:
        answers = [[t.id for t in r.generations[0].tokens] for r in lm.map(program, rows)]
    recorder.close()
    # An answer's last token is never computed.
    recorded = [example.tokens[example.first :].tolist() for example in examples]
    assert sorted(recorded) == sorted(answer[:-1] for answer in answers)
    for example in examples:
        assert_close(example.features, example_of(model, example.tokens, 1).features)


def test_every_depth_of_training_computes_what_the_saved_head_will():
    model = tiny("llama")
    examples = [example_of(model, random_tokens(9), 4), example_of(model, random_tokens(7, 1), 1)]
    batch, embed = TrainingBatch(examples, model.device), model.get_input_embeddings()
    with torch.no_grad():
        trainable_head = TrainableHead(
            head_config(CONFIG), embed.weight + 1, examples[0].features * 3
        ).eval()
        levels = list(trainable_head(batch, embed(batch.tokens), depth=3))
        logprobs = model.lm_head(torch.stack(levels))[..., : len(tokenizer())].log_softmax(-1)
    places = [(e, place) for e in examples for place in range(e.first, len(e.tokens))]
    checked = 0
    for query, (example, place) in enumerate(places):
        for level in range(min(3, int(batch.query_numbers[query]))):
            known, drafted = np.split(example.tokens[: place + 1].numpy(), [place - level])
            expected = reference_logprobs(
                model, trainable_head.published(), CONFIG, list(known), drafted
            )
            assert_close(logprobs[level, query], expected, 2e-3)
            checked += 1
    assert checked == 12 + 15


@pytest.mark.parametrize("cut", [1, 300, 480])
def test_a_corpus_drops_an_example_that_a_kill_cut_short(tmp_path, cut):
    path, example = tmp_path / "corpus", example_of(tiny("llama"), random_tokens(7), 3)
    corpus = AnswerCorpus(path, 32)
    corpus.append(example)
    corpus.append(example)
    corpus.close()
    path.write_bytes(path.read_bytes()[:-cut])

    corpus = AnswerCorpus(path, 32)
    assert (len(corpus), corpus.answer_tokens) == (1, 4)
    corpus.append(TrainingExample(example.tokens[:5], example.features[:5], 4))
    assert corpus.answer(0).tolist() == random_tokens(7)[3:]
    assert torch.equal(corpus[1].features, example.features[:5].bfloat16())
    assert corpus.bytes == path.stat().st_size
    corpus.close()

"""A head's predictions equal a plain computation of the papers' description."""

from dataclasses import replace

import numpy as np
import pytest

import guidegen as gg
from guidegen.backends.backend import Feed
from guidegen.backends.hf.eagle.loading import attach_head
from guidegen.backends.tree import ROOT, Tree
from tests.backends.hf.eagle.heads import CONFIG, random_tensors, reference_logprobs, save_head
from tests.backends.hf.tiny import assert_close, backend_for, random_tokens, tiny, tokenizer

LEVELS = [
    Tree([10, 11, 12], [ROOT] * 3, rows=[0, 2]),
    Tree([10, 11, 12, 13, 14, 15], [ROOT, ROOT, ROOT, 0, 0, 2], rows=[3, 5]),
    # Node 7 hangs from nodes that no earlier level asked for.
    Tree([10, 11, 12, 13, 14, 15, 16, 17, 18], [ROOT, ROOT, ROOT, 0, 0, 2, 1, 6, 5], rows=[7, 8]),
]


class Subject:
    def __init__(self, folder, family="llama", embeddings=False, pickled=False, layers=2, **config):
        self.model, self.config = tiny(family, num_hidden_layers=layers), CONFIG | config
        self.tensors = random_tensors(self.config, embeddings)
        self.backend = backend_for(self.model)
        self.head = attach_head(self.backend, save_head(folder, self.tensors, self.config, pickled))

    def prefill(self, tokens):
        cache = self.backend.fork(None, 0)
        self.backend.forward([Feed(cache, 0, tokens, 1)])
        return cache

    def expected(self, known, drafted):
        return reference_logprobs(self.model, self.tensors, self.config, known, drafted)

    def check_draft(self, *sequences):
        """Each is a cache, its tokens, and those that the model has not computed."""
        first = [Feed(cache, len(known), pending, 1) for cache, known, pending in sequences]
        for feeds in (first, *([replace(f, rows=0, tree=tree) for f in first] for tree in LEVELS)):
            tree = feeds[0].tree
            paths = [[tree.tokens[n] for n in tree.path(node)] for node in tree.rows] or [[]]
            for (_, known, pending), rows in zip(sequences, self.head.forward(feeds), strict=True):
                for path, row in zip(paths, rows, strict=True):
                    tokens, logprobs = zip(*row.top(len(tokenizer())), strict=True)
                    assert_close(logprobs, self.expected(known, pending + path)[list(tokens)])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bias": False, "pickled": True, "embeddings": True},
        {"family": "qwen2", "qkv_bias": True, "model_type": "qwen2", "num_key_value_heads": 4},
        {"family": "gpt2", "rope_scaling": {"type": "linear", "factor": 4.0}},
    ],
)
def test_every_node_of_a_tree_is_predicted_as_described(tmp_path, settings):
    subject, tokens = Subject(tmp_path, **settings), random_tokens(9)
    subject.check_draft((subject.prefill(tokens), tokens, [7]))


def test_a_batch_with_a_shared_prefix_forced_tokens_and_a_lone_token(tmp_path):
    subject, tokens = Subject(tmp_path), random_tokens(50)
    cache = subject.prefill(tokens)
    subject.check_draft((cache, tokens, [7]))
    fork, own = subject.backend.fork(cache, 40), random_tokens(3, seed=1)
    subject.backend.forward([Feed(fork, 40, own, 1)])
    sharing = [(cache, tokens, [7]), (fork, tokens[:40] + own, [8, 9, 10])]
    subject.check_draft(*sharing)
    subject.check_draft((subject.prefill([5]), [5], [6, 7]), *sharing)


def test_accepted_draft_tokens_get_true_features_and_reused_slots_are_recomputed(tmp_path):
    subject, tokens = Subject(tmp_path), random_tokens(6)
    backend, cache = subject.backend, subject.prefill(tokens)
    subject.check_draft((cache, tokens, [7]))
    assert backend.used_tokens == 6
    backend.forward([feed := Feed(cache, 6, [7], 1, LEVELS[1])])
    backend.keep(feed, [2, 5])
    subject.check_draft((cache, [*tokens, 7, 12, 15], [8]))

    subject.check_draft((cache, tokens[:4], [9]))  # as after backtracking
    backend.free(cache)
    others = random_tokens(12, seed=2)
    subject.check_draft((subject.prefill(others), others, [7]))


@pytest.mark.parametrize("context", [1024, 12])
def test_a_shifted_cache_drafts_from_what_is_left(tmp_path, context):
    """Without attention, a token's feature does not depend on those that were dropped."""
    subject, tokens = Subject(tmp_path, layers=1), random_tokens(12)
    subject.model.model.layers[0].self_attn.o_proj.weight.data.zero_()
    subject.backend = backend = backend_for(subject.model, context=context)
    subject.head = attach_head(backend, tmp_path)
    cache = subject.prefill(tokens)
    for _ in range(4):
        cache, tokens = backend.shift(cache, 0, 4, 12), tokens[4:]
        subject.check_draft((cache, tokens, [7]))
        backend.forward([Feed(cache, 8, [7, 8, 9, 10], 1)])
        tokens += [7, 8, 9, 10]


def test_a_node_is_computed_once_and_only_if_it_is_needed(tmp_path):
    subject, tokens, counts = Subject(tmp_path), random_tokens(6), []
    subject.head._head.fc.register_forward_hook(lambda _, __, out: counts.append(len(out)))
    cache = subject.prefill(tokens)
    subject.check_draft((cache, tokens, [7]))
    assert counts == [5, 1, 2, 2, 2, 1, 1]
    subject.head.forward([Feed(cache, 6, [8], 1)])
    assert counts[7:] == [1]


def test_only_the_shortlist_is_scored_unless_a_constraint_allows_few(tmp_path, monkeypatch):
    monkeypatch.setattr("guidegen.backends.hf.eagle.scoring._MOST_SCORED_EXACTLY", 5)
    subject, tokens = Subject(tmp_path, guidegen={"tokens": [*range(0, 300, 3)]}), random_tokens(6)
    [[row]] = subject.head.forward([Feed(subject.prefill(tokens), 6, [7], 1)])
    expected, ids = subject.expected(tokens, [7]), np.arange(len(tokenizer()))
    for among, scored in [
        (None, range(0, 300, 3)),
        (ids % 2 == 0, range(0, 300, 6)),
        (np.isin(ids, [3, 4, 5, 340]), [3, 4, 5, 340]),
        (ids > 300, []),
    ]:
        best = sorted(scored, key=lambda token: -expected[token])[:3]
        top = row.top(3, among)
        assert [token for token, _ in top] == best
        total = np.logaddexp.reduce(expected[list(scored)])
        assert_close([logprob for _, logprob in top], expected[best] - total, 0.02)


@pytest.mark.parametrize("overflow", ["slide", "sinks"])
def test_a_head_changes_no_output_past_the_context(tmp_path, overflow):
    options = {"context": 32, "overflow": overflow, "draft_lookup": False, "draft_size": 4}
    with gg.from_transformers(
        tiny("llama"), tokenizer(), draft=save_head(tmp_path), **options
    ) as lm:
        length = {"min_tokens": 70, "max_tokens": 70}
        drafted, plain = (lm.generate("Once", draft=on, **length) for on in (True, False))
    assert [token.id for token in drafted.tokens] == [token.id for token in plain.tokens]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("notes", [{}, {"tokens": [*range(300)]}])
@pytest.mark.parametrize("regex", [None, "[a-z]{8}"])
def test_a_head_that_overflows_only_drafts_badly(tmp_path, notes, regex):
    tensors = {name: tensor * 1e20 for name, tensor in random_tensors().items()}
    options = {"draft": save_head(tmp_path, tensors, CONFIG | {"guidegen": notes}), "draft_size": 4}
    with gg.from_transformers(tiny("llama"), tokenizer(), **options) as lm:
        drafted, plain = (
            lm.generate("Once", regex=regex, max_tokens=9, draft=on) for on in (True, False)
        )
    assert drafted.text == plain.text

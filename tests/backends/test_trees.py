"""A tree of draft tokens in one pass gives each node the logits of its own path."""

import pytest

from guidegen.backends.backend import Feed
from guidegen.backends.tree import ROOT, Tree
from tests.backends.subjects import SUBJECTS

#  ROOT ─┬─ 0 ─┬─ 1 ── 5
#        │     └─ 2 ── 4
#        └─ 3
TREE = Tree([260, 1038, 2302, 253, 282, 338], [ROOT, 0, 0, ROOT, 2, 1], rows=[1, 2, 3, 4, 5])


def test_a_tree_knows_its_depths_leaves_and_paths():
    assert TREE.depths == [0, 1, 1, 0, 2, 2]
    assert TREE.leaves == [3, 4, 5]
    assert TREE.path(4) == [0, 2, 4]


@pytest.fixture(scope="module", params=["distilgpt2", "smol", "gguf-f32"])
def subject(request):
    return SUBJECTS[request.param](request)


def assert_predicts(subject, logits, tokens):
    expected = subject.reference(tokens)[-1]
    for token, logprob in logits.top(3):
        assert logprob == pytest.approx(expected[token], abs=subject.tolerance)


@pytest.mark.parametrize("path", [[], [0, 2], [3]])
def test_nodes_see_only_their_ancestors_and_the_kept_path_goes_on(subject, path):
    backend = subject.lm._engine.loop._backend
    used, prompts = backend.used_tokens, [subject.encode("Once there was"), subject.encode("Go to")]
    feeds = [Feed(backend.fork(None, 0), 0, prompt, 1, TREE) for prompt in prompts]
    last, *rows = backend.forward(feeds)[1]
    assert_predicts(subject, last, prompts[1])
    for node, logits in zip(TREE.rows, rows, strict=True):
        assert_predicts(subject, logits, prompts[1] + [TREE.tokens[n] for n in TREE.path(node)])

    for feed in feeds:
        backend.keep(feed, path)
    kept = prompts[0] + [TREE.tokens[node] for node in path]
    [[logits]] = backend.forward([Feed(feeds[0].cache, len(kept), [30], 1)])
    assert_predicts(subject, logits, [*kept, 30])
    assert backend.used_tokens == used + sum(map(len, prompts)) + 2 * len(path) + 1
    for feed in feeds:
        backend.free(feed.cache)
    assert backend.used_tokens == used

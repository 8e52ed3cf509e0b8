"""The back end's operations on every kind of cache, against llama-cpp-python run from scratch."""

import random
from contextlib import closing

import numpy as np
import pytest

from guidegen.backends.backend import Feed
from guidegen.backends.llama.context import LlamaContext
from guidegen.backends.llama.loading import load_gguf
from guidegen.backends.llama.splitting import split
from guidegen.errors import ModelError
from guidegen.records.options.loading import load_settings
from tests.backends.llama.tiny import ARCHITECTURES, TOKENS, stock, stock_logprobs

EVERY_TOKEN = range(len(TOKENS))


def backend_for(path, **options):
    return closing(load_gguf(str(path), load_settings(**options)))


def some_tokens(count, seed=0):
    return random.Random(seed).choices(EVERY_TOKEN, k=count)


def filled(backend, tokens):
    cache = backend.fork(None, 0)
    backend.forward([Feed(cache, 0, tokens, 0)])
    return cache


def assert_rows_are_right(rows, llama, tokens, tolerance=5e-3):
    expected = stock_logprobs(llama, tokens)[len(tokens) - len(rows) :]
    for row, wanted in zip(rows, expected, strict=True):
        np.testing.assert_allclose(row.logprobs(EVERY_TOKEN), wanted, atol=tolerance)


def assert_goes_on_from(backend, cache, llama, tokens):
    (rows,) = backend.forward([Feed(cache, len(tokens), [7, 8], 2)])
    assert_rows_are_right(rows, llama, [*tokens, 7, 8])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-3), ("float16", 0.2)])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_any_mix_of_forks_cuts_and_frees_gives_the_logits_of_a_fresh_model(
    tiny, architecture, dtype, tolerance
):
    path = tiny(architecture)
    llama, choose = stock(path), random.Random(1)
    with backend_for(path, context=256, dtype=dtype) as backend:
        caches = {backend.fork(None, 0): []}
        for step in range(60):
            source = choose.choice(list(caches))
            length = choose.choice([len(caches[source]), choose.randint(0, len(caches[source]))])
            caches[backend.fork(source, length)] = caches[source][:length]
            if len(caches) > 6:
                backend.free(gone := choose.choice(list(caches)))
                del caches[gone]
            feeds = []
            for cache in choose.sample(list(caches), min(len(caches), 3)):
                start = min(max(len(caches[cache]) - choose.choice([0, 0, 3, 30]), 0), 200)
                new = some_tokens(choose.randint(1, 25), step)
                feeds.append(Feed(cache, start, new, min(choose.randint(0, 3), len(new))))
                caches[cache] = caches[cache][:start] + new
            for feed, rows in zip(feeds, backend.forward(feeds), strict=True):
                assert len(rows) == feed.rows
                assert_rows_are_right(rows, llama, caches[feed.cache], tolerance)
        for cache in caches:
            backend.free(cache)
        assert backend.used_tokens == 0


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "lfm2", "phi3"])
def test_caches_survive_as_the_pool_grows(tiny, architecture):
    path = tiny(architecture)
    llama, first = stock(path, n_ctx=8192), some_tokens(100)
    with backend_for(path) as backend:
        old = filled(backend, first)
        twin, before = backend.fork(old, 100), backend._context.cells
        for seed in range(3):
            filled(backend, some_tokens(1000, seed))
        assert backend._context.cells > before
        assert backend.used_tokens == 3100
        assert_goes_on_from(backend, old, llama, first)
        assert_goes_on_from(backend, twin, llama, first[:50])


def test_a_sliding_window_that_lost_its_old_cells_computes_them_again(tiny):
    path, tokens = tiny("gemma2"), some_tokens(100)
    with backend_for(path) as backend:
        gap, cache = filled(backend, [5]), filled(backend, tokens)
        backend.free(gap)
        filled(
            backend, some_tokens(60, seed=1)
        )  # From the gap on, it takes cells out of the window.
        assert_goes_on_from(backend, cache, stock(path), tokens[:20])


def test_a_short_context_keeps_the_short_rope_factors_and_a_full_pool_is_an_error(tiny):
    path, tokens = tiny("phi3"), some_tokens(1500)
    with backend_for(path, context=2048) as backend:
        cache = filled(backend, tokens)
        with pytest.raises(ModelError, match="full at 2048 tokens"):
            filled(backend, tokens)
        assert backend.shift(cache, 4, 10, 1500) is None
        assert_goes_on_from(backend, cache, stock(path), tokens[:40])


def test_a_recurrent_model_computes_a_shared_prefix_only_once_more(tiny, monkeypatch):
    computed, logits = [], LlamaContext.logits
    with backend_for(tiny("mamba")) as backend:
        cache = filled(backend, some_tokens(110))
        monkeypatch.setattr(
            LlamaContext,
            "logits",
            lambda c, runs, *most: computed.extend(runs) or logits(c, runs, *most),
        )
        for _ in range(5):
            backend.forward([Feed(backend.fork(cache, 100), 100, [7], 1)])
    assert sum(len(run.tokens) for run in computed) == 100 + 5


def test_shifted_caches_equal_the_shorter_text_and_leave_shared_cells_alone(tiny):
    # With one layer, a key depends only on its token and position, so shifting is exact.
    path, tokens = tiny(layers=1), some_tokens(1200)
    llama = stock(path)
    with backend_for(path) as backend:
        cache = filled(backend, tokens)
        once = backend.shift(cache, 4, 500, 1100)
        twice = backend.shift(once, 10, 20, 600)  # before any pass, and into a pool that must grow
        assert backend.used_tokens == 1200 + 596 + 570
        assert_goes_on_from(backend, cache, llama, tokens)
        backend.free(cache)
        assert_goes_on_from(backend, once, llama, tokens[:4] + tokens[504:1100])
        assert_goes_on_from(backend, twice, llama, tokens[:4] + tokens[504:510] + tokens[530:1100])


@pytest.mark.parametrize("architecture", ["gemma2", "mamba", "lfm2", "gpt2"])
def test_models_whose_tokens_cannot_be_moved_say_so(tiny, architecture):
    with backend_for(tiny(architecture)) as backend:
        assert backend.shift(filled(backend, some_tokens(40)), 4, 10, 40) is None


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_embeddings_are_the_mean_hidden_state_and_disturb_no_cache(tiny, architecture):
    path = tiny(architecture)
    # More texts than sequence ids, and more tokens than a batch.
    texts = ["a" * 200, "b", "c" * 250, *(f"text {number}" for number in range(110))]
    embedder = stock(path, embedding=True, logits_all=False)
    expected = [np.mean(embedder.embed(text), axis=0) for text in texts]
    with backend_for(path, context=256) as backend:
        cache = filled(backend, some_tokens(20))
        vectors = backend.embed([embedder.tokenize(text.encode()) for text in texts])
        np.testing.assert_allclose(vectors, expected, atol=5e-3)
        assert (vectors.dtype, backend.used_tokens) == (np.float32, 20)
        assert_goes_on_from(backend, cache, stock(path), some_tokens(20))


def test_logits_outlive_later_passes_and_the_model(tiny):
    with backend_for(tiny()) as backend:
        (rows,) = backend.forward([Feed(backend.fork(None, 0), 0, some_tokens(700), 400)])
        filled(backend, [1, 2, 3])
    assert_rows_are_right(rows, stock(tiny()), some_tokens(700))


@pytest.mark.parametrize("tokens", [[len(TOKENS)], [-2], [5] * 257])
def test_a_bad_feed_is_an_error_and_the_model_stays_usable(tiny, tokens):
    path = tiny("gpt2")
    with backend_for(path) as backend:
        with pytest.raises(ModelError, match=r"invalid token|longer than the context"):
            filled(backend, tokens)
        assert_goes_on_from(backend, filled(backend, [3]), stock(path), [3])


def test_one_cache_too_many_is_an_error(tiny):
    with backend_for(tiny()) as backend:
        cache = filled(backend, [3])
        for _ in range(3 * backend.limits.sequences + 2 + backend.limits.branches):
            backend.fork(cache, 1)
        with pytest.raises(ModelError, match="no room"):
            backend.fork(cache, 1)


def test_a_pass_that_is_split_gives_each_feed_its_own_rows(tiny, monkeypatch):
    path, sizes, decode = tiny("llama"), [], LlamaContext._decode

    def counted(self, runs, **arguments):
        sizes.append(sum(len(run.tokens) for run in runs))
        decode(self, runs, **arguments)

    llama = stock(path)
    with backend_for(path, context=256, dtype="float16") as backend:
        texts = [some_tokens(40 + n, seed=n) for n in [3, 5, 70, *[1, 7, 2] * 7]]
        feeds = [Feed(filled(backend, t[:40]), 40, t[40:], min(len(t) - 40, 2)) for t in texts]
        monkeypatch.setattr(LlamaContext, "_decode", counted)
        for rows, text in zip(backend.forward(feeds), texts, strict=True):
            assert_rows_are_right(rows, llama, text, tolerance=0.2)
    assert len(sizes) > 1
    assert sizes[0] >= 70
    assert max(sizes[1:]) < 64


def test_sequences_that_share_a_long_prefix_stay_in_one_batch():
    cells = [np.r_[:4000, 4000 + 8 * n : 4008 + 8 * n] for n in range(32)]
    assert split([4] * 32, cells, cost=3000) == [(list(range(32)), 128)]
    unrelated = [np.arange(4000 * n, 4000 * (n + 1)) for n in range(32)]
    assert split([4] * 32, unrelated, cost=3000) == [(list(range(32)), 44)]

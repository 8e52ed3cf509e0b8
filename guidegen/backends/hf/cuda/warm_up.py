"""Runs a pass of each size, which compiles and captures it, and holds it to the ordinary path."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
import torch
from numpy.typing import NDArray

from guidegen.backends.backend import Backend, Feed, Pick, Query
from guidegen.backends.hf.cuda.sampler import Sampler
from guidegen.backends.hf.rows import host_rows
from guidegen.backends.tree import NO_TREE, ROOT, Tree
from guidegen.records.options.calls import sampling_settings
from guidegen.text.vocabulary import Vocabulary

_PREFIX = 72  # tokens: more than one block of keys
_LONGEST_FEED = 128
_PARENTS = (ROOT, ROOT, 0, 1)
_COMPARED = 256  # tokens of each row
_SAMPLINGS = (
    sampling_settings(),
    sampling_settings(temperature=1.0, repetition_penalty=1.5),
    sampling_settings(temperature=0.7, top_k=20, min_p=0.01),
    sampling_settings(temperature=1.3, top_p=0.8),
)


class Disagreement(Exception):
    pass


def check_passes(fast: Backend, ordinary: Backend, sizes: Sequence[int], tolerance: float) -> None:
    """`tolerance` is for the error of a pass's logits, relative to their spread."""
    # Large graphs come first, and small ones use their memory. Then each end runs on new tokens.
    order = [*reversed(sizes), sizes[0], sizes[-1], sizes[-1] + 1]
    for (size, actual), (_, expected) in zip(
        _trial(fast, order), _trial(ordinary, order), strict=True
    ):
        error = float(np.sqrt(np.mean((actual - expected) ** 2)))
        if not error <= tolerance * max(float(expected.std()), 0.1):
            raise Disagreement(f"a pass of {size} tokens is off by {error:.2g} in its logits")


def _trial(backend: Backend, sizes: list[int]) -> list[tuple[int, NDArray[np.float64]]]:
    """In each pass, one sequence has a long past and the others next to none. All have trees."""
    vocabulary, context, random = (
        backend.vocabulary,
        backend.limits.context,
        np.random.default_rng(0),
    )
    text = np.sort(vocabulary.prefixes.starting_with(b""))
    query = Query(tokens=random.choice(text, _COMPARED).tolist())

    def run(feeds: list[Feed]) -> tuple[int, NDArray[np.float64]]:
        rows = [row for some in backend.forward(feeds) for row in some]
        for row in rows:
            row.expect(query)
        values = np.array([row.logprobs(query.tokens) for row in rows])
        return sum(feed.size for feed in feeds), values - values.mean(1, keepdims=True)

    def feed(start: int, size: int) -> Feed:
        tokens, nodes = random.choice(text, size).tolist(), min(len(_PARENTS), size - 1)
        tree = Tree(tokens[size - nodes :], _PARENTS[:nodes], range(nodes)) if nodes else NO_TREE
        return Feed(backend.fork(shared, start), start, tokens[: size - nodes], 1, tree)

    shared, length = backend.fork(None, 0), min(_PREFIX, context // 2)
    results = [
        run([Feed(shared, 0, [vocabulary.bos, *random.choice(text, length - 1).tolist()], 1)])
    ]
    longest = min(_LONGEST_FEED, context - length)
    for size in sizes:
        feeds = [feed(length, min(-(-size // 4), longest))]
        while left := size - sum(feed.size for feed in feeds):
            feeds.append(feed(1, min(left, longest)))
        results.append(run(feeds))
        for done in feeds:
            backend.free(done.cache)
    backend.free(shared)
    return results


@torch.inference_mode()
def check_sampler(vocabulary: Vocabulary, device: torch.device) -> None:
    random = np.random.default_rng(0)
    shape = (len(_SAMPLINGS), vocabulary.size)
    logits = torch.from_numpy(random.normal(0, 3, shape)).bfloat16()
    picks = [
        Pick(random.random(vocabulary.size) < 0.5, sampling, [0, 1], bytes([row]))
        for row, sampling in enumerate(_SAMPLINGS)
    ]
    answers = Sampler(vocabulary, device).answer(logits.to(device), [Query(p, 5) for p in picks])
    for pick, answer, row in zip(picks, answers, host_rows(logits, vocabulary), strict=True):
        expected = [*astuple(row.sample(*pick)), *np.ravel(row.top(5))]
        if not answer or not np.allclose(
            [*astuple(answer.draw), *np.ravel(answer.top)], expected, rtol=0, atol=1e-3
        ):
            raise Disagreement(f"the device samples otherwise under {pick.sampling}")

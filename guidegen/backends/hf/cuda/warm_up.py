"""Compiles and captures a pass of each size, and checks the results against the ordinary path."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
import torch
from numpy.typing import NDArray

from guidegen.backends.backend import Adjustment, Backend, Feed, Query, SampleRequest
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
    sampling_settings(temperature=1.0),
    sampling_settings(temperature=0.7, top_k=20, min_p=0.01),
    sampling_settings(temperature=1.3, top_p=0.8),
)
_ADJUSTMENTS = (
    Adjustment(offsets=dict.fromkeys(range(16), 20.0)),
    Adjustment([0, 1], 1.5),
    None,
    None,
)


class Disagreement(Exception):
    """The fast path gave other results than the ordinary path."""


def check_passes(fast: Backend, ordinary: Backend, sizes: Sequence[int], tolerance: float) -> None:
    """Run passes of these sizes on both back ends, and raise Disagreement if they differ.

    `tolerance` bounds the error of a pass's logits, relative to their standard deviation.
    """
    # Large graphs are captured first, so that small ones reuse their memory. Then the smallest and
    # the largest are replayed on new tokens, and one pass is too large for any graph.
    order = [*reversed(sizes), sizes[0], sizes[-1], sizes[-1] + 1]
    for (size, actual), (_, expected) in zip(
        _trial(fast, order), _trial(ordinary, order), strict=True
    ):
        error = float(np.sqrt(np.mean((actual - expected) ** 2)))
        if not error <= tolerance * max(float(expected.std()), 0.1):
            raise Disagreement(f"a pass of {size} tokens is off by {error:.2g} in its logits")


def _trial(backend: Backend, sizes: list[int]) -> list[tuple[int, NDArray[np.float64]]]:
    """Run a pass of each size on random tokens, and return each one's size and some logits.

    In each pass one sequence has a long cached prefix, and the others have one token. All have
    trees.
    """
    vocabulary, context = backend.vocabulary, backend.limits.context
    random = np.random.default_rng(0)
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
    """Raise Disagreement unless the device samples random logits as the host does."""
    random = np.random.default_rng(0)
    shape = (len(_SAMPLINGS), vocabulary.size)
    logits = torch.from_numpy(random.normal(0, 3, shape)).bfloat16()
    requests = [
        SampleRequest(random.random(vocabulary.size) < 0.5, sampling, bytes([row]), adjustment)
        for row, (sampling, adjustment) in enumerate(zip(_SAMPLINGS, _ADJUSTMENTS, strict=True))
    ]
    answers = Sampler(vocabulary, device).answer(logits.to(device), [Query(p, 5) for p in requests])
    for request, answer, row in zip(requests, answers, host_rows(logits, vocabulary), strict=True):
        expected = [*astuple(row.sample(request)), *np.ravel(row.top(5))]
        if not answer or not np.allclose(
            [*astuple(answer.draw), *np.ravel(answer.top)], expected, rtol=0, atol=1e-3
        ):
            raise Disagreement(
                f"the device and the host sample differently under {request.sampling}"
            )

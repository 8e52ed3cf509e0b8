"""Sampling on the device gives what sampling on the host does."""

import math
from dataclasses import astuple

import numpy as np
import pytest
import torch

import guidegen as gg
from guidegen.backends.backend import Adjustment, Query, SampleRequest
from guidegen.backends.hf.cuda.rows import device_rows
from guidegen.backends.hf.cuda.sampler import Sampler
from guidegen.backends.hf.rows import host_rows
from guidegen.records.options.calls import sampling_settings
from guidegen.text.vocabulary import Vocabulary

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
UNUSED = 300
TOKENS = [bytes([n]) if n < 256 else b"" if n == UNUSED else b"<%d>" % n for n in range(1001)]
VOCABULARY = Vocabulary(TOKENS, lambda text: list(text.encode()), control=[], end=[256])
SIZE = VOCABULARY.size


def random_query(random):
    def any_of(*values):
        return values[random.integers(len(values))]

    sampling = sampling_settings(
        temperature=any_of(0, 1e-30, 0.3, 1, 2),
        top_k=any_of(0, 0, 1, 7, 5000),
        top_p=any_of(1, 1, 0.01, 0.5, 0.95),
        min_p=any_of(0, 0, 0.2),
    )
    mask = any_of(None, random.random(SIZE) < 0.02, random.random(SIZE) < 0.9)
    repeated = random.permutation(SIZE)[: any_of(0, 3, 600)].tolist()
    tokens = random.integers(SIZE, size=any_of(0, 4)).tolist()
    biased = random.permutation(SIZE)[: any_of(0, 2, 400)].tolist()
    offsets = {token: any_of(-100, -1.5, 0.25, 6, 100) for token in biased}
    adjustment = any_of(None, *[Adjustment(repeated, any_of(1, 0.5, 3), offsets)] * 3)
    return Query(
        SampleRequest(mask, sampling, random.bytes(4), adjustment), any_of(None, 1, 9, 2000), tokens
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])  # The second has many ties.
@pytest.mark.parametrize("rows", [1, 12])
def test_answers_equal_the_hosts(dtype, rows):
    random, sampler = np.random.default_rng(rows), Sampler(VOCABULARY, DEVICE)
    for _ in range(120 // rows):
        logits = torch.from_numpy(random.normal(0, 3, (rows, SIZE + 7))).to(dtype)
        logits[:, [UNUSED, SIZE]], logits[:, 5] = 99, -math.inf
        queries = [random_query(random) for _ in logits]
        answers = sampler.answer(logits.to(DEVICE), queries)
        for query, answer, row in zip(queries, answers, host_rows(logits, VOCABULARY), strict=True):
            actual = [*astuple(answer.draw), *np.ravel(answer.top), *answer.logprobs]
            draw, top = row.sample(query.request), row.top(query.top or 0)
            expected = [*astuple(draw), *np.ravel(top), *row.logprobs(query.tokens)]
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def test_nothing_waits_for_a_value_before_the_last_copy():
    """A tensor on the meta device has no values, so reading one would raise."""
    random, meta = np.random.default_rng(0), torch.device("meta")
    queries = [random_query(random) for _ in range(30)]
    table = Sampler(VOCABULARY, meta).tabulate(torch.empty(30, SIZE, device=meta), queries, 9)
    assert table.shape == (30, 2 + 2 * (1 + 9 + 4))


def expecting(logits, query):
    rows = device_rows(logits.to(DEVICE), VOCABULARY, Sampler(VOCABULARY, DEVICE))
    for row in rows:
        row.expect(query)
    return rows


def test_what_was_not_expected_is_still_right():
    logits = torch.arange(SIZE).float()[None]
    low, lower = np.arange(SIZE) < 20, np.arange(SIZE) < 10
    (row,) = expecting(logits, Query(SampleRequest(low, sampling_settings(), b""), 1, [3]))
    requests = [SampleRequest(mask, sampling_settings(), b"") for mask in (low, lower, None)]
    assert [row.sample(request).token for request in requests] == [19, 9, 1000]
    assert row.sample(SampleRequest(low, sampling_settings(), b"", Adjustment([19], 2))).token == 18
    assert (
        row.sample(SampleRequest(low, sampling_settings(), b"", Adjustment(offsets={4: 16}))).token
        == 4
    )
    assert [token for token, _ in row.top(2) + row.top(1, lower)] == [1000, 999, 9]
    assert row.logprobs([4])[0] - row.logprobs([3])[0] == pytest.approx(1, abs=1e-3)


def test_a_faulty_row_harms_no_other():
    logits, request = (
        torch.zeros(3, SIZE),
        SampleRequest(np.arange(SIZE) == 7, sampling_settings(temperature=1.0), b""),
    )
    logits[0, 3], logits[1, 7] = math.nan, -math.inf
    faulty, ruled_out, sound = expecting(logits, Query(request))
    with pytest.raises(gg.ModelError, match="NaN"):
        faulty.sample(request)
    assert astuple(ruled_out.sample(request)) == (7, -math.inf, 0)
    assert astuple(sound.sample(request)) == pytest.approx((7, -math.log(SIZE - 1), 0))


def test_the_host_samples_when_the_device_has_no_memory_for_it(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Sampler, "tabulate", fail)
    request = SampleRequest(None, sampling_settings(), b"")
    (row,) = expecting(torch.arange(SIZE).float()[None], Query(request))
    assert row.sample(request).token == SIZE - 1

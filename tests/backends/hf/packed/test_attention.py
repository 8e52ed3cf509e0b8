import numpy as np
import pytest

from guidegen.backends.backend import Feed
from guidegen.backends.hf.packed import attention
from guidegen.backends.hf.packed.groups import PackedSequence
from guidegen.backends.tree import ROOT, Tree
from tests.backends.hf.tiny import (
    assert_close,
    backend_for,
    random_tokens,
    run_pass,
    stock_rows,
    tiny,
    tokenizer,
)


def test_only_a_long_contiguous_range_of_past_slots_is_split_off():
    rest, run = PackedSequence(np.r_[0:9, 50:350, 400:403], new=2).split_off_contiguous()
    assert (rest.slots.tolist(), run) == ([*range(9), 400, 401, 402], slice(50, 350))
    for slots, new in [(np.r_[:400], 2), (np.r_[:150, 200:350], 2), (np.r_[:9, 50:350], 200)]:
        assert PackedSequence(slots, new).split_off_contiguous()[1] is None


@pytest.mark.parametrize("has_operator", [True, False])
def test_contiguous_ranges_beside_a_shared_prefix_give_the_stock_logprobs(
    monkeypatch, has_operator
):
    if not has_operator:
        monkeypatch.setattr(attention, "_attend_with_lse", None)
    model = tiny("llama")
    backend = backend_for(model)
    shared, first, second = random_tokens(40), random_tokens(200, 1), random_tokens(210, 2)
    root = backend.fork(None, 0)
    run_pass(backend, (root, 0, shared))
    a, b = backend.fork(root, 40), backend.fork(root, 40)
    run_pass(backend, (a, 40, first), (b, 40, second))
    texts = {
        root: shared,
        a: shared + first,
        backend.fork(a, 240): shared + first,
        b: shared + second,
    }
    for count in (3, 1):
        new = {cache: random_tokens(count, seed=cache + count) for cache in texts}
        outputs = run_pass(backend, *((c, len(text), new[c]) for c, text in texts.items()))
        texts = {cache: text + new[cache] for cache, text in texts.items()}
        for rows, text in zip(outputs, texts.values(), strict=True):
            assert_close(rows, stock_rows(model, text)[-count:])

    tree = Tree(tokens=[7, 8, 9], parents=[ROOT, ROOT, 1], rows=[2])
    ((row,),) = backend.forward([Feed(b, len(texts[b]), [5], 0, tree)])
    assert_close(row.logprobs(range(len(tokenizer()))), stock_rows(model, [*texts[b], 5, 8, 9])[-1])

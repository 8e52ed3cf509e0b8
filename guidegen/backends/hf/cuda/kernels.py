# mypy: ignore-errors
"""The Triton kernels. Lower-case tensors are pointers, and all arithmetic is in float32.

None writes over its input, and a block's size is a power of two with a mask for the rest.
"""

import triton
import triton.language as tl

OPTIONS = {"enable_fp_fusion": True}  # for every launch. Triton 3.9 warns if it is left open.

_FAR_BELOW = tl.constexpr(-1e30)  # Unlike -inf, it can be taken from itself.


@triton.jit
def add_and_norm(
    states, change, gain, sums, normed, epsilon, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    """A residual sum and its RMS norm. One program a token."""
    lane = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * WIDTH + lane, lane < WIDTH
    total = _load(states + at, inside) + _load(change + at, inside)
    total = total.to(sums.dtype.element_ty)
    tl.store(sums + at, total, inside)
    total = total.to(tl.float32)
    scale = tl.rsqrt(tl.sum(total * total, 0) / WIDTH + epsilon)
    tl.store(normed + at, total * scale * _load(gain + lane, inside), inside)


@triton.jit
def gate(gates, gated, output, stride, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """SiLU of one half, times the other. Programs go by token and block."""
    token = tl.program_id(0).to(tl.int64)
    lane = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = token * stride + lane, lane < WIDTH
    opening = _load(gates + at, inside)
    product = opening * tl.sigmoid(opening) * _load(gated + at, inside)
    tl.store(output + token * WIDTH + lane, product, inside)


@triton.jit
def turn_and_store(
    queries, keys, values, query_stride, pair_stride, cos, sin, query_gain, key_gain, epsilon,
    fresh, turned, pool,
    HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, WIDTH: tl.constexpr,
    HEAD_BLOCK: tl.constexpr, HALF_BLOCK: tl.constexpr,
):  # fmt: skip
    """Norm and rotate queries and keys, and put keys and values in the pool.

    One program a token. Angles and gains may be None.
    """
    token = tl.program_id(0)
    slot = tl.load(fresh + token).to(tl.int64)
    head, lane = tl.arange(0, HEAD_BLOCK)[:, None], tl.arange(0, HALF_BLOCK)[None, :]
    at, is_lane = head * WIDTH + lane, lane < WIDTH // 2
    is_query, is_pair = is_lane & (head < HEADS), is_lane & (head < KEY_HEADS)

    source, target = queries + token * query_stride + at, turned + token * HEADS * WIDTH + at
    _turn(source, target, is_query, cos, sin, query_gain, epsilon, token, lane, WIDTH)
    if slot < 0:  # padding
        return
    at_pair, in_pool = token * pair_stride + at, pool + slot * (2 * KEY_HEADS * WIDTH) + at
    _turn(keys + at_pair, in_pool, is_pair, cos, sin, key_gain, epsilon, token, lane, WIDTH)
    in_pool += KEY_HEADS * WIDTH
    _turn(values + at_pair, in_pool, is_pair, None, None, None, epsilon, token, lane, WIDTH)


@triton.jit
def _turn(source, target, inside, cos, sin, gain, epsilon, token, lane, WIDTH: tl.constexpr):
    """`source` and `target` point at the first half of each head."""
    half: tl.constexpr = WIDTH // 2
    is_lane = lane < half
    x, y = _load(source, inside), _load(source + half, inside)
    if gain is not None:
        scale = tl.rsqrt(tl.sum(x * x + y * y, 1) / WIDTH + epsilon)[:, None]
        x *= scale * _load(gain + lane, is_lane)
        y *= scale * _load(gain + half + lane, is_lane)
    if cos is not None:
        c, s = (
            _load(cos + token * WIDTH + lane, is_lane),
            _load(sin + token * WIDTH + lane, is_lane),
        )
        x, y = x * c - y * s, y * c + x * s
    tl.store(target, x, inside)
    tl.store(target + half, y, inside)


@triton.jit
def attend(
    queries, pool, positions, ranks, reaches, starts, counts, firsts, cached, tables, slots,
    parts, totals, scale, window, softcap,
    KEY_HEADS: tl.constexpr, REPEATS: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """Attention that reads the pool through a table of slots. See `plan.py` for the integers.

    Programs go by tile, key head and split. A row is one query head of one token, so the heads
    that share a key read it once. `parts` is [tokens, heads, splits, width], and `totals` has the
    log of each one's softmax total. That, the window and the cap may be None.
    """
    tile, key_head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    count = tl.load(counts + tile)
    if count == 0:
        return
    start, first = tl.load(starts + tile), tl.load(firsts + tile)
    old, table = tl.load(cached + tile), slots + tl.load(tables + tile)

    row, lane = tl.arange(0, ROWS), tl.arange(0, LANES)[None, :]
    token, is_row, is_lane = start + row // REPEATS, row // REPEATS < count, lane < WIDTH
    head = (token * KEY_HEADS + key_head) * REPEATS + row % REPEATS  # among all tokens' heads
    query = tl.load(queries + head[:, None] * WIDTH + lane, is_row[:, None] & is_lane, 0.0)
    rank = tl.load(ranks + token, is_row, 0)[:, None]

    low, high = 0, old + start - first + count  # No token sees one that is packed after it.
    if window is not None:
        low = tl.maximum(old - window + 1, 0)
        origin = tl.load(positions + first) - old
        position = tl.load(positions + token, is_row, 0)[:, None]
    share = tl.cdiv(high - low, KEYS * tl.num_programs(2)) * KEYS
    low += split * share
    high = tl.minimum(high, low + share)

    highest = tl.full([ROWS], _FAR_BELOW, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    mixed = tl.zeros([ROWS, LANES], tl.float32)
    for block in range(low, high, KEYS):
        key = block + tl.arange(0, KEYS)
        is_key = key < high
        slot = tl.load(table + key, is_key, 0).to(tl.int64)[:, None]
        at = pool + (slot * (2 * KEY_HEADS) + key_head) * WIDTH + lane
        inside = is_key[:, None] & is_lane
        keys, values = tl.load(at, inside, 0.0), tl.load(at + KEY_HEADS * WIDTH, inside, 0.0)
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * scale
        if softcap is not None:
            scores = softcap * (2 * tl.sigmoid(2 * scores / softcap) - 1)  # That is tanh.

        is_new, as_token = is_key & (key >= old), first + key - old
        lowest_rank = tl.load(ranks + as_token, is_new, 0)[None, :]
        reach = tl.load(reaches + as_token, is_new, 2**30)[None, :]
        visible = is_key[None, :] & (lowest_rank <= rank) & (rank < reach)
        if window is not None:
            own = tl.where(is_new, tl.load(positions + as_token, is_new, 0), origin + key)
            visible &= position - own[None, :] < window
        scores = tl.where(visible, scores, float("-inf"))

        new_highest = tl.maximum(highest, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_highest[:, None]), tl.exp(highest - new_highest)
        total, highest = total * fade + tl.sum(weights, 1), new_highest
        mixed = tl.dot(
            weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee"
        )

    total = tl.maximum(total, 1e-30)  # A split may have seen no key.
    part = head * tl.num_programs(2) + split
    tl.store(
        parts + part[:, None] * WIDTH + lane, mixed / total[:, None], is_row[:, None] & is_lane
    )
    if totals is not None:
        tl.store(totals + part, highest + tl.log(total), is_row)


@triton.jit
def join(parts, totals, output, SPLITS: tl.constexpr, WIDTH: tl.constexpr, LANES: tl.constexpr):
    """Weigh the splits of an attention by their totals. One program for each head of each token."""
    head, lane = tl.program_id(0), tl.arange(0, LANES)
    part = head * SPLITS + tl.arange(0, SPLITS)
    logs = tl.load(totals + part)
    weights = tl.exp(logs - tl.max(logs, 0))
    mixed = _load(parts + part[:, None] * WIDTH + lane[None, :], lane[None, :] < WIDTH)
    joined = tl.sum(mixed * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(output + head * WIDTH + lane, joined, lane < WIDTH)


@triton.jit
def _load(pointers, inside):
    return tl.load(pointers, inside, 0.0).to(tl.float32)

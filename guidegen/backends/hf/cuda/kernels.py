# mypy: ignore-errors
"""The Triton kernels.

Tensor arguments are pointers, upper-case arguments are compile-time constants, and all arithmetic
is in float32. No kernel overwrites its input. Block sizes are powers of two, with masks for the
elements past the real size.
"""

import triton
import triton.language as tl

OPTIONS = {"enable_fp_fusion": True}  # Pass these to every launch, or Triton 3.9 warns.

_LOWEST_SCORE = tl.constexpr(-1e30)  # Unlike -inf, it can be subtracted from itself.


@triton.jit
def add_and_norm(
    states, update, norm_weight, sums, normed, epsilon, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    """Write `states + update` to `sums`, and its RMS norm to `normed`.

    All four are [tokens, WIDTH]. The grid is (tokens,).
    """
    dim = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * WIDTH + dim, dim < WIDTH
    total = _load(states + at, inside) + _load(update + at, inside)
    total = total.to(sums.dtype.element_ty)
    tl.store(sums + at, total, inside)
    total = total.to(tl.float32)
    scale = tl.rsqrt(tl.sum(total * total, 0) / WIDTH + epsilon)
    tl.store(normed + at, total * scale * _load(norm_weight + dim, inside), inside)


@triton.jit
def silu_and_mul(gates, ups, output, stride, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Write `silu(gates) * ups` to `output`, each [tokens, WIDTH]. The grid is (tokens, blocks)."""
    token = tl.program_id(0).to(tl.int64)
    dim = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = token * stride + dim, dim < WIDTH
    gate_values = _load(gates + at, inside)
    product = gate_values * tl.sigmoid(gate_values) * _load(ups + at, inside)
    tl.store(output + token * WIDTH + dim, product, inside)


@triton.jit
def rotate_and_store(
    queries, keys, values, query_stride, kv_stride, cos, sin,
    query_norm_weight, key_norm_weight, epsilon,
    new_slots, rotated, pool,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, WIDTH: tl.constexpr,
    HEAD_BLOCK: tl.constexpr, HALF_BLOCK: tl.constexpr,
):  # fmt: skip
    """Normalise and rotate queries and keys. Write queries to `rotated`, and K and V to `pool`.

    The inputs are [tokens, heads * WIDTH], and `pool` is [slots, 2, KV_HEADS, WIDTH]. `cos`, `sin`
    and the norm weights may be None. The grid is (tokens,).
    """
    token = tl.program_id(0)
    slot = tl.load(new_slots + token).to(tl.int64)
    head, dim = tl.arange(0, HEAD_BLOCK)[:, None], tl.arange(0, HALF_BLOCK)[None, :]
    at, is_dim = head * WIDTH + dim, dim < WIDTH // 2
    is_query, is_kv = is_dim & (head < HEADS), is_dim & (head < KV_HEADS)

    source, target = queries + token * query_stride + at, rotated + token * HEADS * WIDTH + at
    _norm_and_rotate(
        source, target, is_query, cos, sin, query_norm_weight, epsilon, token, dim, WIDTH
    )
    if slot < 0:  # padding
        return
    at_kv, in_pool = token * kv_stride + at, pool + slot * (2 * KV_HEADS * WIDTH) + at
    _norm_and_rotate(
        keys + at_kv, in_pool, is_kv, cos, sin, key_norm_weight, epsilon, token, dim, WIDTH
    )
    in_pool += KV_HEADS * WIDTH
    _norm_and_rotate(values + at_kv, in_pool, is_kv, None, None, None, epsilon, token, dim, WIDTH)


@triton.jit
def _norm_and_rotate(
    source, target, inside, cos, sin, norm_weight, epsilon, token, dim, WIDTH: tl.constexpr
):
    """Copy one token's heads, with an optional RMS norm and RoPE.

    `source` and `target` point at the first half of each head: [HEAD_BLOCK, HALF_BLOCK].
    """
    half: tl.constexpr = WIDTH // 2
    is_dim = dim < half
    x, y = _load(source, inside), _load(source + half, inside)
    if norm_weight is not None:
        scale = tl.rsqrt(tl.sum(x * x + y * y, 1) / WIDTH + epsilon)[:, None]
        x *= scale * _load(norm_weight + dim, is_dim)
        y *= scale * _load(norm_weight + half + dim, is_dim)
    if cos is not None:
        c, s = (
            _load(cos + token * WIDTH + dim, is_dim),
            _load(sin + token * WIDTH + dim, is_dim),
        )
        x, y = x * c - y * s, y * c + x * s
    tl.store(target, x, inside)
    tl.store(target + half, y, inside)


@triton.jit
def attend(
    queries, pool, positions, ranks, reaches, starts, counts, firsts, cached, tables, slots,
    parts, lses, scale, window, softcap,
    KV_HEADS: tl.constexpr, GROUP_SIZE: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr, DIM_BLOCK: tl.constexpr,
):  # fmt: skip
    """Compute flash attention over the paged pool. `PassMetadata` explains the integer arguments.

    The grid is (tiles, KV heads, splits). A row is one query head of one token, so the query heads
    that share a KV head read it once. Each split covers a share of the keys, and writes its output
    to `parts`, [tokens, heads, splits, WIDTH], and its log-sum-exp to `lses`, [tokens, heads,
    splits]. `lses`, `window` and `softcap` may be None.
    """
    tile, key_head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    count = tl.load(counts + tile)
    if count == 0:
        return
    start, first = tl.load(starts + tile), tl.load(firsts + tile)
    old, table = tl.load(cached + tile), slots + tl.load(tables + tile)

    row, dim = tl.arange(0, ROWS), tl.arange(0, DIM_BLOCK)[None, :]
    token, is_row, is_dim = start + row // GROUP_SIZE, row // GROUP_SIZE < count, dim < WIDTH
    head = (token * KV_HEADS + key_head) * GROUP_SIZE + row % GROUP_SIZE  # among all tokens' heads
    query = tl.load(queries + head[:, None] * WIDTH + dim, is_row[:, None] & is_dim, 0.0)
    rank = tl.load(ranks + token, is_row, 0)[:, None]

    low, high = 0, old + start - first + count  # No token sees one that is packed after it.
    if window is not None:
        low = tl.maximum(old - window + 1, 0)
        origin = tl.load(positions + first) - old
        position = tl.load(positions + token, is_row, 0)[:, None]
    share = tl.cdiv(high - low, KEYS * tl.num_programs(2)) * KEYS
    low += split * share
    high = tl.minimum(high, low + share)

    highest = tl.full([ROWS], _LOWEST_SCORE, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    weighted = tl.zeros([ROWS, DIM_BLOCK], tl.float32)
    for block in range(low, high, KEYS):
        key = block + tl.arange(0, KEYS)
        is_key = key < high
        slot = tl.load(table + key, is_key, 0).to(tl.int64)[:, None]
        at = pool + (slot * (2 * KV_HEADS) + key_head) * WIDTH + dim
        inside = is_key[:, None] & is_dim
        keys, values = tl.load(at, inside, 0.0), tl.load(at + KV_HEADS * WIDTH, inside, 0.0)
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * scale
        if softcap is not None:
            scores = softcap * (2 * tl.sigmoid(2 * scores / softcap) - 1)  # That is tanh.

        # A cached key is visible to every query, and a new one to itself and its descendants.
        is_new, as_token = is_key & (key >= old), first + key - old
        lowest_rank = tl.load(ranks + as_token, is_new, 0)[None, :]
        reach = tl.load(reaches + as_token, is_new, 2**30)[None, :]
        visible = is_key[None, :] & (lowest_rank <= rank) & (rank < reach)
        if window is not None:
            own = tl.where(is_new, tl.load(positions + as_token, is_new, 0), origin + key)
            visible &= position - own[None, :] < window
        scores = tl.where(visible, scores, float("-inf"))

        # One step of the online softmax.
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        weights, rescale = tl.exp(scores - new_highest[:, None]), tl.exp(highest - new_highest)
        total, highest = total * rescale + tl.sum(weights, 1), new_highest
        weighted = tl.dot(
            weights.to(values.dtype), values, weighted * rescale[:, None], input_precision="ieee"
        )

    total = tl.maximum(total, 1e-30)  # A split may have seen no key.
    part = head * tl.num_programs(2) + split
    tl.store(
        parts + part[:, None] * WIDTH + dim, weighted / total[:, None], is_row[:, None] & is_dim
    )
    if lses is not None:
        tl.store(lses + part, highest + tl.log(total), is_row)


@triton.jit
def merge_splits(
    parts, lses, output, SPLITS: tl.constexpr, WIDTH: tl.constexpr, DIM_BLOCK: tl.constexpr
):
    """Merge the splits' outputs, weighted by their log-sum-exps. The grid is (tokens * heads,)."""
    head, dim = tl.program_id(0), tl.arange(0, DIM_BLOCK)
    part = head * SPLITS + tl.arange(0, SPLITS)
    logs = tl.load(lses + part)
    weights = tl.exp(logs - tl.max(logs, 0))
    weighted = _load(parts + part[:, None] * WIDTH + dim[None, :], dim[None, :] < WIDTH)
    merged = tl.sum(weighted * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(output + head * WIDTH + dim, merged, dim < WIDTH)


@triton.jit
def _load(pointers, inside):
    return tl.load(pointers, inside, 0.0).to(tl.float32)

"""Advances one sequence through any causal model, using the model's own kind of cache."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from guidegen.backends.hf.cpu.threads import limit_threads
from guidegen.backends.hf.families import not_a_decoder, static_rope_length

# what models call their cache, both as an argument and in their output
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
_PROBE_TOKENS = [11, 23, 5, 42, 17, 8, 31]


@dataclass(slots=True)
class CacheState:
    """The model's own cache object, and how many tokens it has seen."""

    cache: Any = None
    length: int = 0

    def clear(self) -> None:
        self.cache, self.length = None, 0


class Stepper:
    """Calls a model on the tokens that a cache has not yet seen.

    Caches differ: some cannot be trimmed, some take only one token at a time, and some are wrong
    when sequences alternate. So the constructor tries the cache on a few tokens, and compares the
    logits with those of a run without one.
    """

    @torch.inference_mode()
    def __init__(self, model: Any, chunk: int) -> None:
        self._model = model
        self._device = _input_device(model)
        self._takes_logits_to_keep = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._static_rope_length = static_rope_length(model.config.get_text_config())
        self._chunk = self._step = chunk
        """The most tokens in a sequence's first call, and in each later one. 0 means no cache."""
        self._tolerance = 1e-3 if model.dtype == torch.float32 else 0.1
        self._cache_argument, self._can_trim = "", False

        expected = self._call(_PROBE_TOKENS, len(_PROBE_TOKENS), use_cache=False).logits[0]
        self._check_is_causal(expected)
        # Some caches go on by one token at a time only, and some keep state in the model.
        if not any(self._try_cache(step, expected) for step in (chunk, 1)):
            self._step, self._can_trim = 0, False

    @property
    def can_roll_back(self) -> bool:
        """Whether several draft tokens can be verified in one call, and cheaply dropped again."""
        return self._can_trim and self._step > 1 and self._static_rope_length is None

    def prefix(self, state: CacheState, length: int, *, is_shared: bool) -> CacheState:
        """Return the state after the first `length` tokens, or an empty one if it cannot be cut.

        With `is_shared`, `state` is copied first and stays as it is.
        """
        goes_back = length < state.length
        rope_changes = (
            self._static_rope_length is not None
            and length <= self._static_rope_length < state.length
        )
        if goes_back and (not length or not self._can_trim or rope_changes):
            return CacheState()
        state = copy.deepcopy(state) if is_shared else state
        if goes_back:
            state.cache.crop(length - state.length)
            state.length = length
        return state

    def advance(self, state: CacheState, tokens: list[int], rows: int) -> list[Tensor]:
        """Bring `state` up to the end of `tokens`, and return the logits of the last `rows`.

        They come as one [rows, vocabulary] tensor for each call of the model.
        """
        parts, first_row = [], len(tokens) - rows
        while (done := state.length) < len(tokens) and (self._step or rows):
            end = self._next_end(state, len(tokens), first_row)
            wanted = end - max(done, first_row)
            cache = DynamicCache() if self._can_trim and not state.length else state.cache
            arguments = {self._cache_argument: cache} if self._step else {}
            output = self._call(
                tokens[state.length : end], wanted, use_cache=bool(self._step), **arguments
            )
            state.cache, state.length = (
                output.get(self._cache_argument) if self._step else None,
                end,
            )
            if wanted > 0:
                parts.append(output.logits[0, -wanted:])
        if not self._step:
            state.clear()
        return parts

    def hidden_states(self, tokens: list[int]) -> Tensor:
        """Return the last layer's hidden states, [tokens, hidden]."""
        output = self._call(tokens, 1, use_cache=False, output_hidden_states=True)
        last: Tensor = output.hidden_states[-1][0]
        return last

    @torch.inference_mode()
    def cache_sizes(self) -> tuple[int, int]:
        """Measure a cache: return its fixed size in bytes, and the bytes that each token adds."""
        state, sizes = CacheState(), []
        for length in (4, 5):
            self.advance(state, _PROBE_TOKENS[:length], 0)
            sizes.append(_bytes(state.cache))
        each = max(sizes[1] - sizes[0], 0)
        return max(sizes[0] - 4 * each, 0), each

    def _next_end(self, state: CacheState, length: int, first_row: int) -> int:
        """Return where the next call ends. Clear `state` if it must start from the first token."""
        if not self._step:
            state.clear()
        most = (self._step if state.length else self._chunk) if self._step else length
        end = min(length, state.length + most)
        if self._static_rope_length is None or not state.length <= self._static_rope_length < end:
            return end
        # Passing this length changes the RoPE frequencies, so all earlier tokens are recomputed.
        if max(state.length, first_row) < self._static_rope_length and self._step:
            return self._static_rope_length
        state.clear()
        return end

    def _call(self, tokens: list[int], rows: int, **arguments: Any) -> Any:
        limit_threads()
        if self._takes_logits_to_keep:
            arguments["logits_to_keep"] = max(rows, 1)
        input_ids = torch.tensor([tokens], device=self._device)
        with _without_dropout(self._model):
            return self._model(input_ids=input_ids, return_dict=True, **arguments)

    def _check_is_causal(self, logits: Tensor) -> None:
        """Raise ModelError if changing later tokens changes the logits of earlier ones."""
        other = self._call(
            [*_PROBE_TOKENS[:3], *reversed(_PROBE_TOKENS[:4])], len(_PROBE_TOKENS), use_cache=False
        )
        if self._differ(other.logits[0, :3], logits[:3]):
            raise not_a_decoder(self._model.config, "bidirectional")

    def _try_cache(self, step: int, expected: Tensor) -> bool:
        """Switch to using the cache with `step` tokens a call, and return whether that is exact."""
        try:
            output = self._call(_PROBE_TOKENS, 1, use_cache=True)
            self._cache_argument = next(name for name in _CACHE_NAMES if name in output)
            self._step, self._can_trim = step, _holds_only_attention(output[self._cache_argument])
            return not self._differ(self._interleaved_probe(), expected)
        except Exception:  # Models refuse what they cannot do in many ways.
            return False

    def _interleaved_probe(self) -> Tensor:
        """Run the probe in pieces, around another sequence, to expose state kept in the model."""
        state = CacheState()
        parts = self.advance(state, _PROBE_TOKENS[:3], 3)
        self.advance(CacheState(), _PROBE_TOKENS[::-1], 0)
        state = self.prefix(state, 3, is_shared=True)
        parts += self.advance(state, _PROBE_TOKENS[:6], 3) + self.advance(state, _PROBE_TOKENS, 1)
        return torch.cat(parts)

    def _differ(self, logits: Tensor, expected: Tensor) -> bool:
        error = (logits.float() - expected.float()).nan_to_num(0).std()
        return bool(error > self._tolerance * expected.float().nan_to_num(0, 0, 0).std())


@contextmanager
def _without_dropout(model: Any) -> Iterator[None]:
    """Put the model in eval mode for one call. Its owner may be training it between runs."""
    training = [module for module in model.modules() if module.training] if model.training else []
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _holds_only_attention(cache: Any) -> bool:
    """Return whether a plain `DynamicCache`, which can be trimmed, can stand in for this cache.

    Sliding-window layers discard old keys. Full layers give the same logits, since the mask applies
    the window.
    """
    kinds = {type(layer) for layer in cache.layers} if type(cache) is DynamicCache else set()
    return bool(kinds) and kinds <= {DynamicLayer, DynamicSlidingWindowLayer}


def _input_device(model: Any) -> torch.device:
    """Return the device for input ids. With offloaded weights, hooks move them from the CPU."""
    device: torch.device = model.get_input_embeddings().weight.device
    return torch.device("cpu") if device.type == "meta" else device


def _bytes(value: Any, depth: int = 6) -> int:
    """Return the total size of the tensors inside a cache, whatever its class."""
    if isinstance(value, Tensor):
        return value.nbytes
    if not isinstance(value, list | tuple):
        value = (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
    return sum(_bytes(part, depth - 1) for part in value) if depth else 0

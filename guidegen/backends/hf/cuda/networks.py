"""From a pass to its last hidden states: through fused layers, or else the model's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from guidegen.backends.hf.cpu.linear import is_hooked
from guidegen.backends.hf.cuda import kernels
from guidegen.backends.hf.cuda.attention import PagedBatch, Turn, block_for
from guidegen.backends.hf.families import steady_length
from guidegen.backends.hf.packed.fused import can_fuse, window_of

Network = Callable[[PagedBatch], Tensor]
"""It gives [tokens, hidden], after the last norm."""

_GATE_BLOCK = 1024


def network_for(model: Any, *, is_ours: bool) -> Network:
    base, layers = model.base_model, getattr(model.base_model, "layers", ())
    if layers and all(map(can_fuse, layers)) and not (is_hooked(base) or is_hooked(base.norm)):
        return FusedNetwork(base, is_ours=is_ours)

    def stock(batch: PagedBatch) -> Tensor:
        output = base(
            # Given the tokens, GPT-2 would read them to look for padding.
            inputs_embeds=base.get_input_embeddings()(batch.plan.tokens[None]),
            position_ids=batch.plan.positions.long()[None],
            use_cache=False,
            packed_batch=batch,
        )
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    return stock


def can_capture(model: Any) -> bool:
    """Whether no Python code needs to see a pass's values, as it does to route or to rescale."""
    config = model.config
    return not (
        any(getattr(config, name, None) for name in ("num_experts", "num_local_experts"))
        or steady_length(config)
        or getattr(model, "is_quantized", False)
        or any(map(is_hooked, model.base_model.modules()))
    )


def logits_of(model: Any, hidden: Tensor) -> Tensor:
    """What the packed families do after their last norm."""
    logits: Tensor = model.get_output_embeddings()(hidden)
    if cap := getattr(model.config, "final_logit_softcapping", None):
        logits = torch.tanh(logits / cap) * cap
    if scaling := getattr(model.config, "logits_scaling", None):
        logits = logits / scaling
    return logits


class FusedNetwork:
    """Llama's layers in ten kernels each. The model's own modules stay usable beside it."""

    def __init__(self, base: Any, *, is_ours: bool) -> None:
        self._base = base
        self._epsilon = base.config.rms_norm_eps
        self._layers = [_Layer(layer, is_ours=is_ours) for layer in base.layers]

    def __call__(self, batch: PagedBatch) -> Tensor:
        states = self._base.embed_tokens(batch.plan.tokens)
        angles = self._base.rotary_emb(states, batch.plan.positions[None])
        cos, sin = (part.contiguous() for part in angles)
        change = torch.zeros_like(states)
        for layer in self._layers:
            states, normed = self._add_and_norm(states, change, layer.attention_gain)
            change = layer.attend(batch, normed, cos, sin)
            states, normed = self._add_and_norm(states, change, layer.mlp_gain)
            change = layer.mlp(normed)
        return self._add_and_norm(states, change, self._base.norm.weight)[1]

    def _add_and_norm(self, states: Tensor, change: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        (count, width), sums, normed = states.shape, *map(torch.empty_like, (states, states))
        block = block_for(width)
        kernels.add_and_norm[(count,)](
            states,
            change,
            gain,
            sums,
            normed,
            self._epsilon,
            width,
            block,
            num_warps=8,
            **kernels.OPTIONS,
        )
        return sums, normed


class _Layer:
    def __init__(self, layer: Any, *, is_ours: bool) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        projections = [attention.q_proj, attention.k_proj, attention.v_proj]
        self._attention_in = _side_by_side(projections, is_ours=is_ours)
        self._mlp_in = _side_by_side([mlp.gate_proj, mlp.up_proj], is_ours=is_ours)
        self._attention_out, self._mlp_out = attention.o_proj, mlp.down_proj
        self.attention_gain = layer.input_layernorm.weight
        self.mlp_gain = layer.post_attention_layernorm.weight
        self._index, self._scale = attention.layer_idx, attention.scaling
        self._window, self._rotates = window_of(attention), getattr(attention, "use_rope", True)
        norms = (getattr(attention, name, None) for name in ("q_norm", "k_norm"))
        query_gain, key_gain = (norm.weight if norm else None for norm in norms)
        self._turn = Turn(None, None, query_gain, key_gain, attention.config.rms_norm_eps)

    def attend(self, batch: PagedBatch, states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        turn = replace(self._turn, cos=cos, sin=sin) if self._rotates else self._turn
        query, key, value = self._attention_in(states)
        query = batch.store(self._index, query, key, value, turn)
        attended = batch.read(self._index, query, self._scale, self._window, None)
        output: Tensor = self._attention_out(attended)
        return output

    def mlp(self, states: Tensor) -> Tensor:
        gates, gated = self._mlp_in(states)
        (count, width), product = gates.shape, gates.new_empty(gates.shape)
        grid = (count, -(-width // _GATE_BLOCK))
        kernels.gate[grid](
            gates, gated, product, gates.stride(0), width, _GATE_BLOCK, **kernels.OPTIONS
        )
        output: Tensor = self._mlp_out(product)
        return output


def _side_by_side(layers: list[Any], *, is_ours: bool) -> Callable[[Tensor], Sequence[Tensor]]:
    """Several linear layers on one input. That is one product, unless the weights are shared."""
    has_bias = {layer.bias is not None for layer in layers}
    if not is_ours or len(has_bias) > 1 or any(map(is_hooked, layers)):
        return lambda states: [layer(states) for layer in layers]
    weight = _joined([layer.weight for layer in layers])
    bias = _joined([layer.bias for layer in layers]) if any(has_bias) else None
    widths = [layer.out_features for layer in layers]
    return lambda states: torch.split(nn.functional.linear(states, weight, bias), widths, 1)


def _joined(parameters: list[Tensor]) -> Tensor:
    """Each parameter becomes a view of the whole, so nothing is held twice."""
    whole = torch.cat([parameter.detach() for parameter in parameters])
    parts = torch.split(whole, [len(parameter) for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.data = part
    return whole

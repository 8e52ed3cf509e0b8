"""The network of an EAGLE head, with its weights under their published names."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm, LlamaRotaryEmbedding


class EagleHead(nn.Module):
    """One Llama layer. Entry i combines feature i with token i + 1, and predicts feature i + 1.

    The caller computes the attention itself, between `queries` and `predict`. With only one layer,
    an entry's key and value depend on no other entry. So context entries need only `entries` and
    `keys_and_values`, and the rest runs only where a prediction is wanted.
    """

    def __init__(self, config: Any) -> None:
        super().__init__()
        width, has_bias = config.hidden_size, bool(getattr(config, "qkv_bias", False))
        queries = config.num_attention_heads * config.head_dim
        keys = config.num_key_value_heads * config.head_dim
        attention = {
            "q_proj": nn.Linear(width, queries, has_bias),
            "k_proj": nn.Linear(width, keys, has_bias),
            "v_proj": nn.Linear(width, keys, has_bias),
            "o_proj": nn.Linear(queries, width, bias=False),
        }
        layer = {
            "self_attn": nn.ModuleDict(attention),
            "post_attention_layernorm": LlamaRMSNorm(width, config.rms_norm_eps),
            "mlp": LlamaMLP(config),  # type: ignore[no-untyped-call]
        }
        self.config = config
        self.fc = nn.Linear(2 * width, width, bool(getattr(config, "bias", True)))
        self.layers: Any = nn.ModuleList([nn.ModuleDict(layer)])
        with torch.device("cpu"):  # RoPE needs real values even if the head is built on "meta".
            self.rotary = LlamaRotaryEmbedding(config)

    def entries(self, embeddings: Tensor, features: Tensor) -> Tensor:
        """Combine token embeddings and features into entries. Each is [entries, hidden]."""
        entries: Tensor = self.fc(torch.cat([embeddings, features], dim=-1))
        return entries

    def rotation(self, positions: Tensor, like: Tensor) -> Tensor:
        """Return RoPE's cosines and sines in the dtype of `like`: [entries, 2, 1, head dim]."""
        return torch.stack(self.rotary(like, positions[None]), dim=2)[0, :, :, None]

    def keys_and_values(self, entries: Tensor, rotation: Tensor) -> Tensor:
        """Return the rotated keys and the values: [entries, 2, KV heads, head dim]."""
        keys = _rotate(self._project("k_proj", entries), rotation)
        return torch.stack([keys, self._project("v_proj", entries)], dim=1)

    def queries(self, entries: Tensor, rotation: Tensor) -> Tensor:
        """Return the rotated queries: [entries, heads, head dim]."""
        return _rotate(self._project("q_proj", entries), rotation)

    def predict(self, entries: Tensor, attended: Tensor) -> Tensor:
        """Return the next features, [entries, hidden]. `attended` is [entries, heads, head dim]."""
        layer = self.layers[0]
        hidden = entries + layer["self_attn"]["o_proj"](attended.flatten(1))
        features: Tensor = hidden + layer["mlp"](layer["post_attention_layernorm"](hidden))
        return features

    def _project(self, name: str, entries: Tensor) -> Tensor:
        projected = self.layers[0]["self_attn"][name](entries)
        return torch.unflatten(projected, 1, (-1, self.config.head_dim))


def _rotate(vectors: Tensor, rotation: Tensor) -> Tensor:
    first, second = vectors.chunk(2, dim=-1)
    return vectors * rotation[:, 0] + torch.cat([-second, first], dim=-1) * rotation[:, 1]

"""Reads a head's files in EAGLE's published layout: `config.json`, and safetensors or a pickle."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from transformers import LlamaConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.utils.hub import cached_file

from guidegen.backends.hf.quiet import quietly
from guidegen.errors import ModelError, describe

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
PICKLE = "pytorch_model.bin"


def find(source: str, name: str) -> Path | None:
    """Return the path of a file in a folder, or download it from the hub. None if it is absent."""
    if (folder := Path(source).expanduser()).exists():
        return folder / name if (folder / name).is_file() else None
    with quietly():
        found = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def tensor_names(source: str) -> list[str]:
    """List the tensors' names without loading them, or none if the weights are not one file."""
    path = _weights(source)
    if path is None:
        return []
    if path.name == PICKLE:
        return list(torch.load(path, map_location="meta", weights_only=True))
    with safe_open(path, framework="pt") as file:
        return list(file.keys())


def read_tensors(source: str) -> dict[str, Tensor]:
    """Load the head's tensors to the CPU, without running any pickled code."""
    path = _weights(source)
    if path is None:
        raise ModelError(f"It has no {WEIGHTS} or {PICKLE}.")
    try:
        if path.name == PICKLE:
            return dict(torch.load(path, map_location="cpu", weights_only=True))
        return load_file(path)
    except (PermissionError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(
            f"Its {path.name} is cut short, is a Git LFS pointer, or holds more than tensors. "
            "Download it again."
        ) from error


def is_sharded(source: str) -> bool:
    return any(find(source, f"{name}.index.json") for name in (WEIGHTS, PICKLE))


def read_config(source: str) -> Any:
    path = find(source, CONFIG)
    if path is None:
        raise ModelError(f"It has no {CONFIG}.")
    try:
        settings = json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"Its {CONFIG} is not JSON: {error}.") from None
    return head_config(settings if isinstance(settings, dict) else {})


def head_config(settings: Mapping[str, Any]) -> Any:
    """Return a checked `LlamaConfig` for a head's settings.

    Whichever model type a head's config names, it has Llama's keys, and the head is a Llama layer.
    """
    for key in ("hidden_size", "intermediate_size", "num_attention_heads", "vocab_size"):
        if key not in settings:
            raise ModelError(f'Its {CONFIG} has no "{key}".')
    own = {key: value for key, value in settings.items() if key != "model_type"}
    try:
        config: Any = LlamaConfig(**own)
    except Exception as error:  # Its last line names the key.
        cause = describe(error).strip().rpartition("\n")[2].strip()
        raise ModelError(f"Its {CONFIG} is not a Llama's. {cause}") from error
    heads, key_heads = config.num_attention_heads, config.num_key_value_heads
    if key_heads < 1 or heads % key_heads:
        raise ModelError(f"Its {heads} attention heads cannot share {key_heads} key/value heads.")
    if (kind := config.rope_parameters["rope_type"]) not in ("default", *ROPE_INIT_FUNCTIONS):
        raise ModelError(f'Its {CONFIG} has the unknown rope type "{kind}".')
    return config


def _weights(source: str) -> Path | None:
    return find(source, WEIGHTS) or find(source, PICKLE)

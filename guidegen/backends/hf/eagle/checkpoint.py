"""A head's files in the published layout: `config.json`, and safetensors or a pickle."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from transformers import LlamaConfig
from transformers.utils.hub import cached_file

from guidegen.backends.hf.quiet import quietly
from guidegen.errors import ModelError

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
_PICKLE = "pytorch_model.bin"


def find(source: str, name: str) -> Path | None:
    """One file of a folder or of a hub id, which is downloaded."""
    if (folder := Path(source).expanduser()).exists():
        return folder / name if (folder / name).is_file() else None
    with quietly():
        found = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def tensor_names(source: str) -> list[str]:
    """Reads no weights. It is empty where they are not in one file, as a head's are."""
    path = _weights(source)
    if path is None:
        return []
    if path.name == _PICKLE:
        return list(torch.load(path, map_location="meta", weights_only=True))
    with safe_open(path, framework="pt") as file:
        return list(file.keys())


def read_tensors(source: str) -> dict[str, Tensor]:
    path = _weights(source)
    if path is None:
        raise ModelError(f"It has no {WEIGHTS} or {_PICKLE}.")
    if path.name == _PICKLE:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    return load_file(path)


def read_config(source: str) -> Any:
    path = find(source, CONFIG)
    if path is None:
        raise ModelError(f"It has no {CONFIG}.")
    return head_config(json.loads(path.read_bytes()))


def head_config(settings: Mapping[str, Any]) -> Any:
    """Whichever model a head's config names, it has Llama's keys, and the head is a Llama layer."""
    for key in ("hidden_size", "intermediate_size", "num_attention_heads", "vocab_size"):
        if key not in settings:
            raise ModelError(f'Its {CONFIG} has no "{key}".')
    return LlamaConfig(**{key: value for key, value in settings.items() if key != "model_type"})


def _weights(source: str) -> Path | None:
    return find(source, WEIGHTS) or find(source, _PICKLE)

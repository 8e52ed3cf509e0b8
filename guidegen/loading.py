"""The ways to get a Model. Each imports its back end only when it is used."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from guidegen.backends.backend import Backend
from guidegen.backends.llama.sources import is_gguf
from guidegen.backends.options import LoadOptions
from guidegen.engine.local import LocalEngine
from guidegen.errors import InputError
from guidegen.files import read_text
from guidegen.model import Model
from guidegen.programs.arguments import check_names

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_FOR_SERVERS = ("model", "api_key")
_FOR_LOAD = ("device", "dtype", "quantize", "heads", *_FOR_SERVERS)


def load(
    source: str | os.PathLike[str] | None = None,
    device: str = "auto",
    dtype: str = "auto",
    quantize: str | None = None,
    context: int | None = None,
    **options: Any,
) -> Model:
    """Load a hub id, a folder, a GGUF file or a nanoGPT checkpoint (`.pt`), or use a server's URL.

    The default is `$GUIDEGEN_MODEL`, or else a small model. A GGUF file is named by its path or as
    "owner/repo:*Q8_0.gguf". The other options are `draft`, `chat_template`, `overflow`,
    `cache_bytes` and `heads`, and for a server `model` and `api_key`.
    """
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(f"load() needs a model's name or path, not {type(source).__name__}.")
    options |= {"device": device, "dtype": dtype, "quantize": quantize, "context": context}
    checked = _options("load", options)
    name = os.fspath(source) if source else os.environ.get("GUIDEGEN_MODEL") or DEFAULT_MODEL
    if name.lower().startswith(("http://", "https://")):
        from guidegen.remote.loading import connect

        return Model(connect(name, checked))
    for option in _FOR_SERVERS:
        if getattr(checked, option) is not None:
            raise InputError(f"{option} goes with a server's URL. Leave it out.")
    if is_gguf(name):
        from guidegen.backends.llama.loading import load_gguf

        return _model(load_gguf(name, checked), checked)
    from guidegen.backends.hf.loading import load_backend

    return _model(load_backend(name, checked), checked)


def from_transformers(model: Any, tokenizer: Any, **options: Any) -> Model:
    """Run a model that is loaded already. It shares its weights, and stays usable as it was."""
    checked = _options("from_transformers", options, *_FOR_LOAD)
    from guidegen.backends.hf.loading import wrap_model

    return _model(wrap_model(model, tokenizer, checked), checked)


def from_llama_cpp(llama: Any, **options: Any) -> Model:
    """Run a `llama_cpp.Llama`. It shares its weights and adapter, and stays usable as it was."""
    checked = _options("from_llama_cpp", options, *_FOR_LOAD)
    from guidegen.backends.llama.loading import wrap_llama

    return _model(wrap_llama(llama, checked), checked)


def from_function(
    next_logits: Callable[[list[int]], Any],
    tokenizer: Any = "bytes",
    context: int = 4096,
    **options: Any,
) -> Model:
    """Run any function from a list of tokens to the next token's logits.

    `tokenizer` is a hub id, a transformers tokenizer, or "bytes": ids 0 to 255, and 256 to end.
    """
    from guidegen.backends.function import function_backend

    if not callable(next_logits):
        raise InputError(f"from_function() needs a function, not {type(next_logits).__name__}.")
    checked = _options("from_function", {"context": context, **options}, *_FOR_LOAD)
    return _model(function_backend(next_logits, tokenizer, checked), checked)


def _options(function: str, options: dict[str, Any], *not_taken: str) -> LoadOptions:
    check_names(function, options, [n for n in LoadOptions.__match_args__ if n not in not_taken])
    if isinstance(options.get("chat_template"), Path):
        options["chat_template"] = read_text(options["chat_template"])
    return LoadOptions(**options)


def _model(backend: Backend, options: LoadOptions) -> Model:
    return Model(LocalEngine(backend, options.overflow))

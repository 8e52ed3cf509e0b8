"""The ways to get a Model. Each imports its back end only when it is used."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from guidegen.backends.backend import Backend
from guidegen.backends.llama.sources import is_gguf
from guidegen.records.load_options import LoadOptions
from guidegen.engine.drafting.drafter import Drafter
from guidegen.engine.drafting.lookup import Lookup
from guidegen.engine.drafting.networks import HeadDrafter
from guidegen.engine.drafting.sizing import Shape
from guidegen.engine.drafting.small_model import SmallModel
from guidegen.engine.drafting.speculator import Speculator
from guidegen.engine.local.engine import LocalEngine
from guidegen.errors import InputError, ModelError
from guidegen.files import read_text
from guidegen.model import Model
from guidegen.programs.arguments import check_names

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_FOR_SERVERS = ("model", "api_key", "server", "concurrency", "retries", "read_timeout")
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
    `cache_bytes`, `fast_cuda` and `heads`. A server takes `model`, `api_key`, `server`,
    `concurrency`, `retries` and `read_timeout`.
    """
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(f"load() needs a model's name or path, not {type(source).__name__}.")
    options |= {"device": device, "dtype": dtype, "quantize": quantize, "context": context}
    checked = _options("load", options)
    name = model_name(source)
    if name.lower().startswith(("http://", "https://")):
        from guidegen.remote.loading import connect

        return Model(connect(name, checked))
    for option in _FOR_SERVERS:
        if getattr(checked, option) is not None:
            raise InputError(f"{option} goes with a server's URL. Leave it out.")
    return _model(_backend(name, checked), checked)


def model_name(source: str | os.PathLike[str] | None) -> str:
    """What `load` loads when it is given `source`."""
    return os.fspath(source) if source else os.environ.get("GUIDEGEN_MODEL") or DEFAULT_MODEL


def from_transformers(model: Any, tokenizer: Any, **options: Any) -> Model:
    """Run a model that is loaded already. It shares its weights, and stays usable as it was."""
    checked = _options("from_transformers", options, *_FOR_LOAD)
    from guidegen.backends.hf.loading import wrap_model

    return _model(wrap_model(model, tokenizer, checked), checked)


def from_llama_cpp(llama: Any, **options: Any) -> Model:
    """Run a `llama_cpp.Llama`. It shares its weights and adapter, and stays usable as it was."""
    checked = _options("from_llama_cpp", options, "fast_cuda", *_FOR_LOAD)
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
    checked = _options("from_function", {"context": context, **options}, "fast_cuda", *_FOR_LOAD)
    return _model(function_backend(next_logits, tokenizer, checked), checked)


def _options(function: str, options: dict[str, Any], *not_taken: str) -> LoadOptions:
    check_names(function, options, [n for n in LoadOptions.__match_args__ if n not in not_taken])
    if isinstance(options.get("chat_template"), Path):
        options["chat_template"] = read_text(options["chat_template"])
    return LoadOptions(**options)


def _backend(name: str, options: LoadOptions) -> Backend:
    if is_gguf(name):
        if options.fast_cuda:
            raise InputError("fast_cuda is for transformers models, not GGUF files. Leave it out.")
        from guidegen.backends.llama.loading import load_gguf

        return load_gguf(name, options)
    from guidegen.backends.hf.loading import load_backend

    return load_backend(name, options)


def _model(backend: Backend, options: LoadOptions) -> Model:
    shape = Shape.of(options)
    try:
        drafters = _drafters(backend, options, shape.width)
    except BaseException:
        backend.close()
        raise
    return Model(LocalEngine(backend, options.overflow, Speculator(backend, drafters, shape)))


def _drafters(backend: Backend, options: LoadOptions, width: int) -> list[Drafter]:
    if options.draft is None:
        return []
    if options.draft == "lookup":
        return [Lookup(backend.vocabulary)] if backend.limits.takes_trees else []
    network = _network(backend, os.fspath(options.draft), options, width)
    return [network, Lookup(backend.vocabulary)] if options.draft_lookup else [network]


def _network(backend: Backend, name: str, options: LoadOptions, width: int) -> Drafter:
    if not is_gguf(name):
        from guidegen.backends.hf.eagle.loading import attach_head, is_head

        if is_head(name):
            return HeadDrafter(attach_head(backend, name), backend.limits, width)
    if not backend.limits.takes_trees:
        raise ModelError(
            "This model cannot check drafts, since its cache cannot be cut back. Leave draft out."
        )
    own = LoadOptions(device=options.device, cache_bytes=options.cache_bytes)
    if not is_gguf(name):
        own = replace(
            own, dtype=options.dtype, quantize=options.quantize, fast_cuda=options.fast_cuda
        )
    try:
        small = _backend(name, own)
    except ModelError as error:
        raise ModelError(
            f'draft must be "lookup", None, a small model or an EAGLE head. {error}'
        ) from error
    try:
        return SmallModel(small, name, backend.vocabulary, width)
    except ModelError:
        small.close()
        raise

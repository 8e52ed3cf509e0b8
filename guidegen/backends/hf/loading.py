"""Loading a transformers model, and choosing how to run it."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
import transformers

from guidegen.backends.backend import Backend, Limits
from guidegen.backends.hf.linear import speed_up_linears
from guidegen.backends.hf.packed import PackedBackend
from guidegen.backends.hf.tokenizer import (
    cannot_load,
    load_tokenizer,
    read_chat_template,
    read_vocabulary,
)
from guidegen.backends.options import LoadOptions
from guidegen.errors import InputError, ModelError

_PACKED_FAMILIES = {"llama", "gpt2"}
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_CPU_CACHE_BYTES = 2 * 2**30


def load_backend(source: str, options: LoadOptions) -> Backend:
    device = _device(options.device)
    dtype = _dtype(options.dtype, device)
    with _no_bars_in_a_pipe():
        tokenizer = load_tokenizer(source)
    try:
        with _no_bars_in_a_pipe():
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                source, dtype=dtype, trust_remote_code=False
            )
        model.to(device)
    except Exception as error:
        raise cannot_load(source, error) from error
    speed_up_linears(model, repack=True)
    return _backend(model, tokenizer, options)


def wrap_model(model: Any, tokenizer: Any, options: LoadOptions) -> Backend:
    twin = _twin(model)
    speed_up_linears(twin, repack=False)
    return _backend(twin, tokenizer, options)


def _twin(model: Any) -> Any:
    """The same weights in modules of our own, so that the caller's model stays as it was."""
    shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    return copy.deepcopy(model, shared).eval()


def _backend(model: Any, tokenizer: Any, options: LoadOptions) -> Backend:
    config = model.config
    if config.model_type not in _PACKED_FAMILIES:
        raise ModelError(f'The "{config.model_type}" family cannot be served exactly.')
    ends = model.generation_config.eos_token_id
    ends = [ends] if isinstance(ends, int) else ends or []
    vocabulary = read_vocabulary(tokenizer, ends, config.vocab_size)
    chat = read_chat_template(tokenizer, options.chat_template)
    return PackedBackend(model, vocabulary, chat, _limits(model, options))


def _limits(model: Any, options: LoadOptions) -> Limits:
    config, on_cpu = model.config, model.device.type == "cpu"
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    token_bytes = 2 * config.num_hidden_layers * heads * width * model.dtype.itemsize
    budget = options.cache_bytes
    if budget is None:
        on_cuda = model.device.type == "cuda"
        budget = torch.cuda.mem_get_info(model.device)[0] // 2 if on_cuda else _CPU_CACHE_BYTES
    return Limits(
        context=options.context_within(config.max_position_embeddings),
        cache_tokens=budget // token_bytes,
        sequences=32 if on_cpu else 128,
        pass_tokens=256 if on_cpu else 2048,
    )


def _device(name: str) -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        return torch.device(next(kind for kind, is_there in present.items() if is_there))
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f'There is no device "{name}". Use auto, cpu, cuda or mps.') from None
    if not present.get(device.type):
        raise ModelError(f'This build of torch finds no "{name}" device. Use device="cpu".')
    return device


def _dtype(name: Any, device: torch.device) -> Any:
    if name == "auto":
        return torch.float32 if device.type == "cpu" else "auto"
    if (dtype := _DTYPES.get(str(name).removeprefix("torch."))) is None:
        raise InputError(f'There is no dtype "{name}". Use auto, {", ".join(_DTYPES)}.')
    return dtype


@contextmanager
def _no_bars_in_a_pipe() -> Iterator[None]:
    logging: Any = transformers.utils.logging
    silence = logging.is_progress_bar_enabled() and not (sys.stderr and sys.stderr.isatty())
    if silence:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        if silence:
            logging.enable_progress_bar()

"""The vocabulary of a caller's tokenizer or Llama, read once however many processors use it."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

from guidegen.backends.hf.tokenizer import read_chat_template, read_vocabulary
from guidegen.backends.llama import builds
from guidegen.backends.llama.tokenizer import Tokenizer
from guidegen.backends.llama.weights import Weights
from guidegen.errors import InputError, ModelError
from guidegen.text.vocabulary import Vocabulary

_of_tokenizers: WeakKeyDictionary[Any, tuple[Hashable, Vocabulary]] = WeakKeyDictionary()
_of_llamas: WeakKeyDictionary[Any, Vocabulary] = WeakKeyDictionary()


def of_tokenizer(tokenizer: Any, ends: list[int], size: int) -> Vocabulary:
    """Return a transformers tokenizer's vocabulary, for a model with `size` logits."""
    if not hasattr(tokenizer, "eos_token_id"):
        raise InputError(f"The second argument must be a tokenizer, not {tokenizer!r:.60}.")
    key = (len(tokenizer), tokenizer.eos_token_id, *ends, size)
    known, vocabulary = _of_tokenizers.get(tokenizer, (None, None))
    if vocabulary is None or known != key:
        markers = read_chat_template(tokenizer).markers
        vocabulary = read_vocabulary(tokenizer, ends, size).with_control(markers)
        _of_tokenizers[tokenizer] = key, vocabulary
    return vocabulary


def of_llama(llama: Any) -> Vocabulary:
    """Return the vocabulary of a `llama_cpp.Llama`, which must be open."""
    packages = (base.__module__.partition(".")[0] for base in type(llama).__mro__)
    name = next((package for package in packages if package in builds.NAMES), None)
    if name is None or not hasattr(llama, "create_completion"):
        raise InputError(
            f"The first argument must be a llama_cpp.Llama, not {llama!r:.60}. "
            "To get that package, run: pip install 'guidegen[llama]'"
        )
    if not llama.model:
        raise ModelError("The Llama is closed. Pass one that is open.")
    if llama not in _of_llamas:
        weights = Weights(builds.named(name), llama.model)
        # A Llama runs this stack's callbacks before it frees its model. It has no public hook.
        llama._stack.callback(weights.close)
        tokenizer = Tokenizer(weights)
        _of_llamas[llama] = tokenizer.vocabulary().with_control(tokenizer.chat().markers)
    return _of_llamas[llama]

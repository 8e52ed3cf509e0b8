"""From a constraint as the caller gave it to its Language, through a bounded cache."""

import pickle
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from guidegen.constraints.grammar.language import compile_grammar, compile_regex
from guidegen.constraints.matcher import Language
from guidegen.constraints.quotes.language import QuoteLanguage
from guidegen.files import read_text
from guidegen.records.calls import Constraint

if TYPE_CHECKING:
    from guidegen.constraints.json_schema import JsonSchema

CACHE_SIZE = 128
_MAX_KEY_BYTES = 8_000_000


@dataclass(slots=True)
class _Slot:
    """Callers with one constraint queue at its lock. A failure is not kept: each gets its own."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    language: Language | None = None


_slots_lock = threading.Lock()


@lru_cache(maxsize=CACHE_SIZE)
def _slot_for(key: Hashable) -> _Slot:
    return _Slot()


def prepare(constraint: Constraint) -> Language:
    """Check and compile a constraint without a model, or raise ConstraintError. Thread-safe."""
    if constraint.kind == "quote":
        return QuoteLanguage(constraint.source)
    language = _shared(constraint)
    if constraint.quoted is None:
        return language
    return cast("JsonSchema", language).quoting(constraint.quoted)


def _shared(constraint: Constraint) -> Language:
    """The part that is the same for every text that is quoted."""
    content = _content(constraint.source)
    if content is None:
        return _compile(constraint)
    with _slots_lock:
        slot = _slot_for((constraint.kind, repr(constraint.whitespace), content))
    with slot.lock:
        if slot.language is None:
            slot.language = _compile(constraint)
        return slot.language


def _compile(constraint: Constraint) -> Language:
    if constraint.kind == "regex":
        return compile_regex(constraint.source)
    if constraint.kind == "grammar":
        return compile_grammar(constraint.source)
    from guidegen.constraints.json_schema import JsonSchema  # It brings in pydantic, which is slow.

    return JsonSchema(constraint.source, constraint.whitespace)


def _content(source: Any) -> Hashable | None:
    """A key that differs whenever two sources may mean different things, if one can be had."""
    if isinstance(source, str):
        return source
    if isinstance(source, Path):
        return source, read_text(source)
    try:
        if isinstance(source, dict):
            return _Snapshot().of(source)
        hash(source)
    except (TypeError, ValueError, RecursionError):
        return None
    # Literal[1, 2] equals Literal[2, 1], and two classes can have one name: both must agree.
    return source, repr(source)


class _Snapshot:
    """Plain data as bytes, with its order and its types."""

    class _Pickler(pickle.Pickler):
        def reducer_override(self, obj: Any) -> Any:
            raise TypeError("Only built-in types are known by their content.")

    def __init__(self) -> None:
        self._data = b""

    def of(self, source: object) -> bytes:
        pickler = self._Pickler(self, protocol=5)
        pickler.fast = True  # No memo, so it does not matter which parts are the same object.
        pickler.dump(source)
        return self._data

    def write(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > _MAX_KEY_BYTES:
            raise ValueError("The source is too large to keep.")

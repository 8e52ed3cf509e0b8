"""What an option's declaration holds, and the functions that check values against it."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any, TypeVar, get_type_hints

from guidegen.errors import InputError, suggest

OptionsT = TypeVar("OptionsT", bound=Mapping[str, Any])


@dataclass(frozen=True, slots=True)
class Check:
    """The values that an option accepts."""

    wording: str
    """The end of the sentence "The option must be ...", for error messages."""
    accepts: Callable[[Any], bool]
    normalize: Callable[[Any], Any] = lambda value: value
    """Converts an accepted value to the one form that the rest of the code reads."""


CHECKED_WHERE_USED = Check("", lambda _: True)
"""For a value that only its user can judge, such as a grammar or a device's name."""


@dataclass(frozen=True, slots=True)
class Option:
    """The part of an option's declaration that its type cannot say."""

    check: Check = CHECKED_WHERE_USED
    default: Any = None
    changes_output: bool = True
    """Whether another value can give other results. If so, a resumed job must keep its value."""


@cache
def declarations(options: type) -> Mapping[str, Option]:
    """Return the `Option` of each key of a TypedDict, including the keys that it inherits."""
    hints = get_type_hints(options, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items()}


def check_names(function: str, names: Iterable[str], known: Collection[str]) -> None:
    """Raise InputError for the first name that `function` does not take, with the nearest one."""
    for name in names:
        if name not in known:
            hint = suggest(name, known) or f" It takes: {', '.join(known)}."
            raise InputError(f'{function}() has no argument "{name}".{hint}')


def check_values(function: str, options: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check and normalise the options given to `function`. None counts as left out.

    Raises:
        InputError: A name is not a key of `options`, or a value fails its check.
    """
    declared = declarations(options)
    check_names(function, given, declared)
    checked = {}
    for name, value in given.items():
        if value is not None:
            check = declared[name].check
            if not check.accepts(value):
                raise InputError(f"{name} must be {check.wording}, not {value!r:.200}.")
            checked[name] = check.normalize(value)
    return checked


def with_defaults(options: type[OptionsT], given: Mapping[str, Any]) -> OptionsT:
    """Return every key of `options`, with its value from `given` or else its default."""
    declared = declarations(options).items()
    return options(**{name: given.get(name, option.default) for name, option in declared})


def whole_number(lowest: int | None = None) -> Check:
    """An integer that is not a bool, and is at least `lowest` if that is given."""

    def accepts(value: Any) -> bool:
        is_whole = isinstance(value, Integral) and not isinstance(value, bool)
        return is_whole and (lowest is None or int(value) >= lowest)

    return Check("a whole number" + ("" if lowest is None else f" from {lowest} up"), accepts, int)


def number(wording: str, is_in_range: Callable[[float], bool]) -> Check:
    """A finite number for which `is_in_range` holds."""
    return Check(
        wording, lambda v: isinstance(v, Real) and math.isfinite(v) and is_in_range(float(v))
    )


def one_of(*words: str) -> Check:
    """One of a few strings."""
    *first, last = (f'"{word}"' for word in words)
    return Check(f"{', '.join(first)} or {last}", lambda value: value in words)


def instance_of(wording: str, *types: type) -> Check:
    """An instance of one of `types`."""
    return Check(wording, lambda value: isinstance(value, types))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)


FLAG = instance_of("true or false", bool)
TEXT = instance_of("a string", str)
TEXTS = Check(
    "a string or a list of strings",
    lambda value: all(isinstance(text, str) for text in _as_tuple(value)),
    _as_tuple,
)
SECONDS = number("a number of seconds above 0", lambda value: value > 0)

"""Checking the arguments of calls and runs, and making a Call of them."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum
from numbers import Integral, Real
from typing import Any

from guidegen.errors import ConstraintError, InputError, suggest
from guidegen.records.calls import Call, Constraint, Sampling
from guidegen.text.stops import compile_stops

Rule = tuple[Callable[[Any], bool], str]


def _whole(lowest: int) -> Rule:
    def check(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= lowest

    return check, f"a whole number from {lowest} up"


def _number(check: Callable[[float], bool], wording: str) -> Rule:
    return lambda v: isinstance(v, Real) and math.isfinite(v) and check(float(v)), wording


def _is_texts(value: Any) -> bool:
    return all(isinstance(text, str) for text in _as_tuple(value))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)


_ANY: Rule = (lambda _: True, "")
_FLAG: Rule = (lambda value: isinstance(value, bool), "true or false")
_TEXT: Rule = (lambda value: isinstance(value, str), "a string")
_TEXTS: Rule = (_is_texts, "a string or a list of strings")

_RULES: dict[str, Rule] = {
    "name": _TEXT,
    "options": _ANY,
    "regex": _ANY,
    "schema": _ANY,
    "grammar": _ANY,
    "whitespace": _ANY,
    "source": _TEXT,
    "stop": _TEXTS,
    "stop_regex": _TEXTS,
    "followed_by": _TEXTS,
    "max_tokens": _whole(1),
    "min_tokens": _whole(0),
    "on_limit": (lambda value: value in ("close", "error"), '"close" or "error"'),
    "think": _whole(0),
    "n": _whole(1),
    "temperature": _number(lambda value: value >= 0, "a number from 0 up"),
    "top_p": _number(lambda value: 0 <= value <= 1, "a number from 0 to 1"),
    "top_k": _whole(0),
    "min_p": _number(lambda value: 0 <= value <= 1, "a number from 0 to 1"),
    "repetition_penalty": _number(lambda value: value > 0, "a number above 0"),
    "seed": (lambda value: isinstance(value, Integral), "a whole number"),
    "logprobs": _whole(0),
    "token_healing": _FLAG,
    "probabilities": _FLAG,
    "hidden": _FLAG,
    "list_append": _FLAG,
    "min": _whole(0),
    "max": _whole(0),
    "join": _TEXT,
    "timeout": _number(lambda value: value > 0, "a number of seconds above 0"),
    "on_progress": (callable, "a function of (done, total)"),
    "chat_arguments": (lambda value: isinstance(value, Mapping), "a dict"),
    "draft": _FLAG,
}

_CONSTRAINTS = ("regex", "schema", "grammar")
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_STOPS = ("stop", "stop_regex")
_SHARED = ("think", "seed", "logprobs", "token_healing")
_LENGTHS = ("max_tokens", "min_tokens", "on_limit", "n")
_FOR_GEN = ("whitespace", *_STOPS, *_LENGTHS, *_SAMPLING)
_CAPTURE = ("name", "hidden", "list_append")

RUN_ONLY = ("timeout", "on_progress", "chat_arguments", "draft")
ARGUMENTS: dict[str, tuple[str, ...]] = {
    "gen": (*_CAPTURE, *_CONSTRAINTS, "source", "followed_by", *_FOR_GEN, *_SHARED),
    "quote": (*_CAPTURE, "source", "followed_by", "max_tokens", "on_limit", *_SAMPLING, *_SHARED),
    "select": (*_CAPTURE, "options", "probabilities", "temperature", *_SHARED),
    "geneach": ("name", "min", "max", "join", "followed_by"),
    "run": (*RUN_ONLY, "probabilities", *_FOR_GEN, *_SHARED),
}


def check_names(function: str, names: Iterable[str], known: Collection[str] = ()) -> None:
    known = known or ARGUMENTS[function]
    for name in names:
        if name not in known:
            hint = suggest(name, known) or f" It takes: {', '.join(known)}."
            raise InputError(f'{function}() has no argument "{name}".{hint}')


def checked(function: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that are not None, once each is known to be right."""
    check_names(function, arguments)
    given = {name: value for name, value in arguments.items() if value is not None}
    for name, value in given.items():
        is_right, wording = _RULES[name]
        if not is_right(value):
            raise InputError(f"{name} must be {wording}, not {value!r:.200}.")
    checked_text(given.get("source", ""))
    for name in (*_STOPS, "followed_by"):
        if name in given:
            given[name] = _as_tuple(given[name])
    compile_stops(given.get("stop", ()), given.get("stop_regex", ()))
    constraints = [name for name in _CONSTRAINTS if name in given]
    if len(constraints) > 1:
        raise ConstraintError(f"gen() takes one constraint, not {' and '.join(constraints)}.")
    if constraints and any(given.get(name) for name in _STOPS):
        raise ConstraintError(
            f"stop and stop_regex could cut the text short of its {constraints[0]}. Leave them "
            "out: the constraint ends the text, and followed_by says what may come after it."
        )
    for least, most in (("min_tokens", "max_tokens"), ("min", "max")):
        if given.get(least, 0) > given.get(most, math.inf):
            raise InputError(f"{least}={given[least]} is more than {most}={given[most]}.")
    return given


def constraint_of(arguments: Mapping[str, Any]) -> Constraint | None:
    for kind in ("regex", "grammar"):
        if kind in arguments:
            return Constraint(kind, arguments[kind])
    if "schema" in arguments:
        whitespace, source = arguments.get("whitespace"), arguments.get("source")
        return Constraint("schema", arguments["schema"], whitespace, source)
    return Constraint("quote", arguments["source"]) if "source" in arguments else None


def options_by_text(options: Any) -> dict[str, Any]:
    """Each option by the text that the model writes for it."""
    if isinstance(options, str | bytes) or not isinstance(options, Iterable):
        raise ConstraintError(f"select() needs a list of options, not {options!r}.")
    by_text: dict[str, Any] = {}
    for option in options:
        plain = option.value if isinstance(option, Enum) else option
        if not isinstance(plain, str | Real):
            raise ConstraintError(f"An option must be a string, number or enum, not {option!r}.")
        by_text.setdefault(checked_text(str(plain)), option)
    if not by_text:
        raise ConstraintError("select() has no options. Give it at least one.")
    return by_text


def checked_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"The text {text[max(error.start - 20, 0) : error.end]!r} ends in half of a surrogate "
            "pair, which is no character. Decode its source with the right encoding."
        ) from None
    return text


def make_call(
    function: str, given: Mapping[str, Any], defaults: Mapping[str, Any], **rest: Any
) -> Call:
    """Join a call's checked arguments with those of its run's settings that apply to it."""
    is_constrained = any(name in given for name in _CONSTRAINTS)
    applies = set(ARGUMENTS[function]).difference(_STOPS if is_constrained else ())
    arguments = {name: value for name, value in defaults.items() if name in applies} | dict(given)
    plain = ("name", "probabilities", "followed_by", "think", "logprobs", "token_healing")
    return Call(
        constraint=constraint_of(arguments),
        sampling=Sampling(**{name: arguments[name] for name in _SAMPLING if name in arguments}),
        chat_arguments=dict(defaults.get("chat_arguments", {})),
        draft=defaults.get("draft", True),
        **{name: arguments[name] for name in (*plain, *_STOPS, *_LENGTHS) if name in arguments},
        **rest,
    )

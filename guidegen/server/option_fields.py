"""Request fields made from the declarations of call options, and options as JSON carries them.

An option that is added to `gen` or `select` in `records/options/calls.py` becomes a field of chat
and completion requests, with its declared type, default and check.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import BeforeValidator, FailFast, ValidationInfo, create_model, field_validator

from guidegen.records.options.calls import CaptureOptions, GenOptions, RunControls, SelectOptions
from guidegen.records.options.declaration import declarations
from guidegen.server.bodies import RequestObject


class DeclaredOptions(GenOptions, SelectOptions, RunControls, total=False):
    """Every option that a request's fields are picked from."""


CALL_OPTIONS = frozenset(
    {*declarations(GenOptions), *declarations(SelectOptions)}
    - {*declarations(CaptureOptions)}  # A request has no captures.
    - {"logprobs"}  # Chat and completions each have their own form of it.
)
"""The fields that are passed on to the model call under the same name."""

_FIELDS = [name for name in declarations(DeclaredOptions) if name in {*CALL_OPTIONS, "draft"}]
_TYPES = get_type_hints(DeclaredOptions)
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


Texts = Annotated[list[str], FailFast(), BeforeValidator(as_list)]
"""One string, or a list of them."""


def json_field(declared_type: Any, default: Any) -> tuple[Any, Any]:
    """Return the pydantic type and the default of the request field for an option.

    Where JSON has no one type for the option, the field takes any value, and the option's own check
    judges it. An empty list or dict equals the default, so it counts as left out.
    """
    kinds = [
        kind
        for kind in _members(declared_type)
        if (get_origin(kind) or kind) not in (NoneType, Path, re.Pattern)  # JSON has none of these.
    ]
    if any(map(_is_mapping, kinds)):
        return dict[Any, Any], dict(default or {})
    if kinds == [str, Collection[str]]:
        return Texts, list(default or ())
    return kinds[0] if len(kinds) == 1 else Any, default


def from_json(declared_type: Any, value: Any) -> Any:
    """Restore the integer keys of a dict-valued option, such as token ids, which JSON made text."""
    if isinstance(value, dict) and any(
        _is_mapping(kind) and int in _members(get_args(kind)[0]) for kind in _members(declared_type)
    ):
        return {int(key) if _INTEGER.fullmatch(key) else key: item for key, item in value.items()}
    return value


def options_from_json(options: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `from_json` to each declared option among `options`."""
    return {name: from_json(_TYPES.get(name), value) for name, value in options.items()}


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _is_mapping(kind: Any) -> bool:
    return get_origin(kind) in (Mapping, dict)


class _CheckedOptions(RequestObject):
    @field_validator(*_FIELDS, check_fields=False)
    @classmethod
    def _passes_its_check(cls, value: Any, info: ValidationInfo) -> Any:
        """Apply the option's declared check. This also holds where a subclass restates a field."""
        name = str(info.field_name)
        check, value = declarations(DeclaredOptions)[name].check, from_json(_TYPES[name], value)
        if not check.accepts(value):
            raise ValueError(f"Input should be {check.wording}")
        return value

    @property
    def options(self) -> DeclaredOptions:
        """The value of each option field, or its default, in a form that a type checker knows."""
        return cast(DeclaredOptions, {name: getattr(self, name) for name in _FIELDS})


if TYPE_CHECKING:  # A type checker cannot use a class that is made at run time as a base.
    OptionFields = _CheckedOptions
else:
    OptionFields = create_model(
        "OptionFields",
        __base__=_CheckedOptions,
        __doc__="A request with one field for each option of a call, and for `draft`.",
        **{
            name: json_field(_TYPES[name], declarations(DeclaredOptions)[name].default)
            for name in _FIELDS
        },
    )

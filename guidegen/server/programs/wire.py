"""The messages between the server and a child: a length, then JSON. None is ever run as code."""

import json
import struct
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

from jinja2 import Undefined

from guidegen import errors
from guidegen.errors import GuidegenError, TemplateError
from guidegen.programs.arguments import checked_text

HEADER = struct.Struct("!I")

_ERRORS = {
    name: kind
    for name, kind in vars(errors).items()
    if isinstance(kind, type) and issubclass(kind, GuidegenError)
}
_LONGEST_ERROR = 2000  # characters


def encode(value: Any) -> bytes:
    """Return `value` as JSON. A value that is not JSON data raises TemplateError."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_to_json_data)
    return checked_text(text).encode()


def framed(body: bytes) -> bytes:
    """Return `body` with its length before it."""
    return HEADER.pack(len(body)) + body


def read(source: BinaryIO) -> Any:
    """Read one message in the child, which trusts the server. Exit if the server has gone."""
    header = source.read(HEADER.size)
    if len(header) < HEADER.size:
        raise SystemExit
    return json.loads(source.read(*HEADER.unpack(header)))


def error_as_data(error: GuidegenError) -> list[str | None]:
    """Return an error as `[class name, message, place]`, for `error_from`."""
    kind = next(kind for kind in type(error).__mro__ if kind in _ERRORS.values())
    message = Exception.__str__(error)[:_LONGEST_ERROR].encode(errors="backslashreplace")
    return [kind.__name__, message.decode(), error.place]


def error_from(data: Any) -> GuidegenError:
    """Rebuild the error that a child reported. It can only be of a class in `guidegen.errors`."""
    match data:
        case [str(kind), str(message), str() | None as place] if kind in _ERRORS:
            return _ERRORS[kind](message[:_LONGEST_ERROR]).at(place and place[:_LONGEST_ERROR])
    return protocol_error()


def protocol_error() -> TemplateError:
    """Return the error for a message from a child that is malformed or out of place."""
    return TemplateError("The template's process sent something that makes no sense.")


def _to_json_data(value: Any) -> Any:
    if isinstance(value, Undefined):
        str(value)  # This raises Jinja's error, which names the undefined variable.
    if isinstance(value, Iterable) and not isinstance(value, type | bytes):
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise TemplateError(
        f"On a server, a call's arguments must be JSON data, and {value!r:.60} is not."
    )

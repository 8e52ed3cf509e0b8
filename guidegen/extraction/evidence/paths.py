"""The paths that name a value's fields, such as `people[].address`. The whole value's is empty."""

from urllib.parse import unquote

_ESCAPES = str.maketrans({"%": "%25", ".": "%2E", "[": "%5B"})
_EMPTY_KEY = "%"


def escaped(key: str) -> str:
    """Return a key as a path spells it, so that one such as "No." or "a[]" stays one step."""
    return key.translate(_ESCAPES) or _EMPTY_KEY


def key_path(path: str, key: str) -> str:
    """Return the path of an object's member."""
    return f"{path}.{escaped(key)}" if path else escaped(key)


def parent_and_key(path: str) -> tuple[str, str]:
    """Return the path of a member's object, and its key there."""
    parent, _, key = path.rpartition(".")
    return parent, "" if key == _EMPTY_KEY else unquote(key)


def is_in_list(path: str) -> bool:
    """Return whether a field is a list's item, or lies within one."""
    return "[]" in path

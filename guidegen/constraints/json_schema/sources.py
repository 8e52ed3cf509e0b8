"""From what a caller passes as `schema=` to a JSON Schema document."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from guidegen.constraints.json_schema.closed import close_objects
from guidegen.files import read_text


def is_python_type(source: Any) -> bool:
    return not isinstance(source, dict | bool | str | Path)


def schema_document(source: Any) -> dict[str, Any] | bool:
    """The JSON Schema for a dict, a boolean, JSON text, a path or a Python type."""
    if is_python_type(source):
        return close_objects(TypeAdapter(source).json_schema())
    text = read_text(source) if isinstance(source, Path) else source
    document: dict[str, Any] | bool = json.loads(text) if isinstance(text, str) else text
    return document

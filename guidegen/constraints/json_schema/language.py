"""A checked JSON Schema, which serves any model and any thread."""

import json
from typing import Any

import jsonschema_rs
import pydantic_core
from pydantic import TypeAdapter

from guidegen.constraints.json_schema.sources import is_python_type, schema_document
from guidegen.constraints.masks import GrammarMatcher
from guidegen.constraints.matcher import Matcher
from guidegen.errors import ConstraintError
from guidegen.text.vocabulary import Vocabulary

_CLOSERS = b'"}],:0ntf[{ ' + bytes(range(33, 256))


class _JsonMatcher(GrammarMatcher):
    def closing(self) -> bytes | None:
        ahead, text = self.copy(), b""
        while not ahead.can_end():
            byte = next((bytes([b]) for b in _CLOSERS if ahead.consume(bytes([b]))), None)
            if byte is None or len(text) > 4096:
                return None
            text += byte
        return text


class JsonSchema:
    def __init__(self, source: Any, whitespace: str | int | None = None) -> None:
        document = schema_document(source)
        self._adapter = TypeAdapter(source) if is_python_type(source) else None
        self._validator = jsonschema_rs.validator_for(document, offline=True)
        space = "" if whitespace == "compact" else " "
        spacing = {
            "whitespace_flexible": False,
            "item_separator": "," + space,
            "key_separator": ":" + space,
        }
        schema = document if isinstance(document, dict) else {"allOf": [document]}
        self._lark = "start: %json " + json.dumps(schema | {"x-guidance": spacing})
        GrammarMatcher(self._lark)

    def matcher(self, vocabulary: Vocabulary) -> Matcher:
        return _JsonMatcher(self._lark, vocabulary)

    def value(self, text: str) -> Any:
        value = json.loads(text)
        if not self._validator.is_valid(value):
            raise ConstraintError(f"The output does not meet the schema: {text}")
        return self._adapter.validate_json(text) if self._adapter else value

    def partial(self, text: str) -> Any:
        try:
            return pydantic_core.from_json(text, allow_partial="trailing-strings")
        except ValueError:
            return None

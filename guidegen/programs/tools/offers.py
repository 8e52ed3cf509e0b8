"""The tools that a model may call in one answer, and the schemas of their arguments."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from guidegen.constraints import close_objects, prepare
from guidegen.errors import InputError
from guidegen.records.calls import Constraint

# The keywords that say nothing about which keys an object has.
_SILENT_ON_KEYS = {"type", "title", "description", "$schema"}


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that a model may call. Make one with `define_tool`."""

    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of the arguments as it was given. The model is shown this one."""
    closed_schema: Any
    """The same schema, but refusing the keys that it does not list. It constrains the call."""

    def listing(self) -> dict[str, Any]:
        """Return the tool as an entry of a chat template's `tools` variable."""
        keys = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": keys}


def define_tool(
    name: str, description: str | None = None, parameters: dict[str, Any] | None = None
) -> Tool:
    """Return a Tool whose arguments follow the JSON Schema `parameters`. Without one, it has none.

    This compiles the schema, which can be slow, so keep it off an event loop's thread.

    Raises:
        InputError: The schema's type is not "object".
        ConstraintError: The schema is invalid, or no value meets it.
    """
    parameters = parameters or {"type": "object", "properties": {}}
    return Tool(name, description or "", parameters, _closed_schema(parameters))


def _closed_schema(parameters: dict[str, Any]) -> Any:
    """Forbid unlisted keys, since a function fails on an argument that it does not take."""
    schema = {"type": "object", **parameters}
    if schema["type"] != "object":
        raise InputError('The type of a tool\'s arguments must be "object".')
    stated = {key for key, value in schema.items() if value not in ({}, [])}
    if "properties" in schema and stated <= _SILENT_ON_KEYS:  # a function without arguments
        schema.setdefault("additionalProperties", False)
    closed = close_objects(schema)
    prepare(Constraint("schema", closed))
    return closed


@dataclass(frozen=True, slots=True)
class ToolOffer:
    """The tools that one answer may call, and how many calls it may make.

    Raises:
        InputError: There are no tools, or two have the same name.
    """

    tools: tuple[Tool, ...]
    must_call: bool = False
    """Whether the answer has to start with a call. Otherwise the model decides."""
    max_calls: int = 1

    def __post_init__(self) -> None:
        if not self.tools:
            raise InputError("The list of tools is empty. Give it at least one.")
        [(name, count)] = Counter(tool.name for tool in self.tools).most_common(1)
        if count > 1:
            raise InputError(f'Two tools are named "{name}". Rename one.')

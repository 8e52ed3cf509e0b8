"""A request's `tools` and `tool_choice`, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, model_validator

from guidegen.constraints import close_objects, prepare
from guidegen.errors import ConstraintError, suggest
from guidegen.records.calls import Constraint
from guidegen.server import limits
from guidegen.server.errors import ApiError, as_api_error
from guidegen.server.service import RequestObject

_SILENT_ON_KEYS = {"type", "title", "description", "$schema"}


class Function(RequestObject):
    name: str = Field(pattern=r"^[\w.:/-]{1,128}$")
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(RequestObject):
    type: Literal["function"]
    function: Function

    def listing(self) -> dict[str, Any]:
        """The tool as chat templates expect it, which is with every key."""
        function = self.function
        parameters = function.parameters or {"type": "object", "properties": {}}
        keys = {"description": function.description or "", "parameters": parameters}
        return {"type": "function", "function": {"name": function.name, **keys}}


class ToolChoice(RequestObject):
    """All of OpenAI's forms as one. Without `names`, any tool may be called."""

    mode: Literal["none", "auto", "required", "named"]
    names: list[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_any_form(cls, choice: Any) -> Any:
        match choice:
            case "none" | "auto" | "required":
                return {"mode": choice}
            case {"type": "function", "function": {"name": str(name)}}:
                return {"mode": "named", "names": [name]}
            case {
                "allowed_tools": {"mode": "auto" | "required" as mode, "tools": [_, *_] as tools}
            }:
                return {"mode": mode, "names": [_name_of(tool) for tool in tools]}
        raise ValueError(
            'It must be "none", "auto", "required", {"type": "function", "function": '
            '{"name": ...}} or of the type "allowed_tools"'
        )


def _name_of(tool: Any) -> str:
    match tool:
        case {"function": {"name": str(name)}}:
            return name
    raise ValueError('An allowed tool must be {"type": "function", "function": {"name": ...}}')


@dataclass(frozen=True, slots=True)
class ToolOffer:
    listings: list[dict[str, Any]]
    """Of the tools that may be called."""
    schemas: dict[str, Any]
    """Of their arguments, by name."""
    must_call: bool
    most_calls: int


def offer_of(tools: Sequence[Tool], choice: ToolChoice, in_parallel: bool) -> ToolOffer | None:
    """None if no tool may be called."""
    numbers: dict[str, int] = {}
    for number, tool in enumerate(tools):
        if numbers.setdefault(name := tool.function.name, number) != number:
            param = f"tools[{number}].function.name"
            raise ApiError(f'Two tools are named "{name}". Rename one.', param=param)
    must_call = choice.mode in ("required", "named")
    if must_call and not tools:
        raise ApiError("tool_choice asks for a call, but there are no tools.", param="tool_choice")
    for name in choice.names or ():
        if name not in numbers:
            message = f'tool_choice names "{name:.128}", which is not in tools.'
            raise ApiError(message + suggest(name[:128], numbers), param="tool_choice")
    if choice.mode == "none" or not tools:
        return None
    allowed = {name: numbers[name] for name in choice.names or numbers}
    return ToolOffer(
        [tools[number].listing() for number in allowed.values()],
        {name: _schema(tools[number].function, number) for name, number in allowed.items()},
        must_call,
        limits.TOOL_CALLS if in_parallel and choice.mode != "named" else 1,
    )


def _schema(function: Function, number: int) -> Any:
    """A function fails on an argument that it does not have, so its objects are closed."""
    param = f"tools[{number}].function.parameters"
    schema = {"type": "object", **(function.parameters or {"properties": {}})}
    if schema["type"] != "object":
        raise ApiError(f'{param}: The type of a tool\'s arguments must be "object".', param=param)
    said = {key for key, value in schema.items() if value not in ({}, [])}
    if "properties" in schema and said <= _SILENT_ON_KEYS:
        schema.setdefault("additionalProperties", False)
    try:
        closed = close_objects(schema)
        prepare(Constraint("schema", closed))
    except ConstraintError as error:
        raise as_api_error(error.inside(param), param) from error
    return closed

"""Telling the model of its tools, its earlier calls and their results."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pydantic_core

from guidegen.programs.tools.offers import ToolOffer
from guidegen.programs.tools.syntax import CallSyntax, call_id
from guidegen.server.api.messages import MessageToolCall, RequestMessage

Plain = dict[str, Any]

_INSTRUCTIONS = """\
You can call these tools:
{tools}

To call a tool, answer only with {example}
Call a tool only if it fits the request. Otherwise, answer in plain words."""

_TOOLS_SHOWN = 4
_FIRST_SENTENCE = re.compile(r"\s*(\S[^\n]{0,199}?)(?:[.!?](?:\s|$)|\n|$)")


def add_tools_to_chat(
    messages: Sequence[RequestMessage], offer: ToolOffer | None, syntax: CallSyntax
) -> tuple[list[Plain], dict[str, Any]]:
    """The messages and the variables for the chat template."""
    if syntax.is_native:
        return _for_template(messages, syntax), {"tools": offer.listings} if offer else {}
    told = _with_results_as_text(messages)
    if not offer:
        return told, {}
    system = told.pop(0)["content"] if told and told[0]["role"] == "system" else ""
    functions = [listing["function"] for listing in offer.listings]
    instructions = _INSTRUCTIONS.format(
        tools="\n".join(json.dumps(function, ensure_ascii=False) for function in functions),
        example=_call("...", "{...}", syntax),
    )
    # A small model calls no tool unless it has seen that done. Once it has a result, the same
    # examples would make it call again.
    examples = [] if messages[-1].role == "tool" else _examples(functions[:_TOOLS_SHOWN], syntax)
    return [_turn("system", f"{system}\n\n{instructions}".lstrip()), *examples, *told], {}


def _for_template(messages: Sequence[RequestMessage], syntax: CallSyntax) -> list[Plain]:
    told, calls, numbers = [], dict[str | None, Plain](), itertools.count()
    for message in messages:
        plain = message.plain()
        for call in message.tool_calls or ():
            arguments = call.function.arguments if syntax.takes_text else _parsed(call)
            function = {"name": call.function.name, "arguments": arguments}
            calls[call.id] = {
                "id": call_id(next(numbers)),
                "type": "function",
                "function": function,
            }
            plain.setdefault("tool_calls", []).append(calls[call.id])
        if message.role == "tool" and (answered := calls.get(message.tool_call_id)):
            plain |= {"tool_call_id": answered["id"], "name": answered["function"]["name"]}
        told.append(plain)
    return told


def _parsed(call: MessageToolCall) -> Any:
    """Chat templates take a dict. The parser refuses deep nesting and lone surrogates."""
    with suppress(ValueError):
        return pydantic_core.from_json(call.function.arguments or "{}")
    return call.function.arguments


def _with_results_as_text(messages: Sequence[RequestMessage]) -> list[Plain]:
    """Each call is told with its result, in the user's turn: a small model repeats what it said."""
    told: list[Plain] = []
    calls: dict[str | None, str] = {}
    is_open = False  # whether the last turn may go on, since many templates want roles to alternate
    for message in messages:
        plain = message.plain()
        for call in message.tool_calls or ():
            calls[call.id] = f"{call.function.name} for {call.function.arguments}"
        if message.role == "tool":
            source = calls.get(message.tool_call_id) or plain.get("name", "a tool")
            plain = _turn("user", f"The result of {source}: {message.content}")
        is_of_tools = message.role == "tool" or bool(message.tool_calls)
        if (is_open or is_of_tools) and told and told[-1]["role"] == plain["role"]:
            told[-1]["content"] += f"\n\n{plain['content']}"
        elif plain["content"] or not message.tool_calls:
            told.append(plain)
        is_open = is_of_tools
    if messages[-1].role == "tool":
        told[-1]["content"] += "\n\nWhat is the answer?"
    return told


def _examples(functions: list[Plain], syntax: CallSyntax) -> Iterator[Plain]:
    yield _turn("user", "Who painted the Mona Lisa?")
    yield _turn("assistant", "Da Vinci painted it.")
    for function in functions:
        sentence = _FIRST_SENTENCE.match(function["description"])
        task = sentence[1] if sentence else function["name"].replace("_", " ")
        call = _call(function["name"], _stand_in(function), syntax)
        for request in (f"Can you {task[0].lower()}{task[1:]}?", f"{task}."):
            yield _turn("user", request)
            yield _turn("assistant", call)


def _stand_in(function: Plain) -> str:
    """Arguments that show the keys, and have no value that a model could copy."""
    members = [
        json.dumps(key, ensure_ascii=False) + (': "..."' if _is_string(part) else ": ...")
        for key, part in function["parameters"].get("properties", {}).items()
    ]
    return f"{{{', '.join(members)}}}"


def _is_string(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "string"


def _call(name: str, arguments: str, syntax: CallSyntax) -> str:
    return syntax.opener + name + syntax.middle + arguments + syntax.closer


def _turn(role: str, content: str) -> Plain:
    return {"role": role, "content": content}

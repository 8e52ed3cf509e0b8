"""Telling the model of its tools, its earlier calls and their results."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from guidegen.server.api.messages import Message, ToolCall
from guidegen.server.tools.offers import Offer
from guidegen.server.tools.syntax import Syntax, call_id

Plain = dict[str, Any]

_INSTRUCTIONS = """\
You can call these tools:
{tools}

To call a tool, answer only with {example}
Call a tool whenever one fits the request. Once you have its result, answer in plain words."""


def tell_of_tools(
    messages: Sequence[Message], offer: Offer | None, syntax: Syntax
) -> tuple[list[Plain], dict[str, Any]]:
    """The messages and the variables for the chat template."""
    if syntax.is_native:
        return _for_template(messages, syntax), {"tools": offer.listings} if offer else {}
    told = _as_text(messages, syntax)
    if offer:
        if told[0]["role"] != "system":
            told.insert(0, {"role": "system", "content": ""})
        told[0]["content"] = f"{told[0]['content']}\n\n{_instructions(offer, syntax)}".lstrip()
    return told, {}


def _for_template(messages: Sequence[Message], syntax: Syntax) -> list[Plain]:
    told, calls = [], dict[str | None, Plain]()
    for message in messages:
        plain = message.plain()
        for call in message.tool_calls or ():
            arguments = call.function.arguments if syntax.takes_text else _parsed(call)
            function = {"name": call.function.name, "arguments": arguments}
            calls[call.id] = {"id": call_id(len(calls)), "type": "function", "function": function}
            plain.setdefault("tool_calls", []).append(calls[call.id])
        if message.role == "tool" and (answered := calls.get(message.tool_call_id)):
            plain |= {"tool_call_id": answered["id"], "name": answered["function"]["name"]}
        told.append(plain)
    return told


def _parsed(call: ToolCall) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(call.function.arguments or "{}")
    return call.function.arguments


def _as_text(messages: Sequence[Message], syntax: Syntax) -> list[Plain]:
    told: list[Plain] = []
    for number, message in enumerate(messages):
        plain = message.plain()
        calls = [
            _call(c.function.name, c.function.arguments, syntax) for c in message.tool_calls or ()
        ]
        plain["content"] = "\n".join(filter(None, [plain["content"], *calls]))
        if message.role == "tool":
            plain = {"role": "user", "content": f"<tool_response>{message.content}</tool_response>"}
        # Many templates insist that the roles take turns.
        if number and messages[number - 1].role == "tool" and plain["role"] == "user":
            told[-1]["content"] += "\n" + plain["content"]
        else:
            told.append(plain)
    return told


def _instructions(offer: Offer, syntax: Syntax) -> str:
    tools = [json.dumps(listing["function"], ensure_ascii=False) for listing in offer.listings]
    return _INSTRUCTIONS.format(tools="\n".join(tools), example=_call("...", "{...}", syntax))


def _call(name: str, arguments: str, syntax: Syntax) -> str:
    return syntax.opener + name + syntax.middle + arguments + syntax.closer

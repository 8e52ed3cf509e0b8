"""The one-call programs behind `lm.generate` and `lm.select`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from guidegen.errors import InputError
from guidegen.programs.messages import read_messages
from guidegen.programs.program import Program
from guidegen.programs.transcript import Transcript

PlainPrompt = str | Iterable[Mapping[str, Any]]
"""Text for the model to continue, or chat messages for it to answer."""


def one_call(prompt: PlainPrompt, call: Callable[[Transcript], Awaitable[Any]]) -> Program:
    """Return a program that makes `call` after plain text, or as the reply to chat messages.

    If the last message is the assistant's own, the model goes on with it.
    """
    messages = [] if isinstance(prompt, str) else read_messages(prompt)
    if not messages and not isinstance(prompt, str):
        raise InputError("The list of messages is empty. Give it at least one.")
    if messages and messages[-1][0] != "assistant":
        messages.append(("assistant", "", {}))

    async def shortcut(p: Transcript) -> None:
        if not messages:
            p.write(prompt)
            await call(p)
        for number, (role, content, extras) in enumerate(messages, start=1):
            with p.role(role, **extras):
                p.write(content)
                if number == len(messages):
                    await call(p)

    return Program(shortcut)

"""For a program that makes one answer of several calls, as an extractor does with a long text."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from guidegen.programs.arguments import checked
from guidegen.programs.fields import located
from guidegen.programs.run import Relay
from guidegen.programs.transcript import Transcript
from guidegen.records.outputs import Generation, Usage


async def prompt_tokens(p: Transcript) -> int:
    """The length of the prompt that a call would have here."""
    return await p._run.engine.measure(p._call("gen", {}))


def output_tokens(p: Transcript, arguments: Mapping[str, Any]) -> int | None:
    """The most that a `gen` may write, thinking included, if it or its run sets a limit."""
    call = p._call("gen", checked("gen", arguments))
    return call.max_tokens and call.max_tokens + (call.think or 0)


async def gen_apart(p: Transcript, arguments: Mapping[str, Any]) -> Generation:
    """A `gen` that is neither written nor captured, and is no part of the Result."""
    call = p._call("gen", checked("gen", arguments))
    reply = await p._ask(call)
    return Generation(None, [located(c, call.constraint) for c in reply.choices], reply.usage)


def adopt(p: Transcript, generation: Generation, arguments: Mapping[str, Any]) -> None:
    """Write, stream and capture `generation` as if a `gen` with these arguments had made it."""
    given = checked("gen", arguments)
    call = p._call("gen", given)
    if p._is_visible and not given.get("hidden"):
        relay = Relay(p._run, call, p._turns.role, lambda choice: choice)
        for choice in generation.choices:
            # Its work is in the run's usage already.
            relay(replace(choice, fields={}), Usage())
    p._record(call.sampling_key[1:], generation, given)

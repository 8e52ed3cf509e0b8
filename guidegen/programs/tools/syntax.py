"""How a model spells a tool call, learnt by having its chat template write some."""

import json
import re
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

from guidegen.engine.local.engine import LocalEngine
from guidegen.errors import TemplateError
from guidegen.model import Model
from guidegen.text.chat import MARKER, ChatTemplate

_PIECE = re.compile(rf"(?s){MARKER.pattern}|\w+|.")
_GAP = r"\s{0,16}"

_ARGUMENTS = {"probe_key": "probe value"}
_ARGUMENTS_WRITTEN = re.compile(r'\{\s*"probe_key":\s*"probe value"\s*\}')
_KEY = {"type": "string", "description": "A key."}
_PARAMETERS = {"type": "object", "properties": {"probe_key": _KEY}, "required": ["probe_key"]}
_FUNCTION = {"name": "probe_listed", "description": "A tool.", "parameters": _PARAMETERS}
_RESULT = {
    "role": "tool",
    "content": "probe_result",
    "tool_call_id": "call00000",
    "name": "probe_one",
}


@dataclass(frozen=True, slots=True)
class CallSyntax:
    """Calls read `opener NAME middle ARGUMENTS closer again NAME middle ARGUMENTS ...`."""

    opener: str
    middle: str
    closer: str
    again: str | None
    """None if a turn has one call at most."""
    is_native: bool = True
    """Whether the chat template lists the tools, and writes earlier calls and their results."""
    takes_text: bool = False
    """Whether it wants the arguments of those calls as JSON text, and not as a dict."""

    @property
    def trigger(self) -> str:
        """A regex for the start of a call. One without a marker counts only at the answer's start.

        Models such as Llama 3 put a marker there that their template does not write.
        """
        if MARKER.match(self.opener.lstrip()):
            return start_pattern(self.opener)
        return rf"\A(?:{_GAP}<[^<>\s]{{2,40}}>)?{sign_of(self.opener)}"


def start_pattern(text: str) -> str:
    """A regex for `text` in any spacing, as far as its first marker."""
    pattern = ""
    for piece in _PIECE.findall(text):
        pattern += "" if piece.isspace() else _GAP + re.escape(piece)
        if MARKER.fullmatch(piece):
            break
    return pattern


FALLBACK_SYNTAX = CallSyntax(
    '<tool_call>{"name": "',
    '", "arguments": ',
    "}</tool_call>",
    '\n<tool_call>{"name": "',
    is_native=False,
)
"""For a model whose template knows no tools, or writes their arguments as something but JSON."""

_learnt: WeakKeyDictionary[Model, CallSyntax] = WeakKeyDictionary()


def syntax_of(model: Model) -> CallSyntax:
    if model not in _learnt:
        engine = model._engine
        _learnt[model] = (
            learn_syntax(engine.prompts.chat)
            if isinstance(engine, LocalEngine)
            else FALLBACK_SYNTAX
        )
    return _learnt[model]


def learn_syntax(chat: ChatTemplate) -> CallSyntax:
    takes_text = not _render(chat, _calling(False, "probe_one"))
    plain = _render(chat, {"role": "assistant", "content": "probe_text"})
    one = _render(chat, _calling(takes_text, "probe_one"))
    two = _render(chat, _calling(takes_text, "probe_one", "probe_two"))
    answered = _render(chat, _calling(takes_text, "probe_one"), _RESULT)

    before, _, after = one.rpartition("probe_one")
    opener = before.removeprefix(_shared_start(plain.partition("probe_text")[0], before))
    written = _ARGUMENTS_WRITTEN.search(after)
    is_whole = "probe_listed" in before and "probe_result" in answered
    if not (is_whole and written and opener.strip()) or "probe_one" in opener:
        return FALLBACK_SYNTAX
    middle, end = after[: written.start()], after[written.end() :]
    between = _ARGUMENTS_WRITTEN.split(two.rpartition("probe_two")[0])[-1]
    closer = _shared_start(end, between).rstrip()
    again = between.removeprefix(closer)
    return CallSyntax(
        opener, middle, closer, again if again.strip() else None, takes_text=takes_text
    )


def call_id(number: int) -> str:
    """Mistral's templates refuse an id that is not nine letters and digits."""
    return f"call{number:05}"


def _calling(as_text: bool, *names: str) -> dict[str, Any]:
    arguments = json.dumps(_ARGUMENTS) if as_text else _ARGUMENTS
    calls = [
        {"id": call_id(n), "type": "function", "function": {"name": name, "arguments": arguments}}
        for n, name in enumerate(names)
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _render(chat: ChatTemplate, *messages: dict[str, Any]) -> str:
    """Nothing if the template refuses them."""
    turns = [{"role": "user", "content": "Hi."}, *messages]
    try:
        return chat.render(
            turns, {"tools": [{"type": "function", "function": _FUNCTION}]}, reply=False
        )
    except TemplateError:
        return ""


def _shared_start(first: str, second: str) -> str:
    """It ends inside no marker or word."""
    pairs = zip(_PIECE.findall(first), _PIECE.findall(second), strict=False)
    return "".join(piece for piece, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

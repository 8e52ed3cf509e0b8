"""How a model writes a tool call, learnt by having its chat template render sample calls."""

import json
import re
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

from guidegen.errors import TemplateError
from guidegen.text.chat import MARKER, ChatTemplate

# Texts are compared in pieces: a marker such as `<tool_call>`, a word, or one other character.
_PIECE = re.compile(rf"(?s){MARKER.pattern}|\w+|.")
_GAP = r"\s{0,16}"

# The sample tool, call and result. Their words are easy to find in what a template renders.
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
    """The fixed text around the names and arguments of a model's tool calls.

    Calls read `opener NAME middle ARGUMENTS closer next_opener NAME middle ARGUMENTS ...`.
    """

    opener: str
    middle: str
    closer: str
    next_opener: str | None
    """What starts each further call. It is None if a turn has one call at most."""
    is_native: bool = True
    """Whether the chat template lists the tools, and writes earlier calls and their results."""
    takes_json_text: bool = False
    """Whether the template wants the arguments of earlier calls as JSON text, and not a dict."""

    @property
    def trigger(self) -> str:
        """The regex that shows that the model has started its first call.

        An opener that does not begin with a marker could be ordinary text, so it counts only at the
        start of the answer. A marker may come before it there: models such as Llama 3 write one
        that their template does not.
        """
        if MARKER.match(self.opener.lstrip()):
            return start_pattern(self.opener)
        return rf"\A(?:{_GAP}<[^<>\s]{{2,40}}>)?{start_pattern(self.opener)}"


def start_pattern(text: str) -> str:
    """Return a regex that matches `text` in any spacing, up to and including its first marker."""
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
"""The syntax for a model whose template knows no tools, or does not write arguments as JSON."""

_learnt: WeakKeyDictionary[ChatTemplate, CallSyntax] = WeakKeyDictionary()


def syntax_of(chat: ChatTemplate | None) -> CallSyntax:
    """Return the call syntax of a model's chat template, which is learnt once for each template.

    `chat` is None where the template is not at hand, as for a model on another server.
    """
    if chat is None:
        return FALLBACK_SYNTAX
    if chat not in _learnt:
        _learnt[chat] = learn_syntax(chat)
    return _learnt[chat]


def learn_syntax(chat: ChatTemplate) -> CallSyntax:
    """Render sample calls with `chat`, and return the text that it puts around them.

    The result is `FALLBACK_SYNTAX` unless the template lists the tools, shows their results, and
    writes a call as the tool's name, once, and then its arguments as JSON.
    """
    takes_json_text = not _render(chat, _sample_calls(False, "probe_one"))
    plain = _render(chat, {"role": "assistant", "content": "probe_text"})
    one_call = _render(chat, _sample_calls(takes_json_text, "probe_one"))
    two_calls = _render(chat, _sample_calls(takes_json_text, "probe_one", "probe_two"))
    answered = _render(chat, _sample_calls(takes_json_text, "probe_one"), _RESULT)

    before, _, after = one_call.rpartition("probe_one")
    opener = before.removeprefix(_common_prefix(plain.partition("probe_text")[0], before))
    written = _ARGUMENTS_WRITTEN.search(after)
    knows_tools = "probe_listed" in before and "probe_result" in answered
    if not (knows_tools and written and opener.strip()) or "probe_one" in opener:
        return FALLBACK_SYNTAX
    middle, end = after[: written.start()], after[written.end() :]
    between = _ARGUMENTS_WRITTEN.split(two_calls.rpartition("probe_two")[0])[-1]
    closer = _common_prefix(end, between).rstrip()
    next_opener = between.removeprefix(closer)
    return CallSyntax(
        opener,
        middle,
        closer,
        next_opener if next_opener.strip() else None,
        takes_json_text=takes_json_text,
    )


def call_id(number: int) -> str:
    """Return the id of a chat's n-th call. Mistral's templates need nine letters and digits."""
    return f"call{number:05}"


def _sample_calls(as_text: bool, *names: str) -> dict[str, Any]:
    """Return an assistant's message that calls each of `names`."""
    arguments = json.dumps(_ARGUMENTS) if as_text else _ARGUMENTS
    calls = [
        {"id": call_id(n), "type": "function", "function": {"name": name, "arguments": arguments}}
        for n, name in enumerate(names)
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _render(chat: ChatTemplate, *messages: dict[str, Any]) -> str:
    """Render `messages` after a user's turn. Return "" if the template refuses them."""
    turns = [{"role": "user", "content": "Hi."}, *messages]
    try:
        return chat.render(
            turns, {"tools": [{"type": "function", "function": _FUNCTION}]}, reply=False
        )
    except TemplateError:
        return ""


def _common_prefix(first: str, second: str) -> str:
    """Return the longest common prefix that does not end inside a marker or a word."""
    pairs = zip(_PIECE.findall(first), _PIECE.findall(second), strict=False)
    return "".join(piece for piece, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

"""From a transcript's turns to the tokens that the model sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

from guidegen.errors import TemplateError
from guidegen.records.calls import Segment, Turn
from guidegen.text.chat import ChatTemplate, Message
from guidegen.text.vocabulary import BREAK, Vocabulary

_CURSOR = "\udffe"  # Marks where an open turn ends. No valid text holds a lone surrogate.


@dataclass(frozen=True, slots=True)
class EncodedPrompt:
    """Text and its tokens. In `text`, a BREAK stands in whatever only looks like a control token.

    `marks` holds the lengths, in characters and in tokens, at which earlier calls ended. A later
    prompt takes over the tokens up to the last mark that it shares. So generated ids are kept, and
    only what is new gets tokenised.
    """

    text: str = ""
    tokens: tuple[int, ...] = ()
    marks: tuple[tuple[int, int], ...] = ()

    def answered(self, text: str, tokens: Sequence[int]) -> "EncodedPrompt":
        """This prompt with `text` generated after it. `tokens` spell both."""
        text = self.text + text
        return EncodedPrompt(text, tuple(tokens), (*self.marks, (len(text), len(tokens))))


class PromptEncoder:
    """Derives each call's prompt afresh, since chat templates rewrite earlier turns."""

    def __init__(self, vocabulary: Vocabulary, chat: ChatTemplate) -> None:
        self._vocabulary = vocabulary
        self.chat = chat
        self._closed: WeakKeyDictionary[Turn, Message] = WeakKeyDictionary()

    def encode(
        self,
        turns: Sequence[Turn],
        arguments: Mapping[str, Any],
        earlier: EncodedPrompt | None = None,
    ) -> EncodedPrompt:
        text = self._render(turns, arguments)
        earlier = earlier or EncodedPrompt()
        for index in reversed(range(len(earlier.marks))):
            characters, count = earlier.marks[index]
            if characters and text.startswith(earlier.text[:characters]):
                rest = self._vocabulary.encode_prompt(text[characters:], continues=True)
                return EncodedPrompt(
                    text, (*earlier.tokens[:count], *rest), earlier.marks[: index + 1]
                )

        tokens = tuple(self._vocabulary.encode_prompt(text, continues=False))
        start = self._vocabulary.start
        # A chat template writes its own BOS, if the model has one.
        if turns[-1].role is None and tokens[: len(start)] != start:
            tokens = start + tokens
        return EncodedPrompt(text, tokens or (self._vocabulary.bos,))

    def _render(self, turns: Sequence[Turn], arguments: Mapping[str, Any]) -> str:
        *closed, last = turns
        if last.role is None and not closed:
            return self._disguise(last)
        check_roles(turns)
        messages = [self._closed.get(turn) or self._close(turn) for turn in closed if turn.role]
        arguments = self._disguise_data(arguments)
        if last.role == "assistant" and not is_prefilled(last):
            return self.chat.render(messages, arguments, reply=True) + self._disguise(last)

        message = self._message(last)
        message["content"] += _CURSOR
        text = self.chat.render([*messages, message], arguments, reply=False)
        if _CURSOR not in text:
            raise TemplateError(
                f"The chat template rewrites the end of a {last.role} turn, so the model cannot go "
                "on from there. Put the call at the start of an assistant block."
            )
        return text[: text.rindex(_CURSOR)].replace(_CURSOR, "")

    def _close(self, turn: Turn) -> Message:
        """A closed turn is the same for every later call, so its message is made once."""
        message = self._closed[turn] = self._message(without_thinking(turn))
        return message

    def _message(self, turn: Turn) -> Message:
        extras = self._disguise_data(turn.extras) if turn.extras else {}
        return {**extras, "role": turn.role, "content": self._disguise(turn)}

    def _disguise(self, turn: Turn) -> str:
        return broken(turn, self._vocabulary.find_control(turn.text), BREAK)

    def _disguise_data(self, data: Any) -> Any:
        if isinstance(data, str):
            return self.disguise_text(data)
        if isinstance(data, Mapping):
            return {self._disguise_data(k): self._disguise_data(v) for k, v in data.items()}
        if isinstance(data, list | tuple):
            return [self._disguise_data(item) for item in data]
        return data

    def disguise_text(self, text: str) -> str:
        """A value or generated text as it stands in `EncodedPrompt.text`."""
        return self._disguise(Turn(None, (Segment(text, "value"),)))


def broken(turn: Turn, spans: Sequence[tuple[int, int]], mark: str) -> str:
    """The turn's text, with `mark` inside each span that is not wholly the template's own text."""
    text = turn.text
    if not spans:
        return text
    is_data = b"".join([bytes([s.origin != "template"]) * len(s.text) for s in turn.segments])
    cuts = [start + 1 for start, end in spans if any(is_data[start:end])]
    return mark.join(text[a:b] for a, b in pairwise([0, *cuts, len(text)]))


def check_roles(turns: Sequence[Turn]) -> None:
    if turns[-1].role is None:
        raise TemplateError(
            "This call is outside of any role block, but the program has role blocks. "
            "Put it in an assistant block."
        )
    for turn in turns:
        if turn.role is None and turn.text.strip():
            raise TemplateError(
                f"The text {turn.text.strip()[:40]!r} is outside of any role block, but the "
                "program has role blocks. Put it in a system, user or assistant block."
            )


def is_prefilled(turn: Turn) -> bool:
    """Whether the program wrote the turn's start, which the model would otherwise choose."""
    first = turn.segments[0] if turn.segments else None
    return first is not None and first.origin != "generated" and not first.thinking


def without_thinking(turn: Turn) -> Turn:
    if turn.role != "assistant" or not any(segment.thinking for segment in turn.segments):
        return turn
    return Turn(turn.role, tuple(s for s in turn.segments if not s.thinking), turn.extras)

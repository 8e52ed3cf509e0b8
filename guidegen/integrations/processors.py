"""Logits processors for transformers and for llama-cpp-python. Neither is imported here."""

import codecs
from collections.abc import Iterable, Sequence
from itertools import takewhile
from numbers import Integral
from typing import Any

import numpy as np

from guidegen.constraints import Language, prepare
from guidegen.errors import BudgetError, ConstraintError, InputError
from guidegen.integrations import vocabularies
from guidegen.integrations.masking import Masker, Scores
from guidegen.programs.arguments import checked, checked_text, constraint_of
from guidegen.records.options.declaration import check_names
from guidegen.text.vocabulary import Vocabulary

_ARGUMENTS = ("regex", "schema", "grammar", "whitespace", "source")


class _Processor:
    def __init__(self, language: Language, vocabulary: Vocabulary, ends: Sequence[int]) -> None:
        self._language = language
        self._vocabulary = vocabulary
        self._ends = list(ends)
        self._masker = Masker(language, vocabulary, ends)

    def reset(self) -> None:
        """Take the next tokens for a new prompt, even if they go on from the last output."""
        self._masker.reset()

    def value(self, output: str | Iterable[int]) -> Any:
        """Check one output, as text or as the tokens after the prompt, and give its value.

        Raises BudgetError if it was cut short, and ConstraintError if it is otherwise invalid.
        """
        data, has_ended = self._read(output)
        matcher = self._language.matcher(self._vocabulary)
        if matcher.consume(data) and not matcher.can_end():
            text = codecs.utf_8_decode(data)[0]
            if has_ended:
                raise ConstraintError(f"The output ends before it is complete: {text[-200:]!r}.")
            raise BudgetError(
                f"The output stops before it is complete: {text[-200:]!r}. Allow more tokens.", text
            )
        try:
            text = data.decode()
        except UnicodeDecodeError:
            raise ConstraintError(f"The output is not UTF-8: {data[:200]!r}.") from None
        return self._language.value(text)

    def _read(self, output: Any) -> tuple[bytes, bool]:
        """The bytes before any end token, and whether there is one."""
        if isinstance(output, str):
            return checked_text(output).encode(), False
        tokens = _token_ids(output, "value() takes one output's text, or its token ids")
        before = list(takewhile(lambda token: token not in self._ends, tokens))
        for token in before:
            if not 0 <= token < self._vocabulary.size or token in self._vocabulary.control:
                raise ConstraintError(
                    f"The output holds the token {token}, which is not text. "
                    "Pass only the tokens after the prompt."
                )
        return self._vocabulary.spell(before), len(before) < len(tokens)


class TransformersProcessor(_Processor):
    """For `model.generate(logits_processor=[processor])`, one call at a time.

    It takes `regex`, `schema`, `grammar`, `whitespace` and `source` as `gen` does. If `generate`
    is given an `eos_token_id`, give the same here.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        eos_token_id: int | Iterable[int] | None = None,
        **constraint: Any,
    ) -> None:
        language = _language(type(self).__name__, constraint)
        if not hasattr(model, "generation_config"):
            raise InputError(
                "The first argument must be a transformers model that can generate, "
                f"not {type(model).__name__}."
            )
        size = model.config.get_text_config(decoder=True).vocab_size
        given = model.generation_config.eos_token_id if eos_token_id is None else eos_token_id
        listed = [given] if isinstance(given, Integral) else [] if given is None else given
        stops = _token_ids(listed, "eos_token_id must be a token's id, or a list of them")
        vocabulary = vocabularies.of_tokenizer(tokenizer, stops, size)
        # generate() would run on past the tokenizer's own end token, unless it is among these.
        ends = [token for token in vocabulary.end if token in stops]
        super().__init__(language, vocabulary, ends or vocabulary.end)
        self._logit_count: int | None = None

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        count = scores.shape[-1]
        if count < self._vocabulary.size or self._logit_count not in (None, count):
            raise InputError(
                f"These {count:,} logits are not from the model that the processor was made for. "
                "An assistant model must have the same vocabulary."
            )
        self._logit_count = count
        masked = self._masker.apply(input_ids.cpu().numpy(), scores.detach().float().cpu().numpy())
        return scores.new_tensor(masked)


class LlamaCppProcessor(_Processor):
    """For the `logits_processor=[processor]` of a `llama_cpp.Llama`, one call at a time.

    It takes `regex`, `schema`, `grammar`, `whitespace` and `source` as `gen` does.
    """

    def __init__(self, llama: Any, **constraint: Any) -> None:
        language = _language(type(self).__name__, constraint)
        vocabulary = vocabularies.of_llama(llama)
        if llama.draft_model is not None:
            raise InputError(
                "A Llama with a draft_model does not tell a processor which token it is sampling. "
                "Load it without one, or use gg.from_llama_cpp()."
            )
        super().__init__(language, vocabulary, vocabulary.end)

    def __call__(self, input_ids: Any, scores: Scores) -> Scores:
        try:
            return self._masker.apply(np.asarray(input_ids)[None], scores[None]).ravel()
        except BaseException:
            # This is a callback from C, which prints an error and samples on. So end the text.
            scores[:] = -np.inf
            scores[self._ends] = 0
            raise


def _language(function: str, arguments: dict[str, Any]) -> Language:
    check_names(function, arguments, _ARGUMENTS)
    constraint = constraint_of(checked("gen", arguments))
    if constraint is None:
        raise InputError(f"{function}() needs a constraint: regex=, schema= or grammar=.")
    return prepare(constraint)


def _token_ids(given: Any, wording: str) -> list[int]:
    tokens = given.tolist() if hasattr(given, "tolist") else given
    tokens = list(tokens) if isinstance(tokens, Iterable) else [None]
    if isinstance(given, bytes) or not all(isinstance(token, Integral) for token in tokens):
        raise InputError(f"{wording}, not {given!r:.60}.")
    return list(map(int, tokens))

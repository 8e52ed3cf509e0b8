"""Logits processors for transformers and for llama-cpp-python. Neither is imported here."""

import codecs
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from numbers import Integral
from pathlib import Path
from typing import Any, Never

import numpy as np

from guidegen.constraints import Language, prepare
from guidegen.errors import BudgetError, ConstraintError, InputError
from guidegen.integrations import vocabularies
from guidegen.integrations.masking import Masker, Scores
from guidegen.programs.arguments import checked, checked_text, constraint_of
from guidegen.records.options.declaration import check_names
from guidegen.text.vocabulary import Vocabulary


class _Processor:
    """What the two logits processors share: the masks, and the check of a finished output."""

    def __init__(self, language: Language, vocabulary: Vocabulary, ends: Sequence[int]) -> None:
        self._language = language
        self._vocabulary = vocabulary
        self._ends = list(ends)
        self._masker = Masker(language, vocabulary, ends)

    def reset(self) -> None:
        """Treat the next tokens as a new prompt, even if they continue the last output.

        A processor recognises most new prompts by itself. Call this between two generations if the
        second prompt may be the first prompt plus the start of its output.

        Examples:
            >>> processor.reset()  # doctest: +SKIP
        """
        self._masker.reset()

    def value(self, output: str | Iterable[int]) -> Any:
        """Check one finished output against the constraint, and return its value.

        A processor can only rule tokens out, so an output may be cut short by the token limit or
        fail a validator. Pass every output through this method.

        Args:
            output: The generated text, or the token ids after the prompt. An end token and
                whatever follows it are ignored.

        Returns:
            The text for a regex or a grammar, the JSON value for a JSON Schema, and an instance
            for a Python type.

        Raises:
            BudgetError: The output is a valid start that was cut short. See its `partial_text`.
            ConstraintError: The output is invalid in any other way.
            InputError: `output` is neither text nor one row of token ids.

        Examples:
            >>> from transformers import AutoModelForCausalLM, AutoTokenizer
            >>> name = "HuggingFaceTB/SmolLM2-135M-Instruct"
            >>> model = AutoModelForCausalLM.from_pretrained(name)
            >>> tokenizer = AutoTokenizer.from_pretrained(name)
            >>> gg.TransformersProcessor(model, tokenizer, schema=list[int]).value("[2, 3]")
            [2, 3]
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
        """Return the output's bytes before any end token, and whether it has an end token."""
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
    """A logits processor that constrains the `generate()` of a transformers model.

    It works with batches, sampling, beam search and assisted decoding. It serves one `generate()`
    at a time, and any number in turn. Give it one of `regex`, `schema` and `grammar`, and check
    each output with `value`.

    Args:
        model: The causal language model that will generate.
        tokenizer: Its tokenizer.
        eos_token_id: The end token or tokens, if you give `generate()` other ones than the model's.
        regex: A Python regex that the whole output must match.
        schema: A JSON Schema, or a Python type such as a pydantic model. The output is its JSON.
        grammar: A Lark or GBNF grammar that the output must match, or the path of one.
        whitespace: The spacing of JSON: `"spaced"`, `"compact"`, `"flexible"`, or an indent.
        source: The text that a schema's quotes are copied from. Alone, it asks for one quote.
        **unknown: Takes nothing. It is there so that a misspelt name gets a suggestion.

    Raises:
        InputError: There is no constraint, or an argument is unknown or has a wrong value.
        ConstraintError: The constraint is invalid, or there is more than one.

    Examples:
        >>> from transformers import AutoModelForCausalLM, AutoTokenizer
        >>> name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        >>> model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        >>> tokenizer = AutoTokenizer.from_pretrained(name)
        >>> processor = gg.TransformersProcessor(model, tokenizer, regex=" [0-9]{4}")
        >>> inputs = tokenizer("The Second World War ended in", return_tensors="pt")
        >>> outputs = model.generate(**inputs, logits_processor=[processor], max_new_tokens=8)
        >>> processor.value(outputs[0, inputs.input_ids.shape[1] :])
        ' 1945'
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        eos_token_id: int | Iterable[int] | None = None,
        regex: str | re.Pattern[str] | None = None,
        schema: Any = None,
        grammar: str | Path | None = None,
        whitespace: str | int | None = None,
        source: str | None = None,
        **unknown: Never,
    ) -> None:
        language = _language(
            type(self).__name__,
            unknown,
            regex=regex,
            schema=schema,
            grammar=grammar,
            whitespace=whitespace,
            source=source,
        )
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
        # Allow only the end tokens that generate() stops at. It would run on past any other.
        ends = [token for token in vocabulary.end if token in stops]
        super().__init__(language, vocabulary, ends or vocabulary.end)
        self._logit_count: int | None = None

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """Mask one step's logits. `generate()` calls this for you.

        Args:
            input_ids: A [batch, length] tensor of the prompts and the tokens generated so far.
            scores: A [batch, vocabulary] tensor of the logits for the next token.

        Returns:
            A new tensor like `scores`, with -inf for each token that the constraint rules out.

        Raises:
            InputError: The logits are from a model with another vocabulary.
        """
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
    """A logits processor that constrains the completions and chats of a `llama_cpp.Llama`.

    It serves one completion at a time, and any number in turn. Give it one of `regex`, `schema`
    and `grammar`, and check each output with `value`.

    Args:
        llama: The `llama_cpp.Llama` that will generate. It must have no `draft_model`.
        regex: A Python regex that the whole output must match.
        schema: A JSON Schema, or a Python type such as a pydantic model. The output is its JSON.
        grammar: A Lark or GBNF grammar that the output must match, or the path of one.
        whitespace: The spacing of JSON: `"spaced"`, `"compact"`, `"flexible"`, or an indent.
        source: The text that a schema's quotes are copied from. Alone, it asks for one quote.
        **unknown: Takes nothing. It is there so that a misspelt name gets a suggestion.

    Raises:
        InputError: There is no constraint, or an argument is unknown or has a wrong value.
        ConstraintError: The constraint is invalid, or there is more than one.
        ModelError: The Llama is closed.

    Examples:
        >>> from llama_cpp import Llama  # doctest: +SKIP
        >>> llama = Llama("model.gguf")  # doctest: +SKIP
        >>> processor = gg.LlamaCppProcessor(llama, regex=" [0-9]{4}")  # doctest: +SKIP
        >>> reply = llama("The war ended in", logits_processor=[processor])  # doctest: +SKIP
        >>> processor.value(reply["choices"][0]["text"])  # doctest: +SKIP
        ' 1945'
    """

    def __init__(
        self,
        llama: Any,
        *,
        regex: str | re.Pattern[str] | None = None,
        schema: Any = None,
        grammar: str | Path | None = None,
        whitespace: str | int | None = None,
        source: str | None = None,
        **unknown: Never,
    ) -> None:
        language = _language(
            type(self).__name__,
            unknown,
            regex=regex,
            schema=schema,
            grammar=grammar,
            whitespace=whitespace,
            source=source,
        )
        vocabulary = vocabularies.of_llama(llama)
        if llama.draft_model is not None:
            raise InputError(
                "A Llama with a draft_model does not tell a processor which token it is sampling. "
                "Load it without one, or use gg.from_llama_cpp()."
            )
        super().__init__(language, vocabulary, vocabulary.end)

    def __call__(self, input_ids: Any, scores: Scores) -> Scores:
        """Mask one step's logits. The Llama calls this for you.

        Args:
            input_ids: The token ids of the prompt and of the output so far.
            scores: The logits for the next token.

        Returns:
            A new array like `scores`, with -inf for each token that the constraint rules out.
        """
        try:
            return self._masker.apply(np.asarray(input_ids)[None], scores[None]).ravel()
        except BaseException:
            # An error in a callback from C is only printed, and sampling goes on. So end the text.
            scores[:] = -np.inf
            scores[self._ends] = 0
            raise


def _language(function: str, unknown: Iterable[str], **arguments: object) -> Language:
    """Check a processor's constraint arguments as `gen` checks them, and compile the constraint."""
    check_names(function, unknown, arguments)
    constraint = constraint_of(checked("gen", arguments))
    if constraint is None:
        raise InputError(f"{function}() needs a constraint: regex=, schema= or grammar=.")
    return prepare(constraint)


def _token_ids(given: Any, wording: str) -> list[int]:
    """Return a list, array or tensor of ids as a list. `wording` starts the error's message."""
    tokens = given.tolist() if hasattr(given, "tolist") else given
    tokens = list(tokens) if isinstance(tokens, Iterable) else [None]
    if isinstance(given, bytes) or not all(isinstance(token, Integral) for token in tokens):
        raise InputError(f"{wording}, not {given!r:.60}.")
    return list(map(int, tokens))

"""Constraints in the formats that inference servers enforce: GBNF, and JSON Schema patterns."""

from collections.abc import Iterable, Sequence

from guidegen.constraints.code_points import contains
from guidegen.constraints.grammar import gbnf_writer
from guidegen.constraints.grammar.expressions import (
    EMPTY,
    START,
    Characters,
    Expression,
    Reference,
    Rules,
    characters,
    either,
    literal,
    repeat,
    series,
    subexpressions,
)
from guidegen.constraints.grammar.language import Grammar
from guidegen.constraints.grammar.masks import shared_byte_vocabulary
from guidegen.constraints.matcher import Language
from guidegen.constraints.quotes.language import QuoteLanguage
from guidegen.constraints.quotes.source import QuoteSource
from guidegen.errors import ConstraintError

MAX_QUOTED_WORDS = 5000

_ANY_TEXT = repeat(characters([], negated=True), 0, None)


def language_to_gbnf(
    language: Language | None, healing_prefix: str = "", followed_by: Iterable[str] = ()
) -> str | None:
    """Return a GBNF grammar for the healing prefix and then a text of `language`.

    Args:
        language: A regex, a grammar or a quote, from `prepare`. None stands for free text.
        healing_prefix: Text that was cut from the end of the prompt, for the model to write again.
        followed_by: Texts that may come after the value. The grammar lets the model start one and
            go on freely, since it could otherwise end the value only with an end token.

    Returns:
        The grammar. None for a JSON Schema, and for free text without a healing prefix.

    Raises:
        ConstraintError: A quote's source has more than `MAX_QUOTED_WORDS` words.
    """
    prefix = literal(healing_prefix)
    if isinstance(language, Grammar):
        rules = language.rules
    elif isinstance(language, QuoteLanguage):
        rules = _quote_rules(language.source)
    elif language is None and healing_prefix:
        return gbnf_writer.to_gbnf({START: series([prefix, _ANY_TEXT])})
    else:
        return None
    value = series([prefix, rules[START]])
    return gbnf_writer.to_gbnf(rules | {START: _then_following_text(value, followed_by)})


def tokens_to_gbnf(options: Iterable[Sequence[int]], followed_by: Iterable[str] = ()) -> str:
    """Return a grammar for one of several sequences of token ids, in llama.cpp's `<[id]>` syntax.

    `followed_by` is as for `language_to_gbnf`.
    """
    value = either(series(Reference(f"<[{token}]>") for token in option) for option in options)
    return gbnf_writer.to_gbnf({START: _then_following_text(value, followed_by)})


def regex_to_schema_pattern(language: Language) -> str | None:
    """Return a prepared regex as the `pattern` of a JSON Schema string.

    Characters that JSON escapes are left out of each class. Returns None if that empties a class.
    """
    assert isinstance(language, Grammar)
    return gbnf_writer.to_pattern(language.rules[START])


def is_left_recursive(language: Language | None) -> bool:
    """Return whether the language's GBNF has rules that start with one another in a cycle."""
    return isinstance(language, Grammar) and gbnf_writer.is_left_recursive(language.rules)


def is_one_word(language: Language | None) -> bool:
    """Return whether all texts of a regex or grammar start with a letter and have no space."""
    if not isinstance(language, Grammar) or any(map(_has_space, language.rules.values())):
        return False
    matcher = language.matcher(shared_byte_vocabulary())
    return bytes(matcher.allowed().nonzero()[0].tolist()).isalpha() and not matcher.can_end()


def _has_space(expression: Expression) -> bool:
    if isinstance(expression, Characters):
        return contains(expression.ranges, ord(" "))
    return any(map(_has_space, subexpressions(expression)))


def _then_following_text(value: Expression, followed_by: Iterable[str]) -> Expression:
    """Return `value` and then, optionally, any text that starts as one of `followed_by` does."""
    first_characters = characters((ord(text[0]),) * 2 for text in followed_by if text)
    return series([value, repeat(series([first_characters, _ANY_TEXT]), 0, 1)])


def _quote_rules(source: QuoteSource) -> Rules:
    """Return a rule for each word of the source: that word, and optionally the next one's rule."""
    text, starts, ends = source.text, source.starts.tolist(), source.ends.tolist()
    if len(starts) > MAX_QUOTED_WORDS:
        raise ConstraintError(
            f"The source has {len(starts):,} words and marks, and a server is sent a grammar for "
            f"at most {MAX_QUOTED_WORDS:,}. Quote from a part of it."
        )
    rules: Rules = {START: either(Reference(str(start)) for start in starts)}
    for start, end, after in zip(starts, ends, [*starts[1:], None], strict=True):
        more = series([literal(text[end:after]), Reference(str(after))]) if after else EMPTY
        rules[str(start)] = series([literal(text[start:end]), repeat(more, 0, 1)])
    return rules

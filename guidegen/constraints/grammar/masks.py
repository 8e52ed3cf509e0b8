"""Token masks for a Lark grammar. This is the only module that runs llguidance's matcher."""

import json
import threading
from functools import lru_cache
from os.path import commonprefix
from weakref import WeakKeyDictionary

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from guidegen.errors import ConstraintError
from guidegen.text.vocabulary import Mask, Vocabulary, byte_vocabulary

# The defaults fail in the middle of ordinary constraints, and a slow mask is better than none.
_LIMITS = LLParserLimits(
    max_items_in_row=20_000,
    initial_lexer_fuel=5_000_000,
    step_lexer_fuel=4_000_000,
    step_max_items=20_000_000,
    verbose_errors=False,
)
_MAX_LEADS = 16


class _Alphabet:
    """A vocabulary as llguidance sees it, with 256 more tokens at its end, one for each byte.

    Text is consumed through those, so that a matcher moves by bytes on any vocabulary.
    """

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.size = vocabulary.size
        self.tokens = [*vocabulary.tokens, *(bytes([byte]) for byte in range(256))]
        self.special_token_ids = sorted(vocabulary.control)
        self.eos_token_id = vocabulary.end[0]
        self._prefixes = vocabulary.prefixes
        self.is_text = np.zeros(self.size, dtype=bool)
        self.is_text[vocabulary.prefixes.starting_with(b"")] = True

    def __call__(self, data: bytes) -> list[int]:
        """Longest tokens first. The engine tokenises forced text; this only sets mask bounds."""
        tokens, at = [], 0
        while at < len(data):
            *_, token = self.size + data[at], *self._prefixes.prefixes_of(data[at : at + 256])
            tokens.append(token)
            at += len(self.tokens[token])
        return tokens


_tokenizers: WeakKeyDictionary[Vocabulary, tuple[_Alphabet, LLTokenizer]] = WeakKeyDictionary()
_tokenizers_lock = threading.Lock()


def _tokenizer_for(vocabulary: Vocabulary) -> tuple[_Alphabet, LLTokenizer]:
    with _tokenizers_lock:
        if vocabulary not in _tokenizers:
            alphabet = _Alphabet(vocabulary)
            _tokenizers[vocabulary] = alphabet, LLTokenizer(TokenizerWrapper(alphabet))
        return _tokenizers[vocabulary]


@lru_cache(maxsize=1)
def shared_byte_vocabulary() -> Vocabulary:
    return byte_vocabulary()


class GrammarMatcher:
    """llguidance's matcher, with errors that raise: its own set a flag and look like success."""

    def __init__(self, lark: str, vocabulary: Vocabulary | None = None) -> None:
        """Compile `lark`, or raise ConstraintError. With no vocabulary, tokens are bytes."""
        self._lark = lark
        self._alphabet, self._tokenizer = _tokenizer_for(vocabulary or shared_byte_vocabulary())
        self._matcher = self._compile({"lark_grammar": lark})
        self.text = bytearray()
        """All that is consumed."""
        self._masked = b""  # llguidance's last mask is for some start of this text.
        self._after_lead: dict[bytes, Mask] = {}  # Copies share it.

    def copy(self) -> "GrammarMatcher":
        """An independent matcher at the same place. Far cheaper than compiling again."""
        twin = object.__new__(GrammarMatcher)
        twin.__dict__.update(self.__dict__, _matcher=self._matcher.deep_copy(), text=self.text[:])
        return twin

    def allowed(self, healing_prefix: bytes = b"") -> Mask:
        if not healing_prefix:
            self._replace_stale_mask()
            return self._mask(self._matcher)
        mask = self._after_lead.get(healing_prefix)
        if mask is None:
            if len(self._after_lead) >= _MAX_LEADS:
                self._after_lead.clear()
            mask = self._after_lead[healing_prefix] = self._mask_after_lead(healing_prefix)
        return mask.copy()

    def forced(self) -> bytes:
        forced = self._matcher.compute_ff_bytes()
        self._check(self._matcher)
        return forced

    def can_end(self) -> bool:
        return self._matcher.is_accepting()

    def accepts(self, data: bytes) -> int:
        """How many of these bytes could be consumed. The matcher stays in place."""
        count = self._matcher.validate_tokens(self._byte_tokens(data))
        self._check(self._matcher)
        return count

    def consume(self, data: bytes) -> bool:
        if self.accepts(data) < len(data):
            return False
        self._matcher.consume_tokens(self._byte_tokens(data))
        self._check(self._matcher)
        self.text += data
        return True

    def rollback(self, count: int) -> None:
        self._matcher.rollback(count)
        self._check(self._matcher)
        del self.text[len(self.text) - count :]

    def _byte_tokens(self, data: bytes) -> list[int]:
        first = self._alphabet.size
        return [first + byte for byte in data]

    def _compile(self, *grammars: dict[str, str]) -> LLMatcher:
        source = json.dumps({"grammars": grammars})
        matcher = LLMatcher(self._tokenizer, source, log_level=0, limits=_LIMITS)
        if matcher.is_error():
            raise _failure(matcher)
        return matcher

    def _mask(self, matcher: LLMatcher) -> Mask:
        bits = np.frombuffer(matcher.compute_bitmask(), dtype=np.uint8)
        self._check(matcher)
        flags: Mask = np.unpackbits(bits, count=self._alphabet.size, bitorder="little").view(bool)
        return flags & self._alphabet.is_text

    def _replace_stale_mask(self) -> None:
        """llguidance reuses its last mask at any place with the same lexer state and row number.

        That is wrong once the text has gone back and another way, so a mask at the fork evicts it.
        """
        text = bytes(self.text)
        if self._masked.startswith(text):
            return
        if not text.startswith(self._masked):
            rest = text[len(commonprefix([text, self._masked])) :]  # noqa: RUF071 (not paths)
            self._matcher.rollback(len(rest))
            self._matcher.compute_bitmask()
            self._matcher.consume_tokens(self._byte_tokens(rest))
            self._check(self._matcher)
        self._masked = text

    def _mask_after_lead(self, healing_prefix: bytes) -> Mask:
        literal = "".join(f"\\x{byte:02x}" for byte in healing_prefix)
        healed = f'%llguidance {{"allow_invalid_utf8": true}}\nstart: /{literal}/ @body'
        body = {"name": "body", "lark_grammar": self._lark}
        return self._mask(self._compile({"lark_grammar": healed}, body))

    def _check(self, matcher: LLMatcher) -> None:
        """Nothing clears the flag, so a new matcher is brought to where the failed one was."""
        if not matcher.is_error():
            return
        if matcher is self._matcher:
            self._matcher = self._compile({"lark_grammar": self._lark})
            self._matcher.consume_tokens(self._byte_tokens(bytes(self.text)))
        raise _failure(matcher)


def _failure(matcher: LLMatcher) -> ConstraintError:
    cause = matcher.get_error().replace("<non-verbose/>", "").strip()
    return ConstraintError(f"llguidance cannot follow this constraint: {cause[:500]}")

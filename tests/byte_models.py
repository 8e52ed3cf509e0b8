"""Models whose every logit a test decides."""

import math

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import PreTrainedTokenizerFast

import guidegen as gg

END = 256

CHAT = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</{{ m.role }}>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def scripted(choose, seen=None, **options):
    """A byte model. `choose(text)` gives the next byte, END, or {byte or character: probability}.

    The text of every position that the model is asked about is added to `seen`.
    """

    def next_logits(tokens):
        text = bytes(tokens).decode(errors="surrogateescape")
        if seen is not None:
            seen.append(text)
        choice = choose(text)
        logits = np.full(257, -30.0)
        for token, share in (choice if isinstance(choice, dict) else {choice: 1}).items():
            logits[ord(token) if isinstance(token, str) else token] = math.log(share)
        return logits

    return gg.from_function(next_logits, **options)


def wanting(output, prompt="", **options):
    """A byte model that wants to write `output` after `prompt`, and then to end."""
    wanted = (prompt + output).encode()

    def choose(text):
        at = len(text.encode(errors="surrogateescape"))
        return wanted[at] if at < len(wanted) else END

    return scripted(choose, **options)


def replying(reply, **options):
    """A byte model that wants `reply` after any text, going on from any start of it."""

    def choose(text):
        done = max(n for n in range(len(reply) + 1) if text.endswith(reply[:n]))
        return reply[done] if done < len(reply) else END

    return scripted(choose, **options)


def random_model(**options):
    """A byte model whose logits depend on every token, and that writes lower-case letters."""

    def next_logits(tokens):
        logits = np.full(257, -30.0)
        logits[97:123] = np.random.default_rng([len(tokens), *tokens]).normal(size=26)
        return logits

    return gg.from_function(next_logits, **options)


def piece_tokenizer(*pieces, adds_space=False):
    """A SentencePiece-style tokenizer: <s>, </s>, 256 bytes, ASCII characters, and `pieces`."""
    characters = ["▁", *map(chr, range(33, 127))]
    vocabulary = [(name, 0.0) for name in ("<unk>", "<s>", "</s>")]
    vocabulary += [(f"<0x{byte:02X}>", -100.0) for byte in range(256)]
    vocabulary += [(piece.replace(" ", "▁"), -1.0) for piece in (*characters, *pieces)]
    tokenizer = Tokenizer(models.Unigram(vocabulary, 0, byte_fallback=True))
    prefix = [normalizers.Prepend("▁")] if adds_space else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    )


def piece_model(tokenizer, choose, seen=None, **options):
    """`choose(pieces so far)` gives the next piece, or {piece: probability}."""

    def next_logits(tokens):
        pieces = [piece.replace("▁", " ") for piece in tokenizer.convert_ids_to_tokens(tokens)]
        if seen is not None:
            seen.append(pieces)
        choice = choose(pieces)
        logits = np.full(len(tokenizer), -30.0)
        for piece, share in (choice if isinstance(choice, dict) else {choice: 1}).items():
            logits[tokenizer.convert_tokens_to_ids(piece.replace(" ", "▁"))] = math.log(share)
        return logits

    return gg.from_function(next_logits, tokenizer, **options)

"""An option's score counts the tokens that span its end."""

import itertools
import math
from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.byte_models import piece_model, piece_tokenizer

JSON = piece_tokenizer("pub", "bar", "null", '",', '"}')
QUOTED = ['"pub"', "null"]


def venue(pieces):
    after = {'"': "pub", "pub": {'",': 0.7, '"}': 0.1, '"': 0.01, "s": 0.19}}
    return after.get(pieces[-1], {'"': 0.8, "null": 0.2})


@pytest.mark.parametrize("followed_by", [(), ', "open"'])
def test_a_closing_quote_counts_with_whatever_shares_its_token(followed_by):
    lm = piece_model(JSON, venue)
    chosen = lm.select("", QUOTED, probabilities=True, followed_by=followed_by)
    assert chosen.probabilities['"pub"'] == pytest.approx(0.8 * 0.81 / (0.8 * 0.81 + 0.2))
    assert lm.select("", QUOTED, followed_by=followed_by).value == '"pub"'


def test_the_records_spell_the_option_with_the_models_own_logprobs():
    tokens = piece_model(JSON, venue).select("", QUOTED, logprobs=1).tokens
    assert [token.text for token in tokens] == ['"', "pub", '"']
    assert [math.exp(token.logprob) for token in tokens] == pytest.approx([0.8, 1, 0.01])
    assert [math.exp(t.constrained_logprob) for t in tokens] == pytest.approx([0.8, 1, 1])
    assert tokens[-1].top_logprobs[0].text == '",'


def test_the_next_call_sees_the_token_that_spans_the_end():
    seen = []
    template = '{{ select("k", options) }},x{{ gen(max_tokens=1) }}'
    piece_model(JSON, venue, seen).run(template, {"options": QUOTED})
    assert seen[-1][1:] == ['"', "pub", '",', "x"]


def test_a_longer_word_counts_only_if_it_is_what_follows():
    shares = {"cats": 0.4, "category": 0.3, "cat": 0.1, "dog": 0.2}
    lm = piece_model(piece_tokenizer(*shares), lambda _: shares)
    alone = lm.select("", ["cat", "dog"], probabilities=True)
    assert alone.probabilities["cat"] == pytest.approx(1 / 3)
    plural = lm.run('{{ select("x", ["cat", "dog"], probabilities=true) }}s purr').generations[0]
    assert plural.probabilities["cat"] == pytest.approx(5 / 7)
    assert plural.tokens[0].constrained_logprob == pytest.approx(math.log(5 / 7))


def test_a_longer_operator_does_not_count():
    lm = piece_model(piece_tokenizer("<=", "<("), lambda _: {"<=": 0.6, "<(": 0.1, ">": 0.3})
    assert lm.select("", ["<", ">"], probabilities=True).probabilities["<"] == pytest.approx(0.25)


def test_an_option_may_end_in_the_space_of_the_next_word():
    after = {"s": {" not": 0.7, " good": 0.3}, " not": " good"}
    lm = piece_model(piece_tokenizer(" not", " good"), lambda pieces: after[pieces[-1]])
    shares = lm.select("It is ", ["", "not "], probabilities=True).probabilities
    assert shares == pytest.approx({"": 0.3, "not ": 0.7})


def test_the_text_that_follows_may_split_the_last_token():
    tokenizer = piece_tokenizer('+"', '"},')
    assert tokenizer.tokenize('A+"') == ["A", '+"']
    after = {"<s>": {"A": 0.6, "B": 0.4}, "A": {"+": 0.9, '+"': 0.1}, "+": {'"},': 0.5, "+": 0.5}}
    lm = piece_model(tokenizer, lambda pieces: after[pieces[-1]])
    chosen = lm.select("", ['A+"', "B"], probabilities=True)
    assert chosen.probabilities['A+"'] == pytest.approx(0.6 * 0.55 / (0.6 * 0.55 + 0.4))


PIECES = ["a", "b", '"', ",", "ab", '",', '",,', 'b",', 'a"', "bb,"]
SUBWORDS = piece_tokenizer(*(piece for piece in PIECES if len(piece) > 1))


@cache
def chances(pieces):
    seed = [len(pieces), *map(PIECES.index, pieces)]
    shares = np.random.default_rng(seed).dirichlet([0.5] * len(PIECES)) + 1e-6
    return dict(zip(PIECES, shares / shares.sum(), strict=True))


def fits(option, text, follower):
    """Whether `text` is `option` and then more, which is no longer word unless that follows."""
    after = text[len(option) :]
    is_same_word = option[-1:].isalpha() and after[:1].isalpha()
    is_follower = follower and after.rstrip(',"') == follower
    return text.startswith(option) and after and (not is_same_word or is_follower)


def beginnings(option, follower):
    """Return every start of the option's tokens, with its last one split as any token splits it."""
    *path, last = SUBWORDS.tokenize(option) or [""]
    ways = [[last]]
    for cut, piece in itertools.product(range(1, len(last)), PIECES):
        if fits(last, last[:cut] + piece, follower):
            ways.append(SUBWORDS.tokenize(last[:cut] + piece))
    starts = {(*path, *way)[:n] for way in ways for n in range(len(path) + len(way) + 1)}
    return {start for start in starts if option.startswith("".join(start)) and "" not in start}


def brute_force(options, follower=""):
    """Try every token after every start of an option, and give it to the option that it means."""
    starts = {option: beginnings(option, follower) for option in options}
    inside, scores = set().union(*starts.values()), Counter()
    for written in inside:
        chance = math.prod(chances(written[:at])[piece] for at, piece in enumerate(written))
        text, near = "".join(written), [o for o in options if written in starts[o]]
        for piece, share in chances(written).items():
            if (*written, piece) not in inside:
                meant = [o for o in near if o == text or fits(o, text + piece, follower)]
                scores[max(meant, key=len, default=None)] += chance * share
    total = sum(scores[option] for option in options)
    return {option: scores[option] / total for option in options}


@pytest.fixture(scope="module")
def lm():
    return piece_model(SUBWORDS, lambda pieces: chances(tuple(pieces[1:])))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.text('ab",', max_size=4), min_size=2, max_size=8, unique=True), st.booleans())
def test_the_walk_agrees_with_trying_every_token(lm, options, is_followed):
    follower = "b" if is_followed else ""
    expected = brute_force(options, follower)
    assert lm.select("", options, followed_by=follower).value == max(expected, key=expected.get)
    scored = lm.select("", options, probabilities=True, logprobs=0, followed_by=follower)
    assert scored.probabilities == pytest.approx(expected, abs=1e-4)
    assert "".join(token.text for token in scored.tokens) == scored.value


def test_a_temperature_samples_from_the_summed_scores(lm):
    options = ['a"', 'b"', "b", '"']
    weights = {option: share**0.5 for option, share in brute_force(options).items()}
    template = "{% for _ in range(600) %}{{ select('x', options, hidden=true, list_append=true) }}{% endfor %}"
    counts = Counter(lm.run(template, {"options": options}, temperature=2, seed=1)["x"])
    for option, weight in weights.items():
        assert counts[option] / 600 == pytest.approx(weight / sum(weights.values()), abs=0.06)


def test_ten_thousand_quoted_options_need_one_branch_scored():
    wanted, seen = ["<s>", *'"7391', '",'], []
    options = ['"{}{}{}{}"'.format(*digits) for digits in itertools.product(range(10), repeat=4)]
    lm = piece_model(JSON, lambda pieces: wanted[len(pieces)], seen)
    assert lm.select("", options).value == '"7391"'
    assert seen == [wanted[:length] for length in range(2, 7)]

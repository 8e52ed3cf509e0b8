import itertools
import random
import re

import pytest
from llguidance import LLMatcher, grammar_from

import guidegen as gg
from guidegen.constraints.grammar.expressions import START
from guidegen.constraints.grammar.gbnf_writer import is_left_recursive, to_gbnf, to_pattern
from guidegen.constraints.grammar.language import compile_grammar, compile_regex
from guidegen.constraints.grammar.masks import LlguidanceMatcher
from tests.remote.grammars import accepts

TEXTS = ["".join(letters) for size in range(5) for letters in itertools.product("a-é", repeat=size)]


def random_regex(draw, depth=3):
    if not depth:
        return draw.choice(["a", "-", "é", "", ".", "[^a]", r"\w", "[a-é]"])
    first, second = random_regex(draw, depth - 1), random_regex(draw, draw.randrange(depth))
    counted = f"(?:{first}){draw.choice(['*', '+', '?', '{2}', '{1,2}', '{2,}'])}"
    return draw.choice([first + second, f"(?:{first}|{second})", counted, counted + second])


@pytest.mark.parametrize("seed", range(25))
def test_a_regex_keeps_its_meaning_in_both_spellings(seed):
    source = random_regex(random.Random(seed))
    rules = compile_regex(source).rules
    gbnf, pattern = to_gbnf(rules), to_pattern(rules[START])
    wanted = [text for text in TEXTS if re.fullmatch(source, text, re.ASCII)]
    assert [text for text in TEXTS if accepts(gbnf, text)] == wanted
    assert [text for text in TEXTS if re.search(pattern, text)] == wanted
    assert not is_left_recursive(rules)


@pytest.mark.parametrize(
    ("lark", "regex"),
    [
        ('start: start "-" item | item\nitem: "a" | "é" item "é"', "(a|éaé)(-(a|éaé))*"),
        ('start: start? "a" | "é" start "é" "é" "é" "é"', "a+"),
        ('start: item*\nitem: | "a" item "-"', "(a-|aa--)*"),
    ],
)
def test_a_rule_that_would_loop_a_parser_is_rewritten_to_the_same_language(lark, regex):
    rules = compile_grammar(lark).rules
    gbnf = to_gbnf(rules)
    assert [t for t in TEXTS if accepts(gbnf, t)] == [t for t in TEXTS if re.fullmatch(regex, t)]
    assert not is_left_recursive(rules)


def test_nothing_that_can_be_empty_is_repeated():
    assert to_gbnf(compile_regex("(a?)*").rules) == "root ::= [a]*\n"


def test_rules_that_start_with_one_another_are_found():
    assert is_left_recursive(compile_grammar('start: other "a" | "b"\nother: "c"? start "d"').rules)


@pytest.mark.parametrize("name", ["arithmetic", "json", "markdown_list"])
def test_another_reader_takes_each_bundled_grammar(name):
    rules = compile_grammar(gg.bundled(name)).rules
    assert not LLMatcher.validate_grammar(grammar_from("gbnf", to_gbnf(rules)))
    assert not is_left_recursive(rules)


def test_every_awkward_character_is_spelled_so_that_another_reader_agrees():
    for code in [
        *range(1, 48),
        *range(58, 66),
        *range(91, 98),
        126,
        127,
        0x85,
        0xE9,
        0x2028,
        0x1F98A,
    ]:
        letter = re.escape(chr(code))
        gbnf = to_gbnf(compile_regex(f"{letter}a[{letter}b][^{letter}c]").rules)
        matcher = LlguidanceMatcher(grammar_from("gbnf", gbnf))
        assert (
            matcher.accepts(f"{chr(code)}a{chr(code)}c".encode()) == 2 * len(chr(code).encode()) + 1
        )
        assert matcher.consume(f"{chr(code)}abz".encode()) and matcher.can_end()
        assert not re.search(r"\\x[0-9a-f]{2}[0-9a-fA-F]", gbnf)


def test_a_count_that_llama_cpp_would_drop_is_left_to_the_check():
    assert to_gbnf(compile_regex("a{3,5000}").rules) == "root ::= [a]{3,}\n"


def test_a_pattern_holds_nothing_that_json_escapes():
    assert to_pattern(compile_regex('a"|b').rules[START]) is None
    assert not re.search(to_pattern(compile_regex(".").rules[START]), '"')

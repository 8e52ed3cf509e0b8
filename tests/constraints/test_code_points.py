"""The operations on ranges of code points, against Python's own sets and codecs."""

from hypothesis import given
from hypothesis import strategies as st

from guidegen.constraints import code_points

CODES = range(140)
RANGES = st.lists(st.tuples(st.integers(0, 127), st.integers(0, 127)).map(sorted).map(tuple))


def members(ranges):
    return {code for code in CODES if code_points.contains(ranges, code)}


def as_set(ranges):
    return {code for low, high in ranges for code in range(low, high + 1)}


@given(RANGES, RANGES)
def test_the_operations_agree_with_those_of_sets(first, second):
    left, right = code_points.union(first), code_points.union(second)
    assert members(left) == as_set(first)
    assert members(code_points.intersection(left, right)) == as_set(first) & as_set(second)
    assert members(code_points.complement(left)) == set(CODES) - as_set(first)
    swapped = {ord(chr(code).swapcase()) for code in as_set(first)}
    assert members(code_points.with_both_cases(left)) == as_set(first) | swapped


@given(st.characters(codec="utf-8", min_codepoint=128), st.integers(1, 4))
def test_a_utf8_prefix_gives_the_characters_that_start_with_it(character, length):
    prefix = character.encode()[:length]
    ((low, high),) = code_points.with_utf8_prefix(prefix)
    assert low <= ord(character) <= high
    starts = [
        chr(code).encode(errors="replace").startswith(prefix) for code in (low - 1, low, high)
    ]
    assert starts == [False, True, True]


def test_bytes_that_start_no_character_give_the_empty_set():
    for prefix in (b"\x80", b"\xc0", b"\xe0\x80", b"\xed\xa0", b"\xf4\x90", b"\xe2a", b"\xff"):
        assert code_points.with_utf8_prefix(prefix) == ()

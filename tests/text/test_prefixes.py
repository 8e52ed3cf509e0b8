from hypothesis import given, settings
from hypothesis import strategies as st

from guidegen.text.prefixes import PrefixMatcher

DATA = st.lists(st.sampled_from(b"\x00ab\xff"), max_size=4).map(bytes)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(DATA.filter(bool)), DATA)
def test_every_query_equals_a_scan_of_all_tokens(tokens, text):
    matcher = PrefixMatcher(dict(enumerate(tokens)))
    longer = {i for i, token in enumerate(tokens) if token.startswith(text)}
    shorter = {i for i, token in enumerate(tokens) if text.startswith(token)}
    assert set(matcher.starting_with(text)) == longer
    assert set(matcher.prefixes_of(text)) == shorter
    assert matcher.extends(text) == bool(longer - shorter)

from hypothesis import given, settings
from hypothesis import strategies as st

from guidegen.text.builder import StringBuilder

FOX = "🦊".encode()
PIECES = st.sampled_from([b"a", b" b", FOX[:1], FOX[1:], FOX[:3], FOX[3:], "é".encode(), b"\xff"])


def test_a_character_appears_with_its_last_byte():
    builder = StringBuilder()
    assert [builder.extend(bytes([byte])) for byte in b"a" + FOX] == ["a", "", "", "", "🦊"]
    assert builder.pop() == "🦊"
    assert builder.extend(b"\x8b") == "🦋"
    assert str(builder) == "a🦋"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.none() | PIECES | st.binary(max_size=3)))
def test_any_extends_and_pops_give_what_decoding_the_bytes_gives(steps):
    builder, kept = StringBuilder(), []
    for step in steps:
        if step is not None:
            builder.extend(step)
            kept.append(step)
        elif kept:
            builder.pop()
            kept.pop()
        whole = b"".join(kept).decode(errors="replace")
        if builder.is_whole_after(len(kept)):
            assert str(builder) == whole
        else:
            assert str(builder) == whole.rstrip("\ufffd") + "\ufffd" * (
                len(str(builder)) - len(whole.rstrip("\ufffd"))
            )
            assert len(str(builder)) < len(whole)
        assert builder.length == len(str(builder))

import asyncio
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from guidegen.extraction.chunks import chunks_of


def cut(text, most):
    async def count(chunk):
        return len(chunk.encode())

    return asyncio.run(chunks_of(text, most, count))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["word ", "End. ", "\n\n", "🙂" * 9, "x" * 70, " " * 40])), st.integers(16, 200))  # fmt: skip
def test_chunks_fit_and_overlap_and_leave_nothing_out(pieces, most):
    text = "".join(pieces)
    chunks = cut(text, most)
    assert (chunks[0][0], chunks[-1][1]) == (0, len(text))
    assert all(len(text[start:end].encode()) <= most for start, end in chunks)
    for (start, end), (later, _) in pairwise(chunks):
        assert start < later <= end - (end - start) // 8


def test_text_without_spaces_is_cut_outside_of_its_numbers_and_emoji():
    text = "买了1,250支🇫🇷" * 40
    pieces = [
        text[start:end].replace("1,250", "").replace("🇫🇷", "") for start, end in cut(text, 100)
    ]
    assert set("".join(pieces)) == set("买了支")


def test_chunks_are_cut_between_sentences():
    text = "One short sentence here. " * 100
    chunks = [text[start:end] for start, end in cut(text, 400)]
    assert 7 <= len(chunks) <= 9
    assert all(chunk.startswith("One") and chunk.endswith("here. ") for chunk in chunks)

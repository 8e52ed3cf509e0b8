"""Comparing texts by words and by meaning."""

import asyncio
import pickle
import subprocess
import sys

import numpy as np
import pytest

import guidegen as gg
from guidegen.backends.embedder import DEFAULT_MODEL, Embedder
from guidegen.extraction.similarity import TextIndex, WordIndex

TEXTS = ["My parcel never arrived.", "I was charged twice.", "The app crashes at login."]


def test_words_give_cosines():
    index = WordIndex([*TEXTS, ""])
    assert index.similarities("i WAS charged   twice.")[1] == pytest.approx(1, abs=1e-5)
    assert index.similarities("crashing").argmax() == 2
    assert index.similarities("жук").tolist() == index.similarities("").tolist() == [0, 0, 0, 0]


def test_words_match_without_spaces():
    assert (
        WordIndex(["荷物が届きません", "二重に請求されました"])
        .similarities("請求が二重です")
        .argmax()
        == 1
    )


def test_meaning_matches_without_a_shared_word():
    index = pickle.loads(pickle.dumps(TextIndex(TEXTS, DEFAULT_MODEL)))
    assert asyncio.run(index.nearest("Where is the delivery?", 1)) == [0]
    assert index.pairwise()[1] == pytest.approx(index.similarities(TEXTS[1]), abs=1e-5)


def test_a_vector_is_the_mean_of_stock_transformers_whatever_its_batch():
    import transformers

    tokens = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)(
        TEXTS[0], return_tensors="pt"
    )
    states = transformers.AutoModel.from_pretrained(DEFAULT_MODEL)(**tokens).last_hidden_state
    mean = states[0].mean(0).detach().numpy()
    for others in ([], TEXTS * 30, ["long " * 700, ""]):
        vector = Embedder(DEFAULT_MODEL).embed([*others, TEXTS[0]])[-1]
        assert vector == pytest.approx(mean / np.linalg.norm(mean), abs=1e-5)


def test_the_end_of_a_long_text_counts():
    start = "The weather was mild. " * 80
    vectors = Embedder(DEFAULT_MODEL).embed([start + text * 40 for text in TEXTS[:2]])
    assert vectors[0] @ vectors[1] < 0.95


def test_a_model_that_cannot_be_loaded_names_the_option(tmp_path):
    with pytest.raises(gg.ModelError, match=r"embedder= \(--embedder\)"):
        TextIndex(TEXTS, tmp_path).similarities("Hello")


def test_no_embedder_needs_no_torch():
    code = (
        "import sys; from guidegen.extraction.similarity import TextIndex;"
        "TextIndex(['a', 'b'], None).pairwise(); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

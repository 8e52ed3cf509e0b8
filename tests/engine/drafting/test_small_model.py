"""Loading a small model as a drafter, on real back ends."""

import pytest

import guidegen as gg
from tests.backends.hf.tiny import tiny, tokenizer
from tests.byte_models import END, scripted
from tests.llama_files import SMALL_MODEL, gguf

TREES = {"draft_lookup": False, "draft_depth": 3, "draft_width": 2, "draft_size": 6}


def saved(folder, family, **settings):
    tiny(family, **settings).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def assert_same_in_fewer_passes(lm, text, max_tokens):
    program = gg.Program("{{ text }}{{ gen('x', max_tokens=count, min_tokens=count) }}")
    ours, plain = (
        lm.run(program, {"text": text, "count": max_tokens}, draft=draft) for draft in (True, False)
    )
    assert ours["x"] == plain["x"]
    assert ours.usage.forward_passes <= 0.75 * plain.usage.forward_passes


@pytest.mark.parametrize(
    ("family", "settings"),
    [("mistral", {"sliding_window": 6}), ("bloom", {"head_dim": None})],
    ids=["packed", "plain"],
)
def test_a_model_drafts_for_its_twin(tmp_path, family, settings):
    folder = saved(tmp_path, family, **settings)
    with gg.load(folder, dtype="float32", draft=folder, **TREES) as lm:
        assert_same_in_fewer_passes(lm, "Rex the dog.", 20)


def test_a_gguf_file_drafts_for_a_transformers_model():
    with gg.load(SMALL_MODEL, dtype="float32", draft=gguf(kind="q8_0"), **TREES) as lm:
        assert_same_in_fewer_passes(lm, "The capital of France is", 10)


def test_a_drafter_with_another_vocabulary_is_refused_at_load(tmp_path):
    with pytest.raises(gg.ModelError, match=r"cannot draft.*token 3 is b'.x00' in the drafter's"):
        scripted(lambda text: END, draft=saved(tmp_path, "llama"))


def test_a_recurrent_model_neither_takes_drafts_nor_makes_them(tmp_path):
    recurrent, other = saved(tmp_path / "a", "mamba"), saved(tmp_path / "b", "llama")
    with pytest.raises(gg.ModelError, match="cannot check drafts"):
        gg.load(recurrent, draft=other)
    with pytest.raises(gg.ModelError, match="cannot draft, since its cache"):
        gg.load(other, draft=recurrent)


def test_a_drafter_that_does_not_exist_is_refused_with_the_choices(tmp_path):
    with pytest.raises(gg.ModelError, match='draft must be "lookup"'):
        scripted(lambda text: END, draft=tmp_path / "lokup")

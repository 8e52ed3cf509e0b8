"""Loading an EAGLE head: telling it from a model, and the errors for one that does not fit."""

import pickle
from pathlib import Path

import pytest
import torch

import guidegen as gg
from guidegen.backends.function import function_backend
from guidegen.backends.hf.eagle.loading import attach_head, fingerprint, is_head
from guidegen.errors import ModelError
from guidegen.records.options.loading import load_settings
from tests.backends.hf.eagle.heads import CONFIG, random_tensors, save_head
from tests.backends.hf.tiny import backend_for, tiny, tokenizer

UP = "layers.0.mlp.up_proj.weight"
LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def changed(changes):
    return {name: t for name, t in (random_tensors() | changes).items() if t is not None}


def load_with(head, **options):
    return gg.from_transformers(tiny("llama"), tokenizer(), draft=head, **options)


def test_a_head_is_told_from_a_model_by_its_tensors(tmp_path):
    assert is_head(save_head(tmp_path / "head"))
    assert is_head(save_head(tmp_path / "pickled", pickled=True))
    assert is_head(save_head(tmp_path / "part", changed({"fc.weight": None, "fc.bias": None})))
    assert is_head(save_head(tmp_path / "third", {"midlayer.mlp.up_proj.weight": torch.ones(1)}))
    model = tiny("llama", num_hidden_layers=1)
    model.save_pretrained(tmp_path / "model")
    model.base_model.save_pretrained(tmp_path / "base")
    model.save_pretrained(tmp_path / "sharded", max_shard_size="20KB")
    for other in ("model", "base", "sharded", "model/config.json", "missing", "."):
        assert not is_head(tmp_path / other)


@pytest.mark.parametrize(
    ("keys", "left_out"),
    [
        ({"num_key_value_heads": 4}, ("num_key_value_heads", "rope_theta", "rope_scaling")),
        ({"num_key_value_heads": 1, "bias": False, "rope_scaling": LLAMA_3}, ()),
    ],
)
def test_a_float16_pickle_in_the_published_layout_changes_no_output(tmp_path, keys, left_out):
    tensors = {name: t.half() for name, t in random_tensors(CONFIG | keys, embeddings=True).items()}
    config = {key: value for key, value in (CONFIG | keys).items() if key not in left_out}
    options = {"draft_lookup": False, "draft_size": 8}
    program = "One opening for {{ text }}{{ gen('x', regex='[ab]{16}') }}"
    with load_with(save_head(tmp_path, tensors, config, pickled=True), **options) as lm:
        for temperature in (0, 1):
            rows, settings = [{"text": "one"}, {"text": "all"}], {"temperature": temperature}
            drafted, plain = (
                list(lm.map(program, rows, draft=on, seed=1, **settings)) for on in (True, False)
            )
            assert [result["x"] for result in drafted] == [result["x"] for result in plain]
            assert drafted[0].usage.forward_passes < plain[0].usage.forward_passes


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        ({}, {"hidden_size": 64}, "another model: its hidden_size is 64, and this model's is 32"),
        ({}, {"vocab_size": 32000}, "another model: its vocab_size is 32000, and this model's is 360"),
        ({UP: None}, {}, f"lacks {UP}"),
        ({"fc.bias": None}, {}, "lacks fc.bias"),
        ({}, {"qkv_bias": True}, "lacks layers.0.self_attn.k_proj.bias"),
        ({}, {"bias": False}, "has fc.bias, for which its config has no place"),
        ({"layers.1.mlp.up_proj.weight": torch.ones(1)}, {}, "has layers.1.mlp.up_proj.weight"),
        ({UP: torch.ones(41, 32)}, {}, rf"{UP} has the shape \[41, 32\].* \[40, 32\]"),
        ({"embed_tokens.weight": torch.ones(9, 32)}, {}, r"embed_tokens.weight has the shape \[9, 32\]"),
        ({UP: torch.full((40, 32), torch.nan)}, {}, f"{UP} holds values that are not finite"),
        ({"midlayer.mlp.up_proj.weight": torch.ones(1)}, {}, "EAGLE-3"),
        ({}, {"num_key_value_heads": 3}, "4 attention heads cannot share 3 key/value heads"),
        ({}, {"num_attention_heads": 5}, r"config.json is not a Llama's.*heads \(5\)"),
        ({}, {"rope_scaling": {"type": "spiral"}}, 'unknown rope type "spiral"'),
    ],
)  # fmt: skip
def test_a_mismatch_is_named(tmp_path, tensors, config, message):
    save_head(tmp_path, changed(tensors), CONFIG | config)
    with pytest.raises(ModelError, match=f"{tmp_path.name}.*{message}"):
        load_with(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", "{", "config.json is not JSON"),
        ("config.json", "null", 'has no "hidden_size"'),
        ("config.json", "{}", 'has no "hidden_size"'),
        ("model.safetensors", None, "no model.safetensors or pytorch_model.bin"),
        ("model.safetensors", "cut short", "model.safetensors is cut short"),
        ("pytorch_model.bin", "version https://git-lfs", "pytorch_model.bin is .* Git LFS pointer"),
    ],
)
def test_a_damaged_folder_is_a_model_error(tmp_path, name, content, message):
    path = save_head(tmp_path, pickled=name.endswith(".bin")) / name
    path.write_text(content) if content else path.unlink()
    with pytest.raises(ModelError, match=message):
        load_with(tmp_path)


def test_a_pickle_runs_no_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    save_head(tmp_path, {"fc.weight": Touches()}, pickled=True)
    with pytest.raises(ModelError, match="holds more than tensors") as raised:
        load_with(tmp_path)
    assert isinstance(raised.value.__cause__, pickle.UnpicklingError)
    assert not (tmp_path / "touched").exists()


def test_a_trained_head_knows_its_model_from_another_of_the_same_shape(tmp_path):
    notes = {"model": "first", "fingerprint": fingerprint(tiny("llama"))}
    save_head(tmp_path, config=CONFIG | {"guidegen": notes})
    attach_head(backend_for(tiny("llama").bfloat16()), tmp_path)
    other = tiny("llama")
    other.get_input_embeddings().weight.data += 0.02
    with pytest.raises(ModelError, match='another model, "first"'):
        attach_head(backend_for(other), tmp_path)


def test_a_back_end_without_hidden_states_is_refused(tmp_path):
    function = function_backend(lambda _: [0.0] * 257, "bytes", load_settings(context=64))
    for backend in (function, backend_for(tiny("bloom"))):
        with pytest.raises(ModelError, match="hidden states"):
            attach_head(backend, save_head(tmp_path))


def test_the_head_takes_its_memory_out_of_the_cache_budget(tmp_path):
    model_floats, head_floats = 2 * 2 * 2 * 8, 32 + 2 * 2 * 8
    backend = backend_for(tiny("llama"), cache_bytes=1000 * 4 * (model_floats + head_floats))
    attach_head(backend, save_head(tmp_path))
    assert backend.limits.cache_tokens == 1000

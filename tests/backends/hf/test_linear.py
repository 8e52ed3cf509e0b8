import pytest
import torch

from guidegen.backends.hf import linear
from tests.backends.hf.tiny import assert_close, random_tokens, stock_rows, tiny

needs_onednn = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs an x86 processor"
)


def replaced(model):
    return [module for module in model.modules() if isinstance(module, linear.OneDnnLinear)]


@needs_onednn
@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
def test_repacked_layers_give_the_same_logprobs_for_any_number_of_tokens(family):
    stock, fast = tiny(family), tiny(family)
    for model in (stock, fast):
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                torch.nn.init.constant_(parameter, 0.3)
    linear.speed_up_linears(fast, repack=True)
    assert len(replaced(fast)) > 8
    for length in (1, 8, 9, 37):
        tokens = random_tokens(length)
        assert_close(stock_rows(fast, tokens), stock_rows(stock, tokens))


@needs_onednn
@pytest.mark.parametrize("repack", [True, False])
def test_weights_that_something_else_holds_are_not_copied(repack):
    model = tiny("llama", tie_word_embeddings=True)
    query = model.model.layers[0].self_attn.q_proj.weight
    linear.speed_up_linears(model, repack=repack)
    assert model.lm_head._weight.data_ptr() == model.get_input_embeddings().weight.data_ptr()
    own = model.model.layers[0].self_attn.q_proj._weight
    assert own.is_mkldnn if repack else own.data_ptr() == query.data_ptr()


def test_layers_stay_as_they_are_where_torch_lacks_the_operator(monkeypatch):
    def missing(weight):
        raise AttributeError("_reorder_linear_weight")

    monkeypatch.setattr(linear, "_pack", missing)
    monkeypatch.setattr(linear, "_is_available", linear._is_available.__wrapped__)
    model, tokens = tiny("llama"), random_tokens(5)
    linear.speed_up_linears(model, repack=True)
    assert not replaced(model)
    assert_close(stock_rows(model, tokens), stock_rows(tiny("llama"), tokens))


def test_a_layer_with_a_hook_keeps_it():
    model = tiny("llama")
    model.lm_head.register_forward_hook(lambda _, __, logits: logits * 0)
    linear.speed_up_linears(model, repack=False)
    assert stock_rows(model, [5]).std() < 1e-6

"""Checkpoints are written from a small GPT in nanoGPT's layout, whose forward pass is here."""

import argparse
import re

import pytest
import torch
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

import guidegen as gg

GPT2 = "openai-community/gpt2"
WIDTH, HEADS, PADDED = 16, 2, 50_304
HELLO = [15496, 11, 995]  # "Hello, world"


def random_weights(biases=True, tokens=PADDED):
    shapes = {"wte": (tokens, WIDTH), "wpe": (24, WIDTH), "ln_f": (WIDTH,)}
    for layer in ("h.0", "h.1"):
        shapes |= {
            f"{layer}.ln_1": (WIDTH,),
            f"{layer}.attn.c_attn": (3 * WIDTH, WIDTH),
            f"{layer}.attn.c_proj": (WIDTH, WIDTH),
            f"{layer}.ln_2": (WIDTH,),
            f"{layer}.mlp.c_fc": (4 * WIDTH, WIDTH),
            f"{layer}.mlp.c_proj": (WIDTH, 4 * WIDTH),
        }
    torch.manual_seed(0)
    weights = {f"transformer.{name}.weight": torch.randn(s) / 2 for name, s in shapes.items()}
    for name, shape in shapes.items():
        if biases and name not in ("wte", "wpe"):
            weights[f"transformer.{name}.bias"] = torch.randn(shape[0]) / 2
    return weights | {"lm_head.weight": weights["transformer.wte.weight"]}


def next_logprobs(weights, tokens):
    def pair(name):
        return weights[f"transformer.{name}.weight"], weights.get(f"transformer.{name}.bias")

    def norm(x, name):
        return functional.layer_norm(x, (WIDTH,), *pair(name))

    x = pair("wte")[0][tokens] + pair("wpe")[0][: len(tokens)]
    for h in ("h.0", "h.1"):
        mixed = functional.linear(norm(x, f"{h}.ln_1"), *pair(f"{h}.attn.c_attn"))
        heads = mixed.view(len(tokens), 3, HEADS, -1).permute(1, 2, 0, 3)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + functional.linear(attended.transpose(0, 1).flatten(1), *pair(f"{h}.attn.c_proj"))
        inner = functional.linear(norm(x, f"{h}.ln_2"), *pair(f"{h}.mlp.c_fc"))
        x = x + functional.linear(functional.gelu(inner), *pair(f"{h}.mlp.c_proj"))
    return (weights["lm_head.weight"][:50_257] @ norm(x, "ln_f")[-1]).log_softmax(0)


@pytest.fixture
def save(tmp_path):
    def save(checkpoint):
        torch.save(checkpoint, tmp_path / "ckpt.pt")
        return tmp_path / "ckpt.pt"

    return save


def compiled(weights):
    mask = {"transformer.h.0.attn.bias": torch.ones(1, 1, 24, 24).tril()}
    return {f"_orig_mod.{name}": tensor for name, tensor in (weights | mask).items()}


LAYOUTS = {
    "as train.py saves it": lambda w: (
        {"model": compiled(w), "model_args": {"n_head": HEADS}, "config": {"n_head": 8}},
        {},
    ),
    "with a config": lambda w: ({"model_state_dict": w, "config": {"n_head": HEADS}}, {}),
    "bare": lambda w: (w, {"heads": HEADS}),
}


@pytest.mark.parametrize(
    ("layout", "biases", "is_tied"),
    [("as train.py saves it", False, True), ("with a config", True, False), ("bare", True, True)],
)
def test_logprobs_equal_nanogpts_own(save, layout, biases, is_tied):
    weights = random_weights(biases)
    if not is_tied:
        weights["lm_head.weight"] = torch.randn(PADDED, WIDTH)
    weights["lm_head.weight"][50_257:] *= 100  # The padding would win, if it could be sampled.
    checkpoint, options = LAYOUTS[layout](weights)
    with (
        gg.load(save(checkpoint), device="cpu", **options) as lm,
        lm.stream('Hello, world{{ gen("x", max_tokens=1, logprobs=3, token_healing=False) }}') as s,
    ):
        (token,) = [t for chunk in s for choice in chunk.choices for t in choice.tokens]
        assert s.result().usage.tokens_per_second > 0
    values, ids = next_logprobs(weights, HELLO).topk(3)
    assert [top.id for top in token.top_logprobs] == ids.tolist()
    assert [top.logprob for top in token.top_logprobs] == pytest.approx(values.tolist(), abs=1e-4)


def test_gpt2s_weights_give_gpt2s_greedy_text(save):
    stock, tokenizer = (
        AutoModelForCausalLM.from_pretrained(GPT2),
        AutoTokenizer.from_pretrained(GPT2),
    )
    prompt = "Alan Turing theorized that computers would one day become"
    inputs = tokenizer(prompt, return_tensors="pt")
    output = stock.generate(**inputs, do_sample=False, max_new_tokens=16)
    weights = {
        name: tensor.t().contiguous() if ".c_" in name else tensor
        for name, tensor in stock.state_dict().items()
    }
    path = save({"model": weights, "model_args": {"n_head": 12}})
    with gg.load(path, device="cpu") as lm:
        text = lm.generate(prompt, token_healing=False, max_tokens=16).text
    path.unlink()
    assert prompt + text == tokenizer.decode(output[0])


def without(name):
    return {key: tensor for key, tensor in random_weights().items() if name not in key}


@pytest.mark.parametrize(
    ("make", "heads", "message"),
    [
        (random_weights, None, "does not record its number of attention heads.*Pass heads=N"),
        (random_weights, 3, "3 heads do not divide the width 16"),
        (lambda: {"model": random_weights(), "config": argparse.Namespace()}, 2, "would run code"),
        (lambda: random_weights(tokens=65), 2, "65 tokens.*GPT-2's tokenizer"),
        (lambda: [1, 2], 2, "not a nanoGPT checkpoint"),
        (lambda: without("h.1.mlp.c_fc"), 2, r"lacks the weights transformer\.h\.1\.mlp\.c_fc"),
        (lambda: random_weights() | {"skip.weight": torch.ones(2)}, 2, "no place.*skip.weight"),
    ],
)
def test_a_checkpoint_that_cannot_be_served_says_why(save, make, heads, message):
    with pytest.raises(gg.ModelError, match=message):
        gg.load(save(make()), heads=heads)


def test_a_file_that_is_missing_or_cut_short_says_so(save, tmp_path):
    with pytest.raises(gg.ModelError, match=re.escape('none.pt": No such file')):
        gg.load(tmp_path / "none.pt")
    path = save(random_weights())
    for content in (path.read_bytes()[:5000], b"", b"some text"):
        path.write_bytes(content)
        with pytest.raises(gg.ModelError, match="cut short or is not a torch checkpoint"):
            gg.load(path)

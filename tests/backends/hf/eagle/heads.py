"""Random heads in the published layout, and their arithmetic as the papers describe it."""

import json

import numpy as np
import torch
from safetensors.torch import save_file

from tests.backends.hf.tiny import VOCABULARY, tokenizer

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,  # not the model's
    "rope_scaling": None,
    "torch_dtype": "float16",
    "vocab_size": VOCABULARY,
}


def random_tensors(config=CONFIG, embeddings=False):
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width * config["num_key_value_heads"] // config["num_attention_heads"]
    shapes = {
        "fc.weight": (width, 2 * width),
        "layers.0.self_attn.o_proj.weight": (width, width),
        "layers.0.mlp.gate_proj.weight": (inner, width),
        "layers.0.mlp.up_proj.weight": (inner, width),
        "layers.0.mlp.down_proj.weight": (width, inner),
        "layers.0.post_attention_layernorm.weight": (width,),
    }
    for name, rows in {"q": width, "k": keys, "v": keys}.items():
        shapes[f"layers.0.self_attn.{name}_proj.weight"] = (rows, width)
        if config.get("qkv_bias"):
            shapes[f"layers.0.self_attn.{name}_proj.bias"] = (rows,)
    if config.get("bias", True):
        shapes["fc.bias"] = (width,)
    if embeddings:
        shapes["embed_tokens.weight"] = (config["vocab_size"], width)
    draw = torch.Generator().manual_seed(1)
    return {
        name: torch.randn(shape, generator=draw) * width**-0.5 for name, shape in shapes.items()
    }


def save_head(folder, tensors=None, config=CONFIG, pickled=False):
    tensors = random_tensors(config) if tensors is None else tensors
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if pickled:
        torch.save(tensors, folder / "pytorch_model.bin")
    else:
        save_file(tensors, folder / "model.safetensors")
    return folder


def reference_logprobs(model, tensors, config, known, drafted):
    """The head's prediction after `drafted`, when the model itself has computed `known`."""
    weights = {name.removeprefix("layers.0."): t.double().numpy() for name, t in tensors.items()}
    embeddings = model.get_input_embeddings().weight.detach().numpy()
    embeddings = weights.get("embed_tokens.weight", embeddings)
    with torch.no_grad():
        features = list(model.base_model(torch.tensor([known])).last_hidden_state[0].numpy())
    tokens = [*known, *drafted]
    while len(features) < len(tokens):
        joined = np.hstack([embeddings[tokens[1 : len(features) + 1]], features])
        features.append(_last_output(weights, config, joined))
    logits = (model.get_output_embeddings().weight.detach().numpy() @ features[-1])[
        : len(tokenizer())
    ]
    return logits - np.logaddexp.reduce(logits)


def _last_output(weights, config, joined):
    def linear(name, values):
        return values @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    heads = config["num_attention_heads"]
    size, sharing = config["hidden_size"] // heads, heads // config["num_key_value_heads"]
    entries = linear("fc", joined)
    q, k, v = (
        linear(f"self_attn.{n}_proj", entries).reshape(len(entries), -1, size) for n in "qkv"
    )
    positions = np.arange(len(entries)) / (config["rope_scaling"] or {"factor": 1})["factor"]
    rotations = np.exp(
        1j * np.outer(positions, config["rope_theta"] ** -(np.arange(0, size, 2) / size))
    )
    q, k = ((x[..., : size // 2] + 1j * x[..., size // 2 :]) * rotations[:, None] for x in (q, k))
    attended = []
    for head in range(heads):
        scores = np.exp((k[:, head // sharing] @ q[-1, head].conj()).real / size**0.5)
        attended.append(scores / scores.sum() @ v[:, head // sharing])
    hidden = entries[-1] + linear("self_attn.o_proj", np.concatenate(attended))
    normed = hidden / np.sqrt(np.mean(hidden**2) + config["rms_norm_eps"])
    normed = normed * weights["post_attention_layernorm.weight"]
    gate = linear("mlp.gate_proj", normed)
    return hidden + linear(
        "mlp.down_proj", gate / (1 + np.exp(-gate)) * linear("mlp.up_proj", normed)
    )

"""The layout of the folder that `train-draft` leaves when it is stopped: names and shapes only."""

import json
import struct
from contextlib import chdir
from pathlib import Path

from .command import guidegen
from .models import subword_tokenizer

_WIDTH = 32
_COMMAND = "train-draft -m model --prompts prompts.txt -o head --max-tokens 4 --device cpu"


def stopped_training(folder):
    """Train a head for a tiny model in `folder`, stop at its first save, and describe the files."""
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    def stop_once_saved(*_):
        if Path("head/config.json").exists():
            raise KeyboardInterrupt

    with chdir(folder), register_optimizer_step_pre_hook(stop_once_saved):
        _save_tiny_model("model")
        Path("prompts.txt").write_text("One?\nTwo?\nThree?\nFour?\n")
        status, _, err = guidegen(*_COMMAND.split())
        assert status == 130, (status, err)
        return _layout(Path("head"))


def _save_tiny_model(folder):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = subword_tokenizer()
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=_WIDTH,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=2,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config)
    for weight in model.parameters():  # The head's config has a fingerprint of these.
        weight.data = (torch.arange(weight.numel()) ** 2 % 101 / 1000 - 0.05).view_as(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _layout(head):
    import torch
    from safetensors.torch import load_file

    unfinished = head / ".unfinished"
    header, *lines = map(json.loads, (unfinished / "journal.jsonl").read_text().splitlines())
    # The sizes of the model's files depend on the version of transformers. jobs.py covers this part.
    header["job"]["model"] = "any"
    state = torch.load(unfinished / "state.pt", weights_only=True)
    config = json.loads((head / "config.json").read_text())
    config.pop("transformers_version", None)
    return {
        "files": sorted(p.relative_to(head).as_posix() for p in head.rglob("*") if p.is_file()),
        "config.json": config,
        "model.safetensors": _shapes(load_file(head / "model.safetensors")),
        "journal.jsonl": {"header": header, "line": _shapes(lines[-1])},
        "state.pt": _shapes(state | {"optimizer": state["optimizer"]["state"]}),
        "answers.bin": _prompts_of_answers((unfinished / "answers.bin").read_bytes()),
    }


def _shapes(value):
    if isinstance(value, dict):
        return {str(key): _shapes(item) for key, item in value.items()}
    return f"{value.dtype} {[*value.shape]}" if hasattr(value, "shape") else type(value).__name__


def _prompts_of_answers(data):
    """Read each record: two int32 (length, prompt length), int32 tokens, and 16-bit features."""
    prompts, at = set(), 0
    while at < len(data):
        length, prompt_length = struct.unpack_from("<ii", data, at)
        prompts.add(
            subword_tokenizer().decode(struct.unpack_from(f"<{prompt_length}i", data, at + 8))
        )
        at += 8 + length * (4 + 2 * _WIDTH)
    assert at == len(data)
    return sorted(prompts)

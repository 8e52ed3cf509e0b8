"""Measures how few option tokens `select` computes, and checks its pick against full scoring.

python -m benchmarks.select_walk [--data FOLDER] [--rows 100] [--checked 20]

The folder holds labels.json and rows.jsonl, whose rows have a `text` and a `gold` label.
"""

import argparse
import copy
import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import guidegen as gg

VENUES = Path(__file__).parents[1] / "examples" / "venues"
ANSWER = "Label:"


def read(folder: Path | None) -> tuple[list[str], list[dict[str, Any]]]:
    lines = ((folder or VENUES) / "rows.jsonl").read_text("utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    if folder:
        return json.loads((folder / "labels.json").read_text("utf-8")), rows
    rows = [{"text": row["text"], "gold": row["gold"]["name"]} for row in rows]
    return sorted({row["gold"] for row in rows}), rows


def messages(labels: list[str], text: str) -> list[dict[str, str]]:
    task = f"Classify the user's text. Answer with one of these labels: {', '.join(labels)}."
    turns = {"system": task, "user": text, "assistant": ANSWER}
    return [{"role": role, "content": content} for role, content in turns.items()]


@torch.inference_mode()
def exhaustive(model: Any, prompt: list[int], options: list[list[int]]) -> int:
    """Return the index of the likeliest option, by scoring each in full with transformers."""
    cache = model(torch.tensor([prompt[:-1]]), logits_to_keep=1).cache
    scores = []
    for option in options:
        tokens = torch.tensor([prompt[-1:] + option])
        logprobs = model(tokens, cache=copy.deepcopy(cache)).logits[0].log_softmax(-1)
        onward = {o[len(option)] for o in options if o[: len(option)] == option and o != option}
        ending = torch.log1p(-logprobs[-1, list(onward)].exp().sum())
        scores.append(float(logprobs[range(len(option)), option].sum() + ending))
    return scores.index(max(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--checked", type=int, default=5, help="rows also scored by transformers")
    arguments = parser.parse_args()
    labels, rows = read(arguments.data)
    rows = rows[: arguments.rows]
    options = [f" {label}" for label in labels]

    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    option_ids = [tokenizer.encode(option, add_special_tokens=False) for option in options]
    fed: list[int] = []
    model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: fed.append(ids[0].numel())
    )
    lm = gg.from_transformers(model, tokenizer)

    same = same_as_stock = right = option_tokens = passes = 0
    for number, row in enumerate(rows):
        chat = messages(labels, row["text"])
        fed.clear()
        walked = lm.select(chat, options)
        option_tokens += sum(fed) - (walked.usage.prompt_tokens - walked.usage.cached_tokens)
        passes += walked.usage.forward_passes
        shares = lm.select(chat, options, probabilities=True).probabilities or {}
        same += walked.value == max(shares, key=shares.__getitem__)
        right += walked.value.strip() == row["gold"]
        if number < arguments.checked:
            prompt = tokenizer.apply_chat_template(chat, continue_final_message=True)["input_ids"]
            same_as_stock += walked.value == options[exhaustive(model, prompt, option_ids)]

    total = sum(map(len, option_ids))
    print(f"{len(labels)} options of {total} tokens in all, {len(rows)} rows, {right} right")
    print(f"the same pick as probabilities=True: {same} of {len(rows)}")
    print(f"the same pick as transformers: {same_as_stock} of {min(arguments.checked, len(rows))}")
    print(f"option tokens computed a row: {option_tokens / len(rows):.1f}", end=" ")
    print(f"({option_tokens / len(rows) / total:.1%}), in {passes / len(rows):.1f} passes")


if __name__ == "__main__":
    main()

"""Compares a trained EAGLE head with lookup and no drafts, on its training's held-out prompts.

Each prompt is answered greedily and alone by each of them in turn, and the texts are compared.
"""

import argparse
import json
import time
from pathlib import Path

import guidegen as gg
from guidegen.training.draft.task import TrainingTask, answering, prompt_inputs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.eagle", description=__doc__)
    parser.add_argument("head", help="the folder that `guidegen train-draft` wrote")
    parser.add_argument("prompts", type=Path, help='its prompts, as JSON Lines with a "text"')
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seconds", type=float, default=600, help="start no prompt after this")
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--paper", action="store_true", help="also the paper's tree of 60 nodes")
    options = parser.parse_args()

    lines = options.prompts.read_text(encoding="utf-8").splitlines()
    rows = (prompt_inputs(json.loads(line)["text"], None) for line in lines)
    task = TrainingTask.of(answering, rows, options.max_tokens)
    alone = {"draft": options.head, "draft_lookup": False}
    drafts = {
        "no drafts": {"draft": None},
        "lookup": {"draft": "lookup"},
        "head": alone,
        "head and lookup": {"draft": options.head},
        **({"head, 60 nodes": alone | {"draft_size": 60}} if options.paper else {}),
    }
    models = {name: gg.load(options.model, **settings) for name, settings in drafts.items()}
    for lm in models.values():
        lm.run(answering, task.rows[0], max_tokens=16)

    answers: dict[str, list[gg.Generation]] = {name: [] for name in models}
    end = time.monotonic() + options.seconds
    for row in task.held_out:
        for name, lm in models.items():
            answers[name] += lm.run(answering, row, max_tokens=task.max_tokens).generations
        if time.monotonic() > end:
            break

    plain = answers["no drafts"]
    print("| Drafts | Tokens a pass | Tokens a second | Speed-up | Same text |")
    print("|---|---|---|---|---|")
    for name, own in answers.items():
        tokens = sum(answer.usage.generated_tokens for answer in own)
        passes = sum(answer.usage.forward_passes for answer in own)
        same = sum(a.text == b.text for a, b in zip(own, plain, strict=True))
        rates = f"{tokens / passes:.2f} | {_rate(own):.1f} | {_rate(own) / _rate(plain):.2f}"
        print(f"| {name} | {rates} | {same} of {len(own)} |")


def _rate(answers: list[gg.Generation]) -> float:
    usages = [answer.usage for answer in answers]
    return sum(usage.generated_tokens for usage in usages) / sum(usage.seconds for usage in usages)


if __name__ == "__main__":
    main()

"""Compares each drafter with no drafts on free text: tokens a pass, speed and equal output.

One model answers each prompt with drafts and without, in alternating order. The prompt is in the
cache before either is timed, and the run without drafts leaves nothing for lookup to find.
"""

import argparse
from statistics import mean

import guidegen as gg
from benchmarks.figures import markdown
from benchmarks.free_text import PROMPTS

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drafters", description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    add("--gguf", help="the same model's GGUF file")
    add("--small", default=SMALL, help="a drafter for it")
    add("--tokens", type=int, default=48, help="for each prompt")
    add("--prompts", type=int, default=len(PROMPTS))
    options = parser.parse_args()
    cases = {
        "float32, lookup": {"source": options.model, "dtype": "float32"},
        "float32, small model": {"source": options.model, "dtype": "float32"}
        | {"draft": options.small},
        "bfloat16, lookup": {"source": options.model, "dtype": "bfloat16"},
    }
    if options.gguf:
        cases["GGUF, lookup"] = {"source": options.gguf}
    rows = []
    for name, arguments in cases.items():
        with gg.load(**arguments) as lm:
            rows.append({"Case": name} | _compare(lm, PROMPTS[: options.prompts], options.tokens))
    print(markdown(rows))


def _compare(lm: gg.Model, prompts: list[str], tokens: int) -> dict[str, str]:
    runs: dict[bool, list[gg.Generation]] = {True: [], False: []}
    for number, prompt in enumerate(prompts):
        lm.generate(prompt, max_tokens=1, draft=False)
        for draft in (True, False)[:: -1 if number % 2 else 1]:
            runs[draft].append(
                lm.generate(prompt, min_tokens=tokens, max_tokens=tokens, draft=draft)
            )
    seconds = {draft: sum(run.usage.seconds for run in own) for draft, own in runs.items()}
    passes = sum(run.usage.forward_passes for run in runs[True])
    shared = [_common_prefix(*pair) for pair in zip(*runs.values(), strict=True)]
    flips = sum(count < tokens for count in shared)
    return {
        "Tokens a pass": f"{tokens * len(prompts) / passes:.2f}",
        "Speed": f"{seconds[False] / seconds[True]:.2f}x",
        "Same text": f"{mean(count == tokens for count in shared):.0%}",
        # After the first difference, the two continue different texts.
        "Same choice after the same text": f"{sum(shared) / (sum(shared) + flips):.1%}",
    }


def _common_prefix(first: gg.Generation, second: gg.Generation) -> int:
    """Return how many tokens two generations share at their start."""
    same = [a.id == b.id for a, b in zip(first.tokens, second.tokens, strict=True)]
    return [*same, False].index(False)


if __name__ == "__main__":
    main()

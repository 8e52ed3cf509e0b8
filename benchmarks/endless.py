"""Measures speed, memory and perplexity over a run that is ten times as long as the context.

python -m benchmarks.endless [--model MODEL] [--context 256] [--text FILE]

The default text is Python's own language reference, as its standard library ships it.
"""

import argparse
import math
import statistics
import time
from pathlib import Path
from pydoc_data.topics import topics

import guidegen as gg
from guidegen.cli.bench import peak_megabytes

TIMES = 10


def perplexity(lm: gg.Model, text: str, context: int) -> tuple[float, int, float]:
    """Return the perplexity and count of the tokens past the first context, and the seconds."""
    scored = lm.select("\n", [text], logprobs=0, token_healing=False)
    logprobs = [token.logprob or 0.0 for token in scored.tokens[context:]]
    return math.exp(-statistics.fmean(logprobs)), len(logprobs), scored.usage.seconds


def speeds(lm: gg.Model, context: int) -> None:
    """Generate past the context, and print the speed and memory after each context's length."""
    length = TIMES * context
    settings = {"min_tokens": length, "max_tokens": length, "temperature": 0.8, "seed": 0}
    print("| context number | tokens a second | peak MB |\n|---|---|---|")
    done, start = 0, time.perf_counter()
    for chunk in lm.stream("Once upon a time{{ gen() }}", **settings):
        if chunk.usage.generated_tokens >= (done + 1) * context:
            done, seconds, start = done + 1, time.perf_counter() - start, time.perf_counter()
            print(f"| {done} | {context / seconds:.1f} | {peak_megabytes():.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--text", type=Path)
    arguments = parser.parse_args()
    context = arguments.context
    text = arguments.text.read_text("utf-8") if arguments.text else topics["types"]
    text = " ".join(text.split())[: 5 * TIMES * context]

    with gg.load(arguments.model, context=context, overflow="sinks") as lm:
        speeds(lm, context)
    print("\n| overflow | perplexity | tokens | seconds |\n|---|---|---|---|")
    for overflow in ("sinks", "slide"):
        with gg.load(arguments.model, context=context, overflow=overflow) as lm:
            value, tokens, seconds = perplexity(lm, text, context)
        print(f"| {overflow} | {value:.2f} | {tokens} | {seconds:.1f} |")


if __name__ == "__main__":
    main()

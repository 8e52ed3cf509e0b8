"""Plain greedy decoding of one sequence from a GGUF file: guidegen beside llama-cpp-python.

Both run in this process with the same threads, in alternating rounds, after the prompt is cached.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import guidegen as gg
from benchmarks.restaurants.engines.llama_cpp_python import load

PROMPT = "Here are the numbers from one to a thousand, in words: one, two, three, four,"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.llama_decoding", description=__doc__
    )
    parser.add_argument("gguf", help="the model's file")
    parser.add_argument("--tokens", type=int, default=32, help="in each round")
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()

    lm, llama = gg.load(options.gguf, device="cpu"), load(options.gguf)

    def ours(count: int) -> int:
        return len(lm.generate(PROMPT, max_tokens=count, token_healing=False).tokens)

    def theirs(count: int) -> int:
        reply = llama.create_completion(PROMPT, max_tokens=count, temperature=0)
        return int(reply["usage"]["completion_tokens"])

    ours(2), theirs(2)
    rounds = [
        (_rate(ours, options.tokens), _rate(theirs, options.tokens)) for _ in range(options.rounds)
    ]
    ratios = [our / their for our, their in rounds]
    print(f"guidegen          {median(our for our, _ in rounds):.1f} tokens a second")
    print(f"llama-cpp-python  {median(their for _, their in rounds):.1f} tokens a second")
    print(
        f"ratio             {median(ratios):.3f} (rounds: {min(ratios):.3f} to {max(ratios):.3f})"
    )


def _rate(generate: Callable[[int], int], count: int) -> float:
    start = time.perf_counter()
    return generate(count) / (time.perf_counter() - start)


if __name__ == "__main__":
    main()

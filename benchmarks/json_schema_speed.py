"""Compares compile time and time for each token with llguidance's own JSON Schema compiler.

Each schema is compiled once and reads its first valid instance, so nothing of it is cached. For
every token guidegen is asked all that the engine can ask while streaming: forced text, the mask,
whether it can end, the token, and a closing. llguidance is asked for the mask and the token.
"""

import json
import time
import warnings
from typing import Any

import numpy as np
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer

from benchmarks.json_schema_cases import argument_parser, json_bytes, load_cases
from guidegen.backends.hf.tokenizer import load_tokenizer, read_vocabulary
from guidegen.constraints.json_schema import JsonSchema
from guidegen.errors import ConstraintError
from guidegen.text.vocabulary import Vocabulary

Times = tuple[float, list[float]]
"""The seconds to compile, and those for each token."""

clock = time.perf_counter


def time_guidegen(schema: Any, tokens: list[int], vocabulary: Vocabulary) -> Times | None:
    started = clock()
    try:
        matcher = JsonSchema(schema).matcher(vocabulary)
    except ConstraintError:
        return None
    matcher.closing()
    marks = [clock()]
    for token in tokens:
        matcher.forced()
        matcher.allowed()
        matcher.can_end()
        if not matcher.consume(vocabulary.tokens[token]):
            break
        matcher.closing()
        marks.append(clock())
    return marks[0] - started, list(np.diff(marks))


def time_llguidance(schema: Any, tokens: list[int], tokenizer: Any) -> Times | None:
    started = clock()
    grammar = json.dumps({"grammars": [{"json_schema": schema}]})
    matcher = LLMatcher(tokenizer, grammar, log_level=0)
    if matcher.is_error():
        return None
    marks = [clock()]
    for token in tokens:
        matcher.compute_bitmask()
        if not matcher.consume_token(token):
            break
        marks.append(clock())
    return marks[0] - started, list(np.diff(marks))


def report(name: str, runs: list[Times | None]) -> None:
    compiles = np.percentile([run[0] for run in runs if run], [50, 99, 100]) * 1e3
    steps = [seconds for run in runs if run for seconds in run[1]]
    each = np.percentile(steps, [50, 99]) * 1e6
    print(
        f"{name:11}{sum(map(bool, runs)):5} schemas: {compiles[0]:.2f} ms median, "
        f"{compiles[1]:.0f} ms p99, {compiles[2]:.0f} ms at most. "
        f"{len(steps)} tokens: {each[0]:.0f} µs median, {each[1]:.0f} µs p99"
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tokenizer = load_tokenizer(options.tokenizer)
    vocabulary, peer = read_vocabulary(tokenizer), from_tokenizer(tokenizer)
    runs: dict[str, list[Times | None]] = {"guidegen": [], "llguidance": []}
    for case in load_cases(options):
        tokens = vocabulary.encode(json_bytes(case.valid[0])) if case.valid else []
        runs["guidegen"].append(time_guidegen(case.schema, tokens, vocabulary))
        runs["llguidance"].append(time_llguidance(case.schema, tokens, peer))
    for name, times in runs.items():
        report(name, times)


if __name__ == "__main__":
    main()

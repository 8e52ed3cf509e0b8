"""Measures the CPU time that a quote's matcher takes for each token, on long sources.

python -m benchmarks.extraction_quotes [--text FILE] [--bytes 100000] [--tokenizer ID]

It follows 200 passages through each source, as a streamed call would: forced text, mask, end test,
consume and closing for each token. The first quote of a source also builds its index and
the mask of first tokens, which are timed apart.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from guidegen.backends.hf.tokenizer import load_tokenizer, read_vocabulary
from guidegen.constraints import Matcher, prepare, source_of
from guidegen.records.calls import Constraint
from guidegen.text.vocabulary import Vocabulary

ROOT = Path(__file__).parents[1]
SCHEMA = {"type": "array", "items": {"type": "string", "x-quote": True, "maxLength": 2000}}
PASSAGES = 200


def sources(path: Path | None, size: int) -> dict[str, str]:
    files = (
        [path] if path else [*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("guidegen/*/*.py"))]
    )
    ranks = np.random.default_rng(0).zipf(1.2, size) % 3000
    texts = {
        path.name if path else "the manual and the code": "".join(
            f.read_text("utf-8") for f in files
        ),
        "Chinese characters, Zipf-distributed": "".join(chr(0x4E00 + rank) for rank in ranks),
        "one word, repeated": "the " * size,
    }
    return {name: text.encode()[:size].decode(errors="ignore") for name, text in texts.items()}


def follow(matcher: Matcher, vocabulary: Vocabulary, output: str) -> list[float]:
    """Take the matcher through `output`, and return the CPU seconds for each token."""
    times = []
    for token in vocabulary.encode(output.encode()):
        started = time.thread_time()
        matcher.forced()
        is_allowed = matcher.allowed()[token]
        matcher.can_end()
        is_taken = matcher.consume(vocabulary.tokens[token])
        matcher.closing()
        times.append(time.thread_time() - started)
        assert is_allowed and is_taken, output
    return times


def measure(text: str, vocabulary: Vocabulary, in_json: bool) -> list[float]:
    """Return milliseconds: the index's, then a token's mean, median, 99th percentile and max."""
    constraint = Constraint("schema", SCHEMA, quoted=text) if in_json else Constraint("quote", text)
    source_of.cache_clear()
    started = time.thread_time()
    language = prepare(constraint)
    matcher = language.matcher(vocabulary)
    matcher.consume(b'["' * in_json)
    matcher.allowed()
    index = time.thread_time() - started
    source, times = source_of(text), []
    for first in np.random.default_rng(0).integers(len(source.starts) - 12, size=PASSAGES):
        quote = text[source.starts[first] : source.ends[first + 11]]
        output = json.dumps([quote], ensure_ascii=False) if in_json else quote
        times += follow(language.matcher(vocabulary), vocabulary, output)
    return [1000 * t for t in (index, np.mean(times), *np.percentile(times, [50, 99, 100]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path)
    parser.add_argument("--bytes", type=int, default=100_000)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    options = parser.parse_args()
    vocabulary = read_vocabulary(load_tokenizer(options.tokenizer))
    measure("Warm up. " * 20, vocabulary, in_json=True)
    print("| source | as | index, ms | a token: mean | median | p99 | max |\n" + "|---" * 7 + "|")
    for name, text in sources(options.text, options.bytes).items():
        for kind in ("quote()", "x-quote"):
            figures = measure(text, vocabulary, kind == "x-quote")
            print(f"| {name} | {kind} | {' | '.join(f'{ms:.2f}' for ms in figures)} |")


if __name__ == "__main__":
    main()

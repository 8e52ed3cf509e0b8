"""Compares decoding on a GPU with stock `generate()`, and with the time to read the weights.

The weights are random, which serves for timing, and there are no drafts. A schema's forced tokens
would flatter it, so each free text has as many tokens as its record took passes. Times include the
prompts, none of which comes twice. To try the script without a GPU:

    TRITON_INTERPRET=1 python -m benchmarks.gpu --shape tiny --sequences 2 --records 1 --rounds 1
"""

import argparse
import random
import time
import warnings
from collections.abc import Callable
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import guidegen as gg
from benchmarks.figures import markdown

T = TypeVar("T")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SHAPES = {  # layers, hidden size, MLP size, heads, KV heads, context
    "llama-3-8b": (32, 4096, 14336, 32, 8, 8192),
    "tiny": (1, 32, 64, 2, 1, 512),
}
TOKENIZER = "HuggingFaceTB/SmolLM3-3B"  # It has Llama 3's 128,256 tokens, and is open to all.
RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "kind": {"enum": ["pub", "cafe", "restaurant"]},
        "rating": {"type": "integer", "minimum": 0, "maximum": 100},
        "review": {"type": "string", "maxLength": 160},
    },
    "required": ["name", "kind", "rating", "review"],
    "additionalProperties": False,
}
WORDS = "the a pub cafe near river serves cheap fine food and is open late for families in town"
CONSTRAINED = gg.Program("{{ text }}{{ gen(schema=schema, temperature=1) }}")
FREE = gg.Program("{{ text }}{{ gen(max_tokens=length, temperature=1) }}")

_words = random.Random(0)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    add = parser.add_argument
    add("--shape", choices=SHAPES, default="llama-3-8b")
    add("--tokenizer", default=TOKENIZER, help="a hub id or a folder. It sets the vocabulary.")
    add("--sequences", type=int, default=64, help="in the batch")
    add("--records", type=int, default=3, help="in each output")
    add("--words", type=int, default=32, help="in each prompt")
    add("--rounds", type=int, default=5, help="The median is shown.")
    options = parser.parse_args()
    if DEVICE.type != "cuda" and options.shape != "tiny":
        parser.error("There is no CUDA device. --shape tiny runs without one.")
    warnings.filterwarnings("error", "fast_cuda is off")  # or the wrong path would be timed

    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    model = _random_model(options.shape, tokenizer)
    floor = _seconds_to_read(model)
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU: the times mean nothing"
    print(f"{name}. {model.dtype}. Reading the weights takes {1000 * floor:.2f} ms.\n")

    rows = []
    with TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        for is_fast in (True, False):
            load = partial(gg.load, folder, str(DEVICE), str(model.dtype), draft=None)
            lm, loading = _timed(partial(load, fast_cuda=is_fast))
            with lm:
                _, *rounds = (  # The first warms up.
                    _round(lm, model, tokenizer, options) for _ in range(1 + options.rounds)
                )
            torch.cuda.empty_cache()
            rows.append(_row(f"fast_cuda={is_fast}", loading, rounds, floor, options.sequences))
    print(markdown([{"": key} | {r[""]: r[key] for r in rows} for key in rows[0] if key]))


def _random_model(shape: str, tokenizer: Any) -> Any:
    layers, hidden, mlp, heads, key_heads, context = SHAPES[shape]
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        num_hidden_layers=layers,
        hidden_size=hidden,
        intermediate_size=mlp,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        max_position_embeddings=context,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    with DEVICE:  # Triton's interpreter cannot multiply in bfloat16.
        dtype = torch.bfloat16 if DEVICE.type == "cuda" else torch.float32
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def _seconds_to_read(model: Any) -> float:
    """Estimate the time to read all weights but the embeddings, by summing one large tensor."""
    size = sum(p.nbytes for p in model.parameters()) - model.get_input_embeddings().weight.nbytes
    numbers = torch.ones(min(size, 2**31) // 4, device=DEVICE)
    return size / numbers.nbytes * min(_timed(numbers.sum)[1] for _ in range(10))


def _round(lm: gg.Model, model: Any, tokenizer: Any, options: Any) -> dict[str, float]:
    """Time one sequence, stock `generate()` and two batches. Times are seconds a pass."""
    count = options.records
    schema = {"type": "array", "items": RECORD, "minItems": count, "maxItems": count}

    def text() -> str:
        return " ".join(_words.choices(WORDS.split(), k=options.words)) + "\n"

    def run(program: gg.Program, rows: list[dict[str, Any]]) -> tuple[list[gg.Usage], float]:
        rows = [{"text": text(), **row} for row in rows]
        return _timed(lambda: [result.usage for result in lm.map(program, rows)])

    (alone,), seconds = run(CONSTRAINED, [{"schema": schema}])
    prompt, passes = tokenizer(text(), return_tensors="pt").to(DEVICE), alone.forward_passes
    lengths = {"min_new_tokens": passes, "max_new_tokens": passes}
    _, stock = _timed(lambda: model.generate(**prompt, **lengths, do_sample=False, pad_token_id=0))
    usages, constrained = run(CONSTRAINED, [{"schema": schema}] * options.sequences)
    _, free = run(FREE, [{"length": usage.forward_passes} for usage in usages])
    longest = max(usage.forward_passes for usage in usages)
    return {
        "ours": seconds / passes,
        "stock": stock / passes,
        "tokens": alone.generated_tokens / passes,
        "batch": constrained / longest,
        "free": free / longest,
    }


def _row(
    name: str, loading: float, rounds: list[dict[str, float]], floor: float, sequences: int
) -> dict[str, str]:
    """Return one configuration's figures, each the median over the rounds."""

    def middle(key: str, over: str | None = None) -> float:
        return median(figures[key] / (figures[over] if over else 1) for figures in rounds)

    return {
        "": name,
        "Loading and warm-up, s": f"{loading:.1f}",
        "One sequence under a schema, ms a pass": f"{1000 * middle('ours'):.2f}",
        "Its tokens a pass": f"{middle('tokens'):.2f}",
        "Stock generate(), ms a token": f"{1000 * middle('stock'):.2f}",
        "Our passes over stock's, in speed": f"{middle('stock', 'ours'):.2f}x",
        "A pass over reading the weights": f"{middle('ours') / floor:.2f}x",
        f"{sequences} free texts, ms a pass": f"{1000 * middle('free'):.2f}",
        f"{sequences} under a schema, ms a pass": f"{1000 * middle('batch'):.2f}",
        "The cost of constraints": f"{middle('batch', 'free') - 1:+.1%}",
    }


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `work` and its seconds, including what it queued on the device."""
    device = torch.get_device_module(DEVICE)
    device.synchronize()
    start, result = time.perf_counter(), work()
    device.synchronize()
    return result, time.perf_counter() - start


if __name__ == "__main__":
    main()

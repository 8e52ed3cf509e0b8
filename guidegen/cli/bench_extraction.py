"""For `guidegen bench`: a small extraction job, timed beside its compute floor.

The floor is the time to prefill as many tokens as the job has distinct ones. No engine that
computes every token can be faster on the same kernels.
"""

import random
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from guidegen.model import Model

MIN_CONTEXT = 512

_PASS_TOKENS = 256
_BATCHED_ROWS_PER_SINGLE = 4  # For each four rows in the batch, one more is run by itself.
_NAMES = ["Amara Diallo", "Ben Holt", "Chen Wei", "Dana Novak", "Emil Berg", "Farah Aziz"]
_CITIES = ["Lisbon", "Nairobi", "Osaka", "Quito", "Tromsø"]
_ITEMS = ["lamps", "chairs", "kettles", "rugs"]
_FIELDS = {
    "customer": {"type": "string", "maxLength": 40},
    "item": {"enum": _ITEMS},
    "count": {"type": "integer", "minimum": 1, "maximum": 99},
    "city": {"type": "string", "maxLength": 40},
    "paid": {"type": "boolean"},
}


def extraction_figures(lm: "Model", rows: int, prefill: Callable[[int], float]) -> dict[str, float]:
    """Time `rows` made-up orders in a batch, and a few more one at a time.

    `prefill` computes about the given number of new tokens, and returns its tokens a second.
    """
    from guidegen.extraction.extractor import extractor

    rng = random.Random(0)
    numbers = iter(rng.sample(range(100, 100 + 10 * rows + 900), 2 * rows + 4))

    def orders(count: int) -> list[dict[str, Any]]:
        return [_order(next(numbers), rng) for _ in range(count)]

    schema = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}
    program = extractor(schema, examples=orders(2), max_tokens=80)
    lm.run(program, {"text": orders(1)[0]["text"]}, draft=False)  # It caches the shared prompt.

    batch, rates = orders(rows), [prefill(_PASS_TOKENS)]
    start = time.perf_counter()
    results = list(lm.map(program, ({"text": order["text"]} for order in batch)))
    seconds = time.perf_counter() - start
    rates.append(prefill(_PASS_TOKENS))
    usages = [result.usage for result in results]
    shared = max(usage.cached_tokens for usage in usages)
    distinct = sum(usage.prompt_tokens - shared + usage.generated_tokens for usage in usages)
    floor = distinct * sum(1 / rate for rate in rates) / len(rates)
    right = sum(
        result["value"][field] == order["value"][field]
        for result, order in zip(results, batch, strict=True)
        for field in _FIELDS
    )

    alone = [
        lm.run(program, {"text": o["text"]}).usage
        for o in orders(max(rows // _BATCHED_ROWS_PER_SINGLE, 1))
    ]
    return {
        "extraction_rows_per_second": rows / seconds,
        "floor_rows_per_second": rows / floor,
        "times_the_floor": seconds / floor,
        "field_accuracy": right / (rows * len(_FIELDS)),
        "single_rows_per_second": len(alone) / sum(usage.seconds for usage in alone),
        "single_tokens_per_pass": sum(usage.generated_tokens for usage in alone)
        / max(sum(usage.forward_passes for usage in alone), 1),
    }


def _order(number: int, rng: random.Random) -> dict[str, Any]:
    """Return a made-up order's text and value. Its number is first, so no cache serves the rest."""
    value = {
        "customer": rng.choice(_NAMES),
        "item": rng.choice(_ITEMS),
        "count": rng.randint(2, 40),
        "city": rng.choice(_CITIES),
        "paid": rng.random() < 0.5,
    }
    text = "{customer} wants {count} {item}, to be sent to {city}.".format(**value)
    paid = "The bill is paid." if value["paid"] else "The bill has not been paid."
    return {"text": f"{number}: {text} {paid}", "value": value}

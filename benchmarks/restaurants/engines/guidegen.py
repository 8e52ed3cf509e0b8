"""guidegen on transformers: the public API with its defaults, on the CPU."""

import json

import guidegen as gg
from benchmarks.restaurants.workload import MAX_TOKENS, WARM_UP, Extract, Workload

TEMPLATE = """\
{% system %}{{ instructions }}{% endsystem %}
{% for example in examples %}
{% user %}{{ example.text }}{% enduser %}
{% assistant %}{{ example.value }}{% endassistant %}
{% endfor %}
{% user %}{{ text }}{% enduser %}
{% assistant %}{{ gen("value", schema=schema, max_tokens=max_tokens) }}{% endassistant %}
"""


class Extractor:
    """An `Extract` that runs the template on all rows in one batch, or one at a time."""

    def __init__(self, lm: gg.Model, workload: Workload, *, batches: bool) -> None:
        self._lm, self._batches = lm, batches
        self._program = gg.Program(TEMPLATE)
        self._task = {
            "instructions": workload.instructions,
            "examples": workload.examples,
            "schema": workload.schema,
            "max_tokens": MAX_TOKENS,
        }
        self.tokens_per_pass = 0.0

    def __call__(self, texts: list[str]) -> list[str]:
        rows = ({**self._task, "text": text} for text in texts)
        draft = texts != WARM_UP  # So lookup's history is empty when the timing starts.
        if self._batches:
            results = list(self._lm.map(self._program, rows, draft=draft))
        else:
            results = [self._lm.run(self._program, row, draft=draft) for row in rows]
        tokens = sum(result.usage.generated_tokens for result in results)
        self.tokens_per_pass = tokens / sum(result.usage.forward_passes for result in results)
        return [json.dumps(result["value"], ensure_ascii=False) for result in results]


def load(workload: Workload) -> gg.Model:
    return gg.load(workload.model, device="cpu", dtype=workload.dtype, quantize=workload.quantize)


def prepare(workload: Workload) -> Extract:
    return Extractor(load(workload), workload, batches=True)

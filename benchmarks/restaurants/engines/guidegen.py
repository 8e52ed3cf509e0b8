"""guidegen on transformers: the public API with its defaults, in float32 on the CPU."""

import json

import guidegen as gg
from benchmarks.restaurants.workload import MAX_TOKENS, Extract, Workload

TEMPLATE = """\
{% system %}{{ instructions }}{% endsystem %}
{% for example in examples %}
{% user %}{{ example.text }}{% enduser %}
{% assistant %}{{ example.value }}{% endassistant %}
{% endfor %}
{% user %}{{ text }}{% enduser %}
{% assistant %}{{ gen("value", schema=schema, max_tokens=max_tokens) }}{% endassistant %}
"""


def prepare(workload: Workload) -> Extract:
    return extract_with(gg.load(workload.model, dtype="float32", device="cpu"), workload)


def extract_with(lm: gg.Model, workload: Workload) -> Extract:
    program = gg.Program(TEMPLATE)
    task = {
        "instructions": workload.instructions,
        "examples": workload.examples,
        "schema": workload.schema,
        "max_tokens": MAX_TOKENS,
    }

    def extract(texts: list[str]) -> list[str]:
        results = lm.map(program, ({**task, "text": text} for text in texts))
        return [json.dumps(result["value"], ensure_ascii=False) for result in results]

    return extract

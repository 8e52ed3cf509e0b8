"""Stream a template, and show the likeliest alternatives to the tokens that were generated."""

import math
from pathlib import Path

import guidegen as gg

triage = gg.Program.from_file(Path(__file__).with_name("triage.j2"))
ticket = "My invoice shows 12.50 twice. Please refund one of the payments."

with gg.load() as lm, lm.stream(triage, {"ticket": ticket}, logprobs=3) as stream:
    for chunk in stream:
        if chunk.role == "assistant":
            print(chunk.text, end="", flush=True)
    summary = stream.result().generations[-1]

for token in summary.tokens[:4]:
    others = ", ".join(f"{top.text!r} {math.exp(top.logprob):.0%}" for top in token.top_logprobs)
    print(f"{token.text!r:14} {others}")

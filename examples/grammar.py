"""Generate an arithmetic expression under a grammar, so that it always parses."""

import guidegen as gg

with gg.load() as lm:
    prompt = "two plus three: 2 + 3\nsix times the sum of one and four: "
    print(lm.generate(prompt, grammar=gg.bundled("arithmetic"), followed_by="\n", max_tokens=30))

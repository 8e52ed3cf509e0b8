"""Give the bundled agent a tool of your own."""

import guidegen as gg

STOCK = {"apples": 12, "pears": 0, "plums": 40}
count = {
    "name": "stock",
    "description": "tells how many of a fruit the shop has",
    "function": lambda fruit: f"{STOCK[fruit]} {fruit}",
    "regex": "|".join(STOCK),
}

with gg.load() as lm:
    inputs = {"question": "How many plums does the shop have?", "tools": [count], "max_steps": 2}
    result = lm.run(gg.bundled("agent"), inputs)
    print(list(zip(result["actions"], result["arguments"], strict=True)), result["answer"])

"""Ask three questions about one text at once. The forks share its KV cache, and are batched."""

import asyncio

import guidegen as gg

QUESTIONS = {"food": "Was the food good?", "speed": "Was it quick?", "price": "Was it cheap?"}


async def ask(p, name, question):
    with p.user():
        p.write(question)
    with p.assistant():
        return await p.select(name, ["Yes", "No"])


@gg.program
async def rate(p, review):
    with p.system():
        p.write(f"Answer questions about this review:\n{review}")
    await asyncio.gather(*(ask(p.fork(), name, question) for name, question in QUESTIONS.items()))


with gg.load() as lm:
    result = lm.run(rate, {"review": "The soup was wonderful, but we waited an hour for it."})
    print(dict(result))

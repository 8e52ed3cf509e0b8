"""Extract a pydantic model from each of several texts, in one batch."""

from typing import Literal

from pydantic import BaseModel, Field

import guidegen as gg


class Venue(BaseModel):
    name: str = Field(max_length=40)
    kind: Literal["pub", "restaurant", "coffee shop"]


texts = [
    "The Copper Kettle is a coffee shop by the river.",
    "Near the station you will find a pub called The Lantern.",
]
example = ("Try Blue Door, a small restaurant.", Venue(name="Blue Door", kind="restaurant"))

with gg.load() as lm:
    for result in lm.map(gg.extractor(Venue, examples=[example]), ({"text": t} for t in texts)):
        print(repr(result["value"]))

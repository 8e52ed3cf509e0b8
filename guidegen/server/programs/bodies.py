"""What the routes take."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from guidegen.errors import InputError
from guidegen.programs.arguments import checked
from guidegen.server.programs import limits
from guidegen.server.service import Body
from guidegen.server.settings import Settings


class CheckBody(Body):
    template: str


class RunnableBody(Body):
    """Its further keys are the run's settings, as `lm.run` takes them."""

    model_config = ConfigDict(extra="allow")

    stream: bool = False

    def settings(self, server: Settings) -> dict[str, Any]:
        given = self.model_extra or {}
        vet(server, given)
        return checked("run", given)


class RunBody(RunnableBody):
    template: str
    inputs: dict[str, Any] = Field(default_factory=dict)


class Example(Body):
    text: str
    value: Any


class ExtractBody(RunnableBody):
    text: str
    schema_: dict[str, Any] = Field(alias="schema")
    instructions: str | None = None
    examples: list[Example] | None = Field(None, max_length=limits.EXAMPLES)
    chunk_tokens: int | None = None

    @model_validator(mode="after")
    def _has_few_chunks(self) -> Self:
        if self.chunk_tokens and len(self.text) > 4 * self.chunk_tokens * limits.CHUNKS:
            raise ValueError(
                f"The text would be over {limits.CHUNKS:,} chunks, which is this server's limit. "
                "Raise chunk_tokens."
            )
        return self


def vet(server: Settings, arguments: Mapping[str, Any]) -> None:
    """Hold a call's arguments, or their defaults, to the server's limits."""
    highest = dict.fromkeys(("max_tokens", "min_tokens", "think"), server.max_tokens)
    for name, most in (highest | {"n": server.max_n, "logprobs": limits.ALTERNATIVES}).items():
        if isinstance(value := arguments.get(name), int) and value > most:
            raise InputError(f"{name} is {value}, and this server's limit is {most}.")
    if len(str(arguments.get("stop"))) > limits.STOP_CHARACTERS:
        raise InputError(f"The stops have more than {limits.STOP_CHARACTERS:,} characters.")

"""What the routes take."""

from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from guidegen.programs.arguments import checked
from guidegen.server.bodies import RequestObject
from guidegen.server.limits import check_limits, default_limits
from guidegen.server.option_fields import options_from_json
from guidegen.server.programs import limits
from guidegen.server.settings import Settings


class CheckRequest(RequestObject):
    template: str


class RunOptionsRequest(RequestObject):
    """Its further keys are the run's settings, as `lm.run` takes them."""

    model_config = ConfigDict(extra="allow")

    stream: bool = False

    def settings(self, server: Settings) -> dict[str, Any]:
        given = options_from_json(self.model_extra or {})
        check_limits(server, given)
        return default_limits(server) | checked("run", given)


class RunRequest(RunOptionsRequest):
    template: str
    inputs: dict[str, Any] = Field(default_factory=dict)


class ExtractExample(RequestObject):
    text: str
    value: Any


class ExtractRequest(RunOptionsRequest):
    text: str
    schema_: dict[str, Any] = Field(alias="schema")
    instructions: str | None = None
    examples: list[ExtractExample] | None = Field(None, max_length=limits.EXAMPLES)
    chunk_tokens: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _has_few_chunks(self) -> Self:
        if self.chunk_tokens and len(self.text) > 4 * self.chunk_tokens * limits.CHUNKS:
            raise ValueError(
                f"The text would be over {limits.CHUNKS:,} chunks, which is this server's limit. "
                "Raise chunk_tokens."
            )
        return self

"""The fields that chat and completions share, and the call that they ask for."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, FailFast, Field, field_validator, model_validator

from guidegen.errors import suggest
from guidegen.programs.arguments import ARGUMENTS
from guidegen.programs.transcript import Transcript
from guidegen.records.options.declaration import declarations
from guidegen.server import limits
from guidegen.server.bodies import RequestObject
from guidegen.server.errors import ApiError
from guidegen.server.service import Service

AnswerWriter = Callable[[Transcript], Awaitable[Any]]

# Of the fields that have the names of a call's arguments, `logprobs` means another thing in a chat.
_PASSED_ON = {*declarations(ARGUMENTS["gen"]), "probabilities"} - {"logprobs"}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _prompts(value: Any) -> list[Any]:
    if isinstance(value, list) and any(isinstance(prompt, int | list) for prompt in value):
        raise ValueError("This server takes text, and not token ids")
    return _listed(value)


Texts = Annotated[list[str], FailFast(), BeforeValidator(_listed)]
"""One string, or a list of them."""
Prompts = Annotated[list[str], FailFast(), BeforeValidator(_prompts)]


class ModelRequest(RequestObject):
    """A field that is null counts as left out."""

    model: str | None = None
    user: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, body: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in body.items() if value is not None}
        known = cls.field_names()
        for name in given:
            if name not in known:
                remedy = suggest(name[:100], known) or " Leave it out."
                message = f"{name:.100}: This server has no such parameter.{remedy}"
                raise ApiError(message, param=name[:100])
        return given


class StreamOptions(RequestObject):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None
    include_obfuscation: bool | None = None


class NamedSchema(RequestObject):
    name: str | None = None
    description: str | None = None
    strict: bool | None = None
    schema_: dict[str, Any] = Field(alias="schema")


class ResponseFormat(RequestObject):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError('The type "json_schema" and the key json_schema go together')
        return self

    @property
    def document(self) -> dict[str, Any] | None:
        if self.json_schema:
            return self.json_schema.schema_
        return {"type": "object"} if self.type == "json_object" else None


class GenerationRequest(ModelRequest):
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1)
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = None
    stop: Texts = Field(default_factory=list)
    response_format: ResponseFormat = ResponseFormat(type="text")
    presence_penalty: float = 0
    frequency_penalty: float = 0
    logit_bias: dict[str, Any] = Field(default_factory=dict)

    # Beyond OpenAI's API: the arguments of `gen`, `select` and `quote`
    regex: str | None = None
    grammar: str | None = None
    schema_: dict[str, Any] | None = Field(None, alias="schema")
    choices: list[str] | None = Field(None, min_length=1, fail_fast=True)
    probabilities: bool = False
    source: str | None = None
    stop_regex: Texts = Field(default_factory=list)
    followed_by: Texts = Field(default_factory=list)
    whitespace: Any = None
    on_limit: Literal["close", "error"] = "close"
    min_tokens: int = Field(0, ge=0)
    think: int | None = Field(None, ge=0)
    top_k: int = Field(0, ge=-1)  # Some clients say "off" as -1.
    min_p: float = Field(0, ge=0, le=1)
    repetition_penalty: float = Field(1, gt=0)
    token_healing: bool = True
    draft: bool = True

    @field_validator("presence_penalty", "frequency_penalty", "logit_bias")
    @classmethod
    def _is_off(cls, value: Any) -> Any:
        if value:
            raise ValueError(
                "This server does not support it. Leave it out, or use repetition_penalty or a "
                "constraint"
            )
        return value

    @model_validator(mode="after")
    def _has_one_constraint(self) -> Self:
        first, others = self.constraint_field, self._constraints()[1:]
        if others:
            raise ApiError(f"{others[0]} cannot go with {first}. Choose one.", param=others[0])
        if self.source is not None and first in ("regex", "grammar", "choices"):
            raise ApiError(f"source cannot go with {first}. Choose one.", param="source")
        return self

    @property
    def constraint_field(self) -> str | None:
        return next(iter(self._constraints()), None if self.source is None else "source")

    @property
    def function(self) -> str:
        return {"choices": "select", "source": "quote"}.get(self.constraint_field or "", "gen")

    def arguments(self, service: Service, *, is_structured: bool, **own: Any) -> dict[str, Any]:
        """Those of `function`, but for `n`. `own` are those that a route has in its own form."""
        service.check_model(self.model)
        given = self.model_dump(include=_PASSED_ON, exclude_defaults=True)
        document = self.response_format.document
        own["schema"] = self.schema_ if document is None else document
        given |= {name: value for name, value in own.items() if value is not None}
        if self.top_k < 0:
            del given["top_k"]
        limits.check_limits(service.settings, given | {"choices": self.choices})
        given.pop("n", None)
        given = limits.default_limits(service.settings) | given
        # OpenAI's default is 1. Of one structured answer, the likeliest is what is wanted.
        given.setdefault("temperature", 0 if is_structured and self.n == 1 else 1)
        # A job holds an option to max_tokens.
        if refused := given.keys() - {*declarations(ARGUMENTS[self.function]), "max_tokens"}:
            name, rival = min(refused), self.constraint_field
            fault = "needs choices" if name == "probabilities" else f"cannot go with {rival}"
            raise ApiError(f"{name} {fault}. Leave it out.", param=name)
        return given

    def arguments_per_run(
        self, arguments: dict[str, Any], separately: bool = False
    ) -> list[dict[str, Any]]:
        """One `gen` makes all the choices. Any other answer takes a run, with a seed of its own."""
        if self.function == "gen" and not separately:
            return [arguments | {"n": self.n}]
        seed = self.seed
        return [
            arguments | {"seed": None if seed is None else seed + index * 2**64}
            for index in range(self.n)
        ]

    def bytes_per_run(self) -> int:
        return len(self.model_dump_json(exclude_defaults=True).encode())

    def writer(self, arguments: dict[str, Any]) -> AnswerWriter:
        if (options := self.choices) is not None:
            given = {name: value for name, value in arguments.items() if name != "max_tokens"}
            return lambda p: p.select(None, options, **given)
        if self.function == "quote":
            return lambda p: p.quote(None, **arguments)
        return lambda p: p.gen(**arguments)

    def _constraints(self) -> list[str]:
        values = {
            "response_format": self.response_format.document,
            "schema": self.schema_,
            "regex": self.regex,
            "grammar": self.grammar,
            "choices": self.choices,
        }
        return [name for name, value in values.items() if value is not None]

"""The options that several commands share: those that choose a model, and those of its calls.

They are declared in `records/options`, and only their flags and short help texts are here. The
declarations give their defaults, check their values, and say which are part of a job's identity.
"""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

from guidegen.files import bundled
from guidegen.records.options.calls import RunOptions
from guidegen.records.options.declaration import declarations
from guidegen.records.options.loading import LoadSettings

if TYPE_CHECKING:
    from guidegen.model import Model

_DEFAULTS = {name: option.default for name, option in declarations(LoadSettings).items()}
_DEFAULT_TEMPERATURE = declarations(RunOptions)["temperature"].default

# The flag of a call's option defaults to None, which leaves the option out of the run, so that its
# declared default applies. A job's identity tells a flag that was given from one that was not.
MaxTokens = Annotated[int | None, Option(help="The most tokens for each call.")]
Temperature = Annotated[
    float | None, Option(help=f"0 is greedy. Default: {_DEFAULT_TEMPERATURE:g}.")
]
Seed = Annotated[int | None, Option(help="Makes sampling repeatable.")]

ShowPrompt = Annotated[
    bool,
    Option(
        "--show-prompt",
        help="Print each call's exact prompt to standard error. Over rows, only the first row's.",
    ),
]

_Name = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        metavar="MODEL",
        help="A hub id, folder, .gguf or .pt file, or a server's URL. "
        "Default: $GUIDEGEN_MODEL, or SmolLM2-360M.",
    ),
]
_Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
_Dtype = Annotated[str, Option(help="auto, float32, bfloat16 or float16.")]
_Quantize = Annotated[str | None, Option(help="int8 or int4, for smaller weights.")]
_Context = Annotated[int | None, Option(help="The longest sequence, in tokens.")]
_Heads = Annotated[
    int | None, Option(help="A nanoGPT checkpoint's head count, if the file does not give it.")
]
_Overflow = Annotated[str, Option(help="Past the context: error, slide or sinks.")]
_Draft = Annotated[
    str, Option(help="What drafts tokens: lookup, none, a small model or an EAGLE head.")
]
_FastCuda = Annotated[
    bool, Option("--fast-cuda", help="CUDA graphs and Triton kernels. Experimental.")
]
_RemoteModel = Annotated[
    str | None, Option(metavar="NAME", help="With a server's URL: which of its models.")
]
_Server = Annotated[
    str | None, Option(metavar="KIND", help="With a server's URL: its kind, if that is hidden.")
]
_Concurrency = Annotated[
    int | None, Option(help="With a server's URL: the most requests in flight.")
]


class ModelChoice(NamedTuple):
    """Which model to load, and how. Each field is a flag of the commands that take a model.

    The fields after `name` are options of `load`, under their own names, except that its `model`
    is `remote_model` here. To give another option a flag, add a field.
    """

    name: _Name = None
    device: _Device = _DEFAULTS["device"]
    dtype: _Dtype = _DEFAULTS["dtype"]
    quantize: _Quantize = _DEFAULTS["quantize"]
    context: _Context = _DEFAULTS["context"]
    heads: _Heads = _DEFAULTS["heads"]
    overflow: _Overflow = _DEFAULTS["overflow"]
    draft: _Draft = _DEFAULTS["draft"]
    fast_cuda: _FastCuda = _DEFAULTS["fast_cuda"]
    remote_model: _RemoteModel = _DEFAULTS["model"]
    server: _Server = _DEFAULTS["server"]
    concurrency: _Concurrency = _DEFAULTS["concurrency"]

    def load_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `load`, without those that are at their default."""
        values = self._asdict()
        del values["name"]
        values["model"] = values.pop("remote_model")
        values["draft"] = None if self.draft == "none" else self.draft
        return {name: value for name, value in values.items() if value != _DEFAULTS[name]}

    def identity(self) -> list[Any]:
        """Return the model's part of a resumable job's identity."""
        from guidegen.batch.identity import model_identity
        from guidegen.loading import model_name

        return model_identity(model_name(self.name), self.load_options())


SERVER_FLAGS = ("remote_model", "server", "concurrency")
"""The fields of `ModelChoice` that go only with a server's URL."""


def takes_model(*left_out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that gives a command a flag for each field of `ModelChoice`.

    The command gets them as one `ModelChoice`, in its parameter `model`. The fields that are
    `left_out` get no flag, and keep their defaults.
    """
    fields = [
        field.replace(kind=field.KEYWORD_ONLY)
        for field in inspect.signature(ModelChoice).parameters.values()
        if field.name not in left_out
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_options(**arguments: Any) -> None:
            choice = ModelChoice(**{field.name: arguments.pop(field.name) for field in fields})
            command(model=choice, **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "model"]
        with_options.__signature__ = inspect.Signature([*own, *fields])  # type: ignore[attr-defined]
        with_options.__annotations__ = {p.name: p.annotation for p in (*own, *fields)}
        return with_options

    return decorate


def load_model(choice: ModelChoice, **further: Any) -> "Model":
    """Load the chosen model. `further` are options of `load` that only one command has."""
    from guidegen.loading import load

    return load(choice.name, **choice.load_options(), **further)


def path_or_bundled(name: str) -> Path:
    """Return `name` as a path. A bare word that names no file names a bundled one."""
    path = Path(name)
    is_bare = path.name == name and not path.suffix
    return bundled(name) if is_bare and not path.is_file() else path

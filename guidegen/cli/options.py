"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

from guidegen.files import bundled

if TYPE_CHECKING:
    from guidegen.model import Model

MaxTokens = Annotated[int | None, Option(help="The most tokens for each call.")]
Temperature = Annotated[float | None, Option(help="0, the default, is greedy.")]
Seed = Annotated[int | None, Option(help="Makes sampling repeatable.")]


class ModelChoice(NamedTuple):
    """Which model to load, and how. Each field is an option of the commands that take one."""

    name: Annotated[
        str | None,
        Option(
            "--model",
            "-m",
            metavar="MODEL",
            help="A hub id, folder, .gguf or .pt file, or a server's URL. "
            "Default: $GUIDEGEN_MODEL, or SmolLM2-360M.",
        ),
    ] = None
    device: Annotated[str, Option(help="auto, cpu, cuda or mps.")] = "auto"
    dtype: Annotated[str, Option(help="auto, float32, bfloat16 or float16.")] = "auto"
    quantize: Annotated[str | None, Option(help="int8 or int4, for smaller weights.")] = None
    context: Annotated[int | None, Option(help="The longest sequence, in tokens.")] = None
    heads: Annotated[
        int | None, Option(help="A nanoGPT checkpoint's head count, if the file does not give it.")
    ] = None
    overflow: Annotated[str, Option(help="Past the context: error, slide or sinks.")] = "error"
    draft: Annotated[
        str, Option(help="What guesses ahead: lookup, none, a small model or an EAGLE head.")
    ] = "lookup"
    fast_cuda: Annotated[
        bool, Option("--fast-cuda", help="CUDA graphs and Triton kernels. Experimental.")
    ] = False
    remote_model: Annotated[
        str | None, Option(metavar="NAME", help="With a server's URL: which of its models.")
    ] = None
    server: Annotated[
        str | None, Option(metavar="KIND", help="With a server's URL: its kind, if that is hidden.")
    ] = None
    concurrency: Annotated[
        int | None, Option(help="With a server's URL: the most requests in flight.")
    ] = None


FOR_SERVERS = ("remote_model", "server", "concurrency")


def takes_model(*left_out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options of a ModelChoice, in place of its parameter `model`."""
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
    from guidegen.loading import load

    settings = choice._asdict()
    settings["model"] = settings.pop("remote_model")
    settings["draft"] = None if choice.draft == "none" else choice.draft
    return load(settings.pop("name"), **settings, **further)


def path_or_bundled(name: str) -> Path:
    """A bare word that names no file is the name of a bundled template or grammar."""
    path = Path(name)
    is_bare = path.name == name and not path.suffix
    return bundled(name) if is_bare and not path.is_file() else path

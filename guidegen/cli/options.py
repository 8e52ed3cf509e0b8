"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from guidegen.files import bundled

if TYPE_CHECKING:
    from guidegen.model import Model

ModelName = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        metavar="MODEL",
        help="A hub id, folder, .gguf or .pt file. Default: $GUIDEGEN_MODEL, or SmolLM2-360M.",
    ),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Dtype = Annotated[str, Option(help="auto, float32, bfloat16 or float16.")]
Quantize = Annotated[str | None, Option(help="int8 or int4, for smaller weights.")]
Context = Annotated[int | None, Option(help="The longest sequence, in tokens.")]
Heads = Annotated[
    int | None, Option(help="A nanoGPT checkpoint's head count, if the file does not give it.")
]
Overflow = Annotated[str, Option(help="Past the context: error, slide or sinks.")]
MaxTokens = Annotated[int | None, Option(help="The most tokens for each call.")]
Temperature = Annotated[float | None, Option(help="0, the default, is greedy.")]
Seed = Annotated[int | None, Option(help="Makes sampling repeatable.")]


class ModelChoice(NamedTuple):
    name: str | None
    device: str
    dtype: str
    quantize: str | None
    context: int | None
    heads: int | None
    overflow: str = "error"


def load_model(choice: ModelChoice) -> "Model":
    from guidegen.loading import load

    settings = choice._asdict()
    return load(settings.pop("name"), **settings)


def path_or_bundled(name: str) -> Path:
    """A bare word that names no file is the name of a bundled template or grammar."""
    path = Path(name)
    is_bare = path.name == name and not path.suffix
    return bundled(name) if is_bare and not path.is_file() else path

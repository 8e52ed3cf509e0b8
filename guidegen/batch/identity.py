"""What tells one model or template from another, so that a resumed job mixes no results."""

import os
import re
from pathlib import Path
from typing import Any

from guidegen.cli.options import ModelChoice
from guidegen.files import read_text
from guidegen.loading import model_name

_NAMED_TEMPLATE = re.compile(r"""\{%[-+]?\s*(?:include|import|from|extends)\s+["']([^"']+)["']""")


def choice_identity(model: ModelChoice) -> list[Any]:
    """All that changes a model's answers, which its device and its drafter do not."""
    settings = [model.dtype, model.quantize, model.context, model.heads, model.overflow]
    return [
        model_identity(model.name),
        *settings,
        *filter(None, [model.remote_model, model.server]),
    ]


def model_identity(name: str | None) -> Any:
    """A hub model's name and cached commit, or the size and date of each local file."""
    name = model_name(name)
    path = Path(name).expanduser()
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return [name, _cached_commit(name.partition(":")[0])]
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    return [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()]


def template_identity(path: Path) -> list[str]:
    """The text of a template, and of the files that it includes by name."""
    paths, texts = [path.resolve()], []
    for found in paths:  # It grows as includes are found.
        texts.append(read_text(found))
        named = ((path.parent / name).resolve() for name in _NAMED_TEMPLATE.findall(texts[-1]))
        paths += [other for other in named if other.is_file() and other not in paths]
    return texts


def _cached_commit(repository: str) -> str | None:
    from huggingface_hub.constants import HF_HUB_CACHE

    reference = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "refs", "main")
    try:
        return reference.read_text().strip()
    except OSError:
        return None

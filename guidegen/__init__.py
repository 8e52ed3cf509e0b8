"""Guided generation: prompt programs whose holes a language model fills, always validly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from guidegen.errors import (
    BudgetError,
    BudgetWarning,
    ConstraintError,
    ContextError,
    DeadlineError,
    GuidegenError,
    InputError,
    ModelError,
    ServerError,
    TemplateError,
)
from guidegen.files import bundled

if TYPE_CHECKING:
    from guidegen.constraints.json_schema.quote_keyword import Quote
    from guidegen.extraction.extractor import extractor
    from guidegen.integrations.processors import LlamaCppProcessor, TransformersProcessor
    from guidegen.integrations.ray_data import RayMapper
    from guidegen.loading import from_function, from_llama_cpp, from_transformers, load
    from guidegen.model import Model
    from guidegen.programs.program import Program, program
    from guidegen.programs.stream import Stream
    from guidegen.programs.transcript import Raw, Transcript
    from guidegen.records.outputs import Choice, Chunk, Generation, Token, TopLogprob, Usage
    from guidegen.records.result import Result

__all__ = [
    "BudgetError", "BudgetWarning", "Choice", "Chunk", "ConstraintError", "ContextError",
    "DeadlineError", "Generation", "GuidegenError", "InputError", "LlamaCppProcessor", "Model",
    "ModelError", "Program", "Quote", "Raw", "RayMapper", "Result", "ServerError", "Stream",
    "TemplateError", "Token", "TopLogprob", "Transcript", "TransformersProcessor", "Usage",
    "bundled", "extractor", "from_function", "from_llama_cpp", "from_transformers", "load",
    "program",
]  # fmt: skip

# The rest is imported on first use, so that the command line answers `--help` at once.
_MODULES = (
    "records.outputs",
    "records.result",
    "programs.program",
    "model",
    "programs.transcript",
    "loading",
    "extraction.extractor",
    "constraints.json_schema.quote_keyword",
    "integrations.processors",
    "integrations.ray_data",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module in _MODULES if name in __all__ else ():
            if found := getattr(import_module(f"guidegen.{module}"), name, None):
                globals()[name] = found
                return found
        raise AttributeError(f"module 'guidegen' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__

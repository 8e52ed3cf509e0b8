"""A Program is a template or an async function, checked and ready for any model."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Container, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from guidegen.errors import GuidegenError, InputError, TemplateError, UndefinedError, suggest
from guidegen.files import read_text
from guidegen.programs.jinja.template import Template
from guidegen.programs.transcript import Transcript

Functions = Mapping[str, Callable[..., Any]]


class _Body(Protocol):
    name: str
    inputs: tuple[str, ...]
    required: Mapping[str, str]
    """The inputs that every run needs, each with the place that uses it."""
    captures: tuple[str, ...]

    async def execute(self, p: Transcript, inputs: Mapping[str, Any]) -> Any: ...


class Program:
    """`source` is a template's text. `functions` become its functions and filters.

    It can include the bundled templates, and the files under `folder`.
    """

    def __init__(
        self,
        source: str | Callable[..., Awaitable[Any]],
        *,
        functions: Functions | None = None,
        folder: str | PathLike[str] | None = None,
        name: str = "<template>",
    ) -> None:
        self._rebuild = partial(Program, source, functions=functions, folder=folder, name=name)
        self._body: _Body
        if isinstance(source, str):
            self._body = Template(
                source, name, None if folder is None else Path(folder), functions or {}
            )
        elif callable(source):
            self._body = _Function(source)
        else:
            raise InputError(
                f"A Program is made of a template's text, not of {type(source).__name__}. "
                "For a file, use Program.from_file(path)."
            )

    @classmethod
    def from_file(
        cls, path: str | PathLike[str], *, functions: Functions | None = None
    ) -> "Program":
        """A template that can include the files under its own folder."""
        path = Path(path)
        return cls(read_text(path), functions=functions, folder=path.parent, name=str(path))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names that the program reads from its inputs."""
        return self._body.inputs

    @property
    def required(self) -> tuple[str, ...]:
        """The inputs without which every run would fail."""
        return tuple(self._body.required)

    @property
    def captures(self) -> tuple[str, ...]:
        """The names that a template is seen to capture, without running it."""
        return self._body.captures

    def __call__(self, p: Transcript, /, **inputs: Any) -> Awaitable[Any]:
        """Run as part of another program: `await inner(p, text=text)`."""
        return self.execute(p, inputs)

    def check_inputs(self, names: Collection[str], captured: Container[str] = ()) -> None:
        """Raise for an input that every run needs and that is not among `names`."""
        for name, place in self._body.required.items():
            if name not in names and name not in captured:
                hint = suggest(name, map(str, names)) or " Add it to the inputs."
                raise UndefinedError(f'The input "{name}" is missing.{hint}').inside(place)

    async def execute(self, p: Transcript, inputs: Mapping[str, Any]) -> Any:
        self.check_inputs(inputs, captured=p)
        return await self._body.execute(p, inputs)

    def __reduce__(self) -> tuple[Callable[[], "Program"], tuple[()]]:
        """A compiled template cannot be pickled, so another process compiles it again."""
        return self._rebuild, ()

    def __repr__(self) -> str:
        return f"Program({self._body.name!r}, inputs={self.inputs!r})"


def program(function: Callable[..., Awaitable[Any]]) -> Program:
    """Make a Program of `async def f(p, ...)`. Its other parameters are its inputs."""
    return Program(function)


class _Function:
    captures: tuple[str, ...] = ()

    def __init__(self, function: Callable[..., Awaitable[Any]]) -> None:
        self.name: str = getattr(function, "__qualname__", type(function).__name__)
        parameters = list(inspect.signature(function).parameters.values())
        if not inspect.iscoroutinefunction(function) or not parameters:
            raise TemplateError(
                "A Python program must be `async def f(p, ...)`, and await its calls."
            ).inside(self.name)
        named = [p for p in parameters[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._function = function
        self._takes_all = parameters[-1].kind is parameters[-1].VAR_KEYWORD
        self.inputs = tuple(p.name for p in named)
        self.required: Mapping[str, str] = {
            p.name: self.name for p in named if p.default is p.empty
        }

    async def execute(self, p: Transcript, inputs: Mapping[str, Any]) -> Any:
        given = {name: p[name] for name in self.required if name not in inputs}
        given |= {name: v for name, v in inputs.items() if self._takes_all or name in self.inputs}
        try:
            return await self._function(p, **given)
        except GuidegenError as error:
            raise error.inside(_callers_place(error)) from error.__cause__


def _callers_place(error: BaseException) -> str | None:
    """The last line outside of guidegen that `error` passed through."""
    place, step = None, error.__traceback__
    while step:
        package = step.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("guidegen", "asyncio", "concurrent", "contextlib"):
            place = f"{Path(step.tb_frame.f_code.co_filename).name}:{step.tb_lineno}"
        elif place:
            break
        step = step.tb_next
    return place

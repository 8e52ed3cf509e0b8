"""A loaded model, and everything that can be asked of it."""

import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from guidegen.engine.engine import Engine
from guidegen.errors import InputError
from guidegen.programs.arguments import ARGUMENTS, checked, checked_text
from guidegen.programs.program import Program
from guidegen.programs.runner import Runner
from guidegen.programs.shortcuts import PlainPrompt, one_call
from guidegen.programs.stream import Stream
from guidegen.records.options.calls import RunControls
from guidegen.records.options.declaration import check_names, declarations
from guidegen.records.outputs import Generation
from guidegen.records.result import Result
from guidegen.text.chat import ChatTemplate

Runnable = Program | str | Path | Callable[..., Awaitable[Any]]
"""A Program, or what one is made of: a template's text, its path, or an async function."""


class Model:
    """Safe to share among threads: runs from all of them share the model's passes.

    A run's `settings` are defaults for its calls (`temperature`, `max_tokens`, `seed`, ...), and
    `timeout`, `on_progress` and `chat_arguments`.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._runner = Runner(engine)
        self._close = weakref.finalize(self, self._runner.close)

    @property
    def context(self) -> int:
        """How many tokens the model sees at once."""
        return self._engine.context

    @property
    def can_chat(self) -> bool:
        """Whether the model takes role blocks and messages."""
        return self._engine.can_chat

    @property
    def chat_template(self) -> ChatTemplate | None:
        """The model's chat template. It is None for a base model and for a model on a server."""
        return self._engine.chat_template

    def run(
        self, program: Runnable, inputs: Mapping[str, Any] | None = None, **settings: Any
    ) -> Result:
        return self._start(program, inputs, settings, streamed=False).result()

    def stream(
        self, program: Runnable, inputs: Mapping[str, Any] | None = None, **settings: Any
    ) -> Stream:
        """Start a run, whose chunks can be read with `for` or `async for`."""
        return self._start(program, inputs, settings, streamed=True)

    def map(
        self,
        program: Runnable,
        rows: Iterable[Mapping[str, Any]],
        *,
        errors: Literal["raise", "return"] = "raise",
        **settings: Any,
    ) -> Iterator[Result]:
        """Run each row, in batches, and yield the results in order. Rows are read as needed.

        With `errors="return"`, a row that fails gives a Result whose `error` is set.
        """
        if errors not in ("raise", "return"):
            raise InputError(f'errors must be "raise" or "return", not {errors!r}.')
        if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
            raise InputError("map() needs a list of rows, each a dict. For one row, use run().")
        results = self._runner.map(as_program(program), rows, checked("run", settings))
        return self._checked_rows(results, raises=errors == "raise")

    def generate(self, prompt: PlainPrompt, **arguments: Any) -> Generation:
        """Continue plain text, or answer chat messages. It takes the arguments of `gen`."""
        settings = _take_settings("generate", declarations(ARGUMENTS["gen"]), arguments)
        return self.run(one_call(prompt, lambda p: p.gen(**arguments)), **settings).generations[0]

    def select(self, prompt: PlainPrompt, options: Iterable[Any], **arguments: Any) -> Generation:
        """The option that the model finds likeliest after `prompt`."""
        settings = _take_settings("select", declarations(ARGUMENTS["select"]), arguments)
        name = arguments.pop("name", None)
        program = one_call(prompt, lambda p: p.select(name, options, **arguments))
        return self.run(program, **settings).generations[0]

    def extract(self, text: str, schema: Any, **arguments: Any) -> Generation:
        """A value of `schema`, read from `text`. It takes the arguments of `extractor`."""
        from guidegen.extraction.extractor import OPTIONS, extractor

        settings = _take_settings("extract", OPTIONS, arguments)
        return self.run(extractor(schema, **arguments), {"text": text}, **settings).generations[0]

    def embed(self, texts: str | Iterable[str]) -> NDArray[np.float32]:
        """The mean of each text's last hidden states: a row for each, or one vector for a str."""
        given = [texts] if isinstance(texts, str) or not isinstance(texts, Iterable) else [*texts]
        for text in given:
            if not isinstance(text, str):
                raise InputError(f"embed() takes strings, not {text!r:.60}.")
            checked_text(text)

        async def embedding(_: object) -> NDArray[np.float32]:
            return await self._engine.embed(given)

        vectors: NDArray[np.float32] = self.run(embedding).returned
        return vectors[0] if isinstance(texts, str) else vectors

    def close(self) -> None:
        """End the runs under way with a ModelError, and free the model's memory."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(
        self, program: Runnable, inputs: Any, settings: dict[str, Any], streamed: bool
    ) -> Stream:
        program, inputs = as_program(program), {} if inputs is None else inputs
        started = self._runner.start(program, inputs, checked("run", settings), streamed=streamed)
        return Stream(*started, owner=self)

    def _checked_rows(self, results: Any, raises: bool) -> Iterator[Result]:
        try:
            for number, result in enumerate(results):
                if result.error and raises:
                    result.error.add_note(f"This was row {number}, counting from 0.")
                    raise result.error
                yield result
        finally:
            results.close()


def as_program(program: Runnable) -> Program:
    if isinstance(program, Program):
        return program
    if isinstance(program, Path):
        return Program.from_file(program)
    return _compile(program) if isinstance(program, str) else Program(program)


_compile = lru_cache(maxsize=64)(Program)


def _take_settings(method: str, own: Iterable[str], arguments: dict[str, Any]) -> dict[str, Any]:
    """Move the run's own settings out of a shortcut's arguments."""
    check_names(method, arguments, (*own, *declarations(RunControls)))
    return {name: arguments.pop(name) for name in declarations(RunControls) if name in arguments}

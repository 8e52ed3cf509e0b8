"""Running templates from requests in child processes, on the server's model."""

import asyncio
from collections.abc import Mapping
from typing import Any

from guidegen.programs.program import Program
from guidegen.programs.transcript import Transcript
from guidegen.server.programs import limits
from guidegen.server.programs.children import ChildProcesses
from guidegen.server.programs.replay import Replay, names_from
from guidegen.server.settings import Settings


class TemplateHost:
    """Checks and runs untrusted templates, and limits how many child processes exist at once."""

    def __init__(self) -> None:
        self._children = ChildProcesses()
        self._checking = asyncio.Semaphore(limits.CHECKING)  # used on the server's event loop
        self._running = asyncio.Semaphore(limits.RUNNING)  # used on the model's event loop

    async def names(self, template: str) -> dict[str, list[str]]:
        """Compile the template. Return its `inputs`, the `required` ones, and its `captures`."""
        async with self._checking, self._children.start(template, None) as child:
            return await names_from(child)

    def program(self, template: str, inputs: Mapping[str, Any], settings: Settings) -> Program:
        """Return a Program that renders the template in a child process.

        The child lives as long as the run, so cancelling the run ends both.
        """

        async def hosted(p: Transcript) -> None:
            async with self._running, self._children.start(template, inputs) as child:
                await Replay(p, child, settings).run()

        return Program(hosted)

    def close(self) -> None:
        self._children.close()

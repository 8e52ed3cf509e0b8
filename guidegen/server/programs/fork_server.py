"""A small process that has done the imports, and forks a fresh child for each template.

The server cannot fork: it has threads, and holds the model and the API key. For each child it sends
two descriptors over standard input: a socket to talk on, and a leash. A child is killed when the
server closes its leash, which also happens if the server is killed.
"""

import gc
import os
import select
import signal
import socket
from typing import NoReturn

from guidegen.programs.program import Program
from guidegen.server.programs.child import work

# Compiling this makes the imports and tables that would otherwise be made in every child.
_WARM_UP = '{{ gen(regex="a") }}{{ gen(schema={"type": "string", "pattern": "a"}) }}'


def serve(control: socket.socket) -> None:
    children: dict[int, int] = {}  # by leash
    while True:
        for ready in select.select([*children, control.fileno()], [], [])[0]:
            if ready in children:
                _end(children.pop(ready), ready)
            elif descriptors := socket.recv_fds(control, 1, 2)[1]:
                line, lifeline = descriptors
                children[lifeline] = os.fork() or _live(
                    line, [control.fileno(), lifeline, *children]
                )
                os.close(line)
            else:
                for lifeline, child in children.items():
                    _end(child, lifeline)
                return


def _live(line: int, others: list[int]) -> NoReturn:
    try:
        for descriptor in others:
            os.close(descriptor)
        with socket.socket(fileno=line) as connection:
            work(connection.makefile("rb"), connection.makefile("wb"))
    finally:
        os._exit(0)


def _end(child: int, lifeline: int) -> None:
    os.kill(child, signal.SIGKILL)  # Its id is still its own: nobody else waits for it.
    os.waitpid(child, 0)
    os.close(lifeline)


if __name__ == "__main__":
    Program(_WARM_UP)
    gc.freeze()  # so that no child's collector copies the pages that all of them share
    serve(socket.socket(fileno=0))

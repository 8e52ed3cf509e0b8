"""A small process that has done the imports, and forks a fresh child for each template.

The server itself must not fork: it has threads, and holds the model and the API key. For each child
it sends two sockets over this process's standard input: the connection to the child, and a
lifeline, which carries no data. The child is killed when the server closes the lifeline, which also
happens if the server is killed.
"""

import gc
import os
import select
import signal
import socket
from typing import NoReturn

from guidegen.programs.program import Program
from guidegen.server.programs.child import serve_template

# Compiling this loads the modules and tables that every child would otherwise load for itself.
_WARM_UP = '{{ gen(regex="a") }}{{ gen(schema={"type": "string", "pattern": "a"}) }}'


def serve(control: socket.socket) -> None:
    """Fork a child for each request on `control`. When that closes, kill them all and return."""
    children: dict[int, int] = {}  # each child's process id, by its lifeline
    while True:
        for ready in select.select([*children, control.fileno()], [], [])[0]:
            if ready in children:
                _kill_child(children.pop(ready), ready)
            elif descriptors := socket.recv_fds(control, 1, 2)[1]:
                connection_fd, lifeline = descriptors
                inherited = [control.fileno(), lifeline, *children]
                children[lifeline] = os.fork() or _run_child(connection_fd, inherited)
                os.close(connection_fd)
            else:
                for lifeline, child in children.items():
                    _kill_child(child, lifeline)
                return


def _run_child(connection_fd: int, inherited: list[int]) -> NoReturn:
    """Be the forked child: close the `inherited` descriptors, serve one template, and exit."""
    try:
        for descriptor in inherited:
            os.close(descriptor)
        with socket.socket(fileno=connection_fd) as connection:
            serve_template(connection.makefile("rb"), connection.makefile("wb"))
    finally:
        os._exit(0)


def _kill_child(child: int, lifeline: int) -> None:
    os.kill(child, signal.SIGKILL)  # The id cannot have been reused: only this process reaps it.
    os.waitpid(child, 0)
    os.close(lifeline)


if __name__ == "__main__":
    Program(_WARM_UP)
    gc.freeze()  # so that no child's collector copies the pages that all of them share
    serve(socket.socket(fileno=0))

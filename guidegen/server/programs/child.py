"""The process that compiles and renders one template from a request, under limits."""

import asyncio
import signal
import sys
import warnings
from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from guidegen.errors import GuidegenError, TemplateError, describe
from guidegen.programs.program import Program
from guidegen.server.programs import limits, wire
from guidegen.server.programs.proxy import Proxy

_NICENESS = 5  # The model's passes come first.


def work(source: BinaryIO, sink: BinaryIO) -> None:
    """Do one job. One without inputs asks only for the template's names."""
    warnings.simplefilter("ignore")  # The server gives each again.
    job, p = wire.read(source), Proxy(source, sink)
    _confine(job["seconds"], job["bytes"])
    try:
        program = Program(job["template"])
        if job["inputs"] is None:
            p.send(None, "names", program.inputs, program.required, program.captures)
        else:
            asyncio.run(program.execute(p, job["inputs"]))
            p.send(None, "done", p.changed_captures())
    except Exception as error:
        failure = _explained(error, job)
        p.send(failure.site, "failed", wire.error_as_data(failure))


def _explained(error: Exception, job: dict[str, Any]) -> GuidegenError:
    site = getattr(error, "site", None)
    if isinstance(error.__cause__ or error, MemoryError):
        return limits.exceeded(f"{job['bytes'] // 2**20} MB of memory").inside(site)
    return error if isinstance(error, GuidegenError) else TemplateError(describe(error))


def _confine(seconds: float, memory: int) -> None:
    if sys.platform == "win32":
        return
    import os
    import resource

    def lower(limit: int, most: int) -> None:
        with suppress(ValueError):  # It is lower already.
            resource.setrlimit(limit, (most, most))

    def interrupt(*_: object) -> NoReturn:
        raise limits.exceeded(f"{seconds:g} seconds of processor time")

    # The timer gives an error with a line. Work inside one C function is ended by the kernel.
    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    lower(resource.RLIMIT_CPU, ceil(os.times().user + os.times().system + seconds) + 1)
    lower(resource.RLIMIT_CORE, 0)
    os.nice(_NICENESS)
    with suppress(OSError):  # Only Linux has these files, and only Linux keeps this limit.
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        lower(resource.RLIMIT_AS, pages * resource.getpagesize() + memory)
        Path("/proc/self/oom_score_adj").write_text("1000")  # killed before the server is


if __name__ == "__main__":
    work(sys.stdin.buffer, sys.stdout.buffer)

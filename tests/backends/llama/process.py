"""A fresh interpreter, for what depends on the state of a whole process."""

import os
import subprocess
import sys
import textwrap


def run_python(code, *arguments, **environment):
    """Returns standard output and standard error. The process must end by itself, and well."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=100,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr

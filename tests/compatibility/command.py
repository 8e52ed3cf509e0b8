"""Running the command line in this process."""

import io
import runpy
import warnings
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock


def guidegen(*arguments):
    """Run `python -m guidegen`, and return its exit status, standard output and standard error."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    status = 0
    with (
        mock.patch("sys.argv", ["guidegen", *arguments]),
        redirect_stdout(out),
        redirect_stderr(err),
        warnings.catch_warnings(),
    ):
        try:
            runpy.run_module("guidegen", run_name="__main__")
        except SystemExit as end:
            status = end.code or 0
    return status, out.buffer.getvalue().decode(), err.getvalue()

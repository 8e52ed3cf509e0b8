from contextlib import ExitStack

import pytest

from tests.serving import serving


@pytest.fixture
def serve():
    """`serve(model, **settings)` gives the URL of a server that lasts for the test."""
    with ExitStack() as servers:
        yield lambda model, **settings: servers.enter_context(serving(model, **settings))

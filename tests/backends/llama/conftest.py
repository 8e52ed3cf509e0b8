from functools import cache

import pytest

from tests.backends.llama.tiny import write_model


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    """Tiny models gain nothing from more, and spinning threads suffer on a busy machine."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives a tiny model's path. Each is written once, so that it needs only one trial load."""

    @cache
    def path_of(architecture="llama", layers=2):
        return write_model(
            tmp_path_factory.mktemp("gguf") / "tiny.gguf", architecture, layers=layers
        )

    return path_of

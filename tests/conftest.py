"""Real models that many tests share. Each is loaded once."""

import pytest

import guidegen as gg

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def smol():
    with gg.load(SMOL, device="cpu", dtype="float32") as lm:
        yield lm

"""What many tests share: a real model, loaded once, and a real browser."""

import os
import shutil

import pytest

import guidegen as gg
from tests.browsers import playwright_api

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BROWSERS = ("chromium", "chromium-browser", "google-chrome")

if not shutil.which("nvidia-smi"):  # Triton reads this as it is imported, which torch may do.
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(scope="session")
def smol():
    with gg.load(SMOL, device="cpu", dtype="float32") as lm:
        yield lm


@pytest.fixture(scope="module")
def browser():
    """A Chromium that playwright drives. While it lasts, the main thread runs an event loop."""
    sync_playwright = playwright_api().sync_playwright
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not path and not os.environ.get("CI"):
        pytest.skip("There is no Chromium on PATH.")
    assert path, "CI needs Chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])

"""Playwright, which only the browser tests need."""

import os
from importlib import import_module

import pytest


def playwright_api():
    """Return `playwright.sync_api`. Without it the caller is skipped, but in CI it fails."""
    require = import_module if os.environ.get("CI") else pytest.importorskip
    return require("playwright.sync_api")

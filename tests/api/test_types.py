"""The public API as a user's type checker sees it."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import guidegen as gg

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(900)  # Without its cache, mypy reads torch and transformers first.
def test_mypy_sees_each_results_type_and_refuses_each_misspelling():
    command = [sys.executable, "-m", "mypy", "--strict", "tests/api/typed_usage.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_version_is_the_installed_packages():
    assert gg.__version__ == version("guidegen")

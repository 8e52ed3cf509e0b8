"""A virtual environment for each peer, since their pins clash with ours and with each other's."""

import subprocess
import sys
import venv
from pathlib import Path

CACHE = Path.home() / ".cache" / "guidegen" / "venvs"
REQUIREMENTS = Path(__file__).parent / "requirements"


def interpreter(requirements: str | None) -> Path:
    """Return a Python with these requirements, building it on first use and when they change."""
    if requirements is None:
        return Path(sys.executable)
    pins = REQUIREMENTS / requirements
    folder = CACHE / pins.stem
    python = folder / "bin" / "python"
    installed = folder / "installed.txt"  # written last, so a broken build is done again
    if not (python.exists() and installed.exists() and installed.read_text() == pins.read_text()):
        print(f"Building {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        install = [str(python), "-m", "pip", "install", "--quiet", "--requirement", str(pins)]
        subprocess.run(install, stdout=sys.stderr, check=True)
        installed.write_text(pins.read_text())
    return python

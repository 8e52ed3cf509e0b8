"""Chooses among the installed builds of llama-cpp-python, and picks the device."""

import importlib
import os
import re
import sys
import threading
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

from guidegen.backends.llama.log import NativeLog
from guidegen.errors import InputError, ModelError, describe

PLAIN = "llama_cpp"
NAMES = ("llama_cpp_cuda_tensorcores", "llama_cpp_cuda", PLAIN)
"""The modules that builds are installed as, fastest first."""

_VARIABLE = "GUIDEGEN_LLAMA_BUILD"
_OLDEST = (0, 3, 38)
_DEVICE = re.compile(r"auto|cpu|gpu|mps|cuda(?::(\d{1,3}))?")
_LOCK = threading.Lock()


@dataclass(frozen=True, slots=True)
class Build:
    """An imported and initialised build. `api` is its module."""

    name: str
    api: Any
    log: NativeLog
    has_gpu: bool


@dataclass(frozen=True, slots=True)
class Placement:
    """The build that will run a model, and where the model's layers go."""

    build: Build
    on_gpu: bool
    gpu_index: int | None = None
    """None spreads the layers over every GPU."""


def place(device: str) -> Placement:
    """Choose a build for `device`. "auto" uses a GPU if the build has one."""
    if not (found := _DEVICE.fullmatch(str(device))):
        raise InputError(f'There is no device "{device}". Use auto, cpu, gpu, cuda, cuda:N or mps.')
    device = found[0]
    build = named(os.environ[_VARIABLE]) if os.environ.get(_VARIABLE) else _best(device)
    if device not in ("auto", "cpu") and not build.has_gpu:
        for name in _installed():
            if name != PLAIN:
                _check_is_first(name)
        raise ModelError(
            f'The installed {build.name} finds no GPU, so it cannot run on "{device}". Install a '
            'build of llama-cpp-python that was made for your GPU, or use device="cpu".'
        )
    return Placement(build, build.has_gpu and device != "cpu", int(found[1]) if found[1] else None)


def named(name: str) -> Build:
    """Import and initialise the build with this module name."""
    if name not in NAMES:
        raise InputError(f'There is no llama.cpp build "{name}". Use one of {", ".join(NAMES)}.')
    with _LOCK:
        _check_is_first(name)
        try:
            api = importlib.import_module(name)
        except Exception as error:  # A missing CUDA library is a RuntimeError.
            raise _Unimportable(
                f"Cannot import {name}: {describe(error).rstrip('.')}. Install it again."
            ) from error
        return _start(name, api)


class _Unimportable(ModelError):
    """A build failed to import. No library was loaded, so another build may still be tried."""


def _best(device: str) -> Build:
    """Return the build that this process has already imported, or else the best that imports."""
    names = _imported() or _installed()
    if not names:
        raise ModelError("A GGUF model needs llama-cpp-python. Run: pip install 'guidegen[llama]'")
    if device == "cpu":
        names.reverse()
    failures = []
    for name in names:
        try:
            build = named(name)
        except _Unimportable as error:
            failures.append(error)
        else:
            if failures and device not in ("auto", "cpu") and not build.has_gpu:
                break
            return build
    raise ModelError(*failures[0].args) from failures[0].__cause__


def _imported() -> list[str]:
    return [name for name in NAMES if sys.modules.get(name)]


def _installed() -> list[str]:
    return [name for name in NAMES if sys.modules.get(name) or find_spec(name)]


def _check_is_first(name: str) -> None:
    """Raise ModelError if another build is loaded.

    The builds' shared libraries have the same names, so a second would run on parts of the first.
    """
    if others := [other for other in _imported() if other != name]:
        raise ModelError(
            f"This process has loaded {others[0]}, and a second build of llama.cpp, {name}, cannot "
            f"run beside it. Start a new process, with {_VARIABLE} set to the one that you want."
        )


@cache
def _start(name: str, api: Any) -> Build:
    """Check the build's version, capture its log and initialise it, once in a process."""
    version = getattr(api, "__version__", "0")
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < _OLDEST:
        raise ModelError(
            f"{name} is version {version}, and guidegen needs {'.'.join(map(str, _OLDEST))} or "
            f"later. Upgrade it, or set {_VARIABLE} to another build."
        )
    log = NativeLog(api)
    with log:
        api.llama_backend_init()
        return Build(name, api, log, bool(api.llama_supports_gpu_offload()))

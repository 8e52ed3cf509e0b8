"""Choosing among builds. The GPU builds are stand-ins that record how a model is to be placed."""

import sys

import pytest

import guidegen as gg
from guidegen.backends.llama import builds
from guidegen.backends.llama.weights import load_weights

CUDA, TENSORCORES = "llama_cpp_cuda", "llama_cpp_cuda_tensorcores"

STAND_IN = """
import ctypes, types
__version__ = "{version}"
LLAMA_SPLIT_MODE_NONE = 0
llama_log_callback = ctypes.CFUNCTYPE(None)
llama_log_get = llama_log_set = llama_backend_init = lambda *_: None
llama_supports_gpu_offload = lambda: {gpu}
llama_model_default_params = lambda: types.SimpleNamespace(n_gpu_layers=-1, devices=None, main_gpu=0)
loads = []
llama_model_load_from_file = lambda path, params: loads.append(params)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """An interpreter that has no build, until the test installs some."""
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delenv("GUIDEGEN_LLAMA_BUILD", raising=False)
    for name in builds.NAMES:
        monkeypatch.delitem(sys.modules, name, raising=False)

    def write(*names, gpu=None, version="0.3.38", source=None):
        for name in names:
            has_gpu = "cuda" in name if gpu is None else gpu
            (tmp_path / f"{name}.py").write_text(
                source or STAND_IN.format(gpu=has_gpu, version=version)
            )

    yield write
    for name in builds.NAMES:
        sys.modules.pop(name, None)


def placed(device):
    placement = builds.place(device)
    return placement.build.name, placement.on_gpu


def load_parameters(device, tmp_path):
    placement = builds.place(device)
    with pytest.raises(gg.ModelError):
        load_weights(tmp_path / "m.gguf", placement)
    return placement.build.api.loads[-1]


@pytest.mark.parametrize(
    ("installed", "device", "expected"),
    [
        (["llama_cpp"], "auto", ("llama_cpp", False)),
        (["llama_cpp", CUDA], "auto", (CUDA, True)),
        (["llama_cpp", CUDA, TENSORCORES], "cuda", (TENSORCORES, True)),
        (["llama_cpp", CUDA, TENSORCORES], "cpu", ("llama_cpp", False)),
        ([CUDA], "cpu", (CUDA, False)),
    ],
)
def test_the_best_build_is_the_only_one_imported(install, installed, device, expected):
    install(*installed)
    assert placed(device) == expected
    assert [name for name in builds.NAMES if name in sys.modules] == [expected[0]]


def test_layers_go_to_the_gpu_of_a_plain_build_unless_the_device_is_cpu(install, tmp_path):
    install("llama_cpp", gpu=True)
    assert load_parameters("auto", tmp_path).n_gpu_layers == -1
    assert load_parameters("cuda:1", tmp_path).main_gpu == 1
    on_cpu = load_parameters("cpu", tmp_path)
    assert on_cpu.n_gpu_layers == 0
    assert on_cpu.devices is not None


def test_a_build_that_cannot_be_imported_is_passed_over_unless_its_gpu_is_asked_for(install):
    install("llama_cpp")
    install(CUDA, source="raise RuntimeError('libcudart.so.12: no such file')")
    with pytest.raises(gg.ModelError, match=r"Cannot import llama_cpp_cuda: .*libcudart"):
        builds.place("cuda")
    assert placed("auto") == ("llama_cpp", False)


def test_a_gpu_that_the_build_lacks_is_an_error(install):
    install("llama_cpp")
    with pytest.raises(gg.ModelError, match=r'finds no GPU.*device="cpu"'):
        gg.load("m.gguf", device="cuda")


def test_a_second_build_in_one_process_is_an_error(install, monkeypatch):
    install("llama_cpp", CUDA)
    assert placed("cpu") == placed("auto") == ("llama_cpp", False)
    with pytest.raises(
        gg.ModelError, match=r"has loaded llama_cpp, and a second build.*new process"
    ):
        gg.load("m.gguf", device="cuda")
    monkeypatch.setenv("GUIDEGEN_LLAMA_BUILD", CUDA)
    with pytest.raises(gg.ModelError, match="a second build"):
        gg.load("m.gguf")
    assert CUDA not in sys.modules


def test_the_environment_can_name_the_build(install, monkeypatch):
    install(CUDA, TENSORCORES)
    monkeypatch.setenv("GUIDEGEN_LLAMA_BUILD", CUDA)
    assert placed("auto") == (CUDA, True)


def test_an_old_build_is_an_error(install):
    install(CUDA, version="0.3.8+cu124")
    with pytest.raises(gg.ModelError, match=r"version 0\.3\.8.*needs 0\.3\.38"):
        gg.load("m.gguf")


def test_a_missing_extra_says_how_to_install_it(install):
    with pytest.raises(gg.ModelError, match=r"pip install 'guidegen\[llama\]'"):
        gg.load("m.gguf")

"""The interpreter takes code that the compiler refuses, so the kernels are compiled too."""

import os
import subprocess
import sys
from pathlib import Path

from tests.backends.hf.cuda.support import needs_triton

LEAST_SHARED_MEMORY = 99 * 1024  # for a block, on any GPU since Ampere


@needs_triton
def test_the_kernels_of_llama_8b_compile_for_an_h100_in_few_variants():
    command = [sys.executable, "-m", "tests.backends.hf.cuda.compiling", "90", "llama-8b"]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[4], capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    names, shared = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    assert set(names) == {
        "add_and_norm",
        "silu_and_mul",
        "rotate_and_store",
        "attend",
        "merge_splits",
    }
    assert len(names) <= 8
    assert max(map(int, shared)) <= LEAST_SHARED_MEMORY

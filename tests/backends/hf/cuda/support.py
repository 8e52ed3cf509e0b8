"""The fast path runs on a GPU if there is one, and otherwise in Triton's interpreter."""

import os
from importlib.util import find_spec

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="There is no CUDA device.")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed.")
needs_kernels = pytest.mark.skipif(
    not (find_spec("triton") and (HAS_GPU or os.getenv("TRITON_INTERPRET") == "1")),
    reason="The kernels need Triton, with a CUDA device or TRITON_INTERPRET=1.",
)

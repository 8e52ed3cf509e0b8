"""The `fast_cuda` path: CUDA graphs, Triton kernels and sampling on the device."""

"""The `fast_cuda` back end: CUDA graphs, Triton kernels and sampling on the GPU.

`loading` builds a `backend.CudaBackend`, and falls back to the packed back end unless `warm_up`
finds that the two agree. A forward pass then goes through:

- `metadata`: encodes the pass as one array of integers, which `transfer` uploads.
- `runner`: pads it to a fixed size, and replays the CUDA graph that `graphs` captured for it.
- `networks`: the layers inside that graph. They call `attention` and the Triton `kernels`.
- `rows` and `sampler`: sample on the device, and copy only the results to the host.
"""

"""Speeds up transformers models on a CPU.

`kernels` has linear layers built on oneDNN and FBGEMM, with probes of whether each one works.
`linear` picks among them and swaps them into a model. `threads` keeps torch within the process's
CPU quota. The fused decoder layer that uses these kernels is in `packed.fused`.
"""

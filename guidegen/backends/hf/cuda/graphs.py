"""CUDA graph capture: records a function's kernels once, to replay them with one launch."""

from collections.abc import Callable

import torch
from torch import Tensor

Forward = Callable[[], Tensor]
"""A forward pass that reads its inputs from fixed buffers."""
Capture = Callable[[Forward], Forward]
"""Records a pass, and returns a function that replays its operations on the same memory.

It may also run the pass. The graphs of one Capture share memory, so a replay may overwrite the
output of any other.
"""


def capture_for(device: torch.device) -> Capture:
    """Return a Capture with a memory pool of its own. On a CPU it leaves the pass as it is.

    Drop all of its graphs together: freeing one frees the cuBLAS workspace that they all use.
    """
    if device.type != "cuda":
        return lambda run: run
    stream, memory = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()  # type: ignore[no-untyped-call]

    def capture(run: Forward) -> Forward:
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device)
        stream.wait_stream(usual)
        # A capture that fails does not put the usual stream back, so this does.
        with torch.cuda.stream(stream):
            run()  # Warm up: Triton must not compile, nor cuBLAS allocate, during capture.
            # Other threads may go on using the device. Some versions of torch make global state
            # as a capture starts, which must not be of inference tensors.
            recording = torch.cuda.graph(graph, memory, stream, capture_error_mode="thread_local")
            with torch.inference_mode(False), recording, torch.inference_mode():
                output = run()
        usual.wait_stream(stream)

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay

    return capture

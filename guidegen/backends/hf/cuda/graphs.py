"""Recording a function's kernels once, to launch them all at one go from then on."""

from collections.abc import Callable

import torch
from torch import Tensor

Forward = Callable[[], Tensor]
Capture = Callable[[Forward], Forward]
"""It may run the function. What it returns repeats the same operations on the same memory.

Recordings by one Capture share memory, so a replay may write over any other's output.
"""


def capture_for(device: torch.device) -> Capture:
    """Drop its recordings all together: freeing one frees the cuBLAS workspace that all use."""
    if device.type != "cuda":
        return lambda run: run
    stream, memory = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()  # type: ignore[no-untyped-call]

    def capture(run: Forward) -> Forward:
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device)
        stream.wait_stream(usual)
        # A capture that fails does not put the usual stream back, so this does.
        with torch.cuda.stream(stream):
            run()  # Triton compiles and cuBLAS allocates here, which a capture must not.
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

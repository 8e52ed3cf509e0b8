"""Imitates CUDA graphs on the CPU: a replay runs only the recorded operations, and no Python."""

from functools import partial
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operator, _, arguments=(), keywords=None):
        assert not _READS_VALUES & {*operator.tags}, f"{operator} would fail in a capture."
        run = partial(operator, *arguments, **keywords or {})
        output = run()
        self.steps.append(partial(_run_into, output, run))
        return output

    def launch(self, run, *arguments, **keywords):
        self.steps.append(partial(run, *arguments, **keywords))
        with _disable_current_modes():
            self.steps[-1]()


def _run_into(outputs, run):
    for old, new in zip(tree_leaves(outputs), tree_leaves(run()), strict=True):
        if old.data_ptr() != new.data_ptr():
            old.copy_(new)


def capture(run):
    from triton.runtime.interpreter import InterpretedFunction

    recorder, launch = _Recorder(), InterpretedFunction.run
    with (
        recorder,
        patch.object(InterpretedFunction, "run", lambda *a, **k: recorder.launch(launch, *a, **k)),
    ):
        output = run()

    def replay():
        for step in recorder.steps:
            step()
        return output

    return replay

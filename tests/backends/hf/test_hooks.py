"""Hook detection reads private attributes of torch, so it must fail on the safe side."""

import pytest
from torch import nn

from guidegen.backends.hf.hooks import is_hooked


@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_a_hook_is_seen_until_it_is_removed(register):
    layer = nn.Linear(1, 1)
    with getattr(layer, register)(lambda *_: None):
        assert is_hooked(layer)
    assert not is_hooked(layer)


@pytest.mark.parametrize("attribute", ["_forward_hooks", "_forward_pre_hooks"])
def test_a_module_counts_as_hooked_if_torch_hides_its_hooks(attribute):
    layer = nn.Linear(1, 1)
    delattr(layer, attribute)
    assert is_hooked(layer)

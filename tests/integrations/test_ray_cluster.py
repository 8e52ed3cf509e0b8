"""The settings of a private cluster. `ray.init` is replaced here, so no cluster is started."""

import os

import pytest

import guidegen as gg
from guidegen.integrations.ray_cluster import connected

ray = pytest.importorskip("ray")

PRIVATE_NAMES = [
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER",
    "ray._private.node.Node.start_api_server",
]


def settings():
    constants, node = ray._private.ray_constants, ray._private.node.Node
    variables = ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"]
    return [*map(os.environ.get, variables), constants.ENABLE_RAY_CLUSTER, node.start_api_server]


@pytest.fixture
def starts(monkeypatch):
    """The settings at each call of `ray.init`."""
    seen = []
    monkeypatch.setattr(ray, "init", lambda *_, **__: seen.append(settings()))
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    return seen


def test_rays_settings_are_changed_only_while_the_cluster_runs(starts, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    before = settings()
    with connected("local"):
        assert starts[0][:3] == ["0", "0", False]
        assert starts[0][3] is not before[3]
    assert settings() == before


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_a_ray_that_cannot_be_kept_off_the_network_is_not_started(name, starts, monkeypatch):
    before = settings()
    with monkeypatch.context() as patch:
        patch.delattr(name)
        with pytest.raises(gg.ModelError, match=f"{name}.*off the network"), connected("local"):
            pass
    assert starts == []
    assert settings() == before

import os

import pytest

from guidegen.backends.llama import threads


@pytest.mark.parametrize(
    ("asked", "quota", "expected"),
    [
        ("", "max 100000", 4),
        ("", "250000 100000", 2),
        ("", "5000 100000", 1),
        ("6", "", 6),
        ("999", "", 8),
    ],
)
def test_threads_follow_the_physical_cores_the_quota_and_the_variable(
    monkeypatch, asked, quota, expected
):
    files = {
        f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}"
        for n in range(8)
    }
    monkeypatch.setattr(threads, "_read", {**files, "/sys/fs/cgroup/cpu.max": quota}.get)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert threads.thread_count() == expected

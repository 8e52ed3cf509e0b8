"""How many threads llama.cpp gets. They spin while they wait, so one too many costs a lot."""

import os
from pathlib import Path


def thread_count() -> int:
    """`$OMP_NUM_THREADS`, or the physical cores that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores = os.cpu_count() or 1
    if asked.isdecimal() and int(asked):
        return min(int(asked), cores)
    if not hasattr(os, "sched_getaffinity"):
        return max(cores // 2, 1)
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    physical = len({_read(siblings.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)})
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    return min(physical, max(int(quota) // int(period), 1)) if quota.isdecimal() else physical


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""

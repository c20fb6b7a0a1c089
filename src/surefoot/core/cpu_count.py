"""Counts the CPU cores that this process may use."""

import os

CORES_VARIABLE = "PJRT_NPROC"
"""Limits the threads of JAX, and so of physics too."""


def count_allowed_cores() -> int:
    """Return the number of cores in the affinity mask, which MuJoCo's count ignores, up to `CORES_VARIABLE`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get(CORES_VARIABLE, cores)))

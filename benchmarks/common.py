"""Timing and printing functions that the benchmarks share."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from surefoot.core.cpu_count import CORES_VARIABLE, count_allowed_cores


class Timing(NamedTuple):
    started_unix_s: float
    wall_s: float
    peak_memory_mb: float


# A child process inherits its parent's ru_maxrss, so a small intermediate process starts the command.
_TIMER_PROGRAM = """
import resource, subprocess, sys, time
started_s = time.time()
result = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
if not (result.returncode == 3 and "eval" in sys.argv):  # an evaluation is timed whatever its verdict
    result.check_returncode()
print(started_s, time.time() - started_s, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def time_command(
    *arguments: object, cache: Path | None = None, cores: int | None = None, source: Path | None = None
) -> Timing:
    """Time `surefoot ARGUMENTS` in a new process, with the package from the directory `source` if it is given.

    With an empty `cache` directory, the command compiles everything.
    """
    variables = {"PYTHONPATH": source, "JAX_COMPILATION_CACHE_DIR": cache, CORES_VARIABLE: cores}
    environment = os.environ | {name: str(value) for name, value in variables.items() if value}
    command = [sys.executable, "-c", _TIMER_PROGRAM, sys.executable, "-m", "surefoot", *map(str, arguments)]
    started_s, wall_s, peak = map(float, subprocess.check_output(command, env=environment).split())
    return Timing(started_s, wall_s, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def describe_machine() -> str:
    return f"{count_allowed_cores()} cores, {platform.platform()}, Python {platform.python_version()}"

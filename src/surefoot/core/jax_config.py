"""Configures JAX for a host loop of small calls, with a persistent compilation cache."""

import contextlib
import functools
from collections.abc import Callable, Generator
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax._src import compilation_cache

from surefoot.core.cpu_count import count_allowed_cores


def _repair_cache_on_read() -> None:
    """Make JAX replace a cache entry that it cannot read, such as one that a kill or a full disk truncated.

    JAX never overwrites an entry, so it would warn and compile in every later run. It has no public hook for this.
    """
    read_entry = compilation_cache.get_executable_and_time

    def read_or_delete_entry(cache_key: str, *args: Any, **kwargs: Any) -> tuple[Any, int | None]:
        try:
            return read_entry(cache_key, *args, **kwargs)
        except OSError:
            raise
        except Exception:  # the decompressors' and XLA's errors share no narrower base
            Path(jax.config.values["jax_compilation_cache_dir"], f"{cache_key}-cache").unlink(missing_ok=True)
            return None, None

    compilation_cache.get_executable_and_time = read_or_delete_entry
    if zstd := compilation_cache.zstd:  # without a checksum, a corrupt entry can decompress to wrong machine code
        options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
        compilation_cache.compress_executable = functools.partial(zstd.compress, options=options)


def request_cpu_devices(device_count: int) -> None:
    """Make JAX create at least `device_count` CPU devices, unless this process has already computed with JAX."""
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", max(device_count, jax.config.values["jax_num_cpu_devices"]))


@functools.cache
def configure_jax() -> None:
    """Apply the process-wide settings, before the first computation. A cache directory that the user set is kept."""
    # Each result is needed at once, so asynchronous dispatch would only add overhead.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    request_cpu_devices(count_allowed_cores())
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("surefoot") / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _repair_cache_on_read()


@contextlib.contextmanager
def use_cpu() -> Generator[None]:
    """Make the CPU JAX's default device, for computations that alternate with CPU physics."""
    configure_jax()
    with jax.default_device("cpu"):
        yield


@contextlib.contextmanager
def run_in_background[Result](function: Callable[[], Result]) -> Generator[Callable[[], Result]]:
    """Run `function` in a thread, on the CPU, and yield a function that waits for its result.

    A simulation of few robots spends much of its time in Python, and leaves a core idle.
    """
    with ThreadPool(1) as pool:
        yield pool.apply_async(use_cpu()(function)).get

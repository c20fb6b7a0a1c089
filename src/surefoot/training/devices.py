"""Selects the device on which a run trains."""

import contextlib
import logging
from collections.abc import Generator
from typing import Literal, get_args

import jax

from surefoot.config.schema import Config
from surefoot.core.jax_config import configure_jax, use_cpu
from surefoot.errors import DeviceError, format_missing_extra, format_unknown_name
from surefoot.learners.settings import PpoSettings
from surefoot.training.engine_selection import StoredEngine, build_trainer
from surefoot.training.trainer import Trainer

Device = Literal["auto", "cpu", "gpu"]

# Below these sizes, compilation and kernel launches on a GPU take longer than the complete run on a CPU.
_MIN_GPU_WORLDS = 4096
_MIN_GPU_STEPS = 10_000_000

_logger = logging.getLogger(__name__)


def _find_gpu_error() -> str | None:
    """Return the reason that no GPU is usable, or None if one is."""
    if jax.default_backend() != "gpu":
        return f"JAX finds no GPU. Check `nvidia-smi`, or use --device cpu. {format_missing_extra('GPUs', 'gpu')}"
    return None


def _is_faster_on_gpu(config: Config) -> bool:
    if config.physics and config.physics.engine == "warp":
        return True
    is_large = config.training.worlds >= _MIN_GPU_WORLDS and config.training.steps >= _MIN_GPU_STEPS
    # Replay buffers are on the host, and the Segway model is too small to gain.
    return is_large and isinstance(config.learner, PpoSettings) and config.physics is not None


def get_device_name() -> str:
    """Return the name of JAX's default device, for display."""
    if jax.config.values["jax_default_device"] == "cpu":
        return "CPU"
    return str(jax.devices()[0].device_kind)


def check_device(device: Device) -> None:
    """Raise `DeviceError` if `device` is not a valid name, or is "gpu" and no GPU is usable."""
    if device not in get_args(Device):
        raise DeviceError(format_unknown_name("device", device, get_args(Device)))
    configure_jax()
    if device == "gpu" and (message := _find_gpu_error()):
        raise DeviceError(message)


@contextlib.contextmanager
def create_trainer_on_device(device: Device, config: Config, stored: StoredEngine | None = None) -> Generator[Trainer]:
    """Yield a new trainer, with JAX's default device set to its device until the block exits.

    With "auto", a config that needs MuJoCo falls back to the CPU. `stored` is given for a resumed run.
    """
    check_device(device)
    if device == "gpu" or (device == "auto" and _is_faster_on_gpu(config) and not _find_gpu_error()):
        with jax.default_device(jax.local_devices()[0]):  # Warp fails on the name "gpu"
            try:
                trainer = build_trainer(config, stored, is_on_gpu=True)
            except DeviceError as error:
                if device == "gpu":
                    raise
                _logger.warning("Training on the CPU. %s", error)
            else:
                yield trainer
                return
    with use_cpu():
        yield build_trainer(config, stored)

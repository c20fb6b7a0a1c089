"""Selects the physics engine on which a run trains, and builds its trainer."""

import logging
from typing import NamedTuple, Self

from surefoot.config.schema import Config
from surefoot.core.environment_types import ScanEnvironment
from surefoot.errors import ConfigError, DeviceError
from surefoot.physics.engine import UnsupportedModelError
from surefoot.physics.registry import get_default_engine_name, get_pure_engine_name
from surefoot.training.run_directory import Run
from surefoot.training.trainer import Trainer, find_scan_incompatibility

# With fewer physics steps, compiling the JAX engine takes longer than it saves.
_MIN_JAX_PHYSICS_STEPS = 1_000_000
_ENGINE_LABELS = {"jax": "the JAX engine", "mujoco": "MuJoCo", "warp": "Warp"}

_logger = logging.getLogger(__name__)


class StoredEngine(NamedTuple):
    """The engine name and the shard count in a run's run.json. Exact resumption needs the same values."""

    name: str
    shard_count: int

    @classmethod
    def from_run(cls, run: Run) -> Self:
        """Read run.json. The defaults, for runs of version 0.1.0, are the morphology's default engine and one shard."""
        default_name = get_default_engine_name(run.config.robot_spec.morphology)
        return cls(run.metadata.get("engine", default_name), run.metadata.get("shards", 1))

    @classmethod
    def from_trainer(cls, trainer: Trainer) -> Self:
        """Return the engine name and the shard count of `trainer`."""
        environment = trainer.environment
        shard_count = environment.sharding.shard_count if isinstance(environment, ScanEnvironment) else 1
        return cls(environment.engine.name, shard_count)


def find_stored_engine(run: Run) -> StoredEngine | None:
    """Return the engine that `run` must resume on, or None if its config selects one as for a new run."""
    stored = StoredEngine.from_run(run)
    if run.list_checkpoints():
        return stored
    # Without a checkpoint, config.toml may have been edited to name another engine.
    is_selectable = _get_requested_name(run.config) in ("auto", stored.name)
    return stored if "engine" in run.metadata and is_selectable else None


def _get_requested_name(config: Config) -> str:
    return config.physics.engine if config.physics else "auto"


def _build_on_engine(config: Config, name: str, reason: str = "", max_shard_count: int | None = None) -> Trainer:
    trainer = Trainer(config, name, max_shard_count)
    if label := _ENGINE_LABELS.get(name):
        if (shard_count := StoredEngine.from_trainer(trainer).shard_count) > 1:
            label += f" with {shard_count} shards"
        trainer.engine_description = f"{label}, as {reason}" if reason else label
    return trainer


def _build_on_stored_engine(config: Config, stored: StoredEngine, is_on_gpu: bool) -> Trainer:
    if is_on_gpu and stored.name == "mujoco":
        raise DeviceError("This run began on MuJoCo, which runs on the CPU. Resume it with --device cpu.")
    try:
        trainer = _build_on_engine(config, stored.name, "the run began on it", stored.shard_count)
    except UnsupportedModelError as error:
        raise ConfigError(
            f"This run began on the JAX engine, which cannot simulate {error}. "
            "Train its config.toml into a new directory."
        ) from error
    if (shard_count := StoredEngine.from_trainer(trainer).shard_count) != stored.shard_count:
        _logger.warning(
            "The run began with its worlds in %d shards, and continues with %d. "
            "The result will differ from that of uninterrupted training.",
            stored.shard_count,
            shard_count,
        )
    return trainer


def explain_jax_slowdown(config: Config) -> str | None:
    """Return the reason that the default engine trains `config` faster than the JAX engine on a CPU, or None."""
    if config.physics:
        physics_step_count = config.training.steps * config.controller.period_s / config.physics.timestep_s
        if physics_step_count < _MIN_JAX_PHYSICS_STEPS:
            return f"the run has under {_MIN_JAX_PHYSICS_STEPS:,} physics steps, for which the JAX engine is slower"
    return find_scan_incompatibility(config)


def build_trainer(config: Config, stored: StoredEngine | None = None, is_on_gpu: bool = False) -> Trainer:
    """Return a trainer on the `stored` engine, or else on that of `physics.engine`.

    Its `engine_description` names the engine and the reason. If `is_on_gpu` is set, a config that needs MuJoCo raises
    DeviceError.
    """
    if stored:
        return _build_on_stored_engine(config, stored, is_on_gpu)
    morphology, requested_name = config.robot_spec.morphology, _get_requested_name(config)
    if requested_name == "mujoco" and is_on_gpu:
        raise DeviceError('physics.engine = "mujoco" runs on the CPU. Use --device cpu, or another engine.')
    if requested_name in ("mujoco", "warp"):
        return _build_on_engine(config, requested_name, "physics.engine selects it", max_shard_count=1)
    if requested_name == "auto" and not is_on_gpu and (reason := explain_jax_slowdown(config)):
        return _build_on_engine(config, get_default_engine_name(morphology), reason)
    try:
        return _build_on_engine(config, get_pure_engine_name(morphology))
    except UnsupportedModelError as error:
        reason = f"the JAX engine cannot simulate {error}"
    if requested_name == "jax":
        raise ConfigError(f'physics.engine = "jax", but {reason}. Use "auto" or "mujoco".')
    if is_on_gpu:
        raise DeviceError(f'On a GPU, {reason}. Set physics.engine = "warp", or use --device cpu.')
    return _build_on_engine(config, "mujoco", reason)

"""Replaces `physics.engine = "auto"` with one engine for a whole sweep, so that the engine confounds no comparison."""

import contextlib
from collections.abc import Iterator

from surefoot.config.schema import Config
from surefoot.core.jax_config import use_cpu
from surefoot.errors import ConfigError
from surefoot.physics.engine import UnsupportedModelError
from surefoot.sweeps.config import SweepConfig, build_trial_config
from surefoot.sweeps.validation import list_representative_trials
from surefoot.training.builders import build_environment
from surefoot.training.engine_selection import explain_jax_slowdown


def replace_auto_engine(config: Config, engine_name: str) -> Config:
    """Return `config` with `engine_name` in place of `physics.engine = "auto"`. Any other config is unchanged."""
    if not config.physics or config.physics.engine != "auto":
        return config
    return config.model_copy(update={"physics": config.physics.model_copy(update={"engine": engine_name})})


def _generate_auto_engine_configs(sweep_config: SweepConfig, configs: dict[str, Config]) -> Iterator[Config]:
    for values in list_representative_trials(sweep_config):
        with contextlib.suppress(ConfigError):
            config = build_trial_config(configs, values)
            if config.physics and config.physics.engine == "auto":
                yield config


@use_cpu()
def _is_rejected_by_jax_engine(config: Config) -> bool:
    try:
        build_environment(config, world_count=1, engine_name="jax")
    except Exception as error:  # a user's term may raise anything, which the trial then records
        return isinstance(error, UnsupportedModelError)
    return False


def select_common_engine(sweep_config: SweepConfig, configs: dict[str, Config], is_on_gpu: bool) -> str:
    """Return "jax" if "auto" selects it for every representative trial, and otherwise "mujoco"."""
    configs_by_scene = {}
    for config in _generate_auto_engine_configs(sweep_config, configs):
        if not is_on_gpu and explain_jax_slowdown(config):
            return "mujoco"
        assert config.physics
        # Only these settings decide whether the JAX engine can simulate a config.
        scene = config.model and config.model.xml, config.physics.collisions, config.terrain and config.terrain.file
        configs_by_scene[scene] = config
    return "mujoco" if any(map(_is_rejected_by_jax_engine, configs_by_scene.values())) else "jax"

"""Surefoot's tasks as Gymnasium environments, whose observations and actions are the network's input and output."""

import operator
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from surefoot.config.applicability import reject_keys
from surefoot.config.loader import ConfigSource, resolve_config
from surefoot.config.schema import MAX_WORLDS, Config
from surefoot.config.tables import Overrides
from surefoot.core.arrays import to_float32
from surefoot.core.environment_types import Timestep
from surefoot.core.jax_config import use_cpu
from surefoot.errors import ConfigError
from surefoot.learners.settings import LEARNER_SETTINGS
from surefoot.training.builders import build_environment

type Info = dict[str, Any]

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_UNUSED_SECTIONS = ("training", "teacher", "requirements", "metrics", *LEARNER_SETTINGS)
_NETWORK_KEYS = ("controller.hidden", "controller.network", "vision.encoder")


def _is_used_by_environment(config: Config, key: str, previous_value: object) -> bool:
    """Return whether changing `key` from `previous_value` affects an environment that has no learner."""
    section = key.partition(".")[0]
    if key == "physics.engine":  # the host steps MuJoCo
        return config.physics is not None and config.physics.engine == "mujoco"
    if key == "seed":
        return config.terrain is not None
    if key == "training.learner":  # "lqr" adds the LQR's torques to the actions
        return "lqr" in (previous_value, config.training.learner)
    if section == "lqr":
        return config.controller.residual or not config.learner
    return section not in _UNUSED_SECTIONS and key not in _NETWORK_KEYS


def _load_environment_config(source: ConfigSource, overrides: Overrides) -> Config:
    resolved = resolve_config(source, overrides)
    reject_keys(
        {
            key: f"{key} would have no effect, as a Gymnasium environment has no learner, network or evaluation. "
            "Remove it: num_envs sets the number of worlds, and reset(seed=...) sets the seed."
            for key, previous_value in resolved.overridden.items()
            if not _is_used_by_environment(resolved.config, key, previous_value)
        }
    )
    return resolved.get_checked_config(has_external_policy=True)


class SurefootVectorEnv(VectorEnv[np.ndarray, np.ndarray, np.ndarray]):
    """A vector environment that steps all worlds in one call, and resets a world on the step after its episode ends.

    `info` holds `privileged` (the critic's observation), `is_success` and `diverged`.

    Args:
        config: A preset's name, the path of a TOML file, or a `Config`.
        num_envs: The number of worlds.
        overrides: Changes to the config, as for `surefoot.load_config`.
        render_mode: Must be None.
    """

    metadata: ClassVar[Info] = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}  # type: ignore[bad-override]

    @use_cpu()
    def __init__(
        self, config: ConfigSource, num_envs: int = 1, overrides: Overrides = (), render_mode: None = None
    ) -> None:
        num_envs = operator.index(num_envs)
        if not 1 <= num_envs <= MAX_WORLDS:
            raise ConfigError(f"num_envs = {num_envs}: expected a value from 1 to {MAX_WORLDS}.")
        self.config = _load_environment_config(config, overrides)
        self._environment = build_environment(self.config, num_envs)
        mirrors = self._environment.mirrors
        self.num_envs = num_envs
        self.single_observation_space = gymnasium.spaces.Box(
            -_FLOAT32_MAX, _FLOAT32_MAX, (len(mirrors.observation),), np.float32
        )
        self.single_action_space = gymnasium.spaces.Box(-1, 1, (len(mirrors.action),), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def _build_info(self, timestep: Timestep) -> Info:
        """Return `info`, in which Gymnasium's mask `_NAME` marks the worlds that have a value for `NAME`."""
        values = {
            "privileged": np.array(timestep.privileged_observation),
            "is_success": timestep.extras["succeeded"],
            "diverged": timestep.extras["diverged"],
        }
        return values | {f"_{name}": np.ones(self.num_envs, bool) for name in values}

    @use_cpu()
    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Start an episode in every world, and return the observations and `info`. `options` must be empty."""
        if options:
            raise ValueError(f"options = {options!r}: Surefoot's environments take no reset options.")
        super().reset(seed=seed)
        timestep = self._environment.reset(self.np_random, staggered=False)
        return np.array(timestep.observation), self._build_info(timestep)

    @use_cpu()
    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Apply `actions`, shape (num_envs, outputs); return observation, reward, terminated, truncated and `info`."""
        actions = to_float32(actions)
        if actions.shape != self.action_space.shape or not np.isfinite(actions).all():
            raise ValueError(
                f"actions: expected finite numbers of shape {self.action_space.shape}; got shape {actions.shape}, "
                f"with {np.count_nonzero(~np.isfinite(actions))} non-finite values."
            )
        timestep = self._environment.step(actions, self.np_random)
        return (
            np.array(timestep.observation),
            np.array(timestep.reward, np.float64),
            np.array(timestep.terminated),
            np.array(timestep.truncated),
            self._build_info(timestep),
        )


def _unbatch_info(info: Info) -> Info:
    return {name: values[0] for name, values in info.items() if not name.startswith("_")}


class SurefootEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """A single world, with the arguments of `SurefootVectorEnv`. For many, `gymnasium.make_vec` is much faster."""

    def __init__(self, config: ConfigSource, overrides: Overrides = (), render_mode: None = None) -> None:
        self._vector_env = SurefootVectorEnv(config, 1, overrides)
        self.observation_space = self._vector_env.single_observation_space
        self.action_space = self._vector_env.single_action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Start an episode, and return the observation and `info`. `options` must be empty."""
        super().reset(seed=seed)
        self._vector_env.np_random = self.np_random
        observations, info = self._vector_env.reset(options=options)
        return observations[0], _unbatch_info(info)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        """Apply `action`, shape (outputs,); return observation, reward, terminated, truncated and `info`."""
        observations, rewards, terminated, truncated, info = self._vector_env.step(np.asarray(action)[None])
        return observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), _unbatch_info(info)

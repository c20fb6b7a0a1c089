"""Trains Surefoot's learners on any Gymnasium environment with Box spaces."""

from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import ArrayLike
from pydantic import ValidationError

from surefoot.config.tables import to_builtin
from surefoot.controller.networks.architecture import Architecture
from surefoot.core.arrays import to_float32
from surefoot.core.environment_types import Timestep, VectorMirrors
from surefoot.core.jax_config import configure_jax
from surefoot.core.symmetry import Mirror
from surefoot.errors import ConfigError, TrainingError, format_unknown_name
from surefoot.learners.base import LearnerSpec
from surefoot.learners.rollout import build_learner, run_rollout
from surefoot.learners.settings import LEARNER_SETTINGS, LearnerSettings, PpoSettings


def _build_identity_mirror(size: int) -> Mirror:
    return Mirror.from_signs(*[1] * size)


class GymnasiumAdapter:
    """Presents `vector_env` as a `BatchedEnvironment`, with flat observations and actions in [-1, 1]."""

    def __init__(self, vector_env: VectorEnv[Any, Any, Any]) -> None:
        observation_space, action_space = vector_env.single_observation_space, vector_env.single_action_space
        if not (isinstance(observation_space, gymnasium.spaces.Box) and isinstance(action_space, gymnasium.spaces.Box)):
            raise ConfigError(f"The learners need Box spaces; this task has {observation_space} and {action_space}.")
        if not action_space.is_bounded():
            raise ConfigError(f"The learners need bounded actions; this task has {action_space}.")
        autoreset_mode = AutoresetMode(vector_env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if autoreset_mode != AutoresetMode.NEXT_STEP:
            raise ConfigError(f"autoreset_mode is {autoreset_mode.name}; the learners need the default, NEXT_STEP.")
        self._vector_env = vector_env
        self.observation_space, self._action_space = observation_space, action_space
        self.world_count = vector_env.num_envs
        self.mirrors = VectorMirrors(
            observation=_build_identity_mirror(observation_space.low.size),
            privileged_observation=_build_identity_mirror(0),
            action=_build_identity_mirror(action_space.low.size),
        )
        self._needs_reset = np.zeros(self.world_count, bool)

    def scale_action(self, raw_action: ArrayLike) -> np.ndarray:
        """Map a batch of actions from [-1, 1] to the bounds, shape and dtype of the action space."""
        space = self._action_space
        fraction = (np.clip(raw_action, -1, 1).reshape(-1, *space.shape) + 1) / 2
        return np.asarray(np.clip(space.low + fraction * (space.high - space.low), space.low, space.high), space.dtype)

    def reset(self, rng: np.random.Generator) -> Timestep:
        """Reset every world with a seed from `rng`."""
        observation, _ = self._vector_env.reset(seed=int(rng.integers(2**31)))
        all_false = np.zeros(self.world_count, bool)
        return self._build_timestep(observation, np.zeros(self.world_count), all_false, all_false)

    def step(self, raw_action: ArrayLike, rng: np.random.Generator) -> Timestep:
        """Step every world. `rng` is unused, because the environment has its own generator."""
        observation, reward, terminated, truncated, _ = self._vector_env.step(self.scale_action(raw_action))
        return self._build_timestep(observation, reward, terminated, truncated)

    def _build_timestep(self, observation: Any, reward: Any, terminated: Any, truncated: Any) -> Timestep:
        is_reset_step, self._needs_reset = self._needs_reset, terminated | truncated
        return Timestep(
            observation=np.array(observation, np.float32).reshape(self.world_count, -1),
            privileged_observation=np.zeros((self.world_count, 0), np.float32),
            reward=to_float32(reward),
            terminated=terminated,
            truncated=truncated,
            valid=~is_reset_step,
            teacher_action=None,
            extras={},
        )


def _build_learner_settings(learner_name: str, values: dict[str, Any]) -> LearnerSettings:
    """Return the config section of `learner_name` with `values`. Raises ConfigError for an invalid or unused one."""
    if learner_name not in LEARNER_SETTINGS:
        raise ConfigError(format_unknown_name("learner", learner_name, LEARNER_SETTINGS))
    if values.get("symmetry"):
        raise ConfigError("symmetry needs a left-right reflection, which a Gymnasium task does not define.")
    if values.get("privileged_critic"):
        raise ConfigError("privileged_critic would have no effect, as a Gymnasium task has no privileged state.")
    settings_class, values = LEARNER_SETTINGS[learner_name], to_builtin(values)
    if issubclass(settings_class, PpoSettings):
        values = values | {"symmetry": False}
    try:
        settings = settings_class.model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"Invalid settings for {learner_name}: {error}") from None
    if learner_name == "a2c" and "clip" in values:
        raise ConfigError("clip would have no effect, as a2c takes one gradient step on each rollout. Use ppo.")
    return settings


def learn(
    task: str | VectorEnv[Any, Any, Any],
    learner: str = "sac",
    *,
    steps: int,
    worlds: int = 16,
    hidden: tuple[int, ...] = (64, 64),
    d2rl: bool = False,
    seed: int = 0,
    **settings: Any,
) -> Callable[[ArrayLike], np.ndarray]:
    """Train a policy on a Gymnasium task, and return it as a function of one observation or of a batch.

    Args:
        task: An environment id, or a vector environment with next-step autoreset.
        learner: The name of the learner's config section, such as "ppo", "sac" or "td3".
        steps: The total number of environment steps, over all worlds.
        worlds: The number of parallel environments, if `task` is an id.
        hidden: The widths of the actor's hidden layers.
        d2rl: Whether every hidden layer also receives the network's input.
        seed: The seed of the learner and of the environment.
        **settings: Keys of the learner's config section.
    """
    learner_settings = _build_learner_settings(learner, settings)
    if min(steps, worlds, len(hidden), *hidden) < 1:
        raise ConfigError(
            f"steps = {steps}, worlds = {worlds}, hidden = {hidden}: "
            "steps, worlds, and the number and widths of hidden layers must be at least 1."
        )

    configure_jax()
    vector_env = gymnasium.make_vec(task, worlds) if isinstance(task, str) else task
    environment, rng = GymnasiumAdapter(vector_env), np.random.default_rng(seed)
    if errors := list(learner_settings.find_validation_errors(environment.world_count, steps)):
        raise ConfigError(errors[0])
    architecture = Architecture(tuple(hidden), "d2rl" if d2rl else "mlp")
    spec = LearnerSpec(environment.mirrors, environment.world_count, steps, architecture)
    agent = build_learner(learner_settings, spec, rng)
    timestep = environment.reset(rng)
    for completed_steps in range(0, steps, environment.world_count * agent.horizon):
        timesteps, statistics = run_rollout(agent, environment, timestep, rng)
        timestep = timesteps[-1]
        if not np.isfinite(list(statistics.values())).all():
            raise TrainingError(f"Learning diverged after {completed_steps} steps. Lower learning_rate.")
    if isinstance(task, str):
        vector_env.close()
    actor = jax.jit(agent.actor)

    def compute_action(observation: ArrayLike) -> np.ndarray:
        flat_observations = to_float32(observation).reshape(-1, len(environment.mirrors.observation))
        actions = environment.scale_action(actor(flat_observations))
        return actions[0] if np.shape(observation) == environment.observation_space.shape else actions

    return compute_action

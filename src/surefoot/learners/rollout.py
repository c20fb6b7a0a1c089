"""Builds a learner from its settings, and runs it on a batched environment."""

import math
from typing import NamedTuple

import numpy as np

from surefoot.core.environment_types import BatchedEnvironment, Timestep
from surefoot.learners.base import Learner, LearnerSpec
from surefoot.learners.ppo import Ppo
from surefoot.learners.sac import Sac
from surefoot.learners.settings import LearnerSettings, PpoSettings, SacSettings, Td3Settings
from surefoot.learners.td3 import Td3


class RolloutResult(NamedTuple):
    """The outcome of one rollout."""

    timesteps: list[Timestep]
    """The timestep after each action."""
    statistics: dict[str, float]
    """The learner's scalars for the training log."""


def build_learner(settings: LearnerSettings, spec: LearnerSpec, rng: np.random.Generator) -> Learner:
    """Return the learner that `settings` configures, with weights initialised from `rng`."""
    match settings:
        case PpoSettings():
            return Ppo(settings, spec, rng)
        case SacSettings():
            return Sac(settings, spec, rng)
        case Td3Settings():
            return Td3(settings, spec, rng)
    raise TypeError(f"settings is a {type(settings).__name__}; expected PpoSettings, SacSettings or Td3Settings.")


def run_rollout(
    learner: Learner,
    environment: BatchedEnvironment,
    timestep: Timestep,
    rng: np.random.Generator,
    completed_steps: int = 0,
    teacher_decay_per_step: float = 0.0,
) -> RolloutResult:
    """Step `environment` from `timestep` for `learner.horizon` steps, and update the learner.

    If `teacher_decay_per_step` is λ > 0, the teacher's action replaces the learner's with probability exp(−λn), where
    n is the number of steps over all worlds, starting at `completed_steps`.
    """
    timesteps, teacher_masks = [], []
    for step_index in range(learner.horizon):
        action = learner.sample_action(timestep, rng)
        if teacher_decay_per_step:
            step_count = completed_steps + step_index * environment.world_count
            uses_teacher = rng.random((environment.world_count, 1)) < math.exp(-teacher_decay_per_step * step_count)
            action = np.where(uses_teacher, np.clip(timestep.teacher_action, -1, 1), action)
            teacher_masks.append(uses_teacher)
        next_timestep = environment.step(action, rng)
        learner.record_step(timestep, action, next_timestep, rng)
        timesteps.append(next_timestep)
        timestep = next_timestep
    statistics = learner.finish_rollout(timestep, rng)
    if teacher_masks:
        statistics["teacher_share"] = float(np.mean(teacher_masks))
    return RolloutResult(timesteps, statistics)

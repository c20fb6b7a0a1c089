"""The interface between an environment and a learner."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from surefoot.core.random import RandomSampler
from surefoot.core.sharding import WorldSharding
from surefoot.core.symmetry import Mirror


class Timestep(NamedTuple):
    """The outcome of one action in each world. Arrays have shape (worlds, ...), or (time, worlds, ...) in a rollout."""

    observation: Any
    """The actor's next observation."""
    privileged_observation: Any
    """The ground-truth state that only the critic observes."""
    reward: Any
    terminated: Any
    """The episode reached a terminal state, such as a fall or a success."""
    truncated: Any
    """The episode ended in a non-terminal state, such as at its time limit."""
    valid: Any
    """False where the step is masked out of learning: a reset, a diverged simulation, a push or a new command."""
    teacher_action: Any
    """The teacher's next raw action, or None without a teacher."""
    extras: Mapping[str, Any]
    """Values for logging."""


class VectorMirrors(NamedTuple):
    """The size and the mirror symmetry of each of a learner's vectors."""

    observation: Mirror
    privileged_observation: Mirror
    action: Mirror


class BatchedEnvironment(Protocol):
    """A batch of worlds, each of which resets automatically on the step after its episode's last."""

    world_count: int
    mirrors: VectorMirrors

    def reset(self, rng: np.random.Generator) -> Timestep:
        """Start an episode in every world."""

    def step(self, raw_action: Any, rng: np.random.Generator) -> Timestep:
        """Advance every world by one step. `raw_action` has shape (worlds, actions) and a scale of about 1."""


type Policy = Callable[[RandomSampler, Any, Any, Timestep], tuple[Any, Any, Any]]
"""A pure function from (sampler, parameters, state, timestep) to the raw action, the next state and values to record.

The state and the recorded values have a leading world axis.
"""


class PolicyRollout(NamedTuple):
    """The steps of a policy."""

    policy_outputs: Any
    """The values that the policy recorded, with the leading axes (time, worlds)."""
    timesteps: Timestep
    """The outcome of each action, with the leading axes (time, worlds)."""
    last_timestep: Timestep
    """The last of those, without its extras."""
    policy_state: Any


@runtime_checkable
class ScanEnvironment(BatchedEnvironment, Protocol):
    """An environment that can run a policy for many steps in one compiled call."""

    sharding: WorldSharding

    def compile_policy(
        self, policy: Policy, parameters: Any, policy_state: Any, timestep: Timestep, step_count: int
    ) -> PolicyRollout:
        """Start compiling `run_policy` for arguments of these shapes, and return the shapes of its result."""

    def run_policy(
        self,
        policy: Policy,
        parameters: Any,
        policy_state: Any,
        timestep: Timestep,
        step_count: int,
        rng: np.random.Generator,
    ) -> PolicyRollout:
        """Take `step_count` steps from `timestep`."""

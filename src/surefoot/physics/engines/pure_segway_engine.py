"""The Segway model as pure functions, so that a whole rollout on it is one compiled scan."""

from typing import Any, ClassVar, override

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.pytree import select_by_mask
from surefoot.physics.engine import Capability, ControlInput, PureEngine, RobotState
from surefoot.physics.engines.segway_engine import SegwayEngine
from surefoot.physics.initial_state import InitialStateTransform

type PhysicsState = dict[str, Array]
"""The arrays of `SegwayEngine.get_snapshot`."""

_STATE_SIZE = 4


class PureSegwayEngine(SegwayEngine):
    """Implements `PureEngine`, for motors at their nominal strength."""

    name: ClassVar[str] = "segway-jax"
    capabilities: ClassVar[frozenset[Capability]] = frozenset({*SegwayEngine.capabilities, "pure_functions"})
    parameter_names: ClassVar[frozenset[str]] = SegwayEngine.parameter_names - {"motor_strength"}
    world_axis: ClassVar[int] = 0
    compiler_options: ClassVar[dict[str, Any]] = {}

    @override
    def as_pure_engine(self) -> PureEngine:
        return self

    @property
    def noise_column_count(self) -> int:
        """One disturbance of the state for each substep."""
        return self.substep_count * _STATE_SIZE

    def get_physics_state(self) -> PhysicsState:
        """Return a copy of the engine's worlds."""
        return jax.tree.map(np.copy, self.get_snapshot())

    def set_physics_state(self, state: PhysicsState) -> None:
        """Replace the engine's worlds."""
        self.restore_snapshot(state)

    def sample_reset_pool(
        self, rng: np.random.Generator, world_count: int, transform: InitialStateTransform | None
    ) -> PhysicsState:
        """Return newly randomised worlds."""
        pool = SegwayEngine(self._robot, self._settings, self.substep_count * self.timestep_s, world_count)
        pool.reset(np.arange(world_count), rng, transform=transform)
        return pool.get_snapshot()

    def reset_physics_state(
        self, state: PhysicsState, needs_reset: Array, initial_state: PhysicsState, spawn_poses: Array | None
    ) -> PhysicsState:
        """Return `state` with each world that `needs_reset` replaced by that of `initial_state`."""
        return select_by_mask(needs_reset, initial_state, state)

    def step_physics_state(self, state: PhysicsState, control_input: ControlInput, noise: Array) -> PhysicsState:
        """Return `state` after one control period."""
        substep_noise = noise.reshape(-1, self.substep_count, _STATE_SIZE).swapaxes(0, 1)
        model_arrays = state["rows"], state["parameters"], state["matrices"]
        motor_strength = jnp.ones((len(noise), 2))
        rows = self.integrate_period(*model_arrays, control_input, substep_noise, motor_strength, self.hyperparameters)
        return state | {"rows": rows}

    def read_physics_state(self, state: PhysicsState) -> RobotState:
        """Return the robots' state."""
        return self.unpack_state(jnp.hstack([state["rows"], jnp.ones((len(state["rows"]), 2))]))

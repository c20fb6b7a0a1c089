"""The simulated hardware between a controller and the physics: sensors, action latency and external pushes.

All methods are pure functions with fixed shapes, and are shared by every engine, in training and in evaluation.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import to_float32
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.pytree import select_by_mask
from surefoot.core.random import RandomSampler, count_random_columns
from surefoot.physics.engine import ControlInput, RobotState
from surefoot.physics.settings import PushSettings
from surefoot.robots import Robot
from surefoot.sensors.proprioception import Sensors, Signals


class HardwareState(NamedTuple):
    """The latency, sensor biases and pending actions of each world's episode."""

    latency_s: jax.Array
    """Action latency, shape (worlds, 1)."""
    biases: Signals
    action_buffer: jax.Array
    """Past actions that may not have reached the motors yet, newest first, shape (worlds, periods, motors)."""


class HardwareColumnCounts(NamedTuple):
    """The number of random columns that each method of a `HardwareModel` or its `sensors` consumes."""

    create_initial_state: int
    read_signals: int
    send_action: int


class HardwareModel:
    """Samples each episode's latency and sensor biases, delays actions, and adds random pushes.

    Where a method's `hyperparameters` is None, the values in `hyperparameter_values` are used as constants.

    Args:
        robot: The simulated robot.
        sensors: Its sensor model.
        latency_s: The range of the action latency.
        pushes: The rate and magnitude of pushes.
        period_s: The time between calls of `send_action`.
        substep_count: The number of physics steps in that period.
    """

    def __init__(
        self,
        robot: Robot,
        sensors: Sensors,
        latency_s: tuple[float, float],
        pushes: PushSettings,
        period_s: float,
        substep_count: int,
    ) -> None:
        self.sensors = sensors
        self._period_s, self._substep_count = period_s, substep_count
        self._buffer_length = max(1, math.ceil(latency_s[1] / period_s - 1e-9))
        self._position_motor_mask = to_float32([robot.is_position_controlled])
        self.hyperparameter_values = sensors.hyperparameter_values | {
            "randomisation.latency_s": latency_s,
            "pushes.probability": pushes.rate_hz * period_s,
            "pushes.max_acceleration_m_s2": pushes.speed_m_s / period_s,
        }
        self._constants = Hyperparameters.from_values(self.hyperparameter_values)

    def create_initial_state(
        self, robot_state: RobotState, sampler: RandomSampler, hyperparameters: Hyperparameters | None = None
    ) -> HardwareState:
        """Sample the state of new episodes.

        Until the first action arrives, position motors hold their current angle and torque motors apply no torque.
        """
        hyperparameters = hyperparameters or self._constants
        idle_action = self._position_motor_mask * robot_state.joint_position_rad
        min_latency_s, max_latency_s = hyperparameters["randomisation.latency_s"]
        return HardwareState(
            latency_s=sampler.sample_uniform(1, min_latency_s, max_latency_s),
            biases=self.sensors.sample_biases(sampler, hyperparameters),
            action_buffer=jnp.repeat(idle_action[:, None], self._buffer_length, axis=1),
        )

    def send_action(
        self,
        state: HardwareState,
        action: jax.Array,
        sampler: RandomSampler,
        hyperparameters: Hyperparameters | None = None,
    ) -> tuple[HardwareState, ControlInput]:
        """Queue the motor targets `action`, and return the delayed targets and the push for the next period."""
        hyperparameters = hyperparameters or self._constants
        # A motor driver closes its position loop on the same encoder, so the encoder's bias shifts the true target.
        action = action - self._position_motor_mask * state.biases.get("joint_rad", 0.0)
        actions = jnp.concatenate([action[:, None], state.action_buffer], axis=1)

        is_pushed = sampler.sample_bernoulli(hyperparameters["pushes.probability"])
        push_m_s2 = sampler.sample_symmetric(2, hyperparameters["pushes.max_acceleration_m_s2"])
        control_input = ControlInput(
            self._compute_delayed_targets(actions, state.latency_s), select_by_mask(is_pushed, push_m_s2, 0.0)
        )
        return state._replace(action_buffer=actions[:, :-1]), control_input

    def _compute_delayed_targets(self, actions: jax.Array, latency_s: jax.Array) -> jax.Array:
        """Return the time average of the delayed `actions` in each substep, shape (worlds, substeps, motors)."""
        timestep_s = self._period_s / self._substep_count
        substep_end_s = to_float32([timestep_s * np.arange(1, self._substep_count + 1)])
        targets = actions[:, -1:]
        for age in reversed(range(self._buffer_length)):
            since_arrival_s = substep_end_s + age * self._period_s - latency_s
            active_fraction = jnp.clip(since_arrival_s / timestep_s, 0, 1)[..., None]
            targets = targets + active_fraction * (actions[:, age, None] - actions[:, age + 1, None])
        return targets

    def count_random_columns(self, robot_state: RobotState) -> HardwareColumnCounts:
        """Return the width of the random block for each method. Only the shapes of `robot_state` are used."""
        world_count = len(robot_state.position_m)

        def reset(sampler: RandomSampler, robot_state: RobotState) -> HardwareState:
            return self.create_initial_state(robot_state, sampler)

        def reset_and_read_signals(sampler: RandomSampler, robot_state: RobotState) -> Signals:
            return self.sensors.read_signals(reset(sampler, robot_state).biases, robot_state, sampler)

        def reset_and_send_action(sampler: RandomSampler, robot_state: RobotState) -> HardwareState:
            return self.send_action(reset(sampler, robot_state), robot_state.joint_position_rad, sampler)[0]

        reset_count = count_random_columns(reset, world_count, robot_state)
        return HardwareColumnCounts(
            create_initial_state=reset_count,
            read_signals=count_random_columns(reset_and_read_signals, world_count, robot_state) - reset_count,
            send_action=count_random_columns(reset_and_send_action, world_count, robot_state) - reset_count,
        )

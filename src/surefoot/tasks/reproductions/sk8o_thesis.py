"""The success rule and reward terms of the SK8O thesis, in the form of its author's published settings.

D. Hodan, "Reinforcement learning-based control system for the SK8O robot", master's thesis, 2023. In its notation, ẋ is
the forward velocity, φ the pitch, ψ the yaw, θ the roll, e the error in (ẋ, ψ̇) and u = torque / torque limit.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import to_float32
from surefoot.core.command_spec import FORWARD_VELOCITY, HEIGHT, YAW_RATE
from surefoot.core.settings import NEEDS_LEG_LENGTH, NEEDS_RIGID_BODY
from surefoot.core.symmetry import Mirror
from surefoot.physics.engine import RobotState
from surefoot.robots import Robot
from surefoot.sensors.proprioception import compute_segway_state
from surefoot.tasks.commands.built_in import measure_leg_length
from surefoot.tasks.critic_observations import CriticTerm
from surefoot.tasks.rewards.base_motion import compute_roll_rad
from surefoot.tasks.rewards.conditions import NEEDS_LEG_MOTORS
from surefoot.tasks.step import MeasurementStep, Step
from surefoot.tasks.task_terms import StateTerm
from surefoot.tasks.terms import BALANCE, SUCCESS_STATE, ending, reward_term

# The exponential moving average of the acceleration decays by this factor in each reference period.
_FILTER_DECAY = 0.95
_FILTER_REFERENCE_PERIOD_S = 0.02
_INITIAL_MEAN_ACCELERATION = 0.933  # large enough to rule out a success at the first step

_ERROR_SCALE = math.sqrt(8)
_HEIGHT_SCALE_M = 0.21


class SuccessState(NamedTuple):
    """The state of the success rule's acceleration filter."""

    velocity: jax.Array
    """(ẋ, φ̇, ψ̇), shape (worlds, 3)."""
    mean_acceleration: jax.Array
    """The exponential moving average of its time derivative."""

    @classmethod
    def from_robot_state(cls, robot: Robot, robot_state: RobotState) -> SuccessState:
        """Return the state for an episode that starts in `robot_state`."""
        velocity = compute_segway_state(robot, robot_state)[:, :3]
        return cls(velocity, jnp.full_like(velocity, _INITIAL_MEAN_ACCELERATION))

    def update_filter(self, robot: Robot, robot_state: RobotState, period_s: float) -> SuccessState:
        """Return the state after observing `robot_state`, `period_s` after the previous observation."""
        velocity = compute_segway_state(robot, robot_state)[:, :3]
        decay = _FILTER_DECAY ** (period_s / _FILTER_REFERENCE_PERIOD_S)
        mean_acceleration = decay * self.mean_acceleration + (1 - decay) * (velocity - self.velocity) / period_s
        return SuccessState(velocity, mean_acceleration)

    def compute_error(self, command: jax.Array) -> jax.Array:
        """Return ‖e‖. The first two columns of `command` are the commanded (ẋ, ψ̇), and any others are ignored."""
        return jnp.linalg.norm(self.velocity[..., ::2] - command[..., :2], axis=-1)

    def has_succeeded(self, command: jax.Array, max_error: float) -> jax.Array:
        """Return whether ‖e‖ is below `max_error` and the mean acceleration's norm is below 1 (equation 4.21)."""
        return (self.compute_error(command) < max_error) & (jnp.linalg.norm(self.mean_acceleration, axis=-1) < 1)


def build_success_state_term(period_s: float) -> StateTerm:
    """Return the term that keeps a `SuccessState`, for a task with the control period `period_s`."""
    return StateTerm(
        create=lambda step: SuccessState.from_robot_state(step.robot, step.truth),
        update=lambda state, step: state.update_filter(step.robot, step.truth, period_s),
    )


SUCCESS_CRITIC_TERM = CriticTerm(
    "mean_acceleration", Mirror.from_signs(1, 1, -1), lambda step, _: step.term_states[SUCCESS_STATE].mean_acceleration
)


@ending(name="reach_steady_state", requires=(BALANCE, SUCCESS_STATE))
def has_reached_steady_state(step: Step, *, max_error: float = 0.1) -> jax.Array:
    """End the episode once the tracking error is below `max_error` and the motion is steady (SK8O thesis)."""
    state: SuccessState = step.term_states[SUCCESS_STATE]
    command = jnp.stack([step.get_command(spec.name) for spec in (FORWARD_VELOCITY, YAW_RATE)], axis=1)
    return state.has_succeeded(command, max_error)


@reward_term(name="success", requires=BALANCE)
def reward_success(step: Step) -> jax.Array:
    """Reward 1 at the step that meets the success rule of episode.success_error."""
    return step.succeeded.astype(jnp.float32)


class BalanceMetrics(NamedTuple):
    """The quantities that the thesis's costs depend on, each of shape (worlds,)."""

    pitch_rad: jax.Array
    roll_rad: jax.Array
    error: jax.Array
    """‖e‖."""
    height_error_m: jax.Array
    """The absolute error in leg length, or zero for a robot without that command."""
    wheel_effort: jax.Array
    """‖u‖² of the wheel motors."""
    hip_effort: jax.Array
    """‖u‖² of the leg motors."""

    @classmethod
    def from_robot_state(
        cls, robot: Robot, robot_state: RobotState, command: jax.Array, action: jax.Array
    ) -> BalanceMetrics:
        """Compute the metrics of one step. The columns of `command` start with `robot.command_specs`.

        The effort uses the commanded torque of a torque motor, and the delivered torque of a position motor.
        """
        commanded = {spec: command[:, index] for index, spec in enumerate(robot.command_specs)}
        torque_nm = jnp.where(robot.is_position_controlled[None], robot_state.joint_torque_nm, action)
        effort = (torque_nm / to_float32([robot.limit_nm])) ** 2
        forward_m_s, _, yaw_rate_rad_s, pitch_rad = compute_segway_state(robot, robot_state).T
        error = jnp.stack([forward_m_s - commanded[FORWARD_VELOCITY], yaw_rate_rad_s - commanded[YAW_RATE]], axis=1)
        height_error_m = jnp.zeros_like(pitch_rad)
        if HEIGHT in commanded:
            height_error_m = jnp.abs(measure_leg_length(MeasurementStep(robot, robot_state)) - commanded[HEIGHT])
        return cls(
            pitch_rad=pitch_rad,
            roll_rad=compute_roll_rad(robot_state),
            error=jnp.linalg.norm(error, axis=1),
            height_error_m=height_error_m,
            wheel_effort=effort[:, np.array(robot.wheel_motor_indices)].sum(axis=1),
            hip_effort=effort[:, np.array(robot.leg_motor_indices, int)].sum(axis=1),
        )


type CostFunction = Callable[[BalanceMetrics], jax.Array]

THESIS_COSTS: dict[str, tuple[str, CostFunction]] = {
    "pitch_squared": ("the squared pitch, φ²", lambda metrics: metrics.pitch_rad**2),
    "roll_squared": ("the squared roll, θ²", lambda metrics: metrics.roll_rad**2),
    "reference_error": ("the velocity error, ‖e‖ / √8", lambda metrics: metrics.error / _ERROR_SCALE),
    "reference_error_squared": (
        "the squared velocity error, ‖e‖² / 8",
        lambda metrics: (metrics.error / _ERROR_SCALE) ** 2,
    ),
    "height_error": ("|height error| / 0.21 m", lambda metrics: metrics.height_error_m / _HEIGHT_SCALE_M),
    "height_error_squared": (
        "(height error / 0.21 m)²",
        lambda metrics: (metrics.height_error_m / _HEIGHT_SCALE_M) ** 2,
    ),
    "wheel_effort": ("the wheels' squared torque, ‖u‖² / 2", lambda metrics: metrics.wheel_effort / 2),
    "hip_effort": ("the hips' squared torque, ‖u‖² / 2", lambda metrics: metrics.hip_effort / 2),
    "time": ("each step by 1", lambda metrics: jnp.ones_like(metrics.error)),
}
"""The description and the function of each cost, by its name under `[rewards]`."""

_COST_CONDITIONS = {
    "roll_squared": (NEEDS_RIGID_BODY,),
    "height_error": (NEEDS_LEG_LENGTH,),
    "height_error_squared": (NEEDS_LEG_LENGTH,),
    "hip_effort": (NEEDS_LEG_MOTORS,),
}


def _register_cost(name: str, description: str, compute_cost: CostFunction) -> None:
    def penalise_cost(step: Step) -> jax.Array:
        return -compute_cost(BalanceMetrics.from_robot_state(step.robot, step.truth, step.command, step.action))

    penalise_cost.__doc__ = f"Penalise {description} (SK8O thesis)."
    reward_term(name=name, requires=(BALANCE, *_COST_CONDITIONS.get(name, ())))(penalise_cost)


for _name, (_description, _compute_cost) in THESIS_COSTS.items():
    _register_cost(_name, _description, _compute_cost)

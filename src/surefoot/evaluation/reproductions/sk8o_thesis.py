"""The success rate and the evaluation return of the SK8O thesis, for robots that balance on two wheels."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.evaluation.estimates import Estimate, estimate_percentage
from surefoot.evaluation.intervals import compute_batch_interval
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.tracking_metrics import select_upright_samples
from surefoot.evaluation.trajectories import Trajectories
from surefoot.physics.engine import RobotState
from surefoot.robots import Robot
from surefoot.tasks.reproductions.sk8o_thesis import THESIS_COSTS, BalanceMetrics, SuccessState

EPISODE_DURATION_S = 20.0
"""The duration of an evaluation episode on the Segway model."""

_REWARD_PERIOD_S = 0.02
_TERMINAL_REWARD = 1e4
"""Added for a success, and subtracted for a fall."""
_RIGID_BODY_SUCCESS_TOLERANCE = 0.2
_SEGWAY_MODEL_SUCCESS_TOLERANCE = 0.1


class ThesisSample(NamedTuple):
    """The inputs of the thesis's scores."""

    success_state: SuccessState
    balance: BalanceMetrics | None
    """None before the first sample."""


class ThesisRecorder:
    """A `Recorder` whose output is a `ThesisSample`."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot

    # The recorder is a static argument of compiled code, which equal instances share.
    def __hash__(self) -> int:
        return id(self._robot)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ThesisRecorder) and other._robot is self._robot

    def create_initial_output(self, state: RobotState) -> ThesisSample:
        """Initialise the success rule's acceleration filter."""
        return ThesisSample(SuccessState.from_robot_state(self._robot, state), None)

    def compute_output(
        self, previous_output: ThesisSample, state: RobotState, command: jax.Array, action: jax.Array, elapsed_s: float
    ) -> ThesisSample:
        """Advance the acceleration filter by `elapsed_s`, and compute the reward's inputs."""
        return ThesisSample(
            previous_output.success_state.update_filter(self._robot, state, elapsed_s),
            BalanceMetrics.from_robot_state(self._robot, state, command, action),
        )


def compute_instantaneous_error(trajectories: Trajectories) -> float:
    """Return the mean over all samples of ‖e‖, the norm of the forward velocity and yaw rate errors."""
    error = np.asarray(trajectories.recorder_output.balance.error)
    return float(select_upright_samples(trajectories, error, start_s=0).mean())


def compute_success_times_s(trajectories: Trajectories, tolerance: float, start_s: float) -> np.ndarray:
    """Return the time from `start_s` until each episode first meets the success rule; infinite if it never does."""
    success_state: SuccessState = trajectories.recorder_output.success_state
    meets_rule = np.asarray(success_state.has_succeeded(trajectories.command, tolerance))
    has_succeeded = (meets_rule & ~trajectories.fallen)[trajectories.get_sample_index(start_s) :]
    return np.where(has_succeeded.any(axis=0), trajectories.period_s * (has_succeeded.argmax(axis=0) + 1), np.inf)


def get_evaluation_weights(robot: Robot, tracking: bool) -> dict[str, float]:
    """Return the weights of `THESIS_COSTS` in the evaluation reward at 50 Hz, for the tracking or the balancing task.

    For a rigid-body robot, the thesis divides the angle costs by π and the effort costs by 4.
    """
    angle_weight, effort_weight = (1 / math.pi, 1 / 4) if robot.morphology.is_rigid_body else (1.0, 1.0)
    weights = {"reference_error_squared": 50, "wheel_effort": effort_weight, "hip_effort": 0.1 * effort_weight}
    if tracking:
        return weights | {"time": 1, "height_error_squared": 10}
    return weights | {"pitch_squared": angle_weight, "roll_squared": angle_weight}


def compute_step_score(balance: BalanceMetrics, weights: Mapping[str, float]) -> jax.Array:
    """Return the evaluation reward of one step, which is the negated weighted sum of the costs."""
    return jnp.asarray(-sum(weight * THESIS_COSTS[name][1](balance) for name, weight in weights.items()))


def compute_thesis_score(
    trajectories: Trajectories, weights: Mapping[str, float], success_times_s: np.ndarray, start_s: float
) -> float:
    """Return the evaluation reward, summed from `start_s` until a success or a fall, and averaged over all episodes."""
    start_index = trajectories.get_sample_index(start_s)
    fallen = trajectories.fallen[start_index:]
    rewards = np.asarray(compute_step_score(trajectories.recorder_output.balance, weights))[start_index:]
    elapsed_s = trajectories.period_s * np.arange(len(fallen))[:, None]
    is_running = (elapsed_s < success_times_s - 1e-9) & ~fallen
    returns = np.sum(rewards, axis=0, where=is_running) * trajectories.period_s / _REWARD_PERIOD_S
    terminal_signs = np.where(np.isfinite(success_times_s), 1.0, -1.0 * fallen[-1])
    return float(np.mean(returns + _TERMINAL_REWARD * terminal_signs))


def estimate_scores(robot: Robot, scenario: Scenario, trajectories: Trajectories) -> dict[str, Estimate]:
    """Return the success rate, the median time to success and the evaluation return, by metric key.

    `scenario` must have a `ThesisRecorder`. Unlike other metrics, these include the episodes with a fall.
    """
    start_s, episode_count = scenario.step_time_s, len(trajectories.has_fallen)
    tolerance = _RIGID_BODY_SUCCESS_TOLERANCE if robot.morphology.is_rigid_body else _SEGWAY_MODEL_SUCCESS_TOLERANCE
    success_times_s = compute_success_times_s(trajectories, tolerance, start_s)
    is_tracking = any(trajectories.get_command(name).any() for name in ("forward_velocity", "yaw_rate"))
    weights = get_evaluation_weights(robot, is_tracking)
    # In the thesis, a success terminates only the episodes of the tracking task.
    end_times_s = success_times_s if is_tracking else np.full_like(success_times_s, np.inf)

    def compute_median_time_s(batch: slice) -> float | None:
        times_s = success_times_s[batch][np.isfinite(success_times_s[batch])]
        return float(np.median(times_s)) if times_s.size else None

    def compute_score(batch: slice) -> float:
        return compute_thesis_score(trajectories.select_episodes(batch), weights, end_times_s[batch], start_s)

    def estimate_statistic(measure_batch: Callable[[slice], float | None]) -> Estimate:
        value = measure_batch(slice(None))
        interval = None if value is None else compute_batch_interval(value, episode_count, measure_batch)
        return Estimate(value, episode_count, interval)

    return {
        "success": estimate_percentage(np.isfinite(success_times_s)),
        "success_time": estimate_statistic(compute_median_time_s),
        "thesis_score": estimate_statistic(compute_score),
    }

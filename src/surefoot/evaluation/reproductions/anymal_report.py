"""The scores of the ANYmal paper, whose task is to walk at one constant command and keep the heading."""

import numpy as np

from surefoot.core.quaternion import compute_heading_vector
from surefoot.evaluation import diagnoses
from surefoot.evaluation.estimates import estimate_extreme, estimate_mean, estimate_percentage
from surefoot.evaluation.metric import Metrics, Target, create_metrics
from surefoot.evaluation.tracking_metrics import compute_velocity_error, select_upright_samples
from surefoot.evaluation.trajectories import Trajectories
from surefoot.robots import Robot

EPISODE_DURATION_S = 20.0
_MAX_HEADING_ERROR_DEG = 1


def compute_final_heading_errors_deg(trajectories: Trajectories) -> np.ndarray:
    """Return the absolute difference between the final yaw and the integrated yaw rate command.

    There is one value for each episode without a fall.
    """
    target_yaw_rad = trajectories.get_command("yaw_rate").sum(axis=0) * trajectories.period_s
    final_orientation = trajectories.qpos[-1, :, 3:7]
    # As complex numbers, the difference of two headings wraps to ±π.
    final_heading = np.asarray(compute_heading_vector(final_orientation)) @ [1, 1j]
    error_rad = np.angle(final_heading * np.exp(-1j * target_yaw_rad))
    return np.asarray(np.degrees(np.abs(error_rad))[~trajectories.has_fallen])


def _compute_forward_speed_m_s(trajectories: Trajectories) -> float:
    return float(select_upright_samples(trajectories, trajectories.get_true_value("forward_velocity")).mean())


def measure_speed_and_heading(robot: Robot, trajectories: Trajectories) -> Metrics:
    """Return the forward speed, the velocity error and the final heading errors."""
    estimates = {
        "speed": estimate_mean(trajectories, _compute_forward_speed_m_s),
        "velocity_error": estimate_mean(trajectories, compute_velocity_error),
        "heading_error": estimate_mean(trajectories, lambda batch: compute_final_heading_errors_deg(batch).mean()),
        "on_heading": estimate_percentage(compute_final_heading_errors_deg(trajectories) <= _MAX_HEADING_ERROR_DEG),
        "worst_heading_error": estimate_extreme(
            trajectories, lambda batch: compute_final_heading_errors_deg(batch).max()
        ),
    }
    targets = {
        "velocity_error": Target(diagnoses.VELOCITY_ERROR, at_most=0.04 * robot.scale.speed),
        "heading_error": Target(diagnoses.HEADING_ERROR, at_most=_MAX_HEADING_ERROR_DEG),
    }
    return create_metrics(estimates, targets)

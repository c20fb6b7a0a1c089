"""Command tracking errors. Unless stated otherwise, a function excludes the episodes in which the robot fell."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from surefoot.evaluation.trajectories import Trajectories

TRACKING_START_S = 2.0
"""The default start of a measurement, one second after the command step."""
SETTLED_START_S = -2.0
"""The start of a steady-state measurement, relative to the end of the episode."""
AVERAGING_WINDOW_S = 0.5
"""Errors are averaged over windows of this length first, which removes the ripple of a stride."""


def select_upright_samples(
    trajectories: Trajectories, series: np.ndarray, start_s: float = TRACKING_START_S
) -> np.ndarray:
    """Return `series`, shape (samples, episodes, ...), from `start_s` on and for the episodes without a fall."""
    return series[trajectories.get_sample_index(start_s) :, ~trajectories.has_fallen]


def split_into_windows(trajectories: Trajectories, series: np.ndarray, window_s: float) -> list[np.ndarray]:
    """Split `series` along its time axis into consecutive windows of about `window_s`."""
    return np.array_split(series, max(1, round(len(series) * trajectories.period_s / window_s)))


def compute_episode_errors(
    trajectories: Trajectories, command_names: Sequence[str], start_s: float = TRACKING_START_S
) -> np.ndarray:
    """Return the mean norm of the window-averaged error in `command_names` for all episodes, including falls."""
    columns = [trajectories.command_names.index(name) for name in command_names]
    error = (trajectories.true_value - trajectories.command)[trajectories.get_sample_index(start_s) :, :, columns]
    window_s = trajectories.stride_s or AVERAGING_WINDOW_S
    if trajectories.stride_s and (stride_count := len(error) * trajectories.period_s // window_s):
        error = error[-round(stride_count * window_s / trajectories.period_s) :]
    windows = split_into_windows(trajectories, error, window_s)
    window_means = np.array([window.mean(axis=0) for window in windows])
    return np.asarray(np.linalg.norm(window_means, axis=-1).mean(axis=0))


def compute_tracking_error(
    trajectories: Trajectories, command_names: Sequence[str], start_s: float = TRACKING_START_S
) -> float:
    """Return the mean of `compute_episode_errors` over episodes."""
    return float(compute_episode_errors(trajectories, command_names, start_s)[~trajectories.has_fallen].mean())


def compute_velocity_error(trajectories: Trajectories, start_s: float = TRACKING_START_S) -> float:
    """Return the tracking error of the horizontal velocity, in m/s."""
    return compute_tracking_error(trajectories, trajectories.linear_velocity_names, start_s)


def build_error_function(*command_names: str, start_s: float = TRACKING_START_S) -> Callable[[Trajectories], float]:
    """Return `compute_tracking_error` with `command_names` and `start_s` bound."""
    return partial(compute_tracking_error, command_names=command_names, start_s=start_s)


def build_settled_error_function(*command_names: str) -> Callable[[Trajectories], float]:
    """Return a function that computes the steady-state tracking error of `command_names`."""
    return build_error_function(*command_names, start_s=SETTLED_START_S)


def compute_whole_episode_error(trajectories: Trajectories) -> float:
    """Return the combined tracking error of forward velocity (m/s) and yaw rate (rad/s), including the transient."""
    return compute_tracking_error(trajectories, ("forward_velocity", "yaw_rate"), start_s=0)

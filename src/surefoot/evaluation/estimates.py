"""Statistics over a batch of independent episodes, with 95 % confidence intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surefoot.evaluation.intervals import Interval, compute_batch_interval, compute_binomial_interval
from surefoot.evaluation.trajectories import Trajectories

type Statistic = Callable[[Trajectories], float]
"""Reduces the episodes without a fall to one number."""


class Estimate(NamedTuple):
    """A measured value, which is None if no episode contributed to it."""

    value: float | None
    episode_count: int | None = None
    confidence_interval: Interval | None = None


def estimate_extreme(trajectories: Trajectories, compute_statistic: Statistic) -> Estimate:
    """Return a minimum or maximum over the episodes without a fall. It has no confidence interval."""
    upright_count = int(np.sum(~trajectories.has_fallen))
    return Estimate(float(compute_statistic(trajectories)) if upright_count else None, upright_count)


def estimate_mean(trajectories: Trajectories, compute_statistic: Statistic) -> Estimate:
    """Return an average over the episodes without a fall, with an interval from the method of batch means."""
    estimate = estimate_extreme(trajectories, compute_statistic)
    if estimate.value is None:
        return estimate

    def measure_batch(batch: slice) -> float | None:
        return estimate_extreme(trajectories.select_episodes(batch), compute_statistic).value

    interval = compute_batch_interval(estimate.value, len(trajectories.has_fallen), measure_batch)
    return estimate._replace(confidence_interval=interval)


def _estimate_frequency(occurred: np.ndarray, scale: int) -> Estimate:
    event_count, episode_count = int(occurred.sum()), len(occurred)
    if not episode_count:
        return Estimate(None, 0)
    low, high = compute_binomial_interval(event_count, episode_count)
    return Estimate(scale * event_count / episode_count, episode_count, (scale * low, scale * high))


def estimate_percentage(occurred: np.ndarray) -> Estimate:
    """Return the percentage of episodes with an event, from one boolean for each episode."""
    return _estimate_frequency(occurred, 100)


def estimate_count(occurred: np.ndarray) -> Estimate:
    """Return the number of episodes with an event, from one boolean for each episode."""
    return _estimate_frequency(occurred, len(occurred))


def estimate_fall_rate(*scenario_results: Trajectories) -> Estimate:
    """Return the percentage of falls in the scenario in which it is highest."""
    return estimate_percentage(max((trajectories.has_fallen for trajectories in scenario_results), key=np.mean))

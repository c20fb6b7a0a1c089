"""95 % confidence intervals of metrics that are estimated from independent episodes."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.special import betaincinv, stdtrit

Interval = tuple[float, float]

_TAIL_PROBABILITY = 0.025
_BATCH_COUNT = 10


def compute_binomial_interval(event_count: int, episode_count: int) -> Interval:
    """Return the Clopper–Pearson interval of the probability of an event."""
    non_event_count = episode_count - event_count
    low = betaincinv(event_count, non_event_count + 1, _TAIL_PROBABILITY) if event_count else 0.0
    high = betaincinv(event_count + 1, non_event_count, 1 - _TAIL_PROBABILITY) if non_event_count else 1.0
    return float(low), float(high)


def compute_batch_interval(
    value: float, episode_count: int, measure_batch: Callable[[slice], float | None]
) -> Interval | None:
    """Return Student's interval around `value`, from the metric's variation between disjoint batches of episodes.

    `measure_batch` returns None for a batch without a measurement. Fewer than two measurements give no interval.
    """
    edges = np.linspace(0, episode_count, min(_BATCH_COUNT, episode_count) + 1).astype(int)
    measurements = [measure_batch(slice(start, stop)) for start, stop in pairwise(edges)]
    samples = np.array([measurement for measurement in measurements if measurement is not None])
    if len(samples) < 2:
        return None
    standard_error = samples.std(ddof=1) / np.sqrt(len(samples))
    half_width = float(stdtrit(len(samples) - 1, 1 - _TAIL_PROBABILITY) * standard_error)
    low = value - half_width
    if value >= 0 and samples.min() >= 0:
        low = max(low, 0.0)
    return low, value + half_width

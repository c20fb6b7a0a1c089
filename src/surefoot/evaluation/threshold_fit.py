"""Estimates the severity that 90 % of episodes survive, by a maximum-likelihood logistic fit on a grid."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

_SURVIVAL_PROBABILITY = 0.9
_CHI_SQUARED_95 = 3.84
_THRESHOLD_GRID_SIZE = 300
_THRESHOLD_GRID_MARGIN = 0.7
_SLOPE_GRID = np.geomspace(1.5, 40, 14, dtype=np.float32)
"""Slopes of the log odds of survival against the severity."""
_BASE_FAILURE_RATE_GRID = np.array([0, 0.02, 0.05, 0.08], np.float32)
"""Probabilities of a failure that does not depend on the severity."""


class ThresholdFit(NamedTuple):
    """Severities. `estimate`, `low` and `high` are ±inf if they lie outside the tested range."""

    estimate: float
    low: float
    high: float
    """With `low`, the 95 % profile likelihood interval."""
    median: float
    """The midpoint of the logistic curve, clipped to the tested range."""


def fit_threshold(severities: np.ndarray, survived: np.ndarray) -> ThresholdFit:
    """Fit the survival probability to each episode's severity (a signed log magnitude) and boolean outcome."""
    min_severity, max_severity = severities.min(), severities.max()
    thresholds = np.linspace(
        min_severity - _THRESHOLD_GRID_MARGIN,
        max_severity + _THRESHOLD_GRID_MARGIN,
        _THRESHOLD_GRID_SIZE,
        dtype=np.float32,
    )

    # The axes are (curves, thresholds, episodes). A curve is one pair of a maximum probability and a slope.
    max_probability, slope = (grid.reshape(-1, 1, 1) for grid in np.meshgrid(1 - _BASE_FAILURE_RATE_GRID, _SLOPE_GRID))
    threshold_logit = np.log(_SURVIVAL_PROBABILITY / (max_probability - _SURVIVAL_PROBABILITY))
    logit = threshold_logit + slope * (thresholds[:, None] - severities.astype(np.float32))
    probability = max_probability * expit(logit)
    negative_log_likelihood = -np.log(np.where(survived, probability, 1 - probability) + 1e-12).sum(axis=2)

    curve_index, threshold_index = np.unravel_index(negative_log_likelihood.argmin(), negative_log_likelihood.shape)
    deviance = 2 * (negative_log_likelihood.min(axis=0) - negative_log_likelihood.min())
    confidence_set = thresholds[deviance <= _CHI_SQUARED_95]
    median = thresholds[threshold_index] + (threshold_logit / slope)[curve_index].item()

    def mark_out_of_range(severity: float) -> float:
        if severity < min_severity:
            return -np.inf
        return np.inf if severity > max_severity else severity

    return ThresholdFit(
        estimate=mark_out_of_range(float(thresholds[threshold_index])),
        low=mark_out_of_range(float(confidence_set.min())),
        high=mark_out_of_range(float(confidence_set.max())),
        median=float(np.clip(median, min_severity, max_severity)),
    )

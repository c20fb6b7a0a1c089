"""Standard errors of a least-squares fit, and the selection of the parameters that differ from nominal."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

CONFIDENCE = 0.95
"""The probability that a parameter's interval contains its true value."""
FALSE_CHANGE_PROBABILITY = 0.01
"""The probability that any unchanged parameter of a fit is reported as changed."""


def compute_critical_value(significance_level: float) -> float:
    """Return the z that a standard normal variable exceeds in magnitude with probability `significance_level`."""
    return NormalDist().inv_cdf(1 - significance_level / 2)


def compute_long_run_covariance(gradients: np.ndarray) -> np.ndarray:
    """Return the Newey–West covariance of the sum of `gradients`, shape (segments, parameters), in time order.

    An unmodelled effect lasts for several segments, so their gradients are not independent.
    """
    max_lag = int(len(gradients) ** (1 / 3))
    centred = gradients - gradients.mean(axis=0)
    lags = np.abs(np.subtract.outer(np.arange(len(gradients)), np.arange(len(gradients))))
    bartlett_weights = np.maximum(1 - lags / (max_lag + 1), 0)
    return np.asarray(centred.T @ bartlett_weights @ centred)


@dataclass(frozen=True)
class QuadraticCost:
    """The cost near its minimum. Parameters are offsets from their nominal values, in prior standard deviations."""

    minimum: np.ndarray
    hessian: np.ndarray
    gradient_covariance: np.ndarray
    """Like `hessian`, it includes the prior."""
    timestep_gradient: np.ndarray
    """The change in the gradient when the simulation's timestep is halved."""

    def solve_subset(self, is_free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the estimates and standard errors where `is_free`, with the other parameters at their nominal values.

        The noise variance is the larger of the model's and the sandwich estimate, which grows where the model does not
        fit. The shift that a halved timestep causes counts as a further standard error. The integrator is of first
        order, so its whole error is twice that shift.
        """
        block = np.ix_(is_free, is_free)
        inverse = np.linalg.inv(self.hessian[block])
        sandwich = inverse @ self.gradient_covariance[block] @ inverse
        noise_variances = np.maximum(sandwich.diagonal(), inverse.diagonal())
        timestep_errors = inverse @ self.timestep_gradient[is_free]
        return inverse @ (self.hessian @ self.minimum)[is_free], np.sqrt(noise_variances + timestep_errors**2)

    def select_significant(self, is_always_free: np.ndarray) -> np.ndarray:
        """Return a mask of the parameters that differ significantly from their nominal values.

        It uses backward elimination with a Bonferroni threshold. Parameters with `is_always_free` are never eliminated.
        They are tested in the full fit, because they later absorb any small change that is confounded with them.
        """
        threshold = compute_critical_value(FALSE_CHANGE_PROBABILITY / len(is_always_free))
        is_free = np.ones(len(is_always_free), bool)
        estimates, standard_errors = self.solve_subset(is_free)
        is_significant_in_full_fit = np.abs(estimates) > threshold * standard_errors
        while True:
            estimates, standard_errors = self.solve_subset(is_free)
            z_scores = np.zeros(len(is_free))
            z_scores[is_free] = np.abs(estimates) / standard_errors
            candidates = np.flatnonzero(is_free & ~is_always_free & (z_scores <= threshold))
            if not len(candidates):
                return np.where(is_always_free, is_significant_in_full_fit, z_scores > threshold)
            is_free[candidates[z_scores[candidates].argmin()]] = False

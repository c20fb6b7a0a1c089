"""Confidence intervals and parameter selection, on a linear regression with known parameters."""

import numpy as np
import pytest
import scipy.signal

from surefoot.identification.uncertainty import QuadraticCost, compute_long_run_covariance


@pytest.mark.parametrize("autocorrelation", [0.0, 0.5])
def test_coverage_and_selection_with_confounded_parameters(autocorrelation):
    """Parameter 0 has changed. Parameter 1 has not, and is confounded with it."""
    rng, segment_count, true_values = np.random.default_rng(0), 150, np.array([0.5, 0, 0, 0])
    is_covered, selections = [], []
    for _ in range(400):
        white_noise = np.sqrt(1 - autocorrelation**2) * rng.normal(size=(segment_count, 5))
        series = scipy.signal.lfilter([1], [1, -autocorrelation], white_noise, axis=0)
        jacobian, noise = 3 * series[:, :4], series[:, 4]
        jacobian[:, 1] = jacobian[:, 0] + 0.3 * jacobian[:, 1]
        measured, hessian = jacobian @ true_values + noise, jacobian.T @ jacobian + np.eye(4)
        minimum = np.linalg.solve(hessian, jacobian.T @ measured)
        gradients = jacobian * (jacobian @ minimum - measured)[:, None]
        cost = QuadraticCost(minimum, hessian, compute_long_run_covariance(gradients) + np.eye(4), np.zeros(4))
        estimates, standard_errors = cost.solve_subset(np.ones(4, bool))
        is_covered.append(np.abs(estimates - true_values) < 1.96 * standard_errors)
        selections.append(cost.select_significant(is_always_free=np.zeros(4, bool)))
    assert 0.9 < np.mean(is_covered) < 0.98
    assert np.mean(np.all(selections == (true_values != 0), axis=1)) > 0.93

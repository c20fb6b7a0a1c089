"""A bounded Levenberg–Marquardt solver for the robot's parameters and the initial state of every segment.

A segment's offsets are the corrections to the initial state that is estimated from its first reading. They affect only
its own residuals, so they are eliminated with a Schur complement, and one batched simulation differentiates with
respect to one offset of every segment. The solver works on normalised parameters, (value - nominal) / prior_std, and on
residuals in units of each channel's noise.

`scipy.optimize.least_squares` needs about 1.5 times as many simulations on the same logs. Where a wheel sticks and
slips, its parameter error is twice as large.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surefoot.identification.multiple_shooting import SegmentSimulator
from surefoot.identification.parameters import Parameter
from surefoot.identification.uncertainty import QuadraticCost, compute_long_run_covariance

# Finite-difference steps, in prior standard deviations.
_PARAMETER_STEP, _OFFSET_STEP = 0.01, 0.1
_MAX_WHITENED_STEP = 0.2  # applies to parameters that the logs do not determine
_MAX_STEPS_PER_JACOBIAN = 3
_LINE_SEARCH_FRACTIONS = (1.0, 0.5, 0.15)
_RESTART_JACOBIAN_COUNT = 2
_CONVERGED_STEP_STANDARD_ERRORS = 0.5
# Relative to the median segment cost: the cost at which a segment's weight is 0.5, and above which it is 0.
_LOSS_SCALE_RATIO, _MAX_COST_RATIO = 2.0, 10.0
_MAX_LEVERAGE_ODDS_RATIO = 2.0  # relative to the median segment
_LEVERAGE_ITERATION_COUNT = 3
_MEDIAN_DEVIATION_TO_STD = 1.48  # for a normal distribution


class Solution(NamedTuple):
    """The result of a fit."""

    values: np.ndarray
    """(parameters,), in physical units."""
    simulated: np.ndarray
    """(segments, samples, channels): the predicted readings."""


class _DifferenceSteps(NamedTuple):
    """Finite-difference steps. The last axis of each array indexes the steps."""

    parameters: np.ndarray
    """(parameters, free parameters)"""
    coupled_offsets: np.ndarray
    """(segments, offsets, free parameters): the change in the offsets that accompanies each parameter step."""
    offsets: np.ndarray
    """(segments, offsets, offsets)"""


class _ReducedSystem(NamedTuple):
    """The terms of the normal equations at the current point, after the offsets are eliminated."""

    weights: np.ndarray
    """(segments,): from the robust loss and the leverage limit."""
    offset_steps: np.ndarray
    """(segments, offsets): the Gauss–Newton step with the parameters fixed."""
    gradients: np.ndarray
    """(segments, parameters)"""
    loss_scale: float


class Solver:
    """Holds the current estimate, so that each fit continues from the previous one.

    Only segments with `is_training` affect the parameters. The offsets of all segments are fitted.
    """

    def __init__(self, simulator: SegmentSimulator, parameters: Sequence[Parameter], is_training: np.ndarray) -> None:
        self._simulator, self._is_training = simulator, is_training
        self._nominal, self._prior_std, lower_bounds, upper_bounds = np.array(
            [(item.nominal, item.prior_std, item.lower_bound, item.upper_bound) for item in parameters]
        ).T
        self._lower_bounds = (lower_bounds - self._nominal) / self._prior_std
        self._upper_bounds = (upper_bounds - self._nominal) / self._prior_std
        self._noise_std = simulator.noise_std
        self._estimate = np.zeros(len(parameters))
        self._offsets = np.zeros((len(is_training), simulator.offset_count))
        self._offset_precisions = np.ones(simulator.offset_count)
        self._offset_step_scales = np.ones((len(is_training), 1))
        self._leverage_weights = is_training.astype(float)
        self._simulated = self._simulate(self._estimate, self._offsets)

    def _to_physical_values(self, estimate: np.ndarray) -> np.ndarray:
        return np.asarray(self._nominal + self._prior_std * estimate)

    def _simulate(self, estimate: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return self._simulator.simulate_readings(self._to_physical_values(estimate), offsets)

    def _normalise_residuals(self, difference: np.ndarray) -> np.ndarray:
        """Divide a difference of readings by the noise, and flatten it to (segments, residuals)."""
        return np.asarray(difference / self._noise_std).reshape(len(difference), -1)

    def _compute_segment_costs(self, simulated: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        residuals = self._normalise_residuals(simulated - self._simulator.measured)
        return np.asarray(np.sum(residuals**2, axis=1) + offsets**2 @ self._offset_precisions)

    def _estimate_noise(self) -> None:
        """Estimate each channel's noise from its residuals, corrected for the leverage of the fitted offsets."""
        leverages = np.sum(self._offset_jacobians @ self._offset_covariances * self._offset_jacobians, axis=2)
        residuals, nominal_std = self._simulated - self._simulator.measured, self._simulator.noise_std
        standardised = np.abs(residuals) / np.sqrt(1 - leverages.reshape(residuals.shape))
        median_deviation = np.median(standardised[self._is_training], axis=(0, 1))
        self._noise_std = np.maximum(_MEDIAN_DEVIATION_TO_STD * median_deviation, nominal_std / 3)
        # A segment's first reading is as noisy as the rest. Any other weight for it biases the parameters.
        channels = self._simulator.offset_channels
        self._offset_precisions[: len(channels)] = (nominal_std / self._noise_std)[channels] ** 2

    def _simulate_difference(self, parameter_step: np.ndarray | float, offset_steps: np.ndarray) -> np.ndarray:
        perturbed = self._simulate(self._estimate + parameter_step, self._offsets + offset_steps)
        return self._normalise_residuals(perturbed - self._simulated)

    def _choose_axis_steps(self, is_free: np.ndarray) -> _DifferenceSteps:
        """Return small steps along each parameter and each offset."""
        segment_count, offset_count = self._offsets.shape
        return _DifferenceSteps(
            parameters=_PARAMETER_STEP * np.eye(len(is_free))[:, is_free],
            coupled_offsets=np.zeros((segment_count, offset_count, is_free.sum())),
            offsets=_OFFSET_STEP * np.tile(np.eye(offset_count), (segment_count, 1, 1)),
        )

    def _choose_whitened_steps(self, is_free: np.ndarray) -> _DifferenceSteps:
        """Return uncorrelated steps of one standard error, according to the last Jacobians.

        Saturation and contact cause small discontinuities in a simulation. Where parameters are confounded, steps
        along the axes amplify these into false derivatives: the fit stalls, and its standard errors are too small.
        """
        hessian = self._compute_hessian(self._build_reduced_system().weights)
        hessian += np.eye(len(is_free)) / _MAX_WHITENED_STEP**2
        steps = np.zeros((len(is_free), is_free.sum()))
        steps[is_free] = np.linalg.cholesky(np.linalg.inv(hessian[np.ix_(is_free, is_free)]))
        # The diagonal is positive, so clipping at the lower bounds preserves the rank.
        steps = np.maximum(steps, (self._lower_bounds - self._estimate)[:, None])
        return _DifferenceSteps(steps, -self._offset_coupling @ steps, np.linalg.cholesky(self._offset_covariances))

    def _update_jacobians(self, is_free: np.ndarray, steps: _DifferenceSteps) -> None:
        """Compute the Jacobians of the residuals, and each segment's Schur complement."""
        offset_indices = range(self._simulator.offset_count)
        offset_effects = [self._simulate_difference(0.0, steps.offsets[..., index]) for index in offset_indices]
        offset_jacobians = np.dstack(offset_effects) @ np.linalg.inv(steps.offsets)
        parameter_effects = -offset_jacobians @ steps.coupled_offsets
        for index, step in enumerate(steps.parameters.T):
            parameter_effects[..., index] += self._simulate_difference(step, steps.coupled_offsets[..., index])
        parameter_jacobians = np.zeros((*parameter_effects.shape[:2], len(is_free)))
        parameter_jacobians[..., is_free] = parameter_effects @ np.linalg.inv(steps.parameters[is_free])

        self._offset_jacobians, self._parameter_jacobians = offset_jacobians, parameter_jacobians
        offset_hessians = offset_jacobians.mT @ offset_jacobians + np.diag(self._offset_precisions)
        self._offset_covariances = np.linalg.inv(offset_hessians)
        cross_hessians = offset_jacobians.mT @ parameter_jacobians
        self._offset_coupling = self._offset_covariances @ cross_hessians
        """(segments, offsets, parameters): the negated derivative of the optimal offsets."""
        self._information = parameter_jacobians.mT @ parameter_jacobians - cross_hessians.mT @ self._offset_coupling
        """(segments, parameters, parameters): each segment's Fisher information."""
        if is_free.any():
            self._limit_leverage()

    def _limit_leverage(self) -> None:
        """Reduce the weight of each segment that dominates the information in some direction of the parameters.

        A finite difference across a discontinuity, as between sticking and slipping, gives one segment a large false
        derivative. It would act as a constraint: the fit would stall, with standard errors that are too small.
        """
        weights = self._is_training.astype(float)
        for _ in range(_LEVERAGE_ITERATION_COUNT):
            whitening = np.linalg.cholesky(np.linalg.inv(self._compute_hessian(weights)))
            leverages = weights * np.linalg.eigvalsh(whitening.T @ self._information @ whitening)[:, -1]
            odds = np.maximum(leverages, 1e-12) / np.maximum(1 - leverages, 1e-12)
            weights *= np.minimum(_MAX_LEVERAGE_ODDS_RATIO * np.median(odds[self._is_training]) / odds, 1)
        self._leverage_weights = weights

    def _build_reduced_system(self) -> _ReducedSystem:
        residuals = self._normalise_residuals(self._simulated - self._simulator.measured)[..., None]
        prior_gradients = (self._offset_precisions * self._offsets)[..., None]
        offset_gradients = self._offset_jacobians.mT @ residuals + prior_gradients
        gradients = self._parameter_jacobians.mT @ residuals - self._offset_coupling.mT @ offset_gradients
        costs = self._compute_segment_costs(self._simulated, self._offsets)
        median_cost = float(np.median(costs))
        loss_scale, is_inlier = _LOSS_SCALE_RATIO * median_cost, costs <= _MAX_COST_RATIO * median_cost
        return _ReducedSystem(
            weights=self._leverage_weights * is_inlier / (1 + (costs / loss_scale) ** 2),
            offset_steps=-(self._offset_covariances @ offset_gradients)[..., 0],
            gradients=gradients[..., 0],
            loss_scale=loss_scale,
        )

    def _compute_hessian(self, weights: np.ndarray) -> np.ndarray:
        """Return the Gauss–Newton Hessian for the parameters, with the prior."""
        return np.asarray(np.tensordot(weights, self._information, 1) + np.eye(len(self._estimate)))

    def _solve_bounded_step(self, hessian: np.ndarray, gradient: np.ndarray, is_free: np.ndarray) -> np.ndarray:
        """Return the Newton step. A parameter that would cross a bound is fixed at it, and the rest solved again."""
        step = np.zeros(len(is_free))
        for _ in range(len(is_free)):
            free_gradient = gradient[is_free] + hessian[np.ix_(is_free, ~is_free)] @ step[~is_free]
            step[is_free] = -np.linalg.solve(hessian[np.ix_(is_free, is_free)], free_gradient)
            clipped_step = np.clip(step, self._lower_bounds - self._estimate, self._upper_bounds - self._estimate)
            if (clipped_step == step).all():
                break
            is_free, step = is_free & (clipped_step == step), clipped_step
        return step

    def _take_step(self, is_free: np.ndarray, damping: float) -> bool:
        """Take one damped step with a line search, and return whether it reduced the loss."""
        weights, offset_steps, gradients, loss_scale = self._build_reduced_system()
        hessian = self._compute_hessian(weights) + damping * np.eye(len(is_free))
        step = self._solve_bounded_step(hessian, weights @ gradients + self._estimate, is_free)

        def compute_loss(estimate: np.ndarray, costs: np.ndarray) -> float:
            return float(self._leverage_weights @ (loss_scale * np.arctan(costs / loss_scale)) + estimate @ estimate)

        current_loss = compute_loss(self._estimate, self._compute_segment_costs(self._simulated, self._offsets))
        offset_steps = offset_steps * self._offset_step_scales
        for fraction in _LINE_SEARCH_FRACTIONS:
            estimate = self._estimate + fraction * step
            coupled_offsets = self._offsets - fraction * self._offset_coupling @ step
            # Each segment takes the better of two candidates: with its own offset step, and without it.
            candidates = np.array([coupled_offsets + fraction * offset_steps, coupled_offsets])
            simulated = np.array([self._simulate(estimate, offsets) for offsets in candidates])
            costs = np.array(list(map(self._compute_segment_costs, simulated, candidates, strict=True)))
            if compute_loss(estimate, costs.min(axis=0)) < current_loss:
                best_candidates, segment_indices = costs.argmin(axis=0), np.arange(len(coupled_offsets))
                self._estimate = estimate
                self._offsets = candidates[best_candidates, segment_indices]
                self._simulated = simulated[best_candidates, segment_indices]
                # Each segment backtracks separately. Otherwise one whose full step overshoots would never improve.
                is_accepted, scales = best_candidates[:, None] == 0, self._offset_step_scales
                self._offset_step_scales = np.where(is_accepted, np.minimum(2 * scales, 1), scales / 2)
                return True
        return False

    def _take_steps(self, is_free: np.ndarray, damping: float) -> None:
        """Take steps with the current Jacobians, until one fails or the limit is reached."""
        for _ in range(_MAX_STEPS_PER_JACOBIAN):
            if not self._take_step(is_free, damping):
                break

    def refit_offsets(self) -> None:
        """Fit every initial state again from its readings, with the parameters fixed at their current values.

        While the parameters are far from the optimum, the offsets absorb the error, and some reach a local minimum.
        """
        self._offsets, self._offset_step_scales = np.zeros_like(self._offsets), np.ones_like(self._offset_step_scales)
        self._simulated = self._simulate(self._estimate, self._offsets)
        is_free = np.zeros(len(self._estimate), bool)
        for _ in range(_RESTART_JACOBIAN_COUNT):
            self._update_jacobians(is_free, self._choose_axis_steps(is_free))
            self._take_steps(is_free, 0)
        self._estimate_noise()

    def approximate_cost(self, half_timestep_simulator: SegmentSimulator) -> QuadraticCost:
        """Return the cost near the last fit, in which every parameter must have been free."""
        weights, _, gradients, _ = self._build_reduced_system()
        segment_gradients = (weights[:, None] * gradients)[self._is_training]
        refined = half_timestep_simulator.simulate_readings(self._to_physical_values(self._estimate), self._offsets)
        timestep_error = self._normalise_residuals(refined - self._simulated)[..., None]
        jacobians = self._parameter_jacobians - self._offset_jacobians @ self._offset_coupling
        return QuadraticCost(
            minimum=self._estimate,
            hessian=self._compute_hessian(weights),
            gradient_covariance=compute_long_run_covariance(segment_gradients) + np.eye(len(self._estimate)),
            timestep_gradient=weights @ (jacobians.mT @ timestep_error)[..., 0],
        )

    def fit_parameters(
        self, is_free: np.ndarray, damping_schedule: Sequence[float], estimate_noise: bool = True
    ) -> Solution:
        """Continue from the previous fit.

        Args:
            is_free: The parameters to fit. The others return to their nominal values.
            damping_schedule: The Levenberg damping for each evaluation of the Jacobians. Damping restrains weakly
                determined parameters until the others have converged. With zero damping, the fit may stop early.
                The first value must be positive, unless the previous call was a fit of these parameters.
            estimate_noise: Whether to estimate each channel's noise from the residuals.
        """
        if self._estimate[~is_free].any():
            self._offsets = self._offsets + self._offset_coupling @ (self._estimate * ~is_free)
            self._estimate = self._estimate * is_free
            self._simulated = self._simulate(self._estimate, self._offsets)
        for iteration, damping in enumerate(damping_schedule):
            if estimate_noise and iteration > 0:
                self._estimate_noise()
            steps = self._choose_axis_steps(is_free) if damping else self._choose_whitened_steps(is_free)
            self._update_jacobians(is_free, steps)
            previous_estimate = self._estimate
            self._take_steps(is_free, damping)
            covariance = np.linalg.inv(self._compute_hessian(self._build_reduced_system().weights))
            tolerance = _CONVERGED_STEP_STANDARD_ERRORS * np.sqrt(covariance.diagonal())
            if not damping and np.all(np.abs(self._estimate - previous_estimate) < tolerance):
                break
        return Solution(self._to_physical_values(self._estimate), self._simulated)

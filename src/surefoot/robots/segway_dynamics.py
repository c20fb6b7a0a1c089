"""Equations of motion of a wheeled inverted pendulum (Hodan, 2023), with the corrections in docs/balancing.md.

The state is q = (ẋ, φ̇, ψ̇, φ): forward velocity, pitch rate, yaw rate and pitch. The input is u = (left, right) wheel
torque. Both lie along the last axis. φ > 0 leans forward, ψ > 0 turns left and u > 0 drives forward.
"""

from typing import NamedTuple

import numpy as np
import scipy  # it imports a submodule on first use

from surefoot.core.arrays import Array
from surefoot.core.constants import GRAVITY_M_S2

_COMPLEX_STEP = 1e-20


class SegwayParameters(NamedTuple):
    """Scalars, or arrays of shape (worlds,). Each inertia is about its own body's centre of mass."""

    damping_nm_s: Array
    """The viscous damping of each wheel joint."""
    wheel_spin_inertia_kg_m2: Array
    """Of one wheel, about the axle."""
    wheel_turn_inertia_kg_m2: Array
    """Of one wheel, about its diameter."""
    wheel_mass_kg: Array
    wheel_radius_m: Array
    track_m: Array
    """The distance between the wheels."""
    pendulum_length_m: Array
    """The distance from the axle to the pendulum's centre of mass."""
    roll_inertia_kg_m2: Array
    pitch_inertia_kg_m2: Array
    yaw_inertia_kg_m2: Array
    pendulum_mass_kg: Array


def compute_state_derivative(
    parameters: SegwayParameters, state: Array, torque_nm: Array, push_n: Array = 0.0
) -> Array:
    """Return dq/dt in the array library of `state`, by solving M v̇ = B u − (C + D) v − G for v = (ẋ, φ̇, ψ̇).

    Args:
        parameters: The pendulum's physical parameters.
        state: q, shape (..., 4).
        torque_nm: u, shape (..., 2).
        push_n: A horizontal force that acts forward on the pendulum's centre of mass.
    """
    xp = state.__array_namespace__()
    mass, length = parameters.pendulum_mass_kg, parameters.pendulum_length_m
    radius, track, damping = parameters.wheel_radius_m, parameters.track_m, parameters.damping_nm_s
    velocity, pitch_rate, yaw_rate, pitch = (state[..., index] for index in range(4))
    left_nm, right_nm = torque_nm[..., 0], torque_nm[..., 1]
    sin, cos = xp.sin(pitch), xp.cos(pitch)
    inertia_difference = parameters.yaw_inertia_kg_m2 - parameters.roll_inertia_kg_m2 - mass * length**2
    effective_wheel_mass = parameters.wheel_mass_kg + parameters.wheel_spin_inertia_kg_m2 / radius**2

    # The non-zero elements of the symmetric mass matrix M.
    m11 = mass + 2 * effective_wheel_mass
    m12 = mass * length * cos
    m22 = parameters.pitch_inertia_kg_m2 + mass * length**2
    m33 = (
        parameters.yaw_inertia_kg_m2
        + 2 * parameters.wheel_turn_inertia_kg_m2
        + effective_wheel_mass * track**2 / 2
        - inertia_difference * sin**2
    )

    # The generalised forces on the right-hand side.
    axle_torque = left_nm + right_nm - 2 * damping * (velocity / radius - pitch_rate)
    forward_force = axle_torque / radius + mass * length * sin * (pitch_rate**2 + yaw_rate**2) + push_n
    pitch_torque = (
        mass * length * GRAVITY_M_S2 * sin
        - axle_torque
        - inertia_difference * yaw_rate**2 * sin * cos
        + push_n * length * cos
    )
    yaw_torque = (right_nm - left_nm) * track / (2 * radius) - yaw_rate * (
        damping * track**2 / (2 * radius**2)
        + mass * length * sin * velocity
        - 2 * inertia_difference * pitch_rate * sin * cos
    )

    determinant = m11 * m22 - m12**2
    forward_acceleration = (m22 * forward_force - m12 * pitch_torque) / determinant
    pitch_acceleration = (m11 * pitch_torque - m12 * forward_force) / determinant
    yaw_acceleration = yaw_torque / m33
    broadcast_pitch_rate = pitch_rate + xp.zeros_like(m11 * sin)
    return xp.stack([forward_acceleration, pitch_acceleration, yaw_acceleration, broadcast_pitch_rate], axis=-1)


def linearise_dynamics(parameters: SegwayParameters) -> np.ndarray:
    """Return [A B E] of dq/dt = A q + B u + E push about the upright equilibrium, shape (..., 4, 7)."""
    # Complex-step differentiation is exact to machine precision. Row i perturbs element i of (q, u, push).
    perturbations = 1j * _COMPLEX_STEP * np.eye(7)
    broadcast_parameters = SegwayParameters(*(np.asarray(value)[..., None] for value in parameters))
    derivatives = compute_state_derivative(
        broadcast_parameters, state=perturbations[:, :4], torque_nm=perturbations[:, 4:6], push_n=perturbations[:, 6]
    )
    return np.asarray(derivatives.imag.swapaxes(-1, -2) / _COMPLEX_STEP)


def discretise_dynamics(parameters: SegwayParameters, period_s: float) -> np.ndarray:
    """Return [A B E] of the zero-order-hold discretisation of `linearise_dynamics`, shape (..., 4, 7)."""
    continuous = linearise_dynamics(parameters)
    augmented = np.concatenate([continuous, np.zeros((*continuous.shape[:-2], 3, 7))], axis=-2)
    return np.asarray(scipy.linalg.expm(augmented * period_s)[..., :4, :])

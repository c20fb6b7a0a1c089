"""Kinematics of SK8O's four-bar leg, from equations 5.2–5.9 of Hodan (2023).

Points are (x, z) in the body frame, with the hip at the origin. The knee points backwards. The heel is the shank's
extension past the knee, and the loop link connects its end to a pivot on the base. The hip angle α1 is the thigh's
angle below the −x axis, so the leg's length increases with it.
"""

from typing import NamedTuple

import numpy as np

type ScalarOrArray = float | np.ndarray

THIGH_M = 0.188  # hip to knee
SHANK_M = 0.190  # knee to axle
HEEL_M = 0.050  # knee to the end of the heel
LOOP_LINK_M = 0.193  # the end of the heel to the pivot
PIVOT_DISTANCE_M = 0.093  # hip to pivot
PIVOT_ANGLE_RAD = np.pi / 4  # above the −x axis
PIVOT_M = PIVOT_DISTANCE_M * np.array([-np.cos(PIVOT_ANGLE_RAD), np.sin(PIVOT_ANGLE_RAD)])


class Leg(NamedTuple):
    """The configuration of the linkage. Points have a trailing axis of (x, z)."""

    knee_rad: np.ndarray
    """α2, the angle between the thigh and the heel."""
    loop_rad: np.ndarray
    """α3, the angle between the heel and the loop link."""
    length_m: np.ndarray
    """The distance from hip to axle."""
    knee_m: np.ndarray
    heel_m: np.ndarray
    axle_m: np.ndarray


def _compute_included_angle(a: ScalarOrArray, b: ScalarOrArray, opposite: ScalarOrArray) -> np.ndarray:
    """Return the angle between the sides `a` and `b` of a triangle, by the law of cosines."""
    return np.asarray(np.arccos((np.square(a) + np.square(b) - np.square(opposite)) / 2 / a / b))


def _compute_opposite_side(a: ScalarOrArray, b: ScalarOrArray, angle_rad: ScalarOrArray) -> np.ndarray:
    """Return the third side of a triangle with `angle_rad` between the sides `a` and `b`, by the law of cosines."""
    return np.asarray(np.sqrt(np.square(a) + np.square(b) - 2 * np.cos(angle_rad) * a * b))


def _compute_direction(angle_rad: ScalarOrArray) -> np.ndarray:
    """Return the unit vector at `angle_rad` below the −x axis."""
    return -np.stack([np.cos(angle_rad), np.sin(angle_rad)], axis=-1)


def forward_kinematics(hip_rad: ScalarOrArray) -> Leg:
    """Return the linkage's configuration at each hip angle. The loop closes for angles from 2.68° to 70.5°."""
    pivot_to_knee_m = _compute_opposite_side(THIGH_M, PIVOT_DISTANCE_M, np.add(PIVOT_ANGLE_RAD, hip_rad))
    # The diagonal from the pivot to the knee divides the knee angle in two.
    thigh_to_diagonal_rad = _compute_included_angle(pivot_to_knee_m, THIGH_M, PIVOT_DISTANCE_M)
    diagonal_to_heel_rad = _compute_included_angle(pivot_to_knee_m, HEEL_M, LOOP_LINK_M)
    knee_rad = thigh_to_diagonal_rad + diagonal_to_heel_rad
    knee_m = THIGH_M * _compute_direction(hip_rad)
    shank_direction = _compute_direction(hip_rad + knee_rad)
    return Leg(
        knee_rad=knee_rad,
        loop_rad=_compute_included_angle(HEEL_M, LOOP_LINK_M, pivot_to_knee_m),
        length_m=_compute_opposite_side(THIGH_M, SHANK_M, np.pi - knee_rad),
        knee_m=knee_m,
        heel_m=knee_m - HEEL_M * shank_direction,
        axle_m=knee_m + SHANK_M * shank_direction,
    )


def inverse_kinematics(length_m: ScalarOrArray) -> np.ndarray:
    """Return the hip angle in rad for each hip-to-axle distance."""
    angle_at_axle_rad = _compute_included_angle(length_m, SHANK_M, THIGH_M)
    hip_to_heel_m = _compute_opposite_side(SHANK_M + HEEL_M, length_m, angle_at_axle_rad)
    return np.asarray(
        _compute_included_angle(PIVOT_DISTANCE_M, hip_to_heel_m, LOOP_LINK_M)
        + _compute_included_angle(hip_to_heel_m, THIGH_M, HEEL_M)
        - PIVOT_ANGLE_RAD
    )

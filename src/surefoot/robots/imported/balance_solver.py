"""Solves the balanced configurations of a robot on two wheels, and fits its leg kinematics and its Segway model."""

from collections.abc import Sequence

import mujoco
import numpy as np

from surefoot.robots.linkage import Linkage
from surefoot.robots.segway_dynamics import SegwayParameters
from surefoot.robots.spec import LegMotor, Polynomial, WheelLegs

_LENGTH_SAMPLE_COUNT = 25
_LENGTH_TOLERANCE_M = 1e-3
_MAX_POLYNOMIAL_DEGREE = 5

# Weights of the least-squares residuals.
_LENGTH_WEIGHT = 3
_REDUNDANCY_WEIGHT = 0.003  # regularises redundant legs towards zero base pitch and a constant track width


def _fit_polynomial(x: np.ndarray, y: np.ndarray, tolerance: float) -> Polynomial:
    """Return the fit of the lowest degree that is within `tolerance`, padded with zeros to the maximum degree.

    A higher degree than necessary loses precision in float32.
    """
    for degree in range(1, _MAX_POLYNOMIAL_DEGREE + 1):
        coefficients = np.polynomial.Polynomial.fit(x, y, degree).convert().coef[::-1].astype(float)
        if np.abs(np.polyval(coefficients, x) - y).max() < tolerance:
            break
    return tuple(np.pad(coefficients, (_MAX_POLYNOMIAL_DEGREE + 1 - len(coefficients), 0)).tolist())


def _remove_pitch(configuration: np.ndarray) -> np.ndarray:
    return np.array([0, *configuration[1:]])


class BalanceSolver:
    """Finds left–right symmetric configurations in which the centre of mass is above the wheel axle.

    Args:
        linkage: The robot's mechanism. The solver's methods change its configuration.
        wheel_geom_ids: The left wheel and the right wheel.
        joint_pairs: (left joint id, right joint id, mirror sign) for each pair of leg motors.
        initial_configuration: A symmetric configuration with closed loops. Its pitch is ignored.
    """

    def __init__(
        self,
        linkage: Linkage,
        wheel_geom_ids: Sequence[int],
        joint_pairs: Sequence[tuple[int, int, int]],
        initial_configuration: np.ndarray,
    ) -> None:
        model = linkage.model
        self._linkage = linkage
        self._wheel_geom_ids = list(wheel_geom_ids)
        self._wheel_body_ids = model.geom_bodyid[self._wheel_geom_ids]
        self._wheel_joint_ids = model.body_jntadr[self._wheel_body_ids]
        self._initial_configuration = initial_configuration
        self._left_joint_ids, self._right_joint_ids, self._mirror_signs = np.array(joint_pairs, int).reshape(-1, 3).T
        self.leg_joint_ids = sorted([*self._left_joint_ids.tolist(), *self._right_joint_ids.tolist()])

        linkage.set_configuration(_remove_pitch(initial_configuration))
        self._initial_track_m = self._compute_track_m()
        self._free_indices = [0, *linkage.find_movable_joints(self.leg_joint_ids)]
        self.hip_position_m = linkage.compute_hip_position_m(self.leg_joint_ids or self._wheel_joint_ids.tolist())[::2]
        """(x, z) in the body frame. Without legs, it is the axle's position."""
        self.initial_length_m = self.compute_leg_length_m()

    def _compute_track_m(self) -> float:
        left_y_m, right_y_m = self._linkage.data.geom_xpos[self._wheel_geom_ids, 1]
        return float(left_y_m - right_y_m)

    def _compute_leg_vectors_m(self) -> np.ndarray:
        """Return the (x, z) vector from the hip to each wheel's centre in the body frame, shape (2, 2)."""
        data = self._linkage.data
        wheel_positions_m = data.geom_xpos[self._wheel_geom_ids] @ data.xmat[1].reshape(3, 3)
        return np.asarray(wheel_positions_m[:, ::2] - self.hip_position_m)

    def compute_leg_length_m(self) -> float:
        """Return the mean hip-to-axle distance in the linkage's current configuration."""
        return float(np.linalg.norm(self._compute_leg_vectors_m(), axis=1).mean())

    def solve_balanced_configuration(self, length_m: float, initial_guess: np.ndarray) -> np.ndarray | None:
        """Return the balanced configuration near `initial_guess` with legs of `length_m`, or None if unreachable."""
        linkage, data = self._linkage, self._linkage.data

        def compute_residuals(configuration: np.ndarray) -> np.ndarray:
            com_x_m, _, com_z_m = data.subtree_com[1] - data.geom_xpos[self._wheel_geom_ids].mean(axis=0)
            lean_rad = np.arctan2(com_x_m, com_z_m)
            relative_length_error = (self.compute_leg_length_m() - length_m) / self._initial_track_m
            change_rad = configuration - self._initial_configuration
            asymmetry_rad = change_rad[self._right_joint_ids] - self._mirror_signs * change_rad[self._left_joint_ids]
            relative_track_change = self._compute_track_m() / self._initial_track_m - 1
            redundancy_residuals = _REDUNDANCY_WEIGHT * np.array([configuration[0], relative_track_change])
            return np.hstack([lean_rad, _LENGTH_WEIGHT * relative_length_error, asymmetry_rad, redundancy_residuals])

        configuration = linkage.solve_configuration(initial_guess, self._free_indices, compute_residuals)
        if linkage.is_closed and abs(self.compute_leg_length_m() - length_m) < _LENGTH_TOLERANCE_M:
            return configuration
        return None

    def sweep_leg_lengths(self, stance: np.ndarray, lengths_m: Sequence[float]) -> list[np.ndarray]:
        """Return a balanced configuration for each length, by continuation from `stance`, until one is unreachable."""
        configurations = []
        configuration = stance
        for length_m in lengths_m:
            solution = self.solve_balanced_configuration(length_m, configuration)
            if solution is None:
                break
            configuration = solution
            configurations.append(configuration)
        return configurations

    def _solve_length_range(self, stance: np.ndarray, lengths_m: np.ndarray) -> list[np.ndarray]:
        """Return a balanced configuration for each of the increasing `lengths_m`, or raise ValueError."""
        is_longer = lengths_m > self.initial_length_m
        shorter = self.sweep_leg_lengths(stance, lengths_m[~is_longer][::-1].tolist())
        longer = self.sweep_leg_lengths(stance, lengths_m[is_longer].tolist())
        contains_stance = lengths_m[0] <= self.initial_length_m <= lengths_m[-1]
        if len(shorter) + len(longer) < len(lengths_m) or not contains_stance:
            raise ValueError(
                f"model.leg_length_m = [{lengths_m[0]:g}, {lengths_m[-1]:g}]: expected reachable leg lengths, "
                f"including the stance's {self.initial_length_m:.3f} m."
            )
        return [*reversed(shorter), *longer]

    def _compute_shank_rates(self) -> np.ndarray:
        """Return the pitch rate of its leg's shank for a unit velocity of each leg motor, shape (leg motors,)."""
        model = self._linkage.model
        rotation_jacobians = np.zeros((2, 3, model.nv))
        for jacobian, shank_id in zip(rotation_jacobians, model.body_parentid[self._wheel_body_ids], strict=True):
            mujoco.mj_jacBody(model, self._linkage.data, None, jacobian, shank_id)
        return rotation_jacobians[:, 1].sum(axis=0) @ self._linkage.compute_motor_jacobian(self.leg_joint_ids)

    def _compute_extension_weights(self, stance: np.ndarray) -> np.ndarray:
        """Return each motor's effect on its leg's length in `stance`, normalised to a largest magnitude of 1."""
        self._linkage.set_configuration(_remove_pitch(stance))
        jacobians = self._linkage.compute_foot_jacobians(self._wheel_geom_ids, self.leg_joint_ids)
        weights = np.einsum("fx,fxm->m", self._compute_leg_vectors_m(), jacobians[:, ::2])
        return np.round(weights / np.abs(weights).max(), 2)

    def fit_wheel_legs(
        self, stance: np.ndarray, length_range_m: tuple[float, float]
    ) -> tuple[WheelLegs, list[np.ndarray]]:
        """Return the leg polynomials, and the balanced configurations that they fit, by increasing leg length."""
        lengths_m = np.linspace(*length_range_m, _LENGTH_SAMPLE_COUNT)
        configurations = self._solve_length_range(stance, lengths_m)
        holding_torques_nm = np.empty((len(configurations), len(self.leg_joint_ids)))
        shank_rates = np.empty_like(holding_torques_nm)
        for index, configuration in enumerate(configurations):
            self._linkage.set_configuration(configuration)
            holding_torques_nm[index] = self._linkage.compute_stance_torque_nm(self._wheel_geom_ids, self.leg_joint_ids)
            shank_rates[index] = self._compute_shank_rates()

        weights = self._compute_extension_weights(stance)
        leg_indices = np.isin(self.leg_joint_ids, self._right_joint_ids).astype(int)
        pitches_rad = np.array(configurations)[:, 0]
        angles_rad = np.array(configurations)[:, self.leg_joint_ids]
        # The left leg defines the extension. The right leg's weighted sum may differ from it by a constant.
        extension_rad = angles_rad @ (weights * (leg_indices == 0))
        right_sum_rad = angles_rad @ (weights * (leg_indices == 1))
        torque_tolerance_nm = 0.005 * np.abs(holding_torques_nm).max()
        motors = tuple(
            LegMotor(
                leg_index=int(leg_indices[index]),
                extension_per_rad=float(weights[index]),
                angle_rad=_fit_polynomial(extension_rad, angles_rad[:, index], tolerance=5e-4),
                holding_torque_nm=_fit_polynomial(extension_rad, holding_torques_nm[:, index], torque_tolerance_nm),
                shank_rate=_fit_polynomial(extension_rad, shank_rates[:, index], tolerance=0.005),
            )
            for index in range(len(self.leg_joint_ids))
        )
        wheel_legs = WheelLegs(
            motors=motors,
            extension_at_zero_rad=(0.0, float(np.mean(extension_rad - right_sum_rad))),
            hip_position_m=(float(self.hip_position_m[0]), float(self.hip_position_m[1])),
            length_m=_fit_polynomial(extension_rad, lengths_m, tolerance=5e-5),
            extension_rad_from_length=_fit_polynomial(lengths_m, extension_rad, tolerance=5e-4),
            balance_pitch_rad=_fit_polynomial(extension_rad, pitches_rad, tolerance=5e-4),
            length_range_m=length_range_m,
            stance_length_m=self.initial_length_m,
        )
        return wheel_legs, configurations

    def compute_segway_parameters(self, stance: np.ndarray, rotor_inertia_kg_m2: float) -> SegwayParameters:
        """Return the equivalent wheeled inverted pendulum with the legs rigid in `stance`."""
        model, data = self._linkage.model, self._linkage.set_configuration(stance)
        # The diagonal of each body's inertia tensor about its centre of mass, with world-aligned axes.
        body_inertias_kg_m2 = np.einsum("bij,bj->bi", data.ximat.reshape(-1, 3, 3) ** 2, model.body_inertia)
        _, wheel_spin_kg_m2, wheel_turn_kg_m2 = body_inertias_kg_m2[self._wheel_body_ids].mean(axis=0)

        # All other bodies form the pendulum, and their inertias add by the parallel axis theorem.
        pendulum_body_ids = np.setdiff1d(np.arange(1, model.nbody), self._wheel_body_ids)
        masses_kg = model.body_mass[pendulum_body_ids]
        com_m = np.average(data.xipos[pendulum_body_ids], axis=0, weights=masses_kg)
        second_moments_kg_m2 = masses_kg @ (data.xipos[pendulum_body_ids] - com_m) ** 2
        roll_kg_m2, pitch_kg_m2, yaw_kg_m2 = (
            body_inertias_kg_m2[pendulum_body_ids].sum(axis=0) + second_moments_kg_m2.sum() - second_moments_kg_m2
        )
        return SegwayParameters(
            damping_nm_s=float(model.dof_damping[model.jnt_dofadr[self._wheel_joint_ids]].mean()),
            wheel_spin_inertia_kg_m2=float(wheel_spin_kg_m2 + rotor_inertia_kg_m2),
            wheel_turn_inertia_kg_m2=float(wheel_turn_kg_m2),
            wheel_mass_kg=float(model.body_mass[self._wheel_body_ids].mean()),
            wheel_radius_m=float(model.geom_size[self._wheel_geom_ids, 0].mean()),
            track_m=self._compute_track_m(),
            pendulum_length_m=float(com_m[2] - data.geom_xpos[self._wheel_geom_ids, 2].mean()),
            roll_inertia_kg_m2=float(roll_kg_m2),
            pitch_inertia_kg_m2=float(pitch_kg_m2),
            yaw_inertia_kg_m2=float(yaw_kg_m2),
            pendulum_mass_kg=float(masses_kg.sum()),
        )

"""The motors and the inverse kinematics of one leg of a compiled model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from surefoot.importer.kinematic_tree import Link
from surefoot.importer.limbs import Limb, LimbType
from surefoot.importer.repair_log import RepairLog
from surefoot.robots.linkage import Linkage

_SEED_COUNT = 8
_SERIAL_SEED_RANGE_RAD = 1.5
_LOOP_SEED_RANGE_RAD = 0.3  # from a more distant seed, a loop could close in its other assembly mode
_RESIDUAL_TIE_TOLERANCE = 0.002
_MIN_KNEE_OFFSET = 0.04  # from the line between hip and foot, in leg lengths
_MIRROR_SIGNS = np.array([1, -1, 1])

type ResidualFunction = Callable[[np.ndarray], np.ndarray]


class Solution(NamedTuple):
    """A result of inverse kinematics."""

    configuration: np.ndarray
    error: float
    """The maximum absolute residual, plus 1 if a loop is open."""


def _get_canonical_order(limb: Limb, body: Link) -> tuple[int, int, bool, float]:
    """Return a sort key that is equal for a body and its mirror image, in whatever order the file lists them."""
    subtree = [link for link in limb.bodies if body in link.chain]
    return len(body.chain), -len(subtree), limb.tip not in subtree, round(body.origin_m[0], 2)


class Leg:
    """A limb in a `Linkage`, which must be in its reference configuration on construction.

    The residual functions read the linkage's current kinematics, which its solver updates before each call.

    Attributes:
        joint_ids: All joints of the limb, in an order that is the same for the mirrored leg.
        motor_ids: The joints that have a motor, including a wheel's.
        hip_m: The position of the hip in the reference configuration.
        size_m: The length of the fully extended leg, including the foot's radius.
    """

    def __init__(self, linkage: Linkage, limb: Limb, foot_geom_id: int, has_wheel: bool, repairs: RepairLog) -> None:
        self._linkage, self.foot_geom_id, self.has_wheel = linkage, foot_geom_id, has_wheel
        model = linkage.model
        bodies = sorted(limb.bodies, key=partial(_get_canonical_order, limb))
        self._bodies = {model.joint(body.movable_joint.name).id: body for body in bodies}
        self.joint_ids = list(self._bodies)
        self.tip_joint_id = model.joint(limb.tip.movable_joint.name).id
        self.has_sole = limb.ankle_joint_count > 0
        shank = limb.chain[-2] if has_wheel and limb.is_articulated else limb.chain[-1 - limb.ankle_joint_count]
        self.knee_joint_id = model.joint(shank.movable_joint.name).id
        self.motor_ids = self._find_motor_ids(repairs)
        self._free_joint_ids = [
            joint_id
            for joint_id in linkage.find_movable_joints(self.motor_ids)
            if joint_id in self.joint_ids and not self.is_wheel_joint(joint_id)
        ]
        self._leg_motor_ids = [joint_id for joint_id in self.motor_ids if joint_id in self._free_joint_ids]
        self.hip_m = linkage.compute_hip_position_m(self._leg_motor_ids or [self.tip_joint_id])
        self._can_abduct = any(abs(linkage.data.xaxis[joint_id, 1]) < 0.9 for joint_id in self._free_joint_ids)
        chain_m = [*(body.origin_m for body in limb.chain), self.foot_m]
        self.size_m = float(np.linalg.norm(np.diff(chain_m, axis=0), axis=1).sum() + model.geom_size[foot_geom_id, 0])

    @property
    def limb_type(self) -> LimbType:
        """The type by its motors: a wheel on a passive suspension is not a leg."""
        return LimbType.from_parts(
            has_wheel=self.has_wheel, has_leg_joints=bool(self._leg_motor_ids), has_sole=self.has_sole
        )

    @property
    def foot_m(self) -> np.ndarray:
        """The current position of the foot's centre."""
        return np.asarray(self._linkage.data.geom_xpos[self.foot_geom_id])

    @property
    def sole_axes(self) -> np.ndarray:
        """The current directions of a sole's up, left and backward axes, as columns."""
        return np.asarray(self._linkage.data.geom_xmat[self.foot_geom_id].reshape(3, 3))

    def is_wheel_joint(self, joint_id: int) -> bool:
        """Return whether `joint_id` is this leg's wheel."""
        return self.has_wheel and joint_id == self.tip_joint_id

    def _rank_as_motor(self, joint_id: int) -> tuple[bool, bool, bool, bool, int]:
        """Return a sort key that is higher for a joint that is more likely to have a motor."""
        body = self._bodies[joint_id]
        joint = body.movable_joint
        has_spring = bool(joint.stiffness_nm_rad)
        return bool(joint.is_actuated), bool(joint.limit_nm), not has_spring, bool(joint.range_rad), -len(body.chain)

    def _find_motor_ids(self, repairs: RepairLog) -> list[int]:
        """Return the joints that are neither determined by a loop nor held by only a spring.

        Each independent constraint makes one joint passive: the one that is least likely to have a motor.
        """
        jacobian = self._linkage.get_constraint_jacobian()
        passive_ids: list[int] = []
        distal_first_ids = self.joint_ids[::-1]  # the sort is stable, so this order breaks ties
        for joint_id in sorted(distal_first_ids, key=self._rank_as_motor):
            candidate_ids = [*passive_ids, joint_id]
            if jacobian.size and np.linalg.matrix_rank(jacobian[:, candidate_ids], tol=1e-4) > len(passive_ids):
                passive_ids.append(joint_id)
        motor_ids = []
        for joint_id, body in self._bodies.items():
            joint = body.movable_joint
            is_unactuated = joint.is_actuated is False
            if joint_id in passive_ids or (is_unactuated and joint.stiffness_nm_rad):
                continue
            motor_ids.append(joint_id)
            if is_unactuated:
                repairs.record("Added motors to leg joints with no actuator, spring or loop", joint.name)
        return motor_ids

    def compute_length_and_angle(self, forward_offset_m: float = 0.0) -> tuple[float, float]:
        """Return the foot's distance in metres and its angle from vertical in radians, in the sagittal plane.

        Both are measured from the point that is `forward_offset_m` in front of the hip.
        """
        x_m, _, z_m = self.foot_m - self.hip_m
        return float(np.hypot(x_m - forward_offset_m, z_m)), float(np.arctan2(x_m - forward_offset_m, -z_m))

    def compute_stance_residuals(
        self,
        _configuration: np.ndarray,
        *,
        length_m: float,
        length_weight: float = 1.0,
        forward_offset_m: float = 0.0,
        foot_y_m: float | None = None,
    ) -> np.ndarray:
        """Return residuals that vanish with the foot `length_m` below the hip and `forward_offset_m` in front of it.

        Laterally, the foot is at `foot_y_m`; if that is None, the axis of the last joint is horizontal. A last term
        with a low weight keeps the shank of a sprawling leg vertical.
        """
        data = self._linkage.data
        actual_length_m, angle_rad = self.compute_length_and_angle(forward_offset_m)
        if not self._can_abduct:
            lateral_error = 0.0
        elif foot_y_m is None:
            lateral_error = data.xaxis[self.tip_joint_id, 2]
        else:
            lateral_error = (self.foot_m[1] - foot_y_m) / self.size_m
        shank_tilt = (self.foot_m - data.xanchor[self.tip_joint_id])[1] / self.size_m
        length_error = length_weight * (actual_length_m - length_m) / self.size_m
        return np.array([length_error, 0.03 * angle_rad, lateral_error, 0.003 * shank_tilt])

    def compute_mirror_residuals(self, _configuration: np.ndarray, *, other: Leg) -> np.ndarray:
        """Return residuals that vanish if this leg's foot and joint axes are the mirror images of `other`'s."""
        data = self._linkage.data
        axes = data.xaxis[self.joint_ids]
        foot_error_m = self.foot_m - _MIRROR_SIGNS * other.foot_m
        anchor_offsets_m = data.xanchor[self.joint_ids] - _MIRROR_SIGNS * data.xanchor[other.joint_ids]
        anchor_errors_m = np.cross(anchor_offsets_m, axes)  # an offset along the axis has no effect
        axis_errors = np.cross(_MIRROR_SIGNS * data.xaxis[other.joint_ids], axes)
        residuals = [foot_error_m / self.size_m, anchor_errors_m.ravel() / self.size_m, axis_errors.ravel()]
        if self.has_sole:
            residuals.append(self.sole_axes[:, 0] - _MIRROR_SIGNS * other.sole_axes[:, 0])
        return np.hstack(residuals)

    def compute_knee_direction(self) -> int:
        """Return 1 if the knee is in front of the line from hip to foot, -1 if it is behind, and 0 if it is on it."""
        leg_x_m, _, leg_z_m = self.foot_m - self.hip_m
        knee_x_m, _, knee_z_m = self._linkage.data.xanchor[self.knee_joint_id] - self.hip_m
        offset_m = (knee_z_m * leg_x_m - knee_x_m * leg_z_m) / (np.hypot(leg_x_m, leg_z_m) + 1e-9)
        return int(np.sign(offset_m)) if abs(offset_m) > _MIN_KNEE_OFFSET * self.size_m else 0

    def _wrap_angles(self, configuration: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return `configuration` with each angle within π of `reference`, where limits and constraints allow it."""
        linkage = self._linkage
        if linkage.model.neq:
            return configuration
        wrapped = reference + (configuration - reference + np.pi) % (2 * np.pi) - np.pi
        is_within_limits = (linkage.lower_limit_rad <= wrapped) & (wrapped <= linkage.upper_limit_rad)
        return np.where(is_within_limits, wrapped, configuration)

    def find_solutions(
        self, initial: np.ndarray, compute_residuals: ResidualFunction, margin_rad: float, seed_count: int = _SEED_COUNT
    ) -> list[Solution]:
        """Return the solutions with the minimum error, sorted by their distance from the configuration `initial`.

        The solver starts from `initial` and from `seed_count - 1` random perturbations of it. Joints stay `margin_rad`
        inside their limits.
        """
        linkage, free_ids, rng = self._linkage, self._free_joint_ids, np.random.default_rng(0)
        has_loop = len(free_ids) > len(self.motor_ids) or linkage.model.neq
        seed_range_rad = _LOOP_SEED_RANGE_RAD if has_loop else _SERIAL_SEED_RANGE_RAD
        solutions = []
        for seed_index in range(seed_count if free_ids else 1):
            seed, perturbation_rad = initial.copy(), seed_range_rad * rng.uniform(-1, 1, len(free_ids))
            if seed_index > 0:
                seed[free_ids] += perturbation_rad
            configuration = linkage.solve_configuration(seed, free_ids, compute_residuals, margin_rad)
            configuration = self._wrap_angles(configuration, initial)
            linkage.set_configuration(configuration)
            error = float(np.abs(compute_residuals(configuration)).max())
            solutions.append(Solution(configuration, error if linkage.is_closed else error + 1))
        max_error = min(solution.error for solution in solutions) + _RESIDUAL_TIE_TOLERANCE
        best_solutions = [solution for solution in solutions if solution.error < max_error]
        return sorted(best_solutions, key=lambda solution: np.linalg.norm(solution.configuration - initial))

    def solve_nearest(self, initial: np.ndarray, compute_residuals: ResidualFunction, margin_rad: float) -> Solution:
        """Return the first result of `find_solutions`, and set the linkage to it."""
        solution = self.find_solutions(initial, compute_residuals, margin_rad)[0]
        self._linkage.set_configuration(solution.configuration)
        return solution

    def compute_max_length_m(self, initial: np.ndarray) -> float:
        """Return the maximum distance from the hip to the foot within the joint limits."""
        compute_residuals = partial(self.compute_stance_residuals, length_m=1.5 * self.size_m, length_weight=0.02)
        self.solve_nearest(initial, compute_residuals, margin_rad=0.0)
        return self.compute_length_and_angle()[0]

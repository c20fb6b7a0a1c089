"""The stance and the range of leg lengths of a robot that balances on two wheels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.clearance import compute_clearances_m, get_lowest_body_name
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.stance import Stance, StanceProblem, Workspace, solve_stance
from surefoot.robots.imported.balance_solver import BalanceSolver

# Fractions of the maximum leg length.
_EXTENSION_STEP, _MIN_EXTENSION = 0.01, 0.35
_MIN_TRAVEL, _MIN_OBSTRUCTED_TRAVEL = 0.1, 0.02

_MAX_LOAD_FRACTION = 0.6  # of a motor's torque limit
_MIN_LEVER_ARM_RATIO = 0.45  # of the lever arm in the stance; a shorter one is close to a singularity
_MAX_PITCH_RAD = 0.6
_MIN_CLEARANCE_WHEEL_RADII = 0.04
_INITIAL_TILT_RAD, _DRIVING_TILT_RAD = 0.05, 0.3  # in roll and pitch simultaneously
_RANGE_MARGIN_M = 1e-3


class _LengthSample(NamedTuple):
    """A balanced configuration at one leg length."""

    length_m: float
    configuration: np.ndarray
    is_feasible: bool
    """Whether joint angles, pitch and motor loads are within their limits."""
    has_clearance: bool
    lever_arm_m: float
    """The maximum vertical displacement of a wheel for one radian of a leg motor."""


def find_balanced_stance(problem: StanceProblem, repairs: RepairLog) -> Stance:
    """Return the initial guess for `find_balanced_workspace`.

    Its characteristic length is the greater of the hip height and the height of the centre of mass.
    """
    stance = solve_stance(problem, repairs, is_statically_stable=False)
    centre_of_mass_height_m = problem.linkage.data.subtree_com[1, 2] - problem.hip_centre_m[2] + stance.hip_height_m
    return replace(stance, characteristic_length_m=max(stance.hip_height_m, centre_of_mass_height_m))


def _build_balance_error(cause: str) -> RobotFileError:
    return RobotFileError(
        f"cannot balance upright on its two wheels alone: {cause}. Remove any caster, and check its masses and --up."
    )


def _build_contact_error(body_name: str) -> RobotFileError:
    return _build_balance_error(f"a caster or another shape of {body_name} is on the ground")


def _has_clearance(problem: StanceProblem) -> bool:
    """Return whether only the wheels are near the ground, in the current configuration and at the initial tilt."""
    linkage, wheel_ids = problem.linkage, problem.foot_geom_ids
    min_clearance_m = _MIN_CLEARANCE_WHEEL_RADII * linkage.model.geom_size[wheel_ids[0], 0]
    return bool(compute_clearances_m(linkage, wheel_ids, _INITIAL_TILT_RAD).min() >= min_clearance_m)


def _sample_leg_lengths(
    problem: StanceProblem, stance: Stance, solver: BalanceSolver, nominal: np.ndarray, limit_nm: np.ndarray
) -> tuple[list[_LengthSample], int]:
    """Return samples in the order of increasing leg length, and the index of the one at the `nominal` configuration."""
    linkage, wheel_ids = problem.linkage, problem.foot_geom_ids
    leg_pairs = [pair for pair in stance.motor_pairs if not pair.is_wheel]
    leg_limit_nm = limit_nm[[not pair.is_wheel for pair in stance.motor_pairs]]
    motor_ids = [*(pair.left for pair in leg_pairs), *(pair.right for pair in leg_pairs)]

    def measure_sample(length_m: float, configuration: np.ndarray) -> _LengthSample:
        linkage.set_configuration(configuration)
        loads = np.abs(linkage.compute_stance_torque_nm(wheel_ids, motor_ids))[: len(leg_pairs)] / leg_limit_nm
        is_within_limits = np.all((linkage.lower_limit_rad < configuration) & (configuration < linkage.upper_limit_rad))
        is_feasible = is_within_limits and abs(configuration[0]) < _MAX_PITCH_RAD and loads.max() < _MAX_LOAD_FRACTION
        lever_arm_m = np.abs(linkage.compute_foot_jacobians(wheel_ids, motor_ids)[:, 2]).max()
        return _LengthSample(length_m, configuration, bool(is_feasible), _has_clearance(problem), float(lever_arm_m))

    def sweep_lengths(extension_step: float, final_extension: float) -> list[_LengthSample]:
        step_m, final_length_m = extension_step * stance.max_leg_length_m, final_extension * stance.max_leg_length_m
        lengths_m = np.arange(solver.initial_length_m + step_m, final_length_m, step_m).tolist()
        return list(map(measure_sample, lengths_m, solver.sweep_leg_lengths(nominal, lengths_m), strict=False))

    shorter_samples = sweep_lengths(-_EXTENSION_STEP, _MIN_EXTENSION)
    nominal_sample = measure_sample(solver.initial_length_m, nominal)
    return [*reversed(shorter_samples), nominal_sample, *sweep_lengths(_EXTENSION_STEP, 1)], len(shorter_samples)


def _find_usable_indices(samples: Sequence[_LengthSample], stance_index: int) -> range:
    """Return the indices of the consecutive usable samples around `stance_index`."""
    min_lever_arm_m = _MIN_LEVER_ARM_RATIO * samples[stance_index].lever_arm_m
    unusable_indices = [
        index
        for index, sample in enumerate(samples)
        if not (sample.is_feasible and sample.has_clearance and sample.lever_arm_m > min_lever_arm_m)
    ]
    start = max((index + 1 for index in unusable_indices if index < stance_index), default=0)
    stop = min((index for index in unusable_indices if index > stance_index), default=len(samples))
    return range(start, stop)


def _select_length_range(
    samples: Sequence[_LengthSample], nominal_index: int, max_length_m: float, lowest_body_name: str, repairs: RepairLog
) -> Workspace:
    """Return the usable samples. If a shape near the ground restricts them, the stance moves to their middle."""
    clear_indices = [index for index, sample in enumerate(samples) if sample.has_clearance]
    if not clear_indices:
        raise _build_contact_error(lowest_body_name)
    stance_index = min(clear_indices, key=lambda index: abs(index - nominal_index))
    usable_indices = _find_usable_indices(samples, stance_index)
    lower_m, upper_m = samples[usable_indices[0]].length_m, samples[usable_indices[-1]].length_m
    travel = round((upper_m - lower_m) / max_length_m, 6)
    adjacent_samples = samples[max(usable_indices.start - 1, 0) : usable_indices.stop + 1]
    is_obstructed = not all(sample.has_clearance for sample in adjacent_samples)
    if stance_index != nominal_index or (travel < _MIN_TRAVEL and is_obstructed):
        if travel < _MIN_OBSTRUCTED_TRAVEL:
            raise _build_contact_error(lowest_body_name)
        stance_index = usable_indices[len(usable_indices) // 2]
        repairs.record("Limited the stance and the leg length range to keep shapes off the ground", lowest_body_name)
    elif travel < _MIN_TRAVEL:
        raise RobotFileError(
            f"has legs whose length can change by {travel:.0%} under its weight; expected at least {_MIN_TRAVEL:.0%}. "
            "Check their torque limits, which apply after any gearbox, or make their joints fixed."
        )
    length_m = samples[stance_index].length_m
    return Workspace(
        nominal_configuration=samples[stance_index].configuration,
        configurations=[samples[index].configuration for index in usable_indices],
        leg_length_range_m=(
            min(lower_m + _RANGE_MARGIN_M, length_m - _RANGE_MARGIN_M),
            max(upper_m - _RANGE_MARGIN_M, length_m + _RANGE_MARGIN_M),
        ),
    )


def _find_geoms_near_ground(problem: StanceProblem, configurations: Sequence[np.ndarray]) -> frozenset[int]:
    """Return the ids of the geoms that touch the ground first at the tilts that occur in driving."""
    geom_ids = set()
    for configuration in configurations:
        problem.linkage.set_configuration(configuration)
        for tilt_rad in np.linspace(_INITIAL_TILT_RAD, _DRIVING_TILT_RAD, 4):
            clearances_m = compute_clearances_m(problem.linkage, problem.foot_geom_ids, tilt_rad)
            # Mirrored shapes have equal clearance at zero roll; each is the lowest under a roll to its side.
            geom_ids.update(clearances_m.argmin(axis=1)[clearances_m.min(axis=1) < 0].tolist())
    return frozenset(geom_ids)


def find_balanced_workspace(
    problem: StanceProblem, stance: Stance, limit_nm: np.ndarray, repairs: RepairLog
) -> Workspace:
    """Return the configurations that balance with only the wheels on the ground, from short legs to long legs.

    `limit_nm` has the torque limit of each of `stance.motor_pairs`. Raise RobotFileError if there is no such range.
    """
    linkage, wheel_ids = problem.linkage, problem.foot_geom_ids
    leg_pairs = [(pair.left, pair.right, pair.mirror_sign) for pair in stance.motor_pairs if not pair.is_wheel]
    solver = BalanceSolver(linkage, wheel_ids, leg_pairs, stance.configuration)
    nominal = solver.solve_balanced_configuration(solver.initial_length_m, stance.configuration)
    if nominal is None or abs(nominal[0]) > _MAX_PITCH_RAD:
        raise _build_balance_error("its centre of mass is not above the axle")
    lowest_body_name = get_lowest_body_name(linkage, compute_clearances_m(linkage, wheel_ids, _INITIAL_TILT_RAD))
    if leg_pairs:
        samples, nominal_index = _sample_leg_lengths(problem, stance, solver, nominal, limit_nm)
        workspace = _select_length_range(samples, nominal_index, stance.max_leg_length_m, lowest_body_name, repairs)
    elif _has_clearance(problem):
        workspace = Workspace(nominal, [nominal])
    else:
        raise _build_contact_error(lowest_body_name)
    return workspace._replace(ground_collision_geom_ids=_find_geoms_near_ground(problem, workspace.configurations))

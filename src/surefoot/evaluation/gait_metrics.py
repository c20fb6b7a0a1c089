"""Gait metrics of a legged robot, measured after the first 2 s of each episode without a fall."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from surefoot.controller.gait import compute_lift_off_phases
from surefoot.controller.settings import GaitSettings
from surefoot.core.constants import GRAVITY_M_S2
from surefoot.evaluation import diagnoses
from surefoot.evaluation.estimates import Statistic, estimate_extreme, estimate_mean, estimate_percentage
from surefoot.evaluation.metric import Metrics, Target, create_metrics
from surefoot.evaluation.tracking_metrics import TRACKING_START_S, select_upright_samples, split_into_windows
from surefoot.evaluation.trajectories import Trajectories
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_stance_geometry

LIFT_THRESHOLD_M = 0.005
"""A foot above this height is lifted, and not merely unloaded. It scales with the robot's size."""
_STRIDE_THRESHOLD_M = 0.02
"""A stride starts when a foot rises above this height, which scales likewise."""
_ACCELERATION_STENCIL_S = 0.04
"""The spacing of the finite differences: a multiple of the usual control periods, so that results are comparable."""


def compute_foot_lifts_m(trajectories: Trajectories) -> np.ndarray:
    """Return the mean over one-second windows of each foot's peak height, shape (episodes, feet)."""
    heights_m = select_upright_samples(trajectories, trajectories.foot_height_m)
    windows = split_into_windows(trajectories, heights_m, 1.0)
    return np.asarray(np.mean([window.max(axis=0) for window in windows], axis=0))


def detect_lifted_feet(trajectories: Trajectories, robot: Robot, start_s: float = TRACKING_START_S) -> np.ndarray:
    """Return whether any foot was lifted from `start_s` on, for each episode without a fall."""
    heights_m = select_upright_samples(trajectories, trajectories.foot_height_m, start_s)
    return (heights_m > LIFT_THRESHOLD_M * robot.scale.length).any(axis=(0, 2))


def find_contact_intervals_s(contact: np.ndarray, period_s: float) -> np.ndarray:
    """Return the start and end time of each stance of one foot, shape (stances, 2).

    Sample i of `contact` is taken at (i + 1) * period_s. A transition is assumed halfway between two samples.
    """
    transitions = np.flatnonzero(np.diff(contact, prepend=False, append=False))
    return period_s * (transitions.reshape(-1, 2) + 0.5)


def compute_contact_agreement(trajectories: Trajectories, foot_groups: Sequence[Sequence[int] | np.ndarray]) -> float:
    """Return the fraction of time in which all feet of a group have the same contact state; the minimum over groups."""
    contact = select_upright_samples(trajectories, trajectories.foot_contact)
    group_contacts = [contact[..., list(foot_indices)] for foot_indices in foot_groups]
    return float(min(np.mean(group.all(axis=-1) == group.any(axis=-1)) for group in group_contacts))


def compute_duty_factors(trajectories: Trajectories) -> np.ndarray:
    """Return the fraction of time in which each foot is in contact, shape (feet,)."""
    return np.asarray(select_upright_samples(trajectories, trajectories.foot_contact).mean(axis=(0, 1)))


def compute_phase_error(trajectories: Trajectories, frequency_hz: float, phases: np.ndarray) -> float:
    """Return the mean absolute error, in strides, of a foot's contact phase relative to the first foot's.

    `phases` holds the expected phase of each foot, in strides. The result is the maximum over feet.
    """
    contact = select_upright_samples(trajectories, trajectories.foot_contact)
    expected_phase = frequency_hz * trajectories.period_s * np.arange(len(contact))[:, None, None] - phases
    fourier_coefficients = np.sum((contact - contact.mean(axis=0)) * np.exp(2j * np.pi * expected_phase), axis=0)
    relative_phasors = fourier_coefficients * fourier_coefficients[:, :1].conj()
    # A foot that never lifts has no phase, and gets the maximum error of half a stride.
    errors = np.where(relative_phasors == 0, 0.5, np.abs(np.angle(relative_phasors)) / (2 * np.pi))
    return float(errors.mean(axis=0).max())


def compute_stride_frequency_hz(trajectories: Trajectories, robot: Robot) -> float:
    """Return the mean rate at which a foot starts a swing."""
    heights_m = select_upright_samples(trajectories, trajectories.foot_height_m)
    is_raised = heights_m > _STRIDE_THRESHOLD_M * robot.scale.length
    return float(np.mean(is_raised[1:] & ~is_raised[:-1]) / trajectories.period_s)


def compute_speed_m_s(trajectories: Trajectories) -> float:
    """Return the norm of each episode's mean horizontal velocity, averaged over episodes."""
    velocity_m_s = np.stack([trajectories.get_true_value(name) for name in trajectories.linear_velocity_names], axis=-1)
    return float(np.linalg.norm(select_upright_samples(trajectories, velocity_m_s).mean(axis=0), axis=-1).mean())


def compute_stride_length_m(trajectories: Trajectories, robot: Robot) -> float:
    """Return the mean speed divided by the stride frequency, or 0 without any stride."""
    frequency_hz = compute_stride_frequency_hz(trajectories, robot)
    return compute_speed_m_s(trajectories) / frequency_hz if frequency_hz else 0.0


def compute_slip_m_s(trajectories: Trajectories) -> float:
    """Return the mean horizontal speed of the centres of feet in contact, which includes rolling."""
    contact = select_upright_samples(trajectories, trajectories.foot_contact)
    positions_m = select_upright_samples(trajectories, trajectories.foot_position_m)
    displacements_m = np.linalg.norm(np.diff(positions_m[..., :2], axis=0), axis=-1)[contact[1:] & contact[:-1]]
    return float(displacements_m.sum() / max(displacements_m.size, 1) / trajectories.period_s)


def compute_joint_acceleration_rad_s2(trajectories: Trajectories) -> float:
    """Return the mean absolute joint acceleration, from second differences of the angles."""
    decimation = max(1, round(_ACCELERATION_STENCIL_S / trajectories.period_s))
    angles_rad = select_upright_samples(trajectories, trajectories.qpos[..., 7:])[::decimation]
    return float(np.abs(np.diff(angles_rad, 2, axis=0)).mean() / (decimation * trajectories.period_s) ** 2)


def compute_motor_power_w(trajectories: Trajectories) -> np.ndarray:
    """Return the mean positive mechanical power, shape (motors,). Braking is assumed to regenerate no energy."""
    return np.asarray(np.maximum(select_upright_samples(trajectories, trajectories.power_w), 0).mean(axis=(0, 1)))


def _compute_work_percent(trajectories: Trajectories, motor_mask: np.ndarray) -> float:
    power_w = compute_motor_power_w(trajectories)
    return float(100 * power_w[motor_mask].sum() / max(power_w.sum(), 1e-9))


def _compute_cost_of_transport(trajectories: Trajectories, weight_n: float) -> float:
    return float(compute_motor_power_w(trajectories).sum() / (weight_n * max(compute_speed_m_s(trajectories), 1e-9)))


def _build_timing_statistics(gait: GaitSettings, foot_positions_m: np.ndarray) -> dict[str, Statistic]:
    phases = compute_lift_off_phases(gait.name, foot_positions_m)
    statistics: dict[str, Statistic] = {}
    if gait.name == "trot":
        diagonals = [np.flatnonzero(phases == phase) for phase in np.unique(phases)]
        statistics["diagonal_agreement"] = lambda batch: 100 * compute_contact_agreement(batch, diagonals)
    if gait.name == "tripod":
        tripods = [np.flatnonzero(phases == phase) for phase in np.unique(phases)]
        statistics["tripod_agreement"] = lambda batch: 100 * compute_contact_agreement(batch, tripods)
    statistics["phase_error"] = partial(compute_phase_error, frequency_hz=gait.frequency_hz, phases=phases)
    return statistics


def _get_targets(robot: Robot, gait: GaitSettings) -> dict[str, Target]:
    min_duty_factor, max_duty_factor = (0.65, 0.85) if gait.name == "walk" else (0.45, 0.7)
    return {
        "foot_lift": Target(diagnoses.FOOT_LIFT, at_least=0.05 * robot.scale.length),
        "diagonal_agreement": Target(diagnoses.GAIT_TIMING, at_least=80),
        "tripod_agreement": Target(diagnoses.GAIT_TIMING, at_least=70),
        "phase_error": Target(diagnoses.GAIT_TIMING, at_most=0.06),
        "least_duty_factor": Target(diagnoses.SHORT_STANCE, at_least=min_duty_factor),
        "most_duty_factor": Target(diagnoses.LONG_STANCE, at_most=max_duty_factor),
    }


def measure_self_collision(trajectories: Trajectories, target: Target | None = None) -> Metrics:
    """Return the rate of episodes with self-contact before any fall, if the engine simulates it."""
    if trajectories.self_contact is None:
        return {}
    has_collided = np.any(trajectories.self_contact & ~trajectories.fallen, axis=0)
    targets = {"self_collision": target} if target else {}
    return create_metrics({"self_collision": estimate_percentage(has_collided)}, targets)


def measure_gait(robot: Robot, gait: GaitSettings | None, trajectories: Trajectories) -> Metrics:
    """Return all gait metrics.

    Without a `gait` they have no targets: a controller without a gait clock may step rarely at a small command.
    """
    geometry = compute_stance_geometry(robot)
    statistics = _build_timing_statistics(gait, geometry.foot_position_m) if gait else {}
    statistics |= {
        "least_duty_factor": lambda batch: compute_duty_factors(batch).min(),
        "most_duty_factor": lambda batch: compute_duty_factors(batch).max(),
        "foot_clearance": lambda batch: compute_foot_lifts_m(batch).mean(),
        "stride_frequency": partial(compute_stride_frequency_hz, robot=robot),
        "stride_length": partial(compute_stride_length_m, robot=robot),
        "slip": compute_slip_m_s,
        "joint_acceleration": compute_joint_acceleration_rad_s2,
    }
    estimates = {"foot_lift": estimate_extreme(trajectories, lambda batch: compute_foot_lifts_m(batch).min())}
    estimates |= {key: estimate_mean(trajectories, statistic) for key, statistic in statistics.items()}
    if gait:
        metrics = create_metrics(estimates, _get_targets(robot, gait), gait=gait.name)
    else:
        metrics = create_metrics(estimates)

    leg_motor_masks = np.abs(geometry.inverse_foot_jacobians).max(axis=1) + np.abs(geometry.foot_yaw_motions) > 1e-6
    leg_motor_masks |= np.array([[joint == foot.wheel_joint for joint in robot.joints] for foot in robot.feet])
    for foot, motor_mask in zip(robot.feet, leg_motor_masks, strict=True):
        work = estimate_mean(trajectories, partial(_compute_work_percent, motor_mask=motor_mask))
        metrics |= create_metrics({"work_{foot}": work}, foot=foot.geom)

    weight_n = GRAVITY_M_S2 * robot.build_spec().compile().body_subtreemass[1]
    cost_of_transport = estimate_mean(trajectories, partial(_compute_cost_of_transport, weight_n=weight_n))
    return metrics | create_metrics({"cost_of_transport": cost_of_transport})

"""The two faults under which the controllers of the SK8O thesis failed on hardware, and their lean in turns."""

from collections.abc import Mapping

import numpy as np

from surefoot.core.constants import GRAVITY_M_S2
from surefoot.evaluation.estimates import estimate_mean, estimate_percentage
from surefoot.evaluation.metric import Metrics, create_metrics
from surefoot.evaluation.robustness_tests import TURN_TEST_KEY, PerturbationSamples, supports_turn_test
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.tracking_metrics import SETTLED_START_S, build_settled_error_function, select_upright_samples
from surefoot.evaluation.trajectories import Trajectories
from surefoot.robots import Robot

_PITCH_OFFSET_RAD = 0.1
_KNEE_SPRING_SCALE = 2.0
_PITCH_OFFSET_KEY = "pitch_offset"
_STIFF_KNEE_KEY = "stiff_knee"


def build_fault_scenarios(robot: Robot, samples: PerturbationSamples) -> dict[str, Scenario]:
    """Return the scenarios that apply to `robot`: an offset of the measured pitch, and a stiffer knee spring."""
    if not supports_turn_test(robot.morphology):
        return {}
    tilt_bias_rad = np.sign(samples.direction) * [np.nan, _PITCH_OFFSET_RAD]  # NaN keeps the sampled roll bias
    scenarios = {_PITCH_OFFSET_KEY: samples.build_standing_scenario(tilt_bias_rad=tilt_bias_rad)}
    if robot.morphology.has_height_control and robot.build_spec().compile().jnt_stiffness.any():
        spring_scale = np.full_like(samples.magnitude, _KNEE_SPRING_SCALE)
        scenarios[_STIFF_KNEE_KEY] = samples.build_tracking_scenario(spring_scale=spring_scale)
    return scenarios


def _select_settled_samples(trajectories: Trajectories, series: np.ndarray) -> np.ndarray:
    return select_upright_samples(trajectories, np.asarray(series), SETTLED_START_S)


def _compute_lean_rad_per_g(trajectories: Trajectories) -> float:
    """Return the least-squares slope of the inward roll against the lateral acceleration."""
    lateral_g = trajectories.get_true_value("forward_velocity") * trajectories.get_true_value("yaw_rate") / GRAVITY_M_S2
    mean_lateral_g = _select_settled_samples(trajectories, lateral_g).mean(axis=0)
    mean_roll_rad = _select_settled_samples(trajectories, trajectories.roll_rad).mean(axis=0)
    return float(-(mean_roll_rad @ mean_lateral_g) / (mean_lateral_g @ mean_lateral_g + 1e-12))


def _compute_height_ripple_m(trajectories: Trajectories) -> float:
    return float(_select_settled_samples(trajectories, trajectories.get_true_value("height")).std(axis=0).mean())


def measure_faults(results: Mapping[str, Trajectories]) -> Metrics:
    """Return the metrics of the fault scenarios and of the turn test, from the trajectories by scenario key."""
    estimates = {}
    if pitch_offset := results.get(_PITCH_OFFSET_KEY):
        estimates["lean"] = estimate_mean(results[TURN_TEST_KEY], _compute_lean_rad_per_g)
        estimates["offset_drift"] = estimate_mean(pitch_offset, build_settled_error_function("forward_velocity"))
        estimates["offset_falls"] = estimate_percentage(pitch_offset.has_fallen)
    if stiff_knee := results.get(_STIFF_KNEE_KEY):
        estimates["stiff_height_error"] = estimate_mean(stiff_knee, build_settled_error_function("height"))
        estimates["stiff_height_ripple"] = estimate_mean(stiff_knee, _compute_height_ripple_m)
    return create_metrics(estimates)

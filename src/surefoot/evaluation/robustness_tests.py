"""The table of robustness tests: for each perturbation, its range, its scenario and its survival criterion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from surefoot.core.morphology import Morphology
from surefoot.evaluation.command_space import CommandSpace
from surefoot.evaluation.estimates import Estimate
from surefoot.evaluation.metric import Metric, create_metrics
from surefoot.evaluation.perturbations import Perturbation
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.suites import Suite
from surefoot.evaluation.threshold_fit import fit_threshold
from surefoot.evaluation.tracking_metrics import SETTLED_START_S, compute_episode_errors
from surefoot.evaluation.trajectories import Trajectories

TURN_TEST_KEY = "hardest_turn"
RIGID_BODY_TEST_KEYS = ("largest_shift", "largest_gyro_bias", "largest_slope", "least_friction")
"""These tests do not apply to the Segway model, which rolls on flat ground without slip and has no gyro."""

_TURN_SPEED_M_S = 1.0
_TURN_RAMP_S = 2.0
_MAX_RELATIVE_ERROR = 0.1
_MAX_VELOCITY_ERROR_M_S = 0.3
_MAX_YAW_RATE_ERROR_RAD_S = 0.5


class PerturbationSamples(NamedTuple):
    """The magnitudes, random directions and commands of one test. Arrays have shape (episodes, n)."""

    command_space: CommandSpace
    magnitude: np.ndarray
    """In the unit of the test's metric."""
    direction: np.ndarray
    """Horizontal unit vectors; ±x for a model without roll."""
    forward_sign: np.ndarray
    """±1, a direction of travel that the command range allows."""
    neutral_command: np.ndarray
    tracking_command: np.ndarray
    """Drawn from the final commands of the main scenario."""

    @classmethod
    def from_suite(cls, suite: Suite, magnitudes: np.ndarray, rng: np.random.Generator) -> Self:
        """Sample a direction and a command of `suite` for each of `magnitudes`, shape (episodes,)."""
        azimuth_rad = rng.uniform(0, 2 * np.pi, len(magnitudes))
        command_indices = rng.integers(suite.episode_count, size=len(magnitudes))
        if not suite.robot.morphology.is_rigid_body:
            azimuth_rad = np.pi * (azimuth_rad // np.pi)
        direction = np.column_stack([np.cos(azimuth_rad), np.sin(azimuth_rad)])
        min_m_s, max_m_s = suite.command_ranges["forward_velocity"]
        if min_m_s <= 0 <= max_m_s:
            forward_sign = np.where(direction[:, :1] < 0, -1, 1)
        else:
            forward_sign = np.full((len(magnitudes), 1), np.sign(max_m_s))
        return cls(
            command_space=suite.command_space,
            magnitude=magnitudes[:, None],
            direction=direction,
            forward_sign=forward_sign,
            neutral_command=suite.clipped_neutral_commands[command_indices],
            tracking_command=suite.final_commands[command_indices],
        )

    @property
    def vector(self) -> np.ndarray:
        """The magnitude times the direction."""
        return np.asarray(self.magnitude * self.direction)

    def build_tracking_scenario(self, **perturbation_fields: np.ndarray) -> Scenario:
        """Return a command step under `Perturbation(**perturbation_fields)`."""
        perturbation = Perturbation(**perturbation_fields)
        return Scenario(0, self.neutral_command, self.tracking_command, perturbation=perturbation)

    def build_standing_scenario(self, **perturbation_fields: np.ndarray) -> Scenario:
        """Return the neutral command under `Perturbation(**perturbation_fields)`."""
        return Scenario(0, self.neutral_command, self.neutral_command, perturbation=Perturbation(**perturbation_fields))


def _build_speed_step_scenario(samples: PerturbationSamples) -> Scenario:
    velocity_m_s = (samples.magnitude * samples.forward_sign)[:, 0]
    command = samples.command_space.replace_elements(samples.neutral_command, {"forward_velocity": velocity_m_s})
    return Scenario(0, samples.neutral_command, command)


def _build_turn_scenario(samples: PerturbationSamples) -> Scenario:
    """Return a ramp to a turn whose lateral acceleration is the magnitude."""
    forward_sign, turn_sign = np.where(samples.direction < 0, -1, 1).T
    velocities = {
        "forward_velocity": forward_sign * _TURN_SPEED_M_S,
        "yaw_rate": turn_sign * samples.magnitude[:, 0] / _TURN_SPEED_M_S,
    }
    command = samples.command_space.replace_elements(samples.neutral_command, velocities)
    return Scenario(0, samples.neutral_command, command, ramp_s=_TURN_RAMP_S)


def _build_gyro_bias_scenario(samples: PerturbationSamples) -> Scenario:
    axis_z = np.resize([-2 / 3, 0, 2 / 3], samples.magnitude.shape)
    axis = np.hstack([np.sqrt(1 - axis_z**2) * samples.direction, axis_z])
    return samples.build_tracking_scenario(gyro_bias_rad_s=samples.magnitude * axis)


def _is_upright(trajectories: Trajectories) -> np.ndarray:
    return ~trajectories.has_fallen


def _has_bounded_errors(trajectories: Trajectories) -> np.ndarray:
    """Return which robots are upright and have bounded steady-state velocity and yaw rate errors."""
    velocity_error_m_s = compute_episode_errors(trajectories, trajectories.linear_velocity_names, SETTLED_START_S)
    yaw_rate_error_rad_s = compute_episode_errors(trajectories, ["yaw_rate"], SETTLED_START_S)
    is_bounded = (velocity_error_m_s <= _MAX_VELOCITY_ERROR_M_S) & (yaw_rate_error_rad_s <= _MAX_YAW_RATE_ERROR_RAD_S)
    return np.asarray(_is_upright(trajectories) & is_bounded)


def _is_tracking(command_names: Sequence[str], trajectories: Trajectories) -> np.ndarray:
    """Return which robots are upright and settle within 10 % of each of `command_names`."""
    is_tracking = _is_upright(trajectories)
    for name in command_names:
        error = compute_episode_errors(trajectories, [name], SETTLED_START_S)
        is_tracking &= error <= _MAX_RELATIVE_ERROR * np.abs(trajectories.get_command(name)[-1])
    return is_tracking


@dataclass(frozen=True)
class RobustnessTest:
    """One perturbation, whose magnitude varies between episodes.

    The severity of an episode is `severity_sign * log(magnitude)`, so a greater severity is always harder to survive.
    """

    key: str
    """The key of the resulting metric."""
    magnitude_range: tuple[float, float]
    """The mildest and the most severe magnitude, in the metric's unit."""
    build_scenario: Callable[[PerturbationSamples], Scenario]
    has_survived: Callable[[Trajectories], np.ndarray] = _has_bounded_errors

    @property
    def severity_sign(self) -> int:
        """1 if a larger magnitude is more severe, and -1 otherwise."""
        mildest_magnitude, severest_magnitude = self.magnitude_range
        return 1 if severest_magnitude > mildest_magnitude else -1

    @property
    def severity_range(self) -> np.ndarray:
        """The severities of `magnitude_range`."""
        return self.severity_sign * np.log(self.magnitude_range)

    def _to_magnitude(self, severity: float) -> float | None:
        """Return the magnitude of a fitted severity, which is infinite outside the tested range."""
        if severity == np.inf:
            return self.magnitude_range[1]
        if severity == -np.inf:
            return 0.0 if self.severity_sign > 0 else None
        return float(np.exp(self.severity_sign * severity))

    def fit_metric(self, severities: np.ndarray, survived: np.ndarray) -> Metric:
        """Return the magnitude that 90 % of episodes survive, from each episode's severity and outcome."""
        mildest_magnitude, severest_magnitude = self.magnitude_range
        fit = fit_threshold(severities, survived)
        magnitude = self._to_magnitude(fit.estimate)
        interval = (self._to_magnitude(fit.low), self._to_magnitude(fit.high) or mildest_magnitude)
        metric = create_metrics({self.key: Estimate(magnitude, len(survived))})[self.key]
        return replace(metric, limit=interval, capped=magnitude == severest_magnitude)


def supports_turn_test(morphology: Morphology) -> bool:
    """Return whether the robot balances and can roll, so that lateral acceleration limits its turns."""
    return morphology.balances_on_wheels and morphology.is_rigid_body


def build_robustness_tests(suite: Suite) -> dict[str, RobustnessTest]:
    """Return the tests that apply to the robot of `suite`, by metric key. Masses and lengths scale with the robot."""
    robot, morphology = suite.robot, suite.robot.morphology
    mass_kg = float(robot.build_spec().compile().body_subtreemass[1])
    height_m = robot.stance.height_m
    max_command_m_s = max(map(abs, suite.command_ranges["forward_velocity"]))
    min_step_m_s = min(0.5, max_command_m_s) if max_command_m_s else 0.5
    # The SK8O thesis requires only that the Segway model stays upright: its controllers have a steady-state error.
    survives_step = partial(_is_tracking, ["forward_velocity"]) if morphology.is_rigid_body else _is_upright

    tests = [
        RobustnessTest(
            "largest_push",
            (0.1, 5),
            lambda samples: samples.build_standing_scenario(push_m_s=samples.vector),
            _is_upright,
        ),
        RobustnessTest(
            "largest_latency",
            (5, 400),
            lambda samples: samples.build_tracking_scenario(latency_s=samples.magnitude / 1e3),
        ),
        RobustnessTest(
            "largest_jitter",
            (5, 600),
            lambda samples: samples.build_tracking_scenario(jitter_s=samples.magnitude / 1e3),
        ),
        RobustnessTest(
            "most_dropped",
            (5, 99),
            lambda samples: samples.build_tracking_scenario(drop_probability=samples.magnitude / 100),
        ),
        RobustnessTest(
            "largest_payload",
            (0.04 * mass_kg, 3 * mass_kg),
            lambda samples: samples.build_tracking_scenario(payload_kg=samples.magnitude),
        ),
        RobustnessTest(
            "largest_shift",
            (0.02 * height_m, height_m),
            lambda samples: samples.build_tracking_scenario(centre_of_mass_m=samples.vector),
        ),
        RobustnessTest(
            "largest_tilt_bias",
            (0.02, 1),
            # The columns are (roll, pitch), so a direction along x must give a pitch bias.
            lambda samples: samples.build_tracking_scenario(tilt_bias_rad=samples.vector[:, ::-1]),
        ),
        RobustnessTest("largest_gyro_bias", (0.04, 3), _build_gyro_bias_scenario),
        RobustnessTest(
            "largest_slope",
            (1, 45),
            lambda samples: samples.build_tracking_scenario(
                slope_rad=np.radians(samples.magnitude) * samples.direction
            ),
        ),
        RobustnessTest("largest_step", (min_step_m_s, 6), _build_speed_step_scenario, survives_step),
        RobustnessTest(
            TURN_TEST_KEY, (1, 8), _build_turn_scenario, partial(_is_tracking, ["forward_velocity", "yaw_rate"])
        ),
        RobustnessTest(
            "least_friction", (1, 0.02), lambda samples: samples.build_tracking_scenario(friction=samples.magnitude)
        ),
        RobustnessTest(
            "least_strength",
            (100, 5),
            lambda samples: samples.build_tracking_scenario(motor_strength=samples.magnitude / 100),
        ),
    ]
    excluded_keys = set()
    if not morphology.is_rigid_body:
        excluded_keys.update(RIGID_BODY_TEST_KEYS)
    if not supports_turn_test(morphology):
        excluded_keys.add(TURN_TEST_KEY)
    return {test.key: test for test in tests if test.key not in excluded_keys}

"""Annotates metrics from the config: with the targets in [requirements], and with the ranges used in training."""

import logging
import math
from dataclasses import replace
from typing import Literal, NamedTuple

from surefoot.config.requirements import Requirements
from surefoot.config.schema import Config
from surefoot.errors import ConfigError
from surefoot.evaluation import diagnoses
from surefoot.evaluation.metric import Metrics
from surefoot.evaluation.robustness_tests import RIGID_BODY_TEST_KEYS, build_robustness_tests
from surefoot.evaluation.suites import Suite
from surefoot.robots import Robot

_logger = logging.getLogger(__name__)


class _RequiredMetric(NamedTuple):
    key: str
    bound: Literal["at_least", "at_most"]
    unit_scale: float = 1
    """Converts the requirement's unit to the metric's."""


_METRIC_BY_REQUIREMENT = {
    "push_m_s": _RequiredMetric("largest_push", "at_least"),
    "latency_s": _RequiredMetric("largest_latency", "at_least", 1000),
    "latency_jitter_s": _RequiredMetric("largest_jitter", "at_least", 1000),
    "dropped_percent": _RequiredMetric("most_dropped", "at_least"),
    "payload_kg": _RequiredMetric("largest_payload", "at_least"),
    "centre_of_mass_m": _RequiredMetric("largest_shift", "at_least"),
    "tilt_bias_rad": _RequiredMetric("largest_tilt_bias", "at_least"),
    "gyro_bias_rad_s": _RequiredMetric("largest_gyro_bias", "at_least"),
    "slope_deg": _RequiredMetric("largest_slope", "at_least"),
    "step_m_s": _RequiredMetric("largest_step", "at_least"),
    "friction": _RequiredMetric("least_friction", "at_most"),
    "motor_strength_percent": _RequiredMetric("least_strength", "at_most"),
    "falls_percent": _RequiredMetric("falls", "at_most"),
    "self_collision_percent": _RequiredMetric("self_collision", "at_most"),
    "rms_torque_percent": _RequiredMetric("rms_torque", "at_most"),
    "saturation_percent": _RequiredMetric("saturation", "at_most"),
    "torque_jitter_percent": _RequiredMetric("torque_jitter", "at_most"),
    "upright_minutes": _RequiredMetric("upright_minutes", "at_least"),
}
_RIGID_BODY_METRIC_KEYS = (*RIGID_BODY_TEST_KEYS, "self_collision")


def check_requirements(requirements: Requirements, suite: Suite) -> None:
    """Raise ConfigError for a requirement that cannot be measured on the robot, or lies outside the tested range."""
    tests = build_robustness_tests(suite)
    for name, value in requirements.specified_values.items():
        key, _, unit_scale = _METRIC_BY_REQUIREMENT[name]
        if key in _RIGID_BODY_METRIC_KEYS and not suite.robot.morphology.is_rigid_body:
            raise ConfigError(f"requirements.{name} cannot be measured on the Segway model. Add --robot sk8o.")
        if key not in tests:
            continue
        _, severest_magnitude = tests[key].magnitude_range
        if tests[key].severity_sign * (unit_scale * value - severest_magnitude) > 0:
            raise ConfigError(
                f"requirements.{name} = {value:g} is outside the tested range, "
                f"which ends at {severest_magnitude / unit_scale:g}."
            )


def apply_requirements(metrics: Metrics, requirements: Requirements) -> Metrics:
    """Return `metrics` with each requirement as a target. Warn if a metric passes only a relaxed target."""
    metrics = dict(metrics)
    for name, value in requirements.specified_values.items():
        key, bound, unit_scale = _METRIC_BY_REQUIREMENT[name]
        metric = metrics[key]
        metrics[key] = metric.replace_target(metric.diagnosis or diagnoses.REQUIREMENT, **{bound: unit_scale * value})
        if metrics[key].passed and not metric.passed:
            _logger.warning(
                "%s: %s misses the default target, %s. It passes only because of requirements.%s = %g.",
                metric.title,
                metric.value_text,
                metric.target_text,
                name,
                value,
            )
    return metrics


def _compute_trained_magnitudes(config: Config, robot: Robot) -> dict[str, float]:
    """Return the most severe magnitude of each robustness test that occurs in training, by metric key."""
    commands, terrain, pushes = config.commands, config.terrain, config.pushes
    base = robot.build_spec().compile().body(1)
    base_mass_kg = float(base.mass[0])
    range_factor = commands.wide_reach[0] if commands.wide_share else 1
    has_slopes = terrain is not None and "slopes" in terrain.kinds
    magnitudes = {
        # A training push is sampled for each horizontal axis, so its norm is largest on a diagonal.
        "largest_push": math.sqrt(2) * pushes.speed_m_s if pushes.rate_hz else 0.0,
        "largest_jitter": 0.0,
        "most_dropped": 0.0,
        "largest_slope": terrain.slope_deg * (1 + terrain.reserve) if terrain and has_slopes else 0.0,
        "largest_step": range_factor * max(map(abs, commands.sampled_ranges["forward_velocity"])),
    }
    if segway := config.segway:
        # The Segway model's randomisation is Gaussian; two standard deviations cover 95 % of the samples.
        return magnitudes | {
            "largest_latency": 1000 * segway.latency_s[1],
            "largest_payload": 2 * segway.model_spread * base_mass_kg,
            "largest_tilt_bias": 2 * segway.pitch_offset_rad,
            "least_strength": 100.0,
        }
    assert config.randomisation
    randomisation = config.randomisation.apply_robot_ranges(robot)
    gyration_radius_m = math.sqrt(base.inertia.mean() / base_mass_kg)
    return magnitudes | {
        "largest_latency": 1000 * randomisation.latency_s[1],
        "largest_payload": randomisation.mass * base_mass_kg + randomisation.payload_kg[1],
        "largest_shift": randomisation.centre_of_mass * gyration_radius_m,
        "largest_tilt_bias": randomisation.tilt_bias_rad + randomisation.pitch_offset_rad,
        "largest_gyro_bias": randomisation.gyro_bias_rad_s,
        "least_friction": randomisation.friction[0],
        "least_strength": 100 * (1 - randomisation.motor_strength),
    }


def add_trained_ranges(metrics: Metrics, config: Config, robot: Robot) -> Metrics:
    """Return `metrics` with `trained` set for each robustness limit. A run without a learner has no such values."""
    magnitudes = _compute_trained_magnitudes(config, robot) if config.learner else {}
    return {key: replace(metric, trained=magnitudes.get(key)) for key, metric in metrics.items()}

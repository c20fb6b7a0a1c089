"""The suite of each morphology, its commands, and the catalogue of metrics."""

import numpy as np
import pytest

from surefoot.core.command_spec import FORWARD_VELOCITY, HEIGHT, YAW_RATE, CommandSpec
from surefoot.core.morphology import MORPHOLOGIES
from surefoot.evaluation import diagnoses
from surefoot.evaluation.command_space import CommandSpace
from surefoot.evaluation.metric import Metric
from surefoot.evaluation.metric_catalog import list_built_in_metrics
from surefoot.evaluation.robustness_tests import PerturbationSamples, build_robustness_tests
from surefoot.evaluation.sim_to_sim import compare_simulators
from surefoot.evaluation.suites import SUITES, create_suite
from surefoot.evaluation.suites.legged import ConstantVelocitySuite, StandingSuite, WalkingSuite
from surefoot.robots import ANYMAL, SEGWAY, SK8O

STIFFNESS = CommandSpec(name="stiffness", unit="", mirror_sign=1, neutral_value=1.0, on_timeout="neutral")
RANGES = {
    "forward_velocity": (-1.0, 2.0),
    "sideways_velocity": (-0.5, 0.5),
    "yaw_rate": (-1.0, 1.0),
    "height": (0.2, 0.4),
    "stiffness": (0.5, 3.0),
}


def test_every_morphology_has_a_suite():
    assert SUITES.keys() == MORPHOLOGIES.keys()


@pytest.mark.parametrize(
    ("forward_range", "suite_class", "step_time_s", "duration_s"),
    [((0, 1), WalkingSuite, 1, 6), ((0.5, 0.5), ConstantVelocitySuite, 0, 20), ((0, 0), StandingSuite, 1, 6)],
)
def test_legged_suite_depends_on_the_velocity_ranges_only(forward_range, suite_class, step_time_s, duration_s):
    ranges = RANGES | {"forward_velocity": forward_range, "sideways_velocity": (0, 0), "yaw_rate": (0, 0)}
    suite = create_suite(ANYMAL, ranges, 4, 0, command_specs=(*ANYMAL.command_specs, STIFFNESS))
    assert type(suite) is suite_class
    assert (suite.main_scenario.step_time_s, suite.main_scenario.duration_s) == (step_time_s, duration_s)


def test_main_scenario_steps_from_neutral_to_uniform_commands():
    scenario = create_suite(SK8O, RANGES, 2000, 0, command_specs=(*SK8O.command_specs, STIFFNESS)).main_scenario
    forward_velocity, yaw_rate, height, stiffness = scenario.get_command(0).T
    assert not forward_velocity.any() and not yaw_rate.any()
    assert (stiffness == 1).all()
    assert (height.min(), height.max()) == pytest.approx((0.2, 0.4), abs=0.002)
    expected_quartiles = np.linspace([-1, -1, 0.2, 0.5], [2, 1, 0.4, 3], 5)
    actual_quartiles = np.quantile(scenario.get_command(2), np.linspace(0, 1, 5), axis=0)
    np.testing.assert_allclose(actual_quartiles, expected_quartiles, atol=0.08)


def test_command_space_interpolates_from_each_neutral_value():
    space = CommandSpace((STIFFNESS, HEIGHT, FORWARD_VELOCITY, YAW_RATE), RANGES | {"yaw_rate": (0.5, 1.0)})
    np.testing.assert_allclose(space.neutral_command, [1, 0.3, 0, 0])
    np.testing.assert_allclose(space.interpolate({}), [1, 0.3, 0, 0.5])
    fractions = {"stiffness": 0.5, "height": -1, "forward_velocity": -0.5, "sideways_velocity": 1}
    np.testing.assert_allclose(space.interpolate(fractions), [2, 0.2, -0.5, 0.5])


def test_robustness_tests_depend_on_morphology_capabilities():
    keys = {
        robot.name: set(build_robustness_tests(create_suite(robot, RANGES, 4, 0))) for robot in (ANYMAL, SK8O, SEGWAY)
    }
    assert keys["sk8o"] - keys["anymal"] == {"hardest_turn"}
    assert keys["anymal"] - keys["segway"] == {"largest_shift", "largest_gyro_bias", "largest_slope", "least_friction"}


def test_turn_test_commands_its_lateral_acceleration_and_keeps_other_elements_neutral():
    suite = create_suite(SK8O, RANGES, 4, 0, command_specs=(*SK8O.command_specs, STIFFNESS))
    samples = PerturbationSamples.from_suite(suite, np.array([2.0, 3.0, 5.0]), np.random.default_rng(0))
    scenario = build_robustness_tests(suite)["hardest_turn"].build_scenario(samples)
    forward_velocity, yaw_rate, _, stiffness = scenario.final_command.T
    np.testing.assert_allclose(np.abs(forward_velocity * yaw_rate), [2, 3, 5])
    assert (stiffness == 1).all()


def test_simulator_comparison_uses_the_mean_errors_that_have_targets():
    def build_metrics(velocity_error, yaw_rate_error, other_error):
        return {
            "falls": Metric("Falls", 4.0, "%", episode_count=50),
            "velocity_error": Metric("", velocity_error, "").replace_target(diagnoses.VELOCITY_ERROR, at_most=0.08),
            "yaw_rate_error": Metric("", yaw_rate_error, "").replace_target(diagnoses.YAW_RATE_ERROR, at_most=0.08),
            "worst_band_error": Metric("", other_error, "").replace_target(diagnoses.SPEED_BAND_ERROR, at_most=0.1),
            "settled_velocity_error": Metric("", other_error, ""),
        }

    metrics = compare_simulators(build_metrics(0.04, 0.001, 0.01), build_metrics(0.05, 0.012, 1.0))
    assert metrics["bullet_ratio"].value == pytest.approx(0.012 / 0.008)
    assert metrics["bullet_ratio"].passed and metrics["bullet_ratio"].at_most == 2
    assert metrics["bullet_falls"].label == "Falls of 50 in PyBullet"
    assert not metrics["bullet_falls"].passed

    zero_errors, large_errors = build_metrics(0.0, 0.0, 0.0), build_metrics(0.08, 0.0, 0.0)
    assert compare_simulators(zero_errors, large_errors)["bullet_ratio"].value == pytest.approx(10)
    assert compare_simulators(large_errors, zero_errors)["bullet_ratio"].value == 0


def test_catalogue_describes_every_metric_and_keeps_the_stored_keys():
    definitions = {definition.key: definition for definition in list_built_in_metrics()}
    assert all(definition.label and definition.meaning.endswith(".") for definition in definitions.values())
    expected_units = {"falls": "%", "still_lifts": "episodes", "most_dropped": "%", "largest_latency": "ms"}
    assert {key: definitions[key].unit for key in expected_units} == expected_units

"""The LQR, against gains and success rates that were derived independently from the model of the SK8O thesis."""

import numpy as np
import pytest

import surefoot
from surefoot.controller.lqr_design import (
    RECOMMENDED_WEIGHTS,
    THESIS_WEIGHTS,
    LqrSettings,
    build_augmented_model,
    compute_lqr_gain,
)
from surefoot.evaluation.controller_under_test import build_preset_lqr
from surefoot.evaluation.suites import create_suite
from surefoot.robots import SEGWAY, SK8O

# The rounded weights that the thesis lists, and a more aggressive set by its author.
ROUNDED_THESIS_WEIGHTS = LqrSettings(
    state_weights=(3125, 1, 200, 1, 0.06, 0.001), torque_weight=1000, weights_period_s=0.001
)
AUTHOR_WEIGHTS = LqrSettings(state_weights=(625, 0.01, 13.140625, 0.01, 625, 13.140625), torque_weight=100)


@pytest.mark.parametrize(
    ("settings", "period_s", "left_wheel_gain", "spectral_radius"),
    [
        (ROUNDED_THESIS_WEIGHTS, 0.001, [-3.646, -1.498, -0.3110, -8.936, 5.333e-3, 6.937e-4], 0.997766),
        (THESIS_WEIGHTS, 0.001, [-3.692, -1.512, -0.3115, -9.005, 5.443e-3, 7.952e-4], 0.997420),
        (RECOMMENDED_WEIGHTS, 0.02, [-1.421, -0.6826, -0.2102, -4.697, 0.03213, 0.02322], 0.946721),
        (ROUNDED_THESIS_WEIGHTS, 0.02, [-2.337, -0.9750, -0.2231, -6.196, 0.06482, 0.009740], 0.956264),
        (AUTHOR_WEIGHTS, 0.02, [-14.70, -4.608, -0.4263, -24.63, 0.6428, 0.1380], 0.903750),
    ],
)
def test_lqr_gain_and_poles_match_reference_values(settings, period_s, left_wheel_gain, spectral_radius):
    gain = compute_lqr_gain(SK8O.segway, settings, period_s)
    right_wheel_gain = np.multiply(left_wheel_gain, [1, 1, -1, 1, 1, -1])
    np.testing.assert_allclose(gain, [left_wheel_gain, right_wheel_gain], rtol=5e-4)
    a, b = build_augmented_model(SK8O.segway, period_s)
    assert np.abs(np.linalg.eigvals(a - b @ gain)).max() == pytest.approx(spectral_radius, abs=1e-6)


def test_lqr_sums_errors_after_acting_and_freezes_the_sum_while_saturated():
    file, gain = build_preset_lqr("segway").file, compute_lqr_gain(SK8O.segway, RECOMMENDED_WEIGHTS, 0.02)
    memory, command = file.create_initial_memory(), np.array([0.5, -1.0])
    upright, falling = np.array([0.1, 0, 0.2, 0.01]), np.array([0, 0, 0, 0.5])
    for state, summed_error_count in [(upright, 0), (upright, 1), (falling, 2), (falling, 2), (upright, 2)]:
        action, memory = file({"segway_state": state[None], "command": command[None]}, memory)
        expected = -gain @ [*state, *summed_error_count * (command - upright[::2])]
        np.testing.assert_allclose(action[0], np.clip(expected, -1, 1), atol=1e-6)


def test_lqr_success_rate_and_time_match_reference_values():
    lqr = build_preset_lqr("segway")
    suite = create_suite(SEGWAY, lqr.command_ranges, 1000, seed=0)
    metrics, _ = suite.run(lqr.build_simulation(1000, lqr.command_ranges))
    assert metrics["success"].value == pytest.approx(98.5, abs=1.5)
    assert metrics["success_time"].value == pytest.approx(1.14, abs=0.06)


def test_lqr_run_is_exported_and_evaluated_like_a_trained_run(sk8o_lqr):
    file = surefoot.ControllerFile(sk8o_lqr.controller_path)
    assert [motor["mode"] for motor in file.metadata["motors"]] == ["position", "position", "torque", "torque"]
    metrics = surefoot.evaluate(sk8o_lqr, episodes=200, seed=0, baselines=False).figures
    assert metrics["falls"].value <= 4
    assert metrics["settled_velocity_error"].value < 0.02
    assert metrics["settled_height_error"].value < 0.001

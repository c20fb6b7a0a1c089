"""Gait metrics, on synthetic foot trajectories with known values."""

from dataclasses import replace

import numpy as np
import pytest

from surefoot.evaluation import gait_metrics
from surefoot.evaluation.trajectories import Trajectories
from surefoot.robots import ANYMAL

TIME_S = 0.02 * np.arange(1, 301)


def broadcast_series(values, *shape):
    return np.broadcast_to(values, (len(TIME_S), 1, *shape))


def build_trajectories(foot_height_m, velocity=0.0):
    """Return one 6 s episode of a quadruped, whose feet are in contact wherever their height is not positive."""
    foot_height_m = broadcast_series(foot_height_m, 4)
    return Trajectories(
        period_s=0.02,
        command_specs=ANYMAL.command_specs,
        true_value=broadcast_series(velocity, 3),
        fallen=broadcast_series(False),
        foot_height_m=foot_height_m,
        foot_contact=foot_height_m <= 0,
    )


def build_sinusoidal_gait(phases, peak_heights_m):
    profile = (np.sin(2 * np.pi * (2.5 * TIME_S[:, None] + phases)) - 0.3) / 0.7
    return build_trajectories(profile[:, None] * peak_heights_m)


def test_gait_metrics_distinguish_trot_from_pace_and_detect_a_low_foot():
    trot = build_sinusoidal_gait([0, 0.5, 0.5, 0], [0.08, 0.08, 0.02, 0.08])
    pace = build_sinusoidal_gait([0, 0.5, 0, 0.5], 0.08)
    diagonals = [(0, 3), (1, 2)]
    assert gait_metrics.compute_contact_agreement(trot, diagonals) == 1
    assert gait_metrics.compute_contact_agreement(pace, diagonals) < 0.3
    assert gait_metrics.compute_foot_lifts_m(trot).min() == pytest.approx(0.02)
    np.testing.assert_allclose(gait_metrics.compute_duty_factors(trot), 0.5 + np.arcsin(0.3) / np.pi, atol=0.05)
    assert gait_metrics.detect_lifted_feet(trot, ANYMAL).tolist() == [True]
    assert gait_metrics.detect_lifted_feet(build_trajectories(0.0), ANYMAL).tolist() == [False]


def test_slip_work_and_cost_of_transport_match_derived_values():
    height_m = 0.08 * np.sin(2 * np.pi * 2.5 * TIME_S - 0.5)[:, None, None]
    travel_m = np.cumsum(np.where(height_m > 0, 0.03, 0.001), axis=0)[..., None] * [0.6, 0.8, 0]
    trajectories = replace(
        build_trajectories(height_m, velocity=[0.5, 0, 0]),
        foot_position_m=broadcast_series(travel_m, 4, 3),
        power_w=broadcast_series([30, -50, 10, *[20, 0, 0] * 3], 12),
        qpos=broadcast_series(3 * TIME_S[:, None, None] ** 2, 19),
    )
    metrics = gait_metrics.measure_gait(ANYMAL, None, trajectories)
    expected = {
        "joint_acceleration": 6,
        "slip": 0.05,
        "stride_frequency": 2.5,
        "stride_length": 0.2,
        "work_LF_FOOT": 40,
        "work_RH_FOOT": 20,
        "cost_of_transport": 100 / (30.48 * 9.81 * 0.5),
    }
    assert {key: metrics[key].value for key in expected} == pytest.approx(expected, rel=0.01)


def test_contact_intervals_match_the_true_stance_times():
    frequency_hz, duty_factor = 2.37, 0.496
    intervals_s = gait_metrics.find_contact_intervals_s((frequency_hz * TIME_S) % 1 < duty_factor, 0.02)[1:-1]
    expected_s = (np.arange(1, len(intervals_s) + 1)[:, None] + [0, duty_factor]) / frequency_hz
    np.testing.assert_allclose(intervals_s, expected_s, atol=0.0101)
    assert frequency_hz * np.diff(intervals_s).mean() == pytest.approx(duty_factor, abs=0.01)

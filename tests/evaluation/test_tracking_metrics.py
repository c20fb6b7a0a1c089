"""Tracking errors and their confidence intervals, on synthetic trajectories with known values."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

from surefoot.core.command_spec import FORWARD_VELOCITY
from surefoot.evaluation.estimates import estimate_count, estimate_mean, estimate_percentage
from surefoot.evaluation.reproductions.anymal_report import compute_final_heading_errors_deg
from surefoot.evaluation.suites.base import measure_speed_bands
from surefoot.evaluation.tracking_metrics import SETTLED_START_S, compute_tracking_error, compute_velocity_error
from surefoot.evaluation.trajectories import Trajectories

TIME_S = 0.02 * np.arange(1, 301)
VELOCITY_NAMES = ("forward_velocity", "sideways_velocity", "yaw_rate")


def build_trajectories(true_value, command=0.0, fallen=False, names=("forward_velocity",), **fields):
    """Return 6 s episodes from values that broadcast to (samples, episodes, commands)."""
    shape = np.broadcast_shapes(np.shape(true_value), np.shape(command), (len(TIME_S), 1, len(names)))
    return Trajectories(
        period_s=0.02,
        command_specs=tuple(replace(FORWARD_VELOCITY, name=name) for name in names),
        command=np.broadcast_to(command, shape),
        true_value=np.broadcast_to(true_value, shape),
        fallen=np.broadcast_to(fallen, shape[:2]),
        **fields,
    )


def test_tracking_error_averages_half_second_windows_from_two_seconds_on():
    ripple = np.sin(2 * np.pi * 2 * TIME_S)
    offset = np.select([TIME_S < 2.01, TIME_S < 4.01], [9.0, -0.3], 0.1)
    trajectories = build_trajectories((ripple + offset)[:, None, None] * [0.6, 0.8, 1.0], names=VELOCITY_NAMES)
    assert compute_tracking_error(trajectories, ["yaw_rate"]) == pytest.approx(0.2)
    assert compute_velocity_error(trajectories) == pytest.approx(0.2)
    assert compute_tracking_error(trajectories, ["yaw_rate"], SETTLED_START_S) == pytest.approx(0.1)


def test_tracking_error_finds_columns_by_name():
    names = ("body_pitch", "yaw_rate", "sideways_velocity", "forward_velocity")
    trajectories = build_trajectories([7.0, 2.0, 0.3, 0.4], names=names)
    assert compute_velocity_error(trajectories) == pytest.approx(0.5)
    assert compute_tracking_error(trajectories, ["yaw_rate"]) == pytest.approx(2)


def test_tracking_error_excludes_episodes_with_a_fall():
    trajectories = build_trajectories([[0.1], [5.0]], fallen=[False, True])
    assert compute_velocity_error(trajectories) == pytest.approx(0.1)


def test_heading_error_is_relative_to_the_integrated_yaw_rate_command():
    qpos = np.zeros((len(TIME_S), 2, 7))
    # 1 rad/s for 6 s passes ±180°.
    qpos[..., 3:] = Rotation.from_rotvec([[0, 0, 6.1], [0, 0, 5.8]]).as_quat(scalar_first=True)
    trajectories = build_trajectories(np.zeros((2, 1)), command=1.0, names=("yaw_rate",), qpos=qpos)
    np.testing.assert_allclose(compute_final_heading_errors_deg(trajectories), np.degrees([0.1, 0.2]), atol=1e-3)


@pytest.mark.parametrize("event_count", [0, 2, 200])
def test_frequency_interval_matches_scipy(event_count):
    occurred = np.arange(200) < event_count
    expected = np.array(stats.binomtest(event_count, 200).proportion_ci())
    assert estimate_percentage(occurred).confidence_interval == pytest.approx(100 * expected)
    assert estimate_count(occurred).confidence_interval == pytest.approx(200 * expected)


def test_mean_interval_covers_the_true_value_at_its_stated_rate():
    rng = np.random.default_rng(0)
    samples = [build_trajectories(rng.exponential(0.03, (100, 1))) for _ in range(300)]
    low, high = np.transpose([estimate_mean(sample, compute_velocity_error).confidence_interval for sample in samples])
    assert 0.91 <= np.mean((low <= 0.03) & (high >= 0.03)) <= 0.985


def test_speed_band_fails_where_the_mean_error_passes():
    command_m_s = np.linspace(-1, 2, 200)[:, None]
    trajectories = build_trajectories(command_m_s - np.where(command_m_s > 1.4, 0.3, 0.01), command_m_s)
    assert estimate_mean(trajectories, compute_velocity_error).value < 0.08
    bands = measure_speed_bands(trajectories, (-1, 2), compute_velocity_error, 0.08)
    assert [bands[f"velocity_error_band_{index}"].value for index in range(1, 6)] == pytest.approx([0.01] * 4 + [0.3])
    assert bands["velocity_error_band_5"].label == "Error at speeds 1.4 to 2"
    max_error = bands["worst_band_error"]
    assert (max_error.value, max_error.at_most) == pytest.approx((0.3, 0.12))
    assert max_error.category == "tracking"

"""Robustness limits, motor load, and the requirements on them."""

import json
import shutil

import numpy as np
import pytest

import surefoot
from surefoot.evaluation import endurance
from surefoot.evaluation.metric import Metric
from surefoot.evaluation.robustness_tests import RobustnessTest
from surefoot.evaluation.trajectories import Trajectories
from surefoot.robots import ANYMAL

MAGNITUDES = np.geomspace(0.2, 5, 80)
MAXIMUM_TEST = RobustnessTest("largest_push", (0.2, 5), None)
MINIMUM_TEST = RobustnessTest("least_friction", (5, 0.2), None)


@pytest.fixture(autouse=True)
def short_endurance_test(monkeypatch):
    monkeypatch.setattr(endurance, "ENDURANCE_DURATION_S", 18.0)


def test_limit_is_the_magnitude_with_90_percent_survival_and_its_interval_covers_it():
    rng = np.random.default_rng(0)

    def fit_sampled_outcomes(max_probability):
        probabilities = max_probability / (1 + MAGNITUDES**6)
        return [MAXIMUM_TEST.fit_metric(np.log(MAGNITUDES), rng.random(80) < probabilities) for _ in range(60)]

    def compute_coverage(metrics, value):
        return np.mean([metric.limit[0] <= value <= metric.limit[1] for metric in metrics])

    metrics, expected = fit_sampled_outcomes(1), (0.1 / 0.9) ** (1 / 6)
    assert np.median([metric.value for metric in metrics]) == pytest.approx(expected, rel=0.12)
    assert compute_coverage(metrics, expected) >= 0.88
    assert compute_coverage(fit_sampled_outcomes(0.95), (0.05 / 0.9) ** (1 / 6)) >= 0.88


def test_limit_outside_the_tested_range_is_marked():
    assert MAXIMUM_TEST.fit_metric(np.log(MAGNITUDES), np.ones(80, bool)).value_text == "5 or beyond"
    assert MAXIMUM_TEST.fit_metric(np.log(MAGNITUDES), np.zeros(80, bool)).value == 0
    assert MINIMUM_TEST.fit_metric(-np.log(MAGNITUDES), np.zeros(80, bool)).value is None


def test_interval_of_a_minimum_starts_at_its_conservative_end():
    friction = MINIMUM_TEST.fit_metric(-np.log(MAGNITUDES), MAGNITUDES > 1)
    assert friction.limit[0] > friction.value > friction.limit[1]
    assert friction.value == pytest.approx(1.05, abs=0.05)


def test_limit_meets_a_requirement_only_with_its_conservative_end():
    assert not Metric("", 1.0, "", at_least=0.9, limit=(0.8, 1.2)).passed
    assert Metric("", 0.3, "", at_most=0.4, limit=(0.4, 0.2)).passed
    assert not Metric("", None, "", at_most=0.4, limit=(None, 0.2)).passed


def test_motor_load_matches_derived_values():
    torque_nm = np.zeros((100, 1, 12))
    torque_nm[::4, 0, 3] = 40  # at its limit for a quarter of the time
    all_false = np.zeros((100, 1), bool)
    trajectories = Trajectories(
        period_s=0.02, fallen=all_false, torque_nm=torque_nm, saturated=torque_nm > 0, self_contact=all_false
    )
    metrics = endurance.measure_motor_load(ANYMAL, trajectories)
    expected = {"rms_torque": 50, "saturation": 25, "torque_jitter": 49.5, "self_collision": 0}
    assert {key: metric.value for key, metric in metrics.items()} == pytest.approx(expected, rel=0.001)


def test_trained_sk8o_outperforms_the_lqr(get_trained_run):
    scorecard = surefoot.evaluate(get_trained_run("sk8o"), episodes=40, seed=1, limits=True)
    learned = {key: metric.value for key, metric in scorecard.figures.items()}
    baselines = scorecard.as_dict()["baselines"]
    assert all(learned["whole_episode_error"] < baseline["whole_episode_error"] for baseline in baselines.values())
    assert learned["largest_push"] > baselines["LQR 50 Hz"]["largest_push"]
    assert learned["lean"] > 0.2 > 0 > baselines["LQR 50 Hz"]["lean"]
    assert learned["offset_drift"] < 0.03
    assert learned["upright_minutes"] == 0.3
    assert scorecard.figures["largest_latency"].trained == 20


def test_requirements_set_the_exit_status_and_may_be_added_after_training(
    run_cli, segway_lqr, get_trained_run, tmp_path
):
    config_path = shutil.copytree(segway_lqr.path, tmp_path / "run") / "config.toml"
    requirements = "[requirements]\nlatency_s = 0.2\nfalls_percent = 50\n"
    config_path.write_text(config_path.read_text("utf-8") + requirements, "utf-8")
    few_episodes = ["--episodes", 16, "--seed", 0, "--no-baselines"]
    status, output, _ = run_cli("eval", "run", "--json", *few_episodes)
    assert status == 3
    assert any("Maximum latency (ms)" in reason and ">= 200" in reason for reason in json.loads(output)["reasons"])
    assert run_cli("train", "--resume", "run")[0] == 0
    all_episodes = ["--seed", 0, "--no-baselines"]  # too few episodes give no verdict
    assert run_cli("eval", get_trained_run("segway").path, "requirements.rms_torque_percent=90", *all_episodes)[0] == 0
    assert "cannot be measured" in run_cli("eval", "run", "requirements.slope_deg=5", *few_episodes)[2]
    assert "outside the tested range, which ends at 0.4" in run_cli("eval", "run", "requirements.latency_s=0.5")[2]
    assert "Only requirements" in run_cli("eval", "run", "pushes.rate_hz=1")[2]

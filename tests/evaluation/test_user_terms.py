"""Command and metric terms are traced into measurements.onnx, and then evaluated and played without their code."""

import contextlib
import json
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.spatial.transform import Rotation

import surefoot
from surefoot.errors import ConfigError
from surefoot.evaluation.controller_under_test import load_controller_under_test
from surefoot.evaluation.step_responses import simulate_step_responses
from surefoot.evaluation.trajectories import Trajectories
from surefoot.evaluation.user_metrics import measure_user_terms
from surefoot.export.measurements import MeasurementFile, MetricSpec, export_measurements
from surefoot.physics.engine import EngineSettings, LocalTerrain
from surefoot.physics.registry import build_engine
from surefoot.robots import ANYMAL, SEGWAY, SK8O
from surefoot.tasks.terms import COMMAND_TERMS, METRIC_TERMS, REWARD_TERMS
from surefoot.viewer.server import serve_viewer
from surefoot.viewer.teleoperation import TeleopSession


@contextlib.contextmanager
def register_temporarily():
    """Unregister the terms that the block registers."""
    names_before = {registry: set(registry) for registry in (COMMAND_TERMS, METRIC_TERMS, REWARD_TERMS)}
    try:
        yield
    finally:
        for registry, names in names_before.items():
            for name in set(registry) - names:
                registry.unregister(name)


def measure_lean_angle(step):
    return jnp.arcsin(step.truth.gravity[:, 0])


def measure_scaled_height(step, *, factor=1.0):
    return factor * step.truth.base_height_m


def count_contacts(step):
    return step.truth.foot_contact.sum(axis=1)


def sample_robot_state(robot, world_count):
    engine = build_engine(robot, world_count, EngineSettings())
    engine.reset(np.arange(world_count), np.random.default_rng(0))
    return engine.read_state()


@pytest.fixture(scope="module")
def lqr_run(tmp_path_factory):
    """An LQR run with one user command and two metrics, whose terms are no longer registered."""
    overrides = {
        "training.steps": 1,
        "commands.lean_angle": [-0.1, 0.3],
        "metrics.scaled_height": {"factor": 100.0},
        "metrics.base_tilt": True,
    }
    with register_temporarily():
        surefoot.command_term(name="lean_angle", unit="rad")(measure_lean_angle)
        surefoot.metric(name="scaled_height", unit="cm", label="Height <above> ground")(measure_scaled_height)
        path = surefoot.train("sk8o-lqr", overrides, out=tmp_path_factory.mktemp("user-terms")).path
    return surefoot.Run(path)


@pytest.mark.parametrize("robot", [ANYMAL, SK8O, SEGWAY], ids=lambda robot: robot.name)
def test_measurement_file_computes_each_term(robot):
    with register_temporarily():
        surefoot.command_term(name="lean_angle")(measure_lean_angle)
        surefoot.metric(name="scaled_height", unit="cm", label="Height")(measure_scaled_height)
        surefoot.metric(name="contact_count")(count_contacts)
        metrics = {"scaled_height": {"factor": 100.0}, "contact_count": {}, "mechanical_power": {}, "base_height": {}}
        file = MeasurementFile(export_measurements(robot, {"lean_angle": {}}, metrics))
    assert file.metric_specs[0] == ("scaled_height", "Height", "cm")

    foot_count, motor_count = len(robot.feet), len(robot.motors)
    state = sample_robot_state(robot, 3)._replace(
        position_m=np.array([[0, 0, 0.5], [1, 0, 0.6], [0, 2, 0.7]]),
        orientation=Rotation.from_euler("ZY", [[1, 0.1], [2, -0.2], [3, 0.3]]).as_quat(scalar_first=True),
        foot_contact=np.arange(foot_count) < np.arange(3)[:, None],
        joint_torque_nm=np.full((3, motor_count), 2.0),
        joint_velocity_rad_s=np.tile([[3.0], [-3.0], [0.5]], motor_count),
    )
    measurements = file.measure(state)
    np.testing.assert_allclose(measurements.commands["lean_angle"], [0.1, -0.2, 0.3], atol=1e-5)
    np.testing.assert_allclose(measurements.metrics["scaled_height"], [50, 60, 70], rtol=1e-5)
    np.testing.assert_array_equal(measurements.metrics["contact_count"], [0, 1, 2])
    np.testing.assert_allclose(measurements.metrics["mechanical_power"], motor_count * np.array([6, 0, 1]))

    zeros = np.zeros((3, foot_count))
    terrain = LocalTerrain(np.full(3, 0.2), np.tile([0, 0, 1], (3, 1)), zeros, zeros)
    on_terrain = file.measure(state._replace(local_terrain=terrain))
    np.testing.assert_allclose(on_terrain.metrics["base_height"], [0.3, 0.4, 0.5], rtol=1e-5)


def test_export_returns_none_without_terms():
    assert export_measurements(ANYMAL, {}, {}) is None


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (lambda step: np.asarray(step.truth.base_height_m), r"Cannot convert metrics\.invalid to ONNX"),
        (lambda step: step.truth.position_m, r"metrics\.invalid.*expected \(worlds,\)"),
        (lambda step: step.action[:, 0], r"metrics\.invalid reads step\.action"),
    ],
    ids=["numpy", "shape", "attribute"],
)
def test_export_names_an_invalid_term(function, expected_message):
    with register_temporarily():
        surefoot.metric(name="invalid")(function)
        with pytest.raises(ConfigError, match=expected_message):
            export_measurements(ANYMAL, {}, {"invalid": {}})


def test_term_never_replaces_a_built_in_metric_and_nan_becomes_none():
    values = {"falls": np.full((10, 2), 3.0), "steps": np.ones((10, 2)), "broken": np.full((10, 2), np.nan)}
    trajectories = Trajectories(period_s=0.02, fallen=np.zeros((10, 2), bool), metric_values=values)
    metrics = measure_user_terms(trajectories, [], [MetricSpec(name, name, "") for name in values], used_keys=["steps"])
    assert {key: metric.value for key, metric in metrics.items()} == {"user_falls": 3, "user_steps": 1, "broken": None}
    assert metrics["broken"].confidence_interval is None


def test_evaluation_scores_terms_without_their_code(lqr_run):
    scorecard = surefoot.evaluate(lqr_run, episodes=6, seed=0, baselines=False)
    trajectories = scorecard.trajectories
    is_upright = ~trajectories.has_fallen
    commands_rad = trajectories.get_command("lean_angle")
    assert not commands_rad[0].any()
    assert -0.1 <= commands_rad[-1].min() < commands_rad[-1].max() <= 0.3

    orientations = Rotation.from_quat(trajectories.qpos[..., 3:7], scalar_first=True)
    errors_rad = (orientations.as_euler("ZYX")[..., 1] - commands_rad)[100:, is_upright]
    expected_rad = np.abs(errors_rad.reshape(8, 25, -1).mean(axis=1)).mean()
    error = scorecard.figures["lean_angle_error"]
    assert (error.value, error.title) == (pytest.approx(expected_rad, abs=1e-5), "Lean angle error (rad)")

    height = scorecard.figures["scaled_height"]
    assert height.value == pytest.approx(100 * trajectories.qpos[:, is_upright, 2].mean(), rel=1e-5)
    assert height.title == "Height <above> ground (cm)"
    assert height.confidence_interval and not height.has_target

    tilt_rad = np.arccos(orientations.as_matrix()[..., 2, 2])[:, is_upright]
    assert scorecard.figures["base_tilt"].value == pytest.approx(tilt_rad.mean(), abs=1e-4)


def test_eval_json_has_the_terms_for_the_run_and_its_baseline(run_cli, lqr_run, monkeypatch):
    monkeypatch.setattr("surefoot.evaluation.endurance.ENDURANCE_DURATION_S", 2.0)
    monkeypatch.setattr("surefoot.evaluation.robustness._MIN_ROUND_EPISODES", 2)
    _, output, _ = run_cli("eval", lqr_run.path, "--json", "--episodes", 2, "--limits")
    result = json.loads(output)
    for key in ("lean_angle_error", "scaled_height"):
        assert result["figures"][key]["value"] > 0
        assert result["baselines"]["LQR 50 Hz"][key] > 0


def test_evaluation_rejects_a_run_without_its_measurement_file(lqr_run, tmp_path):
    path = shutil.copytree(lqr_run.path, tmp_path / "run", ignore=shutil.ignore_patterns("measurements.onnx"))
    with pytest.raises(surefoot.SurefootError, match=r"measurements\.onnx"):
        surefoot.evaluate(path, episodes=1)


def test_step_responses_include_the_user_command(lqr_run):
    response = simulate_step_responses(load_controller_under_test(lqr_run), 0)["Step in lean angle"]
    assert response.commands["lean angle (rad)"][[0, -1]] == pytest.approx([0, 0.8 * 0.3])
    np.testing.assert_allclose(response.states["lean angle (rad)"], response.states["pitch (rad)"], atol=1e-5)


def test_teleoperation_clips_a_slider_to_the_trained_range(lqr_run):
    session = TeleopSession(load_controller_under_test(lqr_run), None, 0)
    assert session.description["gauges"][-1] == {"name": "lean angle", "unit": "rad", "range": (-0.1, 0.3)}
    assert session.advance({}, {"lean_angle": 0.2})["command"][-1] == 0.2
    assert session.advance({}, {"lean_angle": 5, "unknown": 1})["command"][-1] == 0.3


def test_page_has_a_slider_for_the_command_without_keys(lqr_run, browser_page):
    with serve_viewer(lqr_run) as url:
        browser_page.set_viewport_size({"width": 640, "height": 400})
        browser_page.goto(url)
        slider = browser_page.locator("input[data-command]")
        assert [slider.get_attribute(name) for name in ("min", "max")] == ["-0.1", "0.3"]
        slider.fill("0.25")
        expect(browser_page.locator("label[for=command-lean_angle]")).to_contain_text("Lean angle, 0.25 rad")
        expect(browser_page.locator(".gauge").last).to_contain_text("of 0.25 rad", timeout=60_000)
        browser_page.goto("about:blank")

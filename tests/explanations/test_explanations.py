"""Explanations of an LQR recover its design, and those of a network agree with its controller file."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import surefoot
from surefoot.cli.explanation_output import print_explanation
from surefoot.controller.lqr_design import RECOMMENDED_WEIGHTS, build_augmented_model
from surefoot.evaluation.controller_under_test import build_preset_lqr, load_controller_under_test
from surefoot.evaluation.demo_episode import record_demo_episode
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.simulation import Rollout
from surefoot.explanations import attribution
from surefoot.explanations.controller_function import ControllerFunction
from surefoot.explanations.explanation import CONTROLLER_LABEL
from surefoot.explanations.linearisation import LinearisedLoop, Plant, build_nominal_simulation, linearise_loop
from surefoot.explanations.stability import analyse_stability, compute_delay_margin_s, compute_gains
from surefoot.explanations.time_step import extract_sample
from surefoot.robots import SK8O

LEFT_WHEEL_GAIN = np.array([-1.421, -0.6826, -0.2102, -4.697, 0.03213, 0.02322])
LQR_GAIN = np.array([LEFT_WHEEL_GAIN, LEFT_WHEEL_GAIN * [1, 1, -1, 1, 1, -1]])
LQR_STATE_NAMES = [
    *(f"segway_state.{name}" for name in ("forward_velocity", "pitch_rate", "yaw_rate", "pitch")),
    "summed error of forward_velocity",
    "summed error of yaw_rate",
]


@pytest.fixture(scope="module")
def lqr_explanation(segway_lqr):
    return surefoot.explain(segway_lqr, episodes=60, at_s=3.0)


def find_lqr_state_indices(signals):
    names = [signal.name for signal in signals]
    return [names.index(name) for name in LQR_STATE_NAMES]


def compute_lqr_eigenvalues(gain_factor=1.0):
    a, b = build_augmented_model(SK8O.segway, 0.02)
    return np.linalg.eigvals(a - gain_factor * b @ LQR_GAIN)


def test_lqr_gains_poles_and_margins_match_the_design(lqr_explanation):
    analysis = lqr_explanation.stability[CONTROLLER_LABEL]
    np.testing.assert_allclose(analysis.gains, LQR_GAIN * [-1, -1, -1, -1, 50, 50], rtol=2e-3)
    np.testing.assert_allclose(analysis.initial_gains, -LQR_GAIN[:, :4], rtol=2e-3)
    np.testing.assert_allclose(np.sort(analysis.poles), np.sort(np.log(compute_lqr_eigenvalues()) / 0.02), rtol=0.01)
    for gain_factor in analysis.gain_margin:
        assert np.abs(compute_lqr_eigenvalues(gain_factor)).max() == pytest.approx(1, abs=0.004)
    assert analysis.delay_margin_s == pytest.approx(analysis.simulated_delay_margin_s, rel=0.12)


def test_rigid_body_delay_margin_matches_the_simulated_one():
    lqr = build_preset_lqr("sk8o").build_lqr(RECOMMENDED_WEIGHTS, 0.02)
    analysis = analyse_stability(lqr)
    np.testing.assert_allclose(analysis.gains[:, :4], -LQR_GAIN[:, :4], rtol=0.01)
    assert analysis.delay_margin_s == pytest.approx(analysis.simulated_delay_margin_s, rel=0.12)
    assert compute_delay_margin_s(lqr) == analysis.delay_margin_s


def test_min_damping_ratio_is_in_the_json_and_the_summary(lqr_explanation, capsys):
    poles = np.log(compute_lqr_eigenvalues()) / 0.02
    expected = np.cos(np.angle(-poles)).min()
    actual = lqr_explanation.as_dict()["stability"][CONTROLLER_LABEL]["min_damping_ratio"]
    assert actual == pytest.approx(expected, abs=0.005)
    print_explanation(lqr_explanation)
    assert f"lowest damping ratio {actual:.2f}" in capsys.readouterr().out


@pytest.mark.parametrize("action_feedback", [0.0, 0.97, 1.02])
def test_gains_of_a_pi_controller_with_a_lag_match_the_closed_form(action_feedback):
    """u[k] = action_feedback u[k - 1] + kp x + ki ∫x, where x is the yaw rate. The memory is (u, ∫x)."""
    kp, ki, period_s = 0.8, 3.0, 0.02
    action_row = [0, 0, kp, 0, action_feedback, ki]
    jacobian = np.array([action_row, action_row, [0, 0, period_s, 0, 0, 1]])
    plant = Plant(np.eye(4), np.zeros((4, 1)), np.eye(4), np.eye(4))
    loop = LinearisedLoop(plant, [jacobian], 1, period_s, [0], integrator_mask=np.array([False, True]))
    gains, initial_gains, hold_s = compute_gains(loop)
    lag_weights = action_feedback ** np.arange(10, -1, -1)
    expected = [0, 0, kp * lag_weights.sum(), 0, 0, ki * lag_weights @ np.linspace(0, 1, 11)]
    assert hold_s == pytest.approx(0.2)
    np.testing.assert_allclose(gains, [expected])
    np.testing.assert_allclose(initial_gains, [[0, 0, kp, 0]])


def add_sk8o_state_offset(readings, forward_m_s, pitch_rate_rad_s, yaw_rate_rad_s, pitch_rad):
    """Return the readings of an SK8O that rolls without slip, offset from `readings` at rest."""
    gravity, half_track_m, wheel_radius_m = readings["gravity"], 0.145, 0.08
    rim_m_s = forward_m_s + yaw_rate_rad_s * half_track_m * np.array([-1, 1])
    return readings | {
        "gravity": Rotation.from_rotvec([0, -pitch_rad, 0]).apply(gravity.astype(float)),
        "angular_velocity": readings["angular_velocity"] + [0, pitch_rate_rad_s, 0] - yaw_rate_rad_s * gravity,
        "joint_velocity": readings["joint_velocity"] + [0, 0, *(rim_m_s / wheel_radius_m - pitch_rate_rad_s)],
    }


def test_gains_of_a_network_match_its_onnx_file_under_a_held_offset(get_trained_run):
    controller_under_test = load_controller_under_test(get_trained_run("sk8o"))
    file, command = controller_under_test.file, controller_under_test.neutral_command[None]
    gains, initial_gains, hold_s = compute_gains(linearise_loop(controller_under_test))
    rollout = Rollout(build_nominal_simulation(controller_under_test, 1), Scenario(0, command, command), 0)
    for _ in range(400):
        rollout.step()
    readings_at_rest = {name: np.asarray(value) for name, value in rollout.inputs.items()}

    def record_wheel_torques_nm(offset):
        inputs = {name: np.float32(value) for name, value in add_sk8o_state_offset(readings_at_rest, *offset).items()}
        memory, torques_nm = rollout.previous_memory, []
        for _ in range(round(hold_s / file.period_s) + 1):
            action, memory = file(inputs, memory)
            torques_nm.append(action[0, 2:])
        return np.array(torques_nm)

    magnitude = 0.002
    differences_nm = [
        record_wheel_torques_nm(offset) - record_wheel_torques_nm(-offset) for offset in magnitude * np.eye(4)
    ]
    response = np.dstack(differences_nm) / (2 * magnitude)
    held_gains = gains[:, :4].copy()
    held_gains[:, ::2] += hold_s * gains[:, 4:]
    np.testing.assert_allclose(initial_gains, response[0], rtol=0.15)
    np.testing.assert_allclose(held_gains, response[-1], rtol=0.15)
    np.testing.assert_array_equal(np.sign(gains[:, :4]), np.sign(response[-1]))


def test_lime_shapley_values_and_partial_dependence_recover_the_lqr_gain(lqr_explanation):
    function, rng = lqr_explanation.controller_function, np.random.default_rng(0)
    scalar_indices = find_lqr_state_indices(function.scalar_signals)
    local_gains = lqr_explanation.local_explanation.local_model.gains
    np.testing.assert_allclose(local_gains[scalar_indices].T, -LQR_GAIN, rtol=0.01)

    samples = rng.normal(0, 0.02, (30, sum(signal.columns.size for signal in function.signals)))
    shapley_values = attribution.compute_shapley_values(function, samples[:5], samples[5:], rng)
    states = function.get_scalar_values(samples)[:, scalar_indices]
    expected = (states[:5] - states[5:].mean(axis=0))[..., None] * -LQR_GAIN.T
    np.testing.assert_allclose(shapley_values[:, find_lqr_state_indices(function.signals)], expected, atol=2e-4)

    dependence = attribution.compute_partial_dependence(function, samples, function.get_scalar_values(samples))
    slopes = [np.polyfit(dependence.grid[:, index], dependence.mean[:, index, 0], 1)[0] for index in scalar_indices]
    np.testing.assert_allclose(slopes, -LEFT_WHEEL_GAIN, rtol=0.01)


def test_surrogate_tree_recovers_a_threshold_and_is_scored_on_test_samples(lqr_explanation):
    function, values = lqr_explanation.controller_function, lqr_explanation.explained_values
    is_test_sample = np.arange(len(values)) % 2 == 0
    tree = attribution.fit_surrogate_tree(function, values, 1.0 * (values[:, 3] > 0), is_test_sample)
    assert tree.root["signal"] == "segway_state.pitch (rad)"
    assert tree.fidelity > 0.9
    noise = np.random.default_rng(0).random(len(values))
    assert attribution.fit_surrogate_tree(function, values, noise, is_test_sample).fidelity < 0.1


def test_counterfactual_reports_a_fall_only_for_a_large_offset(lqr_explanation, run_cli, segway_lqr):
    unchanged, *changed = lqr_explanation.local_explanation.counterfactuals
    assert unchanged.fell_after_s is None
    assert any(result.fell_after_s for result in changed)
    _, output, _ = run_cli("explain", segway_lqr.path, "segway_state.pitch=1", "--at", 3, "--episodes", 20, "--json")
    assert [bool(result["fell_after_s"]) for result in json.loads(output)["moment"]["what_if"]] == [False, True]
    assert "Did you mean 'segway_state.pitch'?" in run_cli("explain", segway_lqr.path, "segway_state.pich=1")[2]
    assert "within the episode" in run_cli("explain", segway_lqr.path, "--at", 99)[2]


def test_sample_reproduces_the_action_with_history_filter_and_interpolation(tmp_path):
    overrides = {"training.steps": 1, "training.worlds": 8, "controller.history": 2, "controller.filter_hz": 20}
    run = surefoot.train("anymal", overrides | {"controller.interpolate": True}, out=tmp_path)
    controller_under_test = load_controller_under_test(run)
    function = ControllerFunction(controller_under_test)
    trace = record_demo_episode(controller_under_test, run.config, 0).trace
    action = function.compute_actions(extract_sample(function, trace.inputs, trace.memory, 300)[None])
    np.testing.assert_allclose(action[0], trace.action[301], atol=1e-5)


def test_command_offset_bypasses_the_rate_limit(tiny_anymal_run):
    controller_under_test = load_controller_under_test(tiny_anymal_run)
    function, file = ControllerFunction(controller_under_test), controller_under_test.file
    upright_inputs = {name: np.zeros((1, len(elements)), np.float32) for name, elements in file.inputs.items()}
    upright_inputs["gravity"][:, 2] = -1

    def create_steady_sample(forward_m_s):
        inputs, memory = upright_inputs | {"command": np.float32([[forward_m_s, 0, 0]])}, file.create_initial_memory()
        for _ in range(40):
            _, memory = file(inputs, memory)
        return np.hstack([function.concatenate_inputs(inputs), memory])

    slow_sample, fast_sample = create_steady_sample(0.3), create_steady_sample(0.8)
    is_forward_command = np.array([[signal.name == "command.forward_velocity" for signal in function.scalar_signals]])
    actual = function.compute_actions(function.add_offsets(slow_sample, 0.5 * is_forward_command))
    slow_action, fast_action = function.compute_actions(slow_sample), function.compute_actions(fast_sample)
    assert np.abs(actual - fast_action).max() < 0.1 * np.abs(slow_action - fast_action).max()


def test_explanation_page_renders_charts_and_gains(lqr_explanation, browser_page, tmp_path):
    browser_page.goto(surefoot.save_explanation(lqr_explanation, tmp_path / "why.html").as_uri())
    browser_page.wait_for_selector(".scatterlayer .point")
    assert "4.7, 4.7" in browser_page.inner_text("#stability")


def test_explanation_page_shows_every_pole_and_the_min_damping_ratio(lqr_explanation, browser_page, tmp_path):
    poles = np.array([-2, -3 + 4j, -3 - 4j, -12 + 125j, -12 - 125j, -300])
    analysis = replace(lqr_explanation.stability[CONTROLLER_LABEL], poles=poles)
    explanation = replace(lqr_explanation, stability={CONTROLLER_LABEL: analysis})
    browser_page.goto(surefoot.save_explanation(explanation, tmp_path / "why.html").as_uri())
    chart = browser_page.locator("#stability .chart").first
    chart.scroll_into_view_if_needed()
    chart.locator(".scatterlayer .point").first.wait_for()
    real_range, imaginary_range = chart.locator(".js-plotly-plot").evaluate(
        "plot => [plot.layout.xaxis.range, plot.layout.yaxis.range]"
    )
    assert chart.locator(".scatterlayer .trace").first.locator(".point").count() == len(poles)
    assert real_range[0] < -300 and real_range[1] >= 0
    assert imaginary_range[0] < -125 and imaginary_range[1] > 125
    assert "0.10, at 126 rad/s" in browser_page.inner_text("#stability")

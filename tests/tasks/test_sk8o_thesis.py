"""The SK8O thesis's rewards, success rule, observation modes, hip modes and initial states."""

import numpy as np
import pytest

import surefoot
from surefoot.config.loader import overlay_config
from surefoot.evaluation.reproductions.sk8o_thesis import compute_step_score, get_evaluation_weights
from surefoot.robots import SEGWAY, SK8O
from surefoot.robots.sk8o import forward_kinematics
from surefoot.sensors.proprioception import compute_segway_state
from surefoot.tasks.commands.built_in import measure_command_values
from surefoot.tasks.reproductions.sk8o_thesis import THESIS_COSTS, BalanceMetrics
from surefoot.training.builders import build_controller, build_environment

from helpers import NOMINAL_RANDOMISATION, TINY_OVERRIDES, build_nominal_engine

DETERMINISTIC_OVERRIDES = {
    **{f"noise.{name}": 0 for name, _ in surefoot.load_config("sk8o").noise},
    **{f"randomisation.{name}": value for name, value in NOMINAL_RANDOMISATION.items()},
    "noise.quantisation": False,
    "pushes.rate_hz": 0,
}


def start_environment(preset, world_count=4, overrides=None):
    """Return a reset environment, its first timestep and its random generator."""
    config = overlay_config(surefoot.load_config(preset), overrides or {})
    environment, rng = build_environment(config, world_count), np.random.default_rng(0)
    return environment, environment.reset(rng, staggered=False), rng


def test_costs_match_reference_values():
    environment, _, _ = start_environment("segway:thesis", 1)
    environment.engine.get_snapshot()["rows"][0, :4] = 0.8, 0, -0.6, 0.1
    command, action = np.float32([[0.5, -1]]), np.float32([[0.5, -0.5]])
    metrics = BalanceMetrics.from_robot_state(SEGWAY, environment.engine.read_state(), command, action)
    training_weights = {
        name: weight for name, weight in environment.task.reward_weights.items() if name in THESIS_COSTS
    }
    evaluation_weights = get_evaluation_weights(SEGWAY, tracking=True)
    assert compute_step_score(metrics, training_weights).item() == pytest.approx(-0.131144, abs=1e-6)
    assert compute_step_score(metrics, evaluation_weights).item() == pytest.approx(-2.8125, abs=1e-5)


def test_success_and_fall_terminate_with_their_rewards():
    """Even worlds apply no torque and fall, and odd worlds follow the teacher and succeed."""
    environment, timestep, rng = start_environment("segway:thesis", 32, {"teacher.prefill_steps": 1})
    follows_teacher = np.float32(np.arange(32)[:, None] % 2)
    terminal_rewards = {}
    for _ in range(100):
        timestep = environment.step(follows_teacher * timestep.teacher_action, rng)
        for world_index in np.flatnonzero(timestep.terminated):
            terminal_rewards.setdefault(world_index, timestep.reward[world_index].item())
    assert all(-103 < terminal_rewards[world_index] < -100 for world_index in range(0, 32, 2))
    assert sum(99 < terminal_rewards.get(world_index, 0) < 100 for world_index in range(1, 32, 2)) >= 13


@pytest.mark.parametrize(("mode", "expected_size"), [("segway", 6), ("segway+", 11), ("sensors", 21), ("all", 26)])
def test_observation_sizes_match_table_5_2(mode, expected_size):
    overrides = {"controller.observation": mode, "controller.history": 1, "controller.hips": "pd"}
    _, timestep, _ = start_environment("sk8o-torque:thesis", 4, overrides)
    assert timestep.observation.shape == (4, expected_size)


@pytest.mark.parametrize("has_actions", [False, True])
def test_history_is_newest_first_and_initially_repeats_the_first_frame(has_actions):
    overrides = {"controller.history": 3, "controller.history_actions": has_actions}
    environment, first_timestep, rng = start_environment("segway", 4, overrides)
    second_timestep = environment.step(np.full((4, 2), 0.25, np.float32), rng)
    first_frames, second_frames = (
        np.asarray(timestep.observation[:, :-2]).reshape(4, 3, 6 if has_actions else 4)
        for timestep in (first_timestep, second_timestep)
    )
    np.testing.assert_array_equal(first_frames, first_frames[:, [0, 0, 0]])
    np.testing.assert_array_equal(second_frames[:, 1:], first_frames[:, :2])
    assert (second_frames[:, 0, :4] != first_frames[:, 0, :4]).all()
    assert (second_frames[:, 0, 4:] == 0.25).all()


def test_segway_state_is_zero_in_balanced_poses():
    for pose in SK8O.initial_poses[::11]:
        robot_state = build_nominal_engine(SK8O, pose=pose).read_state()
        np.testing.assert_allclose(compute_segway_state(SK8O, robot_state), 0, atol=2e-3)


def test_segway_state_from_sensors_matches_the_true_state():
    overrides = DETERMINISTIC_OVERRIDES | {"controller.history_actions": False, "physics.timestep_s": 0.002}
    environment, _, rng = start_environment("sk8o-lqr", 16, overrides)
    errors = []
    for _ in range(100):
        timestep = environment.step(np.zeros((16, 2), np.float32), rng)
        errors.append(timestep.observation[:, :4] - compute_segway_state(SK8O, environment.engine.read_state()))
    assert (np.abs(errors[20:]).mean(axis=(0, 1)) < [0.02, 1e-5, 1e-5, 1e-5]).all()


@pytest.mark.parametrize(
    ("hip_mode", "output_count", "expected_height_m"),
    [("locked", 2, 0.2616), ("pd", 2, 0.2), ("position", 4, 0.2), ("torque", 4, 0.2)],
)
def test_teacher_tracks_height_unless_hips_are_locked(hip_mode, output_count, expected_height_m):
    overrides = {
        "commands.still_share": 1,
        "commands.slow_share": 0,
        "commands.wide_share": 0,
        "commands.mean_hold_s": 0,
        "commands.height": [0.2, 0.2],
        "start.tilt_rad": 0,
        "start.leg_length_m": [0.26, 0.26],
        "controller.hips": hip_mode,
        "teacher.cloning_steps": 1,
    }
    environment, timestep, rng = start_environment("sk8o", 4, DETERMINISTIC_OVERRIDES | overrides)
    for _ in range(250):
        timestep = environment.step(timestep.teacher_action, rng)
        assert not timestep.terminated.any()
    assert timestep.teacher_action.shape == (4, output_count)
    height_m = measure_command_values(SK8O, environment.engine.read_state())[:, 2]
    np.testing.assert_allclose(height_m, expected_height_m, atol=0.003)


@pytest.mark.parametrize(("key", "bounds"), [("hip_rad", [0.5, 0.6]), ("leg_length_m", [0.3, 0.33])])
def test_initial_legs_span_the_configured_range(key, bounds):
    environment, _, _ = start_environment("sk8o", 300, {f"start.{key}": bounds})
    hip_rad = environment.engine.read_state().joint_position_rad[:, 0]
    samples = hip_rad if key == "hip_rad" else forward_kinematics(hip_rad).length_m
    np.testing.assert_allclose([samples.min(), samples.max()], bounds, atol=2e-3)


def test_segway_controller_drives_the_rigid_body(get_trained_run):
    run = get_trained_run("segway")
    rigid_body_file = surefoot.ControllerFile(surefoot.export_controller(run, robot="sk8o"))
    assert tuple(rigid_body_file.joints) == SK8O.joints
    assert "segway_state" not in rigid_body_file.inputs
    assert surefoot.ControllerFile(run.controller_path).inputs.keys() == {"segway_state", "command"}
    assert surefoot.evaluate(run, robot="sk8o", episodes=40, seed=0, baselines=False).figures["falls"].value <= 15


def test_hips_to_pd_replaces_only_the_hip_actions(tmp_path):
    run = surefoot.train("sk8o-torque", TINY_OVERRIDES, out=tmp_path)
    torque_file = surefoot.ControllerFile(run.controller_path)
    pd_file = surefoot.ControllerFile(surefoot.export_controller(run, hips_to_pd=True))
    assert [file.metadata["motors"][0]["mode"] for file in (torque_file, pd_file)] == ["torque", "position"]
    inputs = {
        "gravity": [[0, 0, -1]] * 2,
        "angular_velocity": [[0, 0, 0], [1, 2, 1]],
        "joint_position": [[0.7645] * 2] * 2,
        "joint_velocity": np.zeros((2, 4)),
        "command": [[0, 0, 0.2616]] * 2,
    }
    torque_action, pd_action = (file(inputs, file.create_initial_memory(2))[0] for file in (torque_file, pd_file))
    np.testing.assert_allclose(pd_action[:, 2:], torque_action[:, 2:], atol=1e-6)
    np.testing.assert_allclose(pd_action[:, :2], 0.7645 + 2.3 / 150, atol=1e-3)
    assert build_controller(run.config, hips_to_pd=True).robot.motors[0].kp == 150

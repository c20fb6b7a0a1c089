"""An imported Upkie in the manufacturer's simulator, which shares no model or code with Surefoot's."""

import subprocess
import sys

import gymnasium
import numpy as np
import pybullet
import pytest
import upkie

import surefoot

from robot_fixtures import PUBLISHED_ROBOTS, find_package_file

EPISODE_COUNT, EPISODE_S, COMMAND_HOLD_S = 20, 10.0, 2.5
SERVO_KP, SERVO_KD, MAX_GAIN_SCALE = 20.0, 1.0, 5.0  # the defaults of upkie's PyBullet backend
MIN_BASE_HEIGHT_M, MAX_TILT_RAD = 0.4, 0.7


def create_environment(frequency_hz):
    if "Upkie-PyBullet-Servos" not in gymnasium.registry:
        upkie.envs.register()
    options = {"frequency": frequency_hz, "gui": False, "regulate_frequency": False, "disable_env_checker": True}
    return gymnasium.make("Upkie-PyBullet-Servos", **options)


def read_signals(controller, spine_observation):
    base, servos = spine_observation["base_orientation"], spine_observation["servo"]
    return {
        "angular_velocity": [base["angular_velocity"]],
        "gravity": [-np.array(base["rotation_base_to_world"])[2]],
        "joint_position": [[servos[joint]["position"] for joint in controller.inputs["joint_position"]]],
        "joint_velocity": [[servos[joint]["velocity"] for joint in controller.inputs["joint_velocity"]]],
    }


def build_servo_action(motor, target):
    action = {"velocity": 0.0, "maximum_torque": motor["limit"]}
    if motor["mode"] == "position":
        return action | {"position": target, "kp_scale": motor["kp"] / SERVO_KP, "kd_scale": motor["kd"] / SERVO_KD}
    return action | {"position": np.nan, "kp_scale": 0.0, "kd_scale": 0.0, "feedforward_torque": target}


def run_episode(environment, controller, commands, seed):
    """Return whether the robot fell, and its forward velocity and yaw rate at the end of each command."""
    _, info = environment.reset(seed=seed)
    memory, velocities, robot_id = controller.create_initial_memory(), [], environment.unwrapped.backend.robot_id
    for command in commands:
        for _ in range(round(COMMAND_HOLD_S / controller.period_s)):
            signals = read_signals(controller, info["spine_observation"])
            (targets,), memory = controller(signals | {"command": [command]}, memory)
            motors = zip(controller.metadata["motors"], targets, strict=True)
            *_, info = environment.step({motor["joint"]: build_servo_action(motor, target) for motor, target in motors})
            base = info["spine_observation"]["base_orientation"]
            rotation = np.array(base["rotation_base_to_world"])
            height_m = pybullet.getBasePositionAndOrientation(robot_id)[0][2]
            if rotation[2, 2] < np.cos(MAX_TILT_RAD) or height_m < MIN_BASE_HEIGHT_M:
                return True, velocities
        velocities.append((rotation[:, 0] @ base["linear_velocity"], rotation[2] @ base["angular_velocity"]))
    return False, velocities


def run_episodes(controller, command_ranges):
    """Return the number of falls, and the errors of forward velocity and yaw rate at the end of each command."""
    environment, rng = create_environment(1 / controller.period_s), np.random.default_rng(0)
    lower, upper = np.transpose([command_ranges[name] for name in controller.inputs["command"]])
    fall_count, errors = 0, []
    for seed in range(EPISODE_COUNT):
        commands = rng.uniform(lower, upper, (round(EPISODE_S / COMMAND_HOLD_S), len(lower)))
        commands[0, :2] = 0  # the environment drops the robot with straight legs
        has_fallen, velocities = run_episode(environment, controller, commands, seed)
        fall_count += has_fallen
        errors += [np.abs(velocity - command[:2]) for velocity, command in zip(velocities, commands, strict=False)]
    environment.close()
    return fall_count, np.array(errors)


@pytest.mark.extended
def test_imported_upkie_passes_and_never_falls_in_the_upkie_simulator(tmp_path):
    imported = surefoot.import_robot(find_package_file(*PUBLISHED_ROBOTS["upkie"]), tmp_path / "robot.toml")
    for motor in imported.config.robot_spec.motors:  # the environment would clamp higher gains
        assert motor.kp <= MAX_GAIN_SCALE * SERVO_KP and motor.kd <= MAX_GAIN_SCALE * SERVO_KD
    run = surefoot.train(imported.path, out=tmp_path / "run")
    assert surefoot.evaluate(run, baselines=False).verdict == "pass"

    fall_count, errors = run_episodes(run.load_controller(), run.config.commands.ranges)
    assert fall_count == 0
    velocity_error_m_s, yaw_rate_error_rad_s = errors.mean(axis=0)
    assert velocity_error_m_s < 0.1 and yaw_rate_error_rad_s < 0.2


def test_upkie_simulator_opens_no_socket_and_starts_no_process():
    script = """
import sys
import gymnasium
events = []
prefixes = ("socket.", "subprocess.", "os.system", "os.exec", "os.posix_spawn")
sys.addaudithook(lambda event, _: events.append(event) if event.startswith(prefixes) else None)
import upkie
upkie.envs.register()
environment = gymnasium.make("Upkie-PyBullet-Servos", gui=False, regulate_frequency=False, disable_env_checker=True)
environment.reset()
environment.step(environment.unwrapped.get_neutral_action())
assert not events, events
assert "robot_descriptions" not in sys.modules  # it clones descriptions from their repositories
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)

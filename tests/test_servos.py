"""The model of hobby servos, from the importer to the engines, the controller and both runtimes."""

import numpy as np
import pytest

import surefoot
from surefoot.evaluation.controller_under_test import build_untrained_controller
from surefoot.evaluation.scenarios import Scenario
from surefoot.physics.engine import ControlInput, EngineSettings
from surefoot.physics.registry import build_engine
from surefoot.physics.settings import PhysicsSettings
from surefoot.runtime.csv_log import read_csv_log
from surefoot.runtime.motors import MotorGroup
from surefoot.simulator.simulated_robot import SimulatedRobot
from surefoot.training.builders import build_controller

from lockstep import NOISE_FREE_ENCODERS, Testbed, export_untrained
from robot_fixtures import build_quadruped_urdf, build_segway_urdf

LIMIT_NM, SPEED_RAD_S, DELAY_S, BACKLASH_RAD = 20, 8, 0.03, 0.035


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("servos") / "robot.urdf"
    path.write_text(build_quadruped_urdf())
    return surefoot.import_robot(path, path.with_suffix(".toml"), motors="servo").config


@pytest.fixture(scope="module")
def untrained(config):
    return export_untrained(config)


def test_import_replaces_a_speed_that_no_servo_has(config):
    assert (config.motors.type, config.motors.delay_s) == ("servo", DELAY_S)
    for motor in config.robot_spec.motors:
        assert (motor.no_load_speed_rad_s, motor.backlash_rad) == (SPEED_RAD_S, BACKLASH_RAD)
        assert motor.stall_torque_nm == motor.limit_nm == LIMIT_NM


@pytest.mark.parametrize(
    ("urdf", "motor_type", "message"),
    [(build_segway_urdf(), "servo", "has wheels"), (build_quadruped_urdf(), "servos", "--motors.*servo")],
    ids=["wheels", "unknown type"],
)
def test_import_rejects_an_invalid_motor_type(urdf, motor_type, message, tmp_path):
    (tmp_path / "robot.urdf").write_text(urdf)
    with pytest.raises(surefoot.SurefootError, match=message):
        surefoot.import_robot(tmp_path / "robot.urdf", tmp_path / "robot.toml", motors=motor_type)
    assert not (tmp_path / "robot.toml").exists()


@pytest.mark.parametrize("engine_name", ["jax", "mujoco", "bullet"])
def test_loaded_joint_deflects_by_its_compliance_plus_half_of_the_backlash(engine_name, config):
    robot, rng = config.robot_spec, np.random.default_rng(0)
    engine = build_engine(robot, 1, EngineSettings(PhysicsSettings(timestep_s=0.002)), engine_name)
    engine.reset(np.arange(1), rng)
    for _ in range(100):
        engine.step(ControlInput(np.tile(robot.stance_rad, (1, 10, 1)), np.zeros((1, 2))), rng)
    state = engine.read_state()
    torque_nm, error_rad = state.joint_torque_nm[0], robot.stance_rad - state.joint_position_rad[0]
    is_loaded = np.abs(torque_nm) > 1
    expected_rad = torque_nm / robot.motors[0].kp + np.sign(torque_nm) * BACKLASH_RAD / 2
    assert is_loaded.sum() >= 4
    np.testing.assert_allclose(error_rad[is_loaded], expected_rad[is_loaded], atol=0.002)


def test_simulated_servo_responds_after_its_delay_below_its_speed_and_ignores_gains(config, untrained):
    robot = SimulatedRobot(config.robot_spec, noise=NOISE_FREE_ENCODERS)
    motors = MotorGroup(untrained.file.metadata, robot.joints, valid_s=10)
    robot.start_operator_action("stand")
    robot.write(motors.create_hold_command(motors.stance_rad))
    robot.sleep(2)
    assert "joint_velocity" not in robot.read()
    step_rad = np.eye(len(robot.joints))[2]
    command = motors.create_hold_command(motors.stance_rad - step_rad)
    robot.write(command._replace(kp=1e-3 * command.kp))
    speeds_rad_s = []
    for _ in range(100):
        robot.sleep(0.005)
        speeds_rad_s.append(-robot.true_state.joint_velocity_rad_s[0] @ step_rad)
    assert 0.005 * np.argmax(np.array(speeds_rad_s) > 0.2) == pytest.approx(DELAY_S)
    assert 0.85 * SPEED_RAD_S < max(speeds_rad_s) < SPEED_RAD_S


def test_evaluation_adds_the_delay_to_the_latency(config):
    controller, latencies_s = build_untrained_controller(config), []
    commands = np.zeros((50, 3), np.float32)
    controller.build_simulation(50, controller.command_ranges).run(
        Scenario(0, commands, commands, duration_s=0.02),
        0,
        lambda rollout: latencies_s.append(rollout._hardware_state.latency_s),
    )
    assert (np.min(latencies_s), np.max(latencies_s)) == pytest.approx((DELAY_S, DELAY_S + 0.02), abs=0.002)


def test_controller_observes_the_velocity_that_an_encoder_would_measure(config):
    controller = build_controller(config)
    reference = build_controller(surefoot.load_config(config, {"motors.type": "pd"}))
    assert "joint_velocity" not in controller.inputs
    velocity_rad_s, command = np.linspace(-1, 1, 12, dtype=np.float32)[None], np.zeros((1, 3), np.float32)
    memory, reference_memory = controller.create_initial_memory(1), reference.create_initial_memory(1)
    for step in range(3):
        signals = {
            "gravity": np.float32([[0, 0, -1]]),
            "angular_velocity": np.zeros((1, 3), np.float32),
            "joint_position": np.float32([config.robot_spec.stance_rad]) + 0.02 * step * velocity_rad_s,
        }
        observation, memory = controller.compute_observation(memory, signals, command)
        signals["joint_velocity"] = min(step, 1) * velocity_rad_s
        expected, reference_memory = reference.compute_observation(reference_memory, signals, command)
        np.testing.assert_allclose(observation, expected, atol=1e-4)


def test_python_and_c_runtimes_walk_without_velocity_readings_and_detect_frozen_positions(untrained):
    testbed = Testbed(untrained)
    for torque_share in (0.5, 1.0):
        with testbed.start(torque_share=torque_share) as lockstep:
            lockstep.command = {"forward_velocity": 0.2}
            lockstep.run(4)
            assert (lockstep.runtime.state, lockstep.runtime.fault) == ("running", None)
            frozen = {"joint_position": lockstep.readings["joint_position"]}
            lockstep.corrupt_readings = lambda readings, frozen=frozen: readings | frozen
            assert lockstep.run(1, until_state="damping") < 0.5
            assert lockstep.runtime.fault == "sensor frozen"


def test_damping_turns_the_servos_off_with_the_stance_as_their_position(untrained):
    motors = MotorGroup(untrained.file.metadata, untrained.file.joints, valid_s=0.1)
    for command in (motors.off_command, motors.damping_command):
        assert not command.kp.any()
        np.testing.assert_allclose(command.position_rad, untrained.robot.stance_rad, atol=0.1)


def test_csv_log_needs_no_velocity_columns(untrained, tmp_path):
    joints, time_s = untrained.file.joints, 0.02 * np.arange(100)
    columns = {"time": time_s, "gravity.z": -np.ones(100)}
    columns |= dict.fromkeys(["gravity.x", "gravity.y", *(f"angular_velocity.{axis}" for axis in "xyz")], 0 * time_s)
    columns |= {f"{name}.{joint}": 0.3 * time_s for name in ("joint_position", "action") for joint in joints}
    np.savetxt(
        tmp_path / "log.csv", np.transpose(list(columns.values())), delimiter=",", header=",".join(columns), comments=""
    )
    log = read_csv_log(tmp_path / "log.csv", untrained.file.metadata)
    np.testing.assert_allclose(log.get_columns("joint_velocity", joints)[1:], 0.3, rtol=1e-3)

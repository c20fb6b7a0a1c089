"""Tests of the guards of the Python runtime and of the exported C, run in lockstep on each type of robot."""

import functools
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import surefoot
from surefoot.evaluation.controller_under_test import build_untrained_controller
from surefoot.export.fallback import export_fallback
from surefoot.robots import SK8O
from surefoot.runtime import ControllerFile, Runtime

from c_controller import CompiledController, compile_sketch
from fault_cases import (
    BALANCING,
    FAULT_CASES,
    POSITION,
    QUADRUPED,
    ROBOT_TYPES,
    TURNING,
    VELOCITY,
    WHEELED_BIPED,
    WHEELED_PENDULUM,
    replace_readings,
)
from helpers import FaultInjectingHardware
from lockstep import Testbed, export_untrained

TESTS_DIRECTORY = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def get_testbed(tmp_path_factory):
    """Return a function from a robot type to its `Testbed`.

    Together, the controllers read every signal, have two different periods, and have names that need escaping.
    """

    @functools.cache
    def build_testbed(robot_type):
        if robot_type == QUADRUPED:
            sensor_overrides = ["controller.heading_gain=1.0", "controller.base_velocity=true"]
            vision_overrides = ["vision.layout=both", "vision.rows=3", "vision.columns=3"]
            config = surefoot.load_config("anymal", [*sensor_overrides, *vision_overrides])
        elif robot_type == WHEELED_BIPED:
            config = surefoot.load_config("sk8o", ["controller.observation=all", "controller.residual=true"])
        else:
            imported = surefoot.import_robot(
                TESTS_DIRECTORY / "inputs/odd-names.urdf", tmp_path_factory.mktemp("odd") / "a.toml"
            )
            overrides = ["training.learner=lqr", "controller.period_s=0.01", "commands.forward_velocity=[0.3,1]"]
            config = surefoot.load_config(imported.path, overrides)
        return Testbed(export_untrained(config, trained_to_stand=True))

    return build_testbed


@pytest.fixture(scope="module")
def fallback_file():
    return ControllerFile(export_fallback(build_untrained_controller(surefoot.load_config("sk8o"))))


def get_speed_m_s(lockstep):
    return np.linalg.norm(lockstep.robot.true_state.world_velocity_m_s[0, :2])


@pytest.mark.parametrize(
    ("robot_type", "case", "delay_s"),
    [
        # The delay varies the fault's timing relative to the sensor monitor's periodic checks.
        pytest.param(robot_type, case, 0.02 * (index % 5), id=f"{robot_type}: {case.name}")
        for robot_type in ROBOT_TYPES
        for index, case in enumerate(FAULT_CASES)
        if robot_type in case.robot_types
    ],
)
def test_fault_reaches_safe_state_in_python_and_c(get_testbed, robot_type, case, delay_s):
    expected_state = "fallback" if case.allows_fallback and robot_type in BALANCING else "damping"
    with get_testbed(robot_type).start_driving(case.has_encoder_noise, case.command) as lockstep:
        lockstep.run(delay_s)
        case.inject(lockstep)
        elapsed_s = lockstep.run(case.timeout_s + 0.5, until_state=expected_state)
        assert lockstep.runtime.fault in case.faults
        assert elapsed_s <= case.timeout_s + 1e-9
        if case.command != TURNING:
            assert get_speed_m_s(lockstep) < 1
        lockstep.run(0.06)
        assert lockstep.runtime.state == expected_state
        if expected_state == "damping":
            motor_command = lockstep.hardware.written_commands[-1]
            assert not np.any([motor_command.kp, motor_command.torque_nm, motor_command.velocity_rad_s])
            assert motor_command.kd.all()


@pytest.mark.parametrize("robot_type", BALANCING)
def test_fallback_balances_stationary_robot_after_its_timeout_and_arm_resumes(get_testbed, robot_type):
    with get_testbed(robot_type).start_driving() as lockstep:
        lockstep.stop()
        lockstep.run(5.5)
        assert (lockstep.runtime.state, lockstep.runtime.fault) == ("fallback", "stop")
        assert get_speed_m_s(lockstep) < 0.1
        lockstep.arm()
        lockstep.command = {"forward_velocity": 0.5}
        lockstep.run(2.5)
        assert lockstep.runtime.state == "running"
        assert get_speed_m_s(lockstep) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("command", [(1, 0, 0.32), (1, -1.4, 0.32), (1, 2, 0.16), (-1, 2, 0.24)])
def test_fallback_takes_over_at_top_speed_and_in_a_turn(get_trained_run, fallback_file, command):
    hardware = FaultInjectingHardware(SK8O)
    with Runtime(
        get_trained_run("sk8o").controller_path, hardware, fallback=fallback_file, log=None, **hardware.timing
    ) as runtime:
        runtime.run(5, dict(zip(SK8O.command_names, command, strict=True)).copy)
        runtime.stop()
        runtime.run(4)
        assert (runtime.state, runtime.fault) == ("fallback", "stop")
        assert np.abs(hardware.robot.true_state.world_velocity_m_s).max() < 0.1


def test_arm_after_sensor_fault_resets_the_sensor_monitor(get_testbed):
    with get_testbed(QUADRUPED).start_driving() as lockstep:
        FAULT_CASES[0].inject(lockstep)
        assert lockstep.run(0.5, until_state="damping") <= 0.3
        lockstep.corrupt_readings = lambda readings: readings
        lockstep.run(0.3)
        lockstep.arm()
        assert lockstep.run(2.1, until_state="running") == pytest.approx(2)


def test_constant_encoders_are_not_a_fault_until_quadruped_walks(get_testbed):
    with get_testbed(QUADRUPED).start(has_encoder_noise=False) as lockstep:
        lockstep.run(3.5)
        constant_encoders = {POSITION: lockstep.readings[POSITION], VELOCITY: np.zeros(12)}
        lockstep.robot.playback = itertools.cycle(lockstep.reading_history[-50:])
        lockstep.corrupt_readings = lambda readings: (
            readings | constant_encoders | {"time": lockstep.robot.get_time_s()}
        )
        lockstep.run(120)
        assert lockstep.runtime.state == "running"
        lockstep.command = {"forward_velocity": 0.3}
        assert lockstep.run(1, until_state="damping") < 0.6
        assert lockstep.runtime.fault == "sensor frozen"


@pytest.mark.parametrize("gear", [1, 9])
def test_wrapped_wheel_angles_are_not_a_fault(get_testbed, gear):
    with get_testbed(WHEELED_PENDULUM).start_driving() as lockstep:
        replace_readings(POSITION, lambda angle_rad, _: angle_rad % (2 * np.pi / gear))(lockstep)
        for forward_velocity in (1.0, 0.0):
            lockstep.command = {"forward_velocity": forward_velocity}
            lockstep.run(2)
        assert lockstep.runtime.state == "running"


@pytest.mark.parametrize("robot_type", ROBOT_TYPES)
@pytest.mark.parametrize("torque_share", [1.0, 0.3])
def test_robot_arms_with_constant_encoders(get_testbed, robot_type, torque_share):
    testbed = get_testbed(robot_type)
    with testbed.start(torque_share=torque_share) as lockstep:
        stance_rad = np.array(testbed.robot_spec.stance_rad)
        constant_encoders = {POSITION: stance_rad, VELOCITY: 0 * stance_rad}
        lockstep.robot.playback = itertools.cycle([lockstep.robot.read() for _ in range(50)])
        lockstep.corrupt_readings = lambda readings: (
            readings | constant_encoders | {"time": lockstep.robot.get_time_s()}
        )
        assert lockstep.run(2.1, until_state="running") == pytest.approx(2)


def test_readings_slower_than_ticks_do_not_delay_detection(get_testbed):
    """The wheeled pendulum ticks at 100 Hz. Here its readings come at 50 Hz."""
    with get_testbed(WHEELED_PENDULUM).start() as lockstep:
        first_readings = lockstep.robot.read() | {"angular_velocity": np.array([0, 0, 30.0])}
        lockstep.robot.playback = (first_readings | {"time": 0.02 * (tick // 2)} for tick in itertools.count())
        assert lockstep.run(1, until_state="damping") <= 0.3
        assert lockstep.runtime.fault == "sensor out of range"


@pytest.mark.parametrize("torque_share", [1.0, 0.99, 0.3, 0.0])
def test_large_position_error_requests_exactly_the_torque_limit(get_testbed, torque_share):
    """`Lockstep` checks the limit at every tick of every test. Here 80 N m/rad × 0.9 rad would be 72 N m."""
    with get_testbed(QUADRUPED).start(torque_share=torque_share) as lockstep:
        first_readings = lockstep.robot.read()
        lockstep.robot.playback = itertools.repeat(first_readings)
        lockstep.corrupt_readings = lambda readings: (
            readings | {"time": lockstep.robot.get_time_s(), VELOCITY: np.zeros(12)}
        )
        lockstep.tick()
        lockstep.robot.playback = itertools.repeat(
            first_readings | {POSITION: first_readings[POSITION] - 0.9 * np.eye(12)[1]}
        )
        lockstep.tick()
        motor_command = lockstep.hardware.written_commands[-1]
        requested_nm = motor_command.kp * (motor_command.position_rad - lockstep.readings[POSITION])
        assert requested_nm[1] == pytest.approx(40 * torque_share, abs=1e-3)


def test_torque_share_limits_wheels_and_fallback(get_testbed):
    with get_testbed(WHEELED_PENDULUM).start(torque_share=0.1) as lockstep:
        lockstep.run(2.1)
        lockstep.stop()
        lockstep.corrupt_readings = lambda readings: readings | {"gravity": np.array([0.6, 0, -0.8])}
        lockstep.run(0.04)
        assert lockstep.runtime.state == "fallback"
        np.testing.assert_allclose(np.abs(lockstep.hardware.written_commands[-1].torque_nm), 0.1 * 1.5)


@pytest.mark.parametrize("torque_share", [30, -0.1, np.nan])
def test_invalid_torque_share_turns_c_motors_off(get_testbed, torque_share):
    testbed = get_testbed(QUADRUPED)
    with testbed.start() as lockstep:
        assert not testbed.compiled.set_torque_share(torque_share)
        state, _, motors = testbed.compiled.step(lockstep.hardware.read(), 0)
        assert state == "arming"
        assert not motors.any()


@pytest.mark.parametrize("command", [{"forward_velocity": 0.0}, {"forward_velocity": -1.0}, None])
def test_controller_trained_to_stand_stands_though_its_range_excludes_zero(get_testbed, command):
    testbed = get_testbed(WHEELED_PENDULUM)
    assert testbed.file.metadata["ranges"]["command"]["forward_velocity"] == [0.3, 1]
    with testbed.start() as lockstep:
        lockstep.command = command
        lockstep.run(4)
        assert lockstep.runtime.state == "running"
        assert get_speed_m_s(lockstep) < 0.1


def test_c_for_segway_model_switches_to_fallback_and_detects_frozen_state(segway_lqr):
    """The Python runtime does not run such a file. The readings are noise until tick 150, and then frozen."""
    compiled, states = CompiledController(segway_lqr), np.random.default_rng(0).normal(0, 0.01, (150, 4))
    compiled.call_function("arm")
    results = []
    for tick in range(165):
        if tick == 120:
            compiled.call_function("stop")
        results.append(compiled.step({"time": 0.02 * tick, "segway_state": states[min(tick, 149)]}, 0.02 * tick)[:2])
    assert [results[tick] for tick in (119, 149, 164)] == [
        ("running", None),
        ("fallback", "stop"),
        ("damping", "sensor frozen"),
    ]


@pytest.fixture(scope="module")
def run_sketch(get_testbed, tmp_path_factory):
    """Compile the Teensy sketch for the host, and return a function that runs it."""
    executable = compile_sketch(get_testbed(WHEELED_PENDULUM).compiled.sources, tmp_path_factory.mktemp("sketch"))

    def run_phases(*phases):
        """Return the sequence of distinct states during each phase.

        A phase is a list of (switch closed, button pressed, upright), with one entry for each 10 ms tick.
        """
        lines = "".join(f"{closed} {pressed} {upright}\n" for phase in phases for closed, pressed, upright in phase)
        states = iter(subprocess.check_output([executable], input=lines, text=True).split())
        return [[state for state, _ in itertools.groupby(itertools.islice(states, len(phase)))] for phase in phases]

    return run_phases


CLOSED, OPEN, PRESSED, FALLEN = (1, 0, 1), (0, 0, 1), (1, 1, 1), (1, 0, 0)
ARM_SEQUENCE = [CLOSED] * 50 + [PRESSED] * 110 + [CLOSED] * 220
INTERMITTENT_WIRE = [pins for tick_count in (1, 3, 10, 60, 300) for pins in [OPEN] * tick_count + [CLOSED] * tick_count]


def test_sketch_arms_only_on_a_new_long_press(run_sketch):
    stuck_button, short_press = [PRESSED] * 300, [CLOSED] * 50 + [PRESSED] * 50
    assert run_sketch(stuck_button, INTERMITTENT_WIRE, short_press, ARM_SEQUENCE) == [
        ["off"],
        ["off"],
        ["off"],
        ["off", "arming", "running"],
    ]


def test_sketch_does_not_rearm_fallen_robot_on_intermittent_wire(run_sketch):
    held_through_fall = [PRESSED] * 30 + [(1, 1, 0)] + [PRESSED] * 300
    assert run_sketch(ARM_SEQUENCE, [FALLEN], INTERMITTENT_WIRE, ARM_SEQUENCE, held_through_fall)[1:] == [
        ["damping"],
        ["damping"],
        ["damping", "arming", "running"],
        ["running", "damping"],
    ]


def test_sketch_does_not_retry_arming_while_button_is_held(run_sketch):
    """Upright = 2 makes the gravity reading invalid, so that arming fails in its first step."""
    failed_attempt = [CLOSED] * 50 + [(1, 1, 2)] * 110
    assert run_sketch(ARM_SEQUENCE, [FALLEN], failed_attempt, [PRESSED] * 300)[1:] == [["damping"]] * 3


def test_sketch_ignores_glitch_and_stops_once_on_intermittent_wire(run_sketch):
    glitch, chatter, second_stop = [OPEN] + [CLOSED] * 50, [OPEN, CLOSED] * 10, [OPEN] * 50 + [(0, 1, 1)] * 10
    assert run_sketch(ARM_SEQUENCE, glitch, chatter, INTERMITTENT_WIRE, second_stop)[1:] == [
        ["running"],
        ["running", "fallback"],
        ["fallback"],
        ["fallback", "damping"],
    ]


def test_guards_do_not_trip_on_trained_robots(get_trained_run):
    paths = [get_trained_run(preset).path for preset in ("anymal", "sk8o", "segway")]
    command = [sys.executable, TESTS_DIRECTORY.parent / "benchmarks/false_trips.py", *paths, "--minutes", "0.3"]
    results = [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]
    assert [(result["fault"], result["stops"]) for result in results] == [(None, 0)] * 2 + [(None, 1)] * 4

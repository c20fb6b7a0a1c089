"""Tests that the Python runtime, the C, the logs and the example programs follow a controller file's metadata."""

import json
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import surefoot
from surefoot.controller.controller import Controller
from surefoot.controller.lqr_design import compute_lqr_gain, get_default_weights
from surefoot.controller.user_terms import UserTerms
from surefoot.core.command_spec import CommandSpec
from surefoot.core.file_io import write_files
from surefoot.errors import ControllerFileError, LogError
from surefoot.evaluation.controller_under_test import build_untrained_controller
from surefoot.export.onnx_file import export_onnx
from surefoot.export.python_bundle import build_python_bundle, render_example
from surefoot.runtime import ControllerFile, Guards, read_flight_log
from surefoot.runtime.commands import CommandFilter
from surefoot.runtime.controller_file import METADATA_KEY
from surefoot.runtime.csv_log import read_csv_log

from c_controller import SKETCH_PATH, compile_sketch
from lockstep import Testbed

BODY_PITCH = CommandSpec(name="body_pitch", unit="rad", mirror_sign=1, neutral_value=0.1, on_timeout="neutral")
# The unit would end a C comment if it were not escaped.
STIFFNESS = CommandSpec(name="stiffness", unit="N*/m", mirror_sign=1, neutral_value=0.5, on_timeout="hold")
USER_RANGES = {"body_pitch": (-0.3, 0.3), "stiffness": (0.0, 1.0)}
NEUTRAL_COMMAND = {"forward_velocity": 0, "yaw_rate": 0, "height": 0.24, "body_pitch": 0.1, "stiffness": 0.5}
ARMING_S = 2.1


@pytest.fixture(scope="module")
def controller():
    """Return SK8O's LQR with a residual that is linear in two user commands, so that both affect the wheel torques."""
    untrained = build_untrained_controller(surefoot.load_config("sk8o", ["controller.residual=true"]))
    robot, settings = untrained.controller.unmodified_robot, untrained.controller.settings
    controller = Controller(
        robot,
        settings,
        lqr_gain=compute_lqr_gain(robot.segway, get_default_weights(robot), settings.period_s),
        user_terms=UserTerms(command_specs=(BODY_PITCH, STIFFNESS)),
    )
    term_ends = dict(
        zip(controller.observation_sizes, np.cumsum([*controller.observation_sizes.values()]), strict=True)
    )
    weights = np.zeros((len(controller.observation_mirror), len(controller.action_mirror)), np.float32)
    weights[term_ends["command"] - 2 : term_ends["command"]] = 0.1
    ranges = {**untrained.command_ranges, **USER_RANGES}
    content = export_onnx(controller, lambda observation: observation @ weights, {"command": ranges})
    return replace(untrained, file=ControllerFile(content), controller=controller, command_ranges=ranges)


@pytest.fixture(scope="module")
def testbed(controller):
    return Testbed(controller)


def edit_metadata(file, edit):
    """Return a copy of the controller `file`, after `edit` has modified its metadata in place."""
    model = onnx.load_from_string(file.content)
    [entry] = [entry for entry in model.metadata_props if entry.key == METADATA_KEY]
    metadata = json.loads(entry.value)
    edit(metadata)
    entry.value = json.dumps(metadata)
    return ControllerFile(model.SerializeToString())


def run_with_command(lockstep, duration_s, command):
    """Send `command` at each tick, or nothing if it is None, and return the controller's final command input."""
    lockstep.command = command
    lockstep.run(duration_s)
    assert lockstep.runtime.state == "running"
    return lockstep.testbed.file.latest_command


@pytest.mark.parametrize("name", USER_RANGES)
def test_c_action_depends_on_user_command(testbed, name):
    """Without this dependence, the lockstep comparison could not detect a wrong command in the C."""
    assert testbed.compiled.library.surefoot_self_test() < 1e-4
    signals = {"gravity": [0, 0, -1], "angular_velocity": 0, "joint_position": 0.76, "joint_velocity": 0}
    actions = []
    for offset in (0, 0.05):
        testbed.compiled.memory[:] = 0
        command = NEUTRAL_COMMAND | {name: NEUTRAL_COMMAND[name] + offset}
        actions.append(testbed.compiled.compute_action(signals | {"command": list(command.values())}))
    assert np.abs(actions[1] - actions[0]).max() > 2e-3


def test_command_starts_neutral_then_ramps_or_holds_on_timeout(testbed, tmp_path):
    command = {"forward_velocity": 0.4, "yaw_rate": 0, "height": 0.22, "body_pitch": -0.3, "stiffness": 0.9}
    with testbed.start(log=tmp_path / "log.mcap") as lockstep:
        assert run_with_command(lockstep, ARMING_S, None) == pytest.approx(NEUTRAL_COMMAND)
        assert run_with_command(lockstep, 0.2, command) == pytest.approx(command)
        assert run_with_command(lockstep, 0.5, None) == pytest.approx(command)
        halfway = command | {"forward_velocity": 0.2, "body_pitch": -0.1}
        assert run_with_command(lockstep, 0.5, None) == pytest.approx(halfway)
        timed_out = command | {"forward_velocity": 0, "body_pitch": 0.1}
        assert run_with_command(lockstep, 0.6, None) == pytest.approx(timed_out)
    log = read_flight_log(tmp_path / "log.mcap")
    logged = log.get_columns("command", list(USER_RANGES))[log.state == "running"]
    np.testing.assert_allclose(logged[[0, 10, -1]], [[0.1, 0.5], [-0.3, 0.9], [0.1, 0.9]], rtol=1e-6)


def test_user_commands_are_clamped_and_omitted_ones_take_their_defaults(testbed):
    with testbed.start() as lockstep:
        clamped = run_with_command(lockstep, ARMING_S, {"body_pitch": 5, "stiffness": -5})
        assert clamped == pytest.approx(NEUTRAL_COMMAND | {"body_pitch": 0.3, "stiffness": 0})
        omitted = run_with_command(lockstep, 0.1, {"yaw_rate": 0.5})
        assert omitted == pytest.approx(NEUTRAL_COMMAND | {"yaw_rate": 0.5, "stiffness": 0})


def test_fallback_without_user_commands_takes_over(testbed):
    assert testbed.fallback.inputs["command"] == ["forward_velocity", "yaw_rate", "height"]
    with testbed.start() as lockstep:
        run_with_command(lockstep, 3, {"forward_velocity": 0.4, "body_pitch": -0.3})
        lockstep.stop()
        lockstep.run(3)
        assert lockstep.runtime.state == "fallback"
        assert np.abs(lockstep.robot.true_state.world_velocity_m_s).max() < 0.1


@pytest.mark.parametrize(
    ("name", "trained_to_stand", "expected_value", "is_neutral_trained"),
    [
        ("forward_velocity", False, 0, False),
        ("forward_velocity", True, 0, True),
        ("body_pitch", False, 0.2, True),
        ("body_pitch", True, 0.2, True),
        ("stiffness", False, 0.3, True),
    ],
)
def test_neutral_value_is_clipped_to_trained_range_unless_it_is_a_velocity(
    controller, name, trained_to_stand, expected_value, is_neutral_trained
):
    def exclude_neutral_value(metadata):
        metadata["ranges"]["command"][name] = [0.2, 0.3]
        metadata["trained_to_stand"] = trained_to_stand

    command_filter = CommandFilter(edit_metadata(controller.file, exclude_neutral_value), Guards())
    command, _ = command_filter.get_command(now_us=0)
    assert command[command_filter.names.index(name)] == pytest.approx(expected_value)
    assert command_filter.is_neutral_trained == is_neutral_trained


def test_file_with_missing_command_spec_is_rejected(controller):
    with pytest.raises(ControllerFileError, match=r"`commands` specifies .*; expected .*'stiffness'"):
        edit_metadata(controller.file, lambda metadata: metadata["commands"].pop())


def test_wheeled_robot_that_does_not_balance_arms_like_a_legged_one(controller):
    """With `requires_balance`, both tilts would keep the robot in the arming state."""
    file = edit_metadata(controller.file, lambda metadata: metadata["morphology"].update(requires_balance=False))
    testbed = Testbed(replace(controller, file=file))
    for tilt_rad, expected_result in ((0.4, ("running", None)), (1.5, ("damping", "tilt"))):
        with testbed.start() as lockstep:
            offset = np.array([np.sin(tilt_rad), 0, 1 - np.cos(tilt_rad)])
            lockstep.corrupt_readings = lambda readings, offset=offset: (
                readings | {"gravity": readings["gravity"] + offset}
            )
            lockstep.run(ARMING_S, until_state=expected_result[0])
            assert (lockstep.runtime.state, lockstep.runtime.fault) == expected_result


def test_csv_log_checks_unit_of_user_command(controller, tmp_path):
    names = ["time", *(f"{signal}.{axis}" for signal in ("gravity", "angular_velocity") for axis in "zyx")]
    for signal in ("action", "joint_position", "joint_velocity"):
        names += [f"{signal}.{joint}" for joint in controller.file.joints]
    rows = np.zeros((20, len(names) + 1))
    rows[:, 0], rows[:, 1], rows[:, -1] = np.arange(20) / 50, -1, 0.25

    def read_with_unit(unit):
        header = ",".join([*names, f"command.body_pitch ({unit})"])
        np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header=header, comments="")
        return read_csv_log(tmp_path / "log.csv", controller.file.metadata)

    assert (read_with_unit("rad").get_columns("command", ["body_pitch"]) == 0.25).all()
    with pytest.raises(LogError, match=r"body_pitch is in deg\. Convert it to rad"):
        read_with_unit("deg")


def test_sketch_sends_defaults_for_elements_that_remote_does_not_set(testbed, tmp_path):
    sources = dict(testbed.compiled.sources)
    remote_stub = b"    (void)command;\n    return false;\n"
    remote = b"    command[SUREFOOT_COMMAND_BODY_PITCH] = -0.2f;\n    return true;\n"
    sources[SKETCH_PATH] = sources[SKETCH_PATH].replace(remote_stub, remote)
    output = subprocess.check_output([compile_sketch(sources, tmp_path), "--print-command"], input="1 0 1\n", text=True)
    command = [float(value) for value in output.split()[1:]]
    assert command == pytest.approx(list((NEUTRAL_COMMAND | {"body_pitch": -0.2}).values()))


def test_example_help_lists_user_commands(controller, tmp_path):
    write_files(tmp_path, build_python_bundle(controller))
    help_text = subprocess.check_output([sys.executable, tmp_path / "example.py", "--help"], text=True, timeout=60)
    assert "body_pitch (rad): -0.3 to 0.3; ramps to 0.1 on timeout" in help_text
    assert "stiffness (N*/m): 0 to 1; starts at 0.5, and is held on timeout" in help_text


def test_example_passes_typed_user_command_to_runtime(controller, testbed):
    example_globals = {"__file__": "example.py", "__name__": "example"}
    exec(render_example(controller.file, has_fallback=True), example_globals)
    example_globals["threading"] = Mock()  # the test supplies the line, in place of a thread that reads standard input
    with testbed.start() as lockstep:
        run_with_command(lockstep, ARMING_S, None)
        example_globals["KeyboardInput"](lockstep.runtime).handle_line("body_pitch=-0.2 stiffness=1\n")
        lockstep.runtime.tick()
        assert testbed.file.latest_command == pytest.approx(NEUTRAL_COMMAND | {"body_pitch": -0.2, "stiffness": 1})

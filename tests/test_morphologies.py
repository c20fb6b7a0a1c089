"""Each morphology that walks, from a URDF file through training to every command that takes a run."""

import functools
import json

import mujoco
import numpy as np
import pytest
from original_urdf_robot import OriginalUrdfRobot

import surefoot
from surefoot.evaluation.controller_under_test import load_controller_under_test
from surefoot.runtime import Guards, Runtime
from surefoot.runtime.excitation import ExcitationController
from surefoot.runtime.supervisor import Supervisor
from surefoot.simulator.simulated_robot import SimulatedRobot
from surefoot.viewer.teleoperation import TeleopSession

from c_controller import CompiledController
from helpers import TINY_OVERRIDES
from morphology_fixtures import URDF_BUILDERS
from robot_fixtures import build_quadruped_urdf, find_package_file

PUBLISHED_PATHS = {
    "g1": find_package_file("example-robot-data", "g1_description/urdf/g1_29dof_rev_1_0.urdf"),
    "bolt": find_package_file("example-robot-data", "bolt_description/robots/bolt.urdf"),
}
ROBOT_NAMES = [*PUBLISHED_PATHS, "hexapod", "wheeled_quadruped", "servos"]


@pytest.fixture(scope="module")
def get_run(tmp_path_factory):
    """Return a function from the name of a published robot or a morphology, or "servos", to a run of that robot."""

    @functools.cache
    def import_and_train(name, is_tiny=False):
        directory, path = tmp_path_factory.mktemp(name), PUBLISHED_PATHS.get(name)
        if path is None:
            path = directory / "robot.urdf"
            path.write_text(URDF_BUILDERS.get(name, build_quadruped_urdf)())
        imported = surefoot.import_robot(path, directory / "robot.toml", motors="servo" if name == "servos" else "pd")
        return surefoot.train(imported.path, TINY_OVERRIDES if is_tiny else {}, out=directory / "run")

    return import_and_train


def assert_meets_targets(run):
    """Check the targets for walking. Those at a slow or zero command are within sampling error on some seeds."""
    figures = surefoot.evaluate(run, episodes=100, baselines=False).figures
    keys = ["falls", "velocity_error", "yaw_rate_error", "foot_lift", "phase_error"]
    keys += figures.keys() & {"self_collision", "rolling_error", "tripod_agreement"}
    assert {key: figures[key].value for key in keys if not figures[key].passed} == {}


def test_controller_file_commands_held_joints_without_reading_them(get_run):
    run = get_run("biped", is_tiny=True)
    robot, file, rng = run.config.robot_spec, run.load_controller(), np.random.default_rng(0)
    assert [motor["joint"] for motor in file.metadata["motors"]] == list(robot.joints)
    assert file.inputs["joint_position"] == file.inputs["joint_velocity"] == list(robot.active_joints)
    inputs = {name: rng.normal(size=(4, len(elements))).astype(np.float32) for name, elements in file.inputs.items()}
    targets, _ = file(inputs, file.create_initial_memory(4))
    is_held = np.array([motor.is_held for motor in robot.motors])
    assert is_held.sum() == 7 and np.ptp(targets[:, ~is_held], axis=0).all()
    np.testing.assert_allclose(targets[:, is_held], np.tile(robot.stance_rad, (4, 1))[:, is_held], atol=1e-6)
    c_targets = CompiledController(run).compute_action({name: values[0] for name, values in inputs.items()})
    np.testing.assert_allclose(c_targets, targets[0], atol=1e-4)


def test_excitation_of_a_biped_causes_no_self_collision(get_run):
    run = get_run("biped", is_tiny=True)
    robot, excitation = run.config.robot_spec, ExcitationController(run.load_controller())
    targets_rad, _ = excitation({}, np.linspace(0, 60, 1000)[:, None])
    model = robot.build_spec().compile()
    data = mujoco.MjData(model)
    for angles_rad in targets_rad:
        data.qpos[7:] = angles_rad
        mujoco.mj_fwdPosition(model, data)
        assert data.ncon == 0
    assert np.ptp(targets_rad[:, robot.joints.index("left_knee")]) > 0.3


def test_held_joint_far_from_its_stance_is_out_of_range(get_run):
    file = get_run("biped", is_tiny=True).load_controller()
    monitor = Supervisor([file], file.joints, Guards()).limit_monitor
    low_rad, high_rad = monitor.running_range_rad[:, list(file.joints).index("waist")]
    assert (low_rad, high_rad) == pytest.approx((-0.7, 0.7))


def test_untrained_wheeled_quadruped_rolls_at_the_commanded_speed_in_the_runtime(get_run):
    run = get_run("wheeled_quadruped", is_tiny=True)
    robot = SimulatedRobot(run.config.robot_spec)
    with Runtime(run.controller_path, robot, log=None, clock=robot.get_time_s, sleep=robot.sleep) as runtime:
        runtime.run(5, lambda: {"forward_velocity": 0.5})
        assert runtime.fault is None
        assert robot.true_state.world_velocity_m_s[0, 0] == pytest.approx(0.5, abs=0.15)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["bolt", "hexapod", "wheeled_quadruped", pytest.param("servos", marks=pytest.mark.extended)]
)
def test_trained_robot_meets_its_targets(name, get_run):
    assert_meets_targets(get_run(name))


@pytest.mark.long
def test_trained_g1_meets_its_targets_and_follows_commands_from_its_original_urdf_in_pybullet(get_run):
    assert_meets_targets(get_run("g1"))
    file = get_run("g1").load_controller()
    robot = OriginalUrdfRobot(PUBLISHED_PATHS["g1"], file)
    with Runtime(file, robot, log=None, clock=robot.get_time_s, sleep=robot.sleep) as runtime:
        while runtime.state in ("off", "arming"):
            runtime.run(runtime.period_s)
        robot.release()
        for command in ((0, 0, 0), (1, 0, 0), (-1, 0, 0), (0, 0.4, 0), (0, 0, 1), (0, 0, 0)):
            get_command = dict(zip(file.inputs["command"], command, strict=True)).copy
            runtime.run(2, get_command)
            start = robot.get_planar_pose()
            runtime.run(2, get_command)
            assert (runtime.state, runtime.fault) == ("running", None)
            np.testing.assert_allclose(robot.compute_displacement(start) / 2, command, atol=0.2)


@pytest.mark.extended
@pytest.mark.parametrize("name", ROBOT_NAMES)
def test_trained_robot_walks_in_pybullet(name, get_run):
    bullet_metrics = surefoot.evaluate(get_run(name), episodes=6, seed=0, simulator="bullet").bullet
    assert bullet_metrics["falls"].value == 0 and bullet_metrics["velocity_error"].value < 0.1


@pytest.mark.extended
@pytest.mark.parametrize("name", ROBOT_NAMES)
def test_trained_robot_follows_a_command_in_the_runtime_and_in_play(name, get_run):
    run = get_run(name)
    speed_m_s, robot = run.config.commands.forward_velocity[1] / 2, SimulatedRobot(run.config.robot_spec)
    with Runtime(run.controller_path, robot, log=None, clock=robot.get_time_s, sleep=robot.sleep) as runtime:
        runtime.run(8, lambda: {"forward_velocity": speed_m_s})
        assert runtime.fault is None
    assert np.linalg.norm(robot.true_state.position_m[0, :2]) > 4 * speed_m_s
    session = TeleopSession(load_controller_under_test(run), None, seed=0)
    frames = [session.advance({"forward_velocity": 0.5}) for _ in range(round(3 / session.frame_s))]
    assert json.dumps(frames[-1]) and session._rollout.truth.position_m[0, 0] > 1.5 * speed_m_s


@pytest.mark.extended
@pytest.mark.parametrize("name", ROBOT_NAMES)
def test_trained_robot_is_reported_explained_and_exported(name, get_run, run_cli, tmp_path):
    run_path = get_run(name).path
    for arguments in (["report"], ["explain"], *(["export", "--to", to, "--out", to] for to in ("python", "c"))):
        status, _, error = run_cli(arguments[0], run_path, *arguments[1:])
        assert status == 0, error
    assert (tmp_path / "python" / "controller.onnx").exists() and list((tmp_path / "c").glob("src/*.c"))

"""Estimated motor values and knee directions, and the messages of a failed standing check."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

import surefoot
from surefoot.physics.engine import EngineSettings
from surefoot.physics.initial_state import JointLayout
from surefoot.physics.registry import build_engine
from surefoot.robots.kinematics import compute_pose_qpos
from surefoot.tasks.rewards.standing import penalise_base_offset_at_zero_command
from surefoot.training.standing_check import can_stand, check_standing

from robot_fixtures import PUBLISHED_ROBOTS, build_quadruped_urdf, find_package_file

INPUTS = Path(__file__).parents[1] / "inputs"


@pytest.fixture
def import_input(tmp_path):
    """Return a function that imports a file of tests/inputs after applying `replacements` to its text."""

    def import_input(name, replacements=(), **options):
        text = (INPUTS / name).read_text()
        for old, new in dict(replacements).items():
            assert old in text
            text = text.replace(old, new)
        (tmp_path / name).write_text(text)
        return surefoot.import_robot(tmp_path / name, tmp_path / "robot.toml", **options)

    return import_input


@pytest.fixture(scope="module")
def go2_path(tmp_path_factory):
    return surefoot.import_robot(
        find_package_file(*PUBLISHED_ROBOTS["go2"]), tmp_path_factory.mktemp("go2") / "robot.toml"
    ).path


def read_estimated_keys(imported):
    """Return the config keys that are marked GUESSED."""
    return {line.split()[0] for line in imported.path.read_text(encoding="utf-8").splitlines() if "# GUESSED" in line}


def compute_knee_signs(robot):
    """Return 1 for each knee in front of its hip and foot, and -1 for each behind them, front left first."""
    model = robot.build_spec().compile()
    data = mujoco.MjData(model)
    data.qpos = compute_pose_qpos(model, robot.stance)
    mujoco.mj_kinematics(model, data)
    foot_ids = [model.geom(foot.geom).id for foot in robot.feet]
    tip_ids = model.geom_bodyid[foot_ids]
    shank_ids = model.body_parentid[tip_ids] if robot.morphology.wheel_count else tip_ids
    midpoints_m = (data.xpos[model.body_parentid[shank_ids]] + data.geom_xpos[foot_ids]) / 2
    return np.sign(data.xpos[shank_ids, 0] - midpoints_m[:, 0]).tolist()


@pytest.mark.parametrize(
    "replacements",
    [{}, {'kp="450" kv="36"': 'kp="400" kv="4"'}, {"-900 900": "-100 100"}, {' forcerange="-900 900"': ""}],
    ids=["implausible limit", "implausible limit and low kd", "plausible limit", "no limit"],
)
def test_gains_that_saturate_torque_limit_are_derived_and_marked(replacements, import_input):
    imported = import_input("stiff-servos.xml", replacements)
    assert {"kp", "kd"} <= read_estimated_keys(imported)
    assert any(line.startswith("Derived gains") for line in imported.repairs)
    for motor in imported.config.robot_spec.motors:
        assert motor.limit_nm == 100 and 100 < motor.kp < 300 and 2 < motor.kd <= 5


def test_plausible_gains_are_retained_without_torque_limit(import_input):
    imported = import_input("stiff-servos.xml", {'kp="450" kv="36" forcerange="-900 900"': 'kp="220" kv="4.5"'})
    assert {(motor.kp, motor.kd) for motor in imported.config.robot_spec.motors} == {(220, 4.5)}
    assert "kp" not in read_estimated_keys(imported)


@pytest.mark.parametrize(
    ("knees", "expected_signs"),
    [(None, [-1] * 4), ("forward", [1] * 4), ("inward", [-1, -1, 1, 1]), ("outward", [1, 1, -1, -1])],
)
def test_ambiguous_knees_follow_option_or_are_marked(knees, expected_signs, import_input):
    imported = import_input("knees-either-way.urdf", knees=knees)
    assert compute_knee_signs(imported.config.robot_spec) == expected_signs
    assert ("stance_rad" in read_estimated_keys(imported)) == (knees is None)
    assert any("--knees" in line for line in imported.repairs) == (knees is None)


def test_ambiguous_knees_follow_constrained_knees(tmp_path):
    text = (INPUTS / "knees-either-way.urdf").read_text()
    (tmp_path / "robot.urdf").write_text(text.replace('lower="-2.7" upper="2.7"', 'lower="0.3" upper="2.7"', 2))
    imported = surefoot.import_robot(tmp_path / "robot.urdf", tmp_path / "robot.toml")
    assert compute_knee_signs(imported.config.robot_spec) == [1] * 4
    assert re.search(r"stance_rad .* GUESSED in columns 4, 5, 6", imported.path.read_text(encoding="utf-8"))


def test_bent_zero_pose_determines_knee_directions(tmp_path):
    imported = surefoot.import_robot(find_package_file(*PUBLISHED_ROBOTS["anymal-c"]), tmp_path / "robot.toml")
    assert compute_knee_signs(imported.config.robot_spec) == [-1, -1, 1, 1]
    assert "stance_rad" not in read_estimated_keys(imported)


def test_knees_option_applies_to_wheeled_legs(import_input):
    limits = {'lower="-2.6" upper="-0.2"': 'lower="-2.6" upper="2.6"', 'lower="-0.2"': 'lower="-1.5"'}
    assert compute_knee_signs(import_input("hub-motor.urdf", limits, knees="forward").config.robot_spec) == [1, 1]


@pytest.mark.parametrize(("knees", "cause"), [("forward", "knee of fl_c points forward"), ("bakward", "'backward'")])
def test_invalid_knees_option_is_rejected(knees, cause, run_cli, tmp_path):
    (tmp_path / "robot.urdf").write_text(build_quadruped_urdf())
    status, _, error = run_cli("import", "robot.urdf", "--knees", knees)
    assert status == 1 and cause in " ".join(error.split()) and not (tmp_path / "robot.toml").exists()


@pytest.mark.parametrize(
    ("attribute", "loss_name"), [('damping="0.08"', "damping"), ('frictionloss="0.2"', "friction")]
)
def test_stalling_wheel_losses_are_lowered_and_reported(attribute, loss_name, import_input):
    imported = import_input("wheel-damping.xml", {'damping="0.08"': attribute})
    robot = imported.config.robot_spec
    axle = robot.build_spec().compile().joint("port_axle")
    speed_rad_s = imported.config.commands.forward_velocity[1] / robot.feet[0].radius_m
    assert axle.damping[0] * speed_rad_s + axle.frictionloss[0] < 0.05 * robot.motors[0].limit_nm
    assert any(f"Lowered joint {loss_name}" in line and "port_axle" in line for line in imported.repairs)


def test_low_wheel_damping_is_retained(import_input):
    robot = import_input("wheel-damping.xml", {'0.08"/>': '0.001"/>'}).config.robot_spec
    assert robot.segway.damping_nm_s == 0.001


@pytest.mark.parametrize("speed_rad_s", [900, 400])
def test_placeholder_wheel_speed_is_estimated_and_marked(speed_rad_s, import_input):
    imported = import_input("wheel-speed-placeholder.urdf", {'velocity="900"': f'velocity="{speed_rad_s}"'})
    *legs_rad_s, wheel_rad_s = imported.config.motors.speed_rad_s
    assert legs_rad_s == [22, 22] and 2 < 0.08 * wheel_rad_s < 10
    assert re.search(r"speed_rad_s .* GUESSED in columns 3", imported.path.read_text(encoding="utf-8"))


def test_small_quadruped_gets_hobby_servo_speed_and_feasible_commands(import_input):
    imported = import_input("no-speed-limit.urdf")
    assert all(6 <= speed_rad_s <= 10 for speed_rad_s in imported.config.motors.speed_rad_s)
    assert "speed_rad_s" in read_estimated_keys(imported)
    hip_rad_s = imported.config.commands.forward_velocity[1] / imported.config.robot_spec.stance.height_m
    assert hip_rad_s < 0.4 * imported.config.motors.speed_rad_s[0]


def test_estimated_gains_are_within_can_driver_range(import_input):
    imported = import_input("tall-kneeler-gains.urdf")
    assert max(imported.config.motors.kp) <= 500 and max(imported.config.motors.kd) <= 5
    assert {"kp", "kd"} <= read_estimated_keys(imported)


@pytest.mark.parametrize("kp", [25, 35])
def test_go2_stands_at_typical_gains(kp, go2_path):
    assert can_stand(surefoot.load_config(go2_path, {"motors.kp": kp, "motors.kd": 0.5}))


@pytest.mark.parametrize("section", ["motors", "controller"])
def test_failed_standing_check_names_body_and_suggests_valid_gains(section, go2_path):
    with pytest.raises(
        surefoot.SurefootError, match=r"does not stand: [FR][LR]_(thigh|calf) touches the ground"
    ) as error:
        check_standing(surefoot.load_config(go2_path, {f"{section}.kp": 8, f"{section}.kd": 0.3}))
    overrides = shlex.split(re.search(r"Try (.*), with which it stands", str(error.value))[1])
    assert [override.partition("=")[0] for override in overrides] == [f"{section}.kp", f"{section}.kd"]
    assert can_stand(surefoot.load_config(go2_path, overrides))


def test_standing_offset_penalises_off_centre_base(go2_path):
    config = surefoot.load_config(go2_path)
    robot = config.robot_spec
    model, engine = robot.build_spec().compile(), build_engine(robot, 3, EngineSettings(physics=config.physics))
    qpos = np.tile(compute_pose_qpos(model, robot.stance), (3, 1))
    engine.set_state(JointLayout(robot, model).to_initial_state(qpos, np.zeros((3, model.nv))))
    state = engine.read_state()
    state = state._replace(position_m=state.position_m + np.array([[0, 0, 0], [0.03, 0.04, 0], [0.03, 0.04, 0]]))
    controller = SimpleNamespace(gait=True, get_gait_amplitude=lambda _memory: np.array([[0.0], [0.0], [1.0]]))
    step = SimpleNamespace(robot=robot, controller=controller, truth=state, memory={})
    rewards = penalise_base_offset_at_zero_command(step)
    np.testing.assert_allclose(rewards, [0, -0.05 / robot.stance.height_m, 0], atol=1e-5)
    assert config.rewards["standing_offset"] > 0


def test_knees_option_is_rejected_without_legs(import_input):
    with pytest.raises(surefoot.SurefootError, match="has no knees"):
        import_input("two-wheels.urdf", knees="forward")


def test_standing_check_does_not_suggest_out_of_range_gain(go2_path):
    overrides = {"controller.kp": 9000, "motors.stance_rad": [0, 0.3, -2.2] * 2, "motors.limit_nm": 200}
    with pytest.raises(surefoot.SurefootError, match=r"does not stand: .* touches the ground"):
        check_standing(surefoot.load_config(go2_path, overrides))


@pytest.mark.parametrize(("rotor_inertia_kg_m2", "expected_s"), [(0.03, 0.01), (0.008, 0.005)])
def test_training_timestep_is_shorter_than_damping_time_constant(import_input, rotor_inertia_kg_m2, expected_s):
    default = f'<default><joint armature="{rotor_inertia_kg_m2}"/></default>'
    config = import_input("stiff-servos.xml", {"<worldbody>": f"{default}<worldbody>"}).config
    model = config.robot_spec.build_spec().compile()
    model.dof_armature[6:] = rotor_inertia_kg_m2
    data = mujoco.MjData(model)
    data.qpos = compute_pose_qpos(model, config.robot_spec.stance)
    mujoco.mj_forward(model, data)
    inertia = np.zeros((model.nv, model.nv))
    mujoco.mj_fullM(model, data, inertia)
    time_constant_s = np.min(1 / np.linalg.inv(inertia).diagonal()[6:9] / config.motors.kd[:3])
    assert config.physics.timestep_s == expected_s < time_constant_s < 2 * expected_s

"""Imports of bipeds, hexapods and quadrupeds on wheels, compared with the geometry that generated their files."""

import functools
import tomllib

import mujoco
import numpy as np
import pytest

import surefoot
from surefoot.robots.kinematics import compute_pose_qpos, compute_stance_geometry

from morphology_fixtures import (
    HEXAPOD_SHANK_M,
    SOLE_LENGTH_M,
    SOLE_WIDTH_M,
    URDF_BUILDERS,
    WHEEL_RADIUS_M,
    build_biped_urdf,
)
from robot_fixtures import (
    LEG_SIGNS,
    build_joint,
    build_link,
    build_quadruped_urdf,
    build_segway_urdf,
    find_package_file,
)

ARM_JOINTS = {f"{side}_{name}" for side in ("left", "right") for name in ("shoulder_pitch", "shoulder_roll", "elbow")}


@pytest.fixture(scope="module")
def import_text(tmp_path_factory):
    @functools.cache
    def import_urdf(text):
        directory = tmp_path_factory.mktemp("robot")
        (directory / "robot.urdf").write_text(text)
        return surefoot.import_robot(directory / "robot.urdf", directory / "robot.toml")

    return import_urdf


def pose_original_file(text, robot):
    """Return MuJoCo's own reading of the URDF `text`, at the robot's stance angles and with its root at the origin."""
    spec = mujoco.MjSpec.from_string(text)
    spec.compiler.fusestatic = False
    model = spec.compile()
    data = mujoco.MjData(model)
    for joint, angle_rad in robot.stance.joints_rad.items():
        data.joint(joint).qpos = angle_rad
    mujoco.mj_forward(model, data)
    return model, data


@pytest.mark.parametrize("name", URDF_BUILDERS)
def test_config_states_the_morphology(name, import_text):
    imported = import_text(URDF_BUILDERS[name]())
    assert tomllib.loads(imported.path.read_text(encoding="utf-8"))["model"]["morphology"] == name
    assert surefoot.load_config(imported.path).robot_spec.morphology.name == name


@pytest.mark.parametrize("root", ["pelvis", "torso"])
def test_biped_stands_on_horizontal_soles_under_its_centre_of_mass(root, import_text):
    text = build_biped_urdf(root=root)
    robot = import_text(text).config.robot_spec
    model, data = pose_original_file(text, robot)
    for side, sole in zip(("left", "right"), robot.soles, strict=True):
        geom = data.geom(model.body(f"{side}_ankle_roll_link").geomadr[0])
        np.testing.assert_allclose(geom.xmat, np.eye(3).ravel(), atol=3e-3)
        assert geom.xpos[0] == pytest.approx(data.subtree_com[1, 0], abs=2e-3)
        assert 0.01 - geom.xpos[2] == pytest.approx(robot.stance.height_m, abs=1e-3)
        assert (2 * sole.half_length_m, 2 * sole.half_width_m) == pytest.approx((SOLE_LENGTH_M, SOLE_WIDTH_M), rel=1e-3)
        assert 0.4 < robot.stance.joints_rad[f"{side}_knee"] < 0.9


def test_arms_and_waist_are_held_with_the_arms_lowered_clear_of_the_legs(import_text):
    text = build_biped_urdf()
    robot = import_text(text).config.robot_spec
    motors = {motor.joint: motor for motor in robot.motors}
    assert {name for name, motor in motors.items() if motor.is_held} == ARM_JOINTS | {"waist"}
    assert (motors["waist"].mirror_joint, motors["waist"].mirror_sign) == ("waist", -1)
    assert motors["left_elbow"].mirror_joint == "right_elbow"
    model, data = pose_original_file(text, robot)
    for side in ("left", "right"):
        forearm_id, thigh_id = (model.body(f"{side}_{name}").geomadr[0] for name in ("forearm", "hip_pitch_link"))
        assert data.geom_xpos[forearm_id, 2] < data.joint(f"{side}_shoulder_roll").xanchor[2] - 0.25
        assert mujoco.mj_geomDistance(model, data, forearm_id, thigh_id, 1.0, None) > 0.03


def test_biped_without_ankle_roll_has_soles(import_text):
    robot = import_text(build_biped_urdf(ankle_axes=((0, 1, 0),), has_arms=False)).config.robot_spec
    assert robot.morphology.name == "biped" and len(robot.leg_joints) == 10


def test_point_foot_biped_steps_in_place(import_text):
    assert import_text(URDF_BUILDERS["point_foot_biped"]()).config.gait.step_in_place
    assert not import_text(URDF_BUILDERS["biped"]()).config.gait.step_in_place


def test_waist_is_active_if_held_is_false(import_text):
    imported = import_text(build_biped_urdf())
    motors = imported.config.motors
    held = [is_held and name != "waist" for name, is_held in zip(motors.left, motors.held, strict=True)]
    assert "waist" in surefoot.load_config(imported.path, {"motors.held": held}).robot_spec.active_joints


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("biped", {"gait.name": "trot"}, "Valid choices: alternate, none"),
        ("hexapod", {"gait.name": "pace"}, "Valid choices: tripod, none"),
        ("biped", {"motors.held": True}, "motors.held is true for every motor"),
        ("biped", {"motors.stance_rad": 0.3}, "tilts the sole"),
        ("biped", {"training.learner": "lqr"}, "balancing robot with wheels"),
        ("wheeled_quadruped", {"motors.kd": 0}, "velocity-controlled wheel"),
    ],
)
def test_invalid_override_is_rejected(name, overrides, message, import_text):
    with pytest.raises(surefoot.SurefootError, match=message):
        surefoot.load_config(import_text(URDF_BUILDERS[name]()).path, overrides)


def test_hexapod_stands_on_vertical_shanks(import_text):
    text = URDF_BUILDERS["hexapod"]()
    config = import_text(text).config
    model, data = pose_original_file(text, config.robot_spec)
    for foot in config.robot_spec.feet:
        shank_m = data.geom_xpos[model.body(foot.geom).geomadr[0]] - data.joint(f"{foot.geom}_joint").xanchor
        np.testing.assert_allclose(shank_m, [0, 0, -HEXAPOD_SHANK_M], atol=2e-3)
    assert config.gait.name == "tripod"


def test_hexapod_with_legs_under_its_body_has_six_feet(import_text):
    robot = import_text(build_quadruped_urdf(legs=LEG_SIGNS | {"ml": (0, 1), "mr": (0, -1)})).config.robot_spec
    assert robot.morphology.name == "hexapod" and len(robot.feet) == 6


def test_wheels_of_a_quadruped_are_velocity_controlled(import_text):
    robot = import_text(URDF_BUILDERS["wheeled_quadruped"]()).config.robot_spec
    assert [robot.motors[index].mode for index in robot.wheel_motor_indices] == ["velocity"] * 4
    assert [wheel.wheel_sign for wheel in robot.wheels] == [1, -1, 1, -1]
    wheel_z_m = compute_stance_geometry(robot).foot_position_m[:, 2]
    np.testing.assert_allclose(wheel_z_m + robot.stance.height_m, WHEEL_RADIUS_M, atol=1e-3)


def test_g1_has_twelve_leg_motors_and_holds_the_other_seventeen(tmp_path):
    path = find_package_file("example-robot-data", "g1_description/urdf/g1_29dof_rev_1_0.urdf")
    robot = surefoot.import_robot(path, tmp_path / "g1.toml").config.robot_spec
    assert len(robot.motors) == 29
    assert {joint.split("_")[1] for joint in robot.active_joints} == {"hip", "knee", "ankle"}
    assert len(robot.active_joints) == 12
    # The file's four contact spheres span 17 cm between their centres.
    assert 2 * robot.soles[0].half_length_m == pytest.approx(0.175, abs=0.006)
    model = robot.build_spec().compile()
    data = mujoco.MjData(model)
    data.qpos = compute_pose_qpos(model, robot.stance)
    mujoco.mj_forward(model, data)
    assert data.ncon == 0


def test_two_wheeled_robot_with_heavy_arms_is_not_a_biped(import_text):
    arms = ""
    for side, y_m in (("l", 0.1), ("r", -0.1)):
        parent, origin_m = "body", (0, y_m, 0.25)
        for index, axis in enumerate([(0, 1, 0), (1, 0, 0), (0, 1, 0)]):
            arms += build_link(f"{side}{index}", 0.15, (0, 0, 0.05), (2e-4,) * 3)
            arms += build_joint(f"{side}_arm_{index}", parent, f"{side}{index}", origin_m, axis)
            parent, origin_m = f"{side}{index}", (0, 0, 0.1)
    assert import_text(build_segway_urdf(arms)).config.robot_spec.morphology.name == "wheeled_pendulum"


def test_toe_joint_is_locked(import_text):
    robot = import_text(build_biped_urdf(ankle_axes=((0, 1, 0), (0, -1, 0)), has_arms=False)).config.robot_spec
    assert len(robot.leg_joints) == 10 and 2 * robot.soles[0].half_length_m == pytest.approx(SOLE_LENGTH_M, rel=1e-3)


def test_terrain_option_is_rejected_for_a_wheeled_quadruped(tmp_path):
    (tmp_path / "robot.urdf").write_text(URDF_BUILDERS["wheeled_quadruped"]())
    with pytest.raises(surefoot.SurefootError, match="only for flat ground"):
        surefoot.import_robot(tmp_path / "robot.urdf", tmp_path / "robot.toml", terrain="stairs")

"""Each URDF element is used with its specified meaning, reported as ignored, or rejected with its cause."""

import itertools
from pathlib import Path

import mujoco
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import surefoot
from surefoot.errors import RobotFileError
from surefoot.importer.limb_layout import find_limb_layout
from surefoot.importer.link_repair import merge_fixed_links, repair_links
from surefoot.importer.loader import read_mechanism
from surefoot.importer.repair_log import RepairLog

from robot_fixtures import (
    LEG_SIGNS,
    QUADRUPED_MASS_KG,
    build_joint,
    build_link,
    build_quadruped_urdf,
    build_segway_urdf,
    format_vector,
)

INPUTS = Path(__file__).parents[1] / "inputs"
HIP_LIMIT = '<limit lower="-2.6" upper="2.6" effort="20" velocity="25"/>'


@pytest.fixture
def import_input(tmp_path):
    return lambda name: surefoot.import_robot(INPUTS / name, tmp_path / f"{name}.toml")


@pytest.fixture
def read_urdf(tmp_path):
    """Return a function from URDF text to its mechanism, its joints by name, and its summary."""

    def read_text(text, detect_layout=True):
        (tmp_path / "robot.urdf").write_text(text)
        repairs = RepairLog()
        mechanism = read_mechanism(tmp_path / "robot.urdf", repairs)
        if detect_layout:
            repair_links(mechanism, repairs)
            merge_fixed_links(mechanism)
            find_limb_layout(mechanism, None, None, repairs)
        joints = {body.joint.name: body.joint for body in mechanism.links if body.joint}
        return mechanism, joints, "\n".join(repairs.lines)

    return read_text


def replace_hip_limit(xml, extra=""):
    """Return the quadruped with `xml` replacing the <limit> of each abduction joint."""
    axis = '<axis xyz="1 0 0"/>'
    return build_quadruped_urdf(extra=extra).replace(axis + HIP_LIMIT, axis + xml)


def compile_model(imported):
    return mujoco.MjModel.from_xml_path(str(imported.model_path))


def test_world_root_is_not_part_of_the_robot(import_input):
    imported = import_input("world-root.urdf")
    model = compile_model(imported)
    assert len(imported.config.robot_spec.feet) == 4 and model.body(1).name == "hull"
    assert model.body_mass.sum() == pytest.approx(7.08)


def test_quaternion_origin_gives_the_same_model_as_rpy(import_input):
    actual, expected = (compile_model(import_input(f"origin-{name}.urdf")) for name in ("quaternion", "rpy"))
    for field in ("body_pos", "body_ipos", "geom_pos", "jnt_axis", "key_qpos"):
        np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), atol=1e-5)


def test_quaternion_is_normalised_and_applies_to_inertial_and_collision(read_urdf):
    origin = '<origin quat_xyzw="0 0 3 3"/>'  # 90 degrees about z
    text = build_quadruped_urdf().replace('<origin xyz="0 0 0"/>', origin, 1)
    text = text.replace('<origin xyz="0 0 0" rpy="0 0 0"/>', origin, 1)
    mechanism, _, summary = read_urdf(text)
    np.testing.assert_allclose(mechanism.links[0].inertia_kg_m2, np.diag([0.08, 0.02, 0.09]), atol=1e-12)
    np.testing.assert_allclose(np.ptp(mechanism.links[0].points_m, axis=0), [0.14, 0.4, 0.1])
    assert 'version="1.1"' in summary


def test_spawn_yaw_does_not_swap_front_and_rear(import_input):
    assert import_input("spawn-yaw.urdf").config.robot_spec.joints[:4] == ("fl_1", "fl_2", "fl_3", "fr_1")


SPAWN_POSE = {"xyz": (1, 2, 3), "rpy": (0.2, 0.1, 2.5)}
SCENES = {
    "floating": [build_link("odom"), build_joint("spawn", "odom", "trunk", joint_type="floating", **SPAWN_POSE)],
    "fixed to an undeclared world": [build_joint("spawn", "world", "trunk", joint_type="fixed", **SPAWN_POSE)],
    "planar": [build_link("odom"), build_joint("spawn", "odom", "trunk", joint_type="planar", **SPAWN_POSE)],
    "virtual joints": [
        build_link("odom"),
        build_link("slider"),
        build_joint("x", "odom", "slider", joint_type="prismatic", **SPAWN_POSE),
        build_joint("pitch", "slider", "trunk", **SPAWN_POSE),
    ],
    "with a table": [
        build_link("table", 30),
        build_joint("table_mount", "world", "table", joint_type="fixed"),
        build_joint("spawn", "world", "trunk", joint_type="floating", **SPAWN_POSE),
    ],
    "with a floating ball": [
        build_link("ball", 1),
        build_joint("free", "trunk", "ball", joint_type="floating", **SPAWN_POSE),
    ],
}


@pytest.mark.parametrize("scene", SCENES)
def test_scene_changes_neither_frame_nor_mass(scene, read_urdf):
    mechanism, _, summary = read_urdf(build_quadruped_urdf(extra="".join(SCENES[scene])))
    assert mechanism.links[0].name == "trunk" and "Removed links" in summary
    assert sum(body.mass_kg for body in mechanism.links) == pytest.approx(QUADRUPED_MASS_KG)
    np.testing.assert_allclose(mechanism.get_body("fl_a").origin_m, (0.18, 0.05, 0))


def test_trunk_named_world_is_renamed(read_urdf):
    assert read_urdf(build_quadruped_urdf().replace('"trunk"', '"world"'))[0].links[0].name == "world_link"


@pytest.mark.parametrize("offset_m", [0.03, 0.01])
def test_off_centre_origin_moves_to_the_plane_of_symmetry(offset_m, tmp_path):
    shift = build_link("corner") + build_joint("shift", "corner", "hull", (0, offset_m - 0.03, 0), joint_type="fixed")
    text = (INPUTS / "off-centre-origin.urdf").read_text().replace("</robot>", f"{shift}</robot>")
    (tmp_path / "robot.urdf").write_text(text)
    imported = surefoot.import_robot(tmp_path / "robot.urdf", tmp_path / "robot.toml")
    model = compile_model(imported)
    assert model.body_mass.sum() == pytest.approx(7.08)
    assert imported.config.robot_spec.stance.height_m == pytest.approx(0.277, abs=0.002)
    assert [model.body(f"fore_{side}_yoke").pos[1] for side in ("port", "star")] == pytest.approx([0.06, -0.06])
    assert any(f"y = {offset_m} m" in line for line in imported.repairs)


def test_motor_is_on_the_mimic_leader(import_input):
    imported = import_input("mimic-hip.urdf")
    robot, model = imported.config.robot_spec, compile_model(imported)
    assert robot.joints[:2] == ("fl_1", "fl_3")
    hip_rad, knee_rad = (model.key_qpos[0, model.joint(name).qposadr[0]] for name in ("fl_2", "fl_3"))
    assert hip_rad == pytest.approx(-0.5 * knee_rad, abs=1e-3)
    assert not any("between the hips" in line for line in imported.repairs)


def test_locked_mimic_joint_follows_its_leader_with_multiplier_and_offset(read_urdf):
    extra = build_link("jaw", 0.1) + build_joint("open", "trunk", "jaw", (0.2, 0, 0), range_rad=(0.2, 0.5))
    follower = build_joint("curl", "jaw", "lip").replace(
        "</joint>", '<mimic joint="open" multiplier="2" offset="0.1"/></joint>'
    )
    summary = read_urdf(build_quadruped_urdf(extra=extra + build_link("lip", 0.1, (0.1, 0, 0)) + follower))[2]
    assert "open at 0.2 rad" in summary and "curl at 0.5 rad" in summary


def test_leg_joint_stays_movable_if_its_leader_is_outside_the_leg(read_urdf):
    rotor = build_link("rotor", 0.05) + build_joint("spin", "trunk", "rotor", joint_type="continuous")
    mechanism, joints, summary = read_urdf(replace_hip_limit(f'{HIP_LIMIT}<mimic joint="spin"/>', rotor))
    assert len(joints) == 12 and not mechanism.couplings and "fl_1 to spin" in summary


def test_equal_limits_lock_a_joint(import_input):
    imported = import_input("equal-limits.urdf")
    assert imported.config.robot_spec.joints == tuple(f"{leg}_{index}" for leg in LEG_SIGNS for index in "23")
    assert any("Locked" in line and "fl_1 at 0 rad" in line for line in imported.repairs)


def test_equal_limits_lock_a_joint_at_that_angle(read_urdf):
    text = build_quadruped_urdf()
    for _, side in LEG_SIGNS.values():
        locked = f'<limit lower="{0.1 * side}" upper="{0.1 * side}" effort="20"/>'
        text = text.replace(f'<axis xyz="1 0 0"/>{HIP_LIMIT}', f'<axis xyz="1 0 0"/>{locked}', 1)
    mechanism, joints, _ = read_urdf(text)
    expected_m = 0.18, 0.05 + 0.08 * np.cos(0.1), 0.08 * np.sin(0.1)
    assert "fl_1" not in joints
    np.testing.assert_allclose(mechanism.get_body("fl_b").origin_m, expected_m)


def test_soft_limits_narrow_the_range(import_input):
    assert compile_model(import_input("soft-limits.urdf")).joint("fl_1").range.tolist() == [-0.1, 0.1]


@pytest.mark.parametrize(
    ("xml", "expected_rad"),
    [
        ('<limit lower="0" upper="0" effort="0" velocity="0"/>', None),
        ('<limit lower="0" upper="-1" effort="20"/>', None),
        ('<limit lower="-1e16" upper="1e16"/>', None),
        ('<limit lower="-10" upper="10"/>', (-10, 10)),
        ('<limit lower="-inf" upper="0.5"/>', (0.5 - 2 * np.pi, 0.5)),
        ('<limit upper="0.5"/>', (0, 0.5)),
        (HIP_LIMIT + '<safety_controller k_velocity="10"/>', (-2.6, 2.6)),
        (HIP_LIMIT + '<safety_controller soft_lower_limit="-3" soft_upper_limit="0.4"/>', (-2.6, 0.4)),
    ],
)
def test_position_limit_variants_give_expected_range(xml, expected_rad, read_urdf):
    assert read_urdf(replace_hip_limit(xml))[1]["fl_1"].range_rad == pytest.approx(expected_rad)


def test_wheel_range_is_not_mistaken_for_degrees(read_urdf):
    text = (
        build_segway_urdf()
        .replace("continuous", "revolute")
        .replace("</joint>", '<limit lower="-99" upper="99"/></joint>')
    )
    assert set(read_urdf(text)[1]) == {"left", "right"}


def test_ros2_control_limits_apply_unless_disabled(read_urdf):
    interfaces = "".join(
        f'<command_interface name="{name}"><param name="min">-{limit}</param><param name="max">{limit}</param>'
        "</command_interface>"
        for name, limit in (("position", 0.5), ("velocity", 9), ("effort", 30))
    )
    controls = f'<joint name="fl_1">{interfaces}</joint><joint name="fr_1"><limits enable="false"/>{interfaces}</joint>'
    joints = read_urdf(build_quadruped_urdf(extra=f'<ros2_control name="bus">{controls}</ros2_control>'))[1]
    limits = [(joints[name].range_rad, joints[name].speed_rad_s, joints[name].limit_nm) for name in ("fl_1", "fr_1")]
    assert limits == [((-0.5, 0.5), 9, 20), ((-2.6, 2.6), 25, 20)]


def test_dynamics_and_capsule_are_used(read_urdf):
    text = replace_hip_limit(f'{HIP_LIMIT}<dynamics damping="0.03" friction="0.2"/>')
    mechanism, joints, summary = read_urdf(
        text.replace('<box size="0.4 0.14 0.1"/>', '<capsule radius=".05" length=".2"/>')
    )
    assert (joints["fl_1"].damping_nm_s, joints["fl_1"].friction_nm) == (0.03, 0.2)
    np.testing.assert_allclose(np.ptp(mechanism.links[0].points_m, axis=0), [0.1, 0.1, 0.3])
    assert "Ignored" not in summary


def test_appearance_is_not_reported(read_urdf):
    extra = '<material name="red"><color rgba="1 0 0 1"/></material>'
    extra += '<gazebo reference="trunk"><material>a</material></gazebo>'
    visual = '<visual><geometry><sphere radius="1"/></geometry></visual></link>'
    assert read_urdf(build_quadruped_urdf(extra=extra).replace("</link>", visual, 1))[2] == ""


IGNORED_CONTENT = {
    "<joint> limit acceleration, limit jerk: fl_1": replace_hip_limit(
        '<limit lower="-1" upper="1" acceleration="5" jerk="9"/>'
    ),
    "<joint> calibration rising: fl_1": replace_hip_limit(f'{HIP_LIMIT}<calibration rising="0.1"/>'),
    "<joint> safety_controller k_velocity": replace_hip_limit(f'{HIP_LIMIT}<safety_controller k_velocity="10"/>'),
    "<joint> dynamics spring_stiffness": replace_hip_limit(f'{HIP_LIMIT}<dynamics spring_stiffness="3"/>'),
    "<joint> dynamics damping": replace_hip_limit(f'{HIP_LIMIT}<dynamics damping="1"/><dynamics damping="2"/>'),
    "<joint> limit lower, limit upper: left": build_segway_urdf().replace(
        "</joint>", '<limit lower="-1" upper="1"/></joint>'
    ),
    "<link> collision geometry cone radius: fl_c": build_quadruped_urdf(foot='<cone radius="0.02"/>'),
    "<link> contact lateral_friction: trunk": build_quadruped_urdf().replace(
        "</link>", '<contact><lateral_friction value="1"/></contact></link>', 1
    ),
    "<gazebo> mu1, kp: fl_c": build_quadruped_urdf(
        extra='<gazebo reference="fl_c"><mu1>0.2</mu1><kp value="1e6"/></gazebo>'
    ),
    "<gazebo> springStiffness: fl_3": build_quadruped_urdf(
        extra='<gazebo reference="fl_3"><springStiffness>4</springStiffness></gazebo>'
    ),
    "<transmission> actuator mechanicalReduction: gear": build_quadruped_urdf(
        extra='<transmission name="gear"><actuator><mechanicalReduction>9</mechanicalReduction>'
        "</actuator></transmission>"
    ),
    "<loop_joint> type: closure": build_quadruped_urdf(extra='<loop_joint name="closure" type="revolute"/>'),
}


@pytest.mark.parametrize("expected", IGNORED_CONTENT)
def test_unused_content_is_reported(expected, read_urdf):
    assert f"Ignored {expected}" in read_urdf(IGNORED_CONTENT[expected], detect_layout=False)[2]


def test_gltf_mesh_is_rotated_from_y_up_to_z_up(read_urdf, tmp_path):
    trimesh.creation.box(bounds=[(0, 0, 0), (0.4, 0.1, 0.2)]).export(tmp_path / "trunk.glb")
    text = build_quadruped_urdf().replace('<box size="0.4 0.14 0.1"/>', '<mesh filename="trunk.glb"/>')
    points_m = read_urdf(text)[0].links[0].points_m
    # A rotation of 90 degrees about x takes y to z, and z to -y.
    np.testing.assert_allclose([points_m.min(axis=0), points_m.max(axis=0)], [(0, -0.2, 0), (0.4, 0, 0.1)], atol=1e-6)


def build_radial_urdf(leg_count, first_angle_rad):
    """Return a robot with equal legs at equal angles around its trunk."""
    text = build_link("trunk", 2)
    for leg in range(leg_count):
        yaw_rad = first_angle_rad + 2 * np.pi * leg / leg_count
        hip_m = Rotation.from_euler("z", yaw_rad).apply((0.1, 0, 0))
        text += build_link(f"thigh{leg}", 0.1) + build_joint(
            f"hip{leg}", "trunk", f"thigh{leg}", hip_m, rpy=(0, 0, yaw_rad)
        )
        text += build_link(f"shank{leg}", 0.1, (0, 0, -0.06)) + build_joint(
            f"knee{leg}", f"thigh{leg}", f"shank{leg}", (0.1, 0, 0)
        )
    return f'<robot name="radial">{text}</robot>'


@pytest.mark.parametrize(("leg_count", "first_angle_rad"), [*itertools.product([3, 4, 5, 8], [0, 0.3]), (6, 0.3)])
def test_rejection_states_actual_leg_count(leg_count, first_angle_rad, read_urdf):
    with pytest.raises(RobotFileError, match=f"has {leg_count} legs"):
        read_urdf(build_radial_urdf(leg_count, first_angle_rad))


def test_tail_is_not_counted_as_a_leg(read_urdf):
    extra = build_link("tail0", 0.3) + build_joint("tail_joint0", "trunk", "tail0", (-0.2, 0, 0))
    for index in (1, 2):
        extra += build_link(f"tail{index}", 0.3, (-0.05, 0, 0))
        extra += build_joint(f"tail_joint{index}", f"tail{index - 1}", f"tail{index}", (-0.1, 0, 0))
    assert len(read_urdf(build_quadruped_urdf(extra=extra))[1]) == 12


REJECTED_FILES = {
    "do not mirror each other along y": build_quadruped_urdf().replace('0.18 -0.05 0"', '0.18 -0.05 0.03"'),
    "rests on a caster or skid.*: ball": build_segway_urdf(
        build_link("ball", 0.01, shapes=[('<sphere radius="0.02"/>', "0 0 0", "0 0 0")])
        + build_joint("swivel", "body", "ball", (-0.1, 0, -0.04), (0, 0, 1), "continuous")
    ),
    "has 4 legs.*do not form two left-right pairs": (INPUTS / "plus-legs.urdf").read_text(),
    "fl_1 to -45 to 45 rad, which looks like degrees": (INPUTS / "limits-in-degrees.urdf").read_text(),
    "0 to 15 rad, which looks like degrees": replace_hip_limit('<limit lower="0" upper="15"/>'),
    "0.319 kg.*mass and lengths disagree": (INPUTS / "ten-times-too-long.urdf").read_text(),
    "mass and lengths disagree": build_quadruped_urdf().replace('<mass value="6"/>', '<mass value="3000"/>'),
    "both rpy and quat_xyzw": build_quadruped_urdf().replace('rpy="0 0 0"', 'rpy="0 0 0" quat_xyzw="0 0 0 1"', 1),
    "quat_xyzw of zero length": build_quadruped_urdf().replace('rpy="0 0 0"', 'quat_xyzw="0 0 0 0"', 1),
    "four numbers": build_quadruped_urdf().replace('rpy="0 0 0"', f'quat_xyzw="{format_vector([0, 0, 1])}"', 1),
    'lower="nan"': replace_hip_limit('<limit lower="nan" upper="1"/>'),
    "expected lower <= upper": replace_hip_limit('<limit lower="0.5" upper="-0.5"/>'),
    "no angle in common": replace_hip_limit(
        f'{HIP_LIMIT}<safety_controller soft_lower_limit="3" soft_upper_limit="4"/>'
    ),
    "cycle of mimic joints": replace_hip_limit(f'{HIP_LIMIT}<mimic joint="fl_1"/>'),
    "in another leg": build_quadruped_urdf().replace("</joint>", '<mimic joint="hl_1"/></joint>', 1),
    "Equal lower and upper limits lock left, right": build_segway_urdf()
    .replace("continuous", "revolute")
    .replace("</joint>", '<limit lower="0" upper="0" effort="1"/></joint>'),
}


@pytest.mark.parametrize("cause", REJECTED_FILES)
def test_invalid_file_is_rejected_with_its_cause(cause, read_urdf):
    with pytest.raises(RobotFileError, match=cause):
        read_urdf(REJECTED_FILES[cause])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("world", '<inertial><mass value="1"/></inertial>'),
        ("ground", '<collision><geometry><box size="9 9 0.1"/></geometry></collision>'),
        ("map", ""),
    ],
)
def test_world_link_with_any_content_is_not_part_of_the_robot(read_urdf, name, content):
    expected, _, _ = read_urdf(build_quadruped_urdf(), detect_layout=False)
    scene = f"""<link name="{name}">{content}</link><joint name="spawn" type="fixed"><origin rpy="0 0 0.7"/>
        <parent link="{name}"/><child link="{expected.links[0].name}"/></joint>"""
    actual, _, _ = read_urdf(build_quadruped_urdf(extra=scene), detect_layout=False)
    assert [body.name for body in actual.links] == [body.name for body in expected.links]
    np.testing.assert_allclose(*([body.origin_m for body in robot.links] for robot in (actual, expected)))


def test_nearly_equal_limits_lock_and_multi_revolution_limits_are_reported(read_urdf):
    _, joints, _ = read_urdf(replace_hip_limit('<limit lower="-1e-6" upper="1e-6" effort="20" velocity="25"/>'))
    assert len(joints) == 8
    _, joints, summary = read_urdf(replace_hip_limit('<limit lower="-10" upper="10" effort="20" velocity="25"/>'))
    assert len(joints) == 12 and "if they are degrees" in summary


def test_collision_shape_with_no_size_is_reported(read_urdf):
    text = build_quadruped_urdf().replace("</link>", "<collision><geometry><box/></geometry></collision></link>", 1)
    assert "with no size" in read_urdf(text, detect_layout=False)[2]

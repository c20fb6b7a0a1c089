"""End-to-end imports, compared with the known properties of each robot."""

import hashlib
import shutil
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import surefoot
from surefoot.physics.scene import build_scene
from surefoot.physics.settings import PhysicsSettings
from surefoot.robots import SK8O
from surefoot.robots.kinematics import compute_pose_qpos, compute_stance_geometry
from surefoot.robots.sk8o import balanced_pose, forward_kinematics
from surefoot.robots.sk8o.model import compute_holding_torque_nm

from robot_fixtures import (
    FOOT_RADIUS_M,
    LEG_SIGNS,
    LINK_LENGTH_M,
    OCTOPOD_LEG_SIGNS,
    PUBLISHED_ROBOTS,
    QUADRUPED_MASS_KG,
    build_five_bar_mjcf,
    build_joint,
    build_link,
    build_parallel_knees_mjcf,
    build_quadruped_urdf,
    build_segway_urdf,
    find_package_file,
    format_vector,
)


@pytest.fixture
def import_text(tmp_path):
    """Return a function that writes a robot file and imports it to a new config."""

    def import_text(text, name="robot.urdf", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return surefoot.import_robot(tmp_path / name, tmp_path / f"{len(list(tmp_path.iterdir()))}.toml", **options)

    return import_text


def compute_stance_kinematics(robot, angles_rad=None):
    """Return the model and its data in the stance, with the joints in `angles_rad` overridden."""
    model = robot.build_spec().compile()
    data = mujoco.MjData(model)
    data.qpos = compute_pose_qpos(model, robot.stance)
    for name, angle_rad in (angles_rad or {}).items():
        data.joint(name).qpos = angle_rad
    mujoco.mj_forward(model, data)
    return model, data


def get_joint_inertia_kg_m2(model, data, joint_name):
    """Return the joint's diagonal element of the sparse mass matrix."""
    dof_id = model.joint(joint_name).dofadr[0]
    return data.M[model.M_rowadr[dof_id] + model.M_rownnz[dof_id] - 1]


def has_repair(imported, *words):
    """Return whether one line of the repairs contains all of `words`."""
    return any(all(word in line for word in words) for line in imported.repairs)


@pytest.mark.parametrize("name", PUBLISHED_ROBOTS)
def test_published_robot_matches_mujoco_urdf_reader(name, tmp_path):
    path = find_package_file(*PUBLISHED_ROBOTS[name])
    checksum = hashlib.sha256(path.read_bytes()).digest()
    robot = surefoot.import_robot(path, tmp_path / "robot.toml").config.robot_spec
    assert hashlib.sha256(path.read_bytes()).digest() == checksum
    assert len((tmp_path / "robot.toml").read_text().splitlines()) < 60

    urdf = ElementTree.parse(path).getroot()
    for link in urdf.findall("link"):
        link[:] = link.findall("inertial")
    for limit in urdf.iter("limit"):
        limit.attrib.update(lower="-9", upper="9")
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(urdf, encoding="unicode"))
    spec.compiler.fusestatic, spec.compiler.balanceinertia, spec.compiler.boundinertia = False, True, 1e-12
    expected_model = spec.compile()
    expected_data = mujoco.MjData(expected_model)
    angles_rad = dict(zip(robot.joints, np.random.default_rng(0).uniform(-1, 1, len(robot.joints)), strict=True))
    for name, angle_rad in angles_rad.items():
        expected_data.joint(name).qpos = angle_rad
    mujoco.mj_forward(expected_model, expected_data)
    model, data = compute_stance_kinematics(robot, angles_rad)
    data.qpos[:7] = 0, 0, 0, 1, 0, 0, 0
    model.dof_armature = 0
    mujoco.mj_forward(model, data)

    assert model.body_subtreemass[1] == pytest.approx(expected_model.body_mass.sum(), rel=1e-4)
    np.testing.assert_allclose(data.subtree_com[1], expected_data.subtree_com[0], atol=1e-4)
    for name in robot.joints:
        np.testing.assert_allclose(data.joint(name).xanchor, expected_data.joint(name).xanchor, atol=1e-5)
        np.testing.assert_allclose(data.joint(name).xaxis, expected_data.joint(name).xaxis, atol=1e-5)
        expected_kg_m2 = get_joint_inertia_kg_m2(expected_model, expected_data, name)
        assert get_joint_inertia_kg_m2(model, data, name) == pytest.approx(expected_kg_m2, rel=0.01)


QUADRUPED_VARIANTS = {
    "default": {},
    "y up, right axes reversed": {"base_rotation": ("x", -90), "flip_right_axes": True},
    "upside down": {"base_rotation": ("x", 180)},
    "y forward": {"base_rotation": ("z", 90)},
    "offset zero of the right knees": {"right_knee_zero_rad": -1.0, "flip_right_axes": True},
    "no shank shapes": {"foot": ""},
}


@pytest.mark.parametrize("options", QUADRUPED_VARIANTS.values(), ids=QUADRUPED_VARIANTS)
def test_quadruped_stance_is_horizontal_and_mirrored(options, import_text):
    robot = import_text(build_quadruped_urdf(**options)).config.robot_spec
    model, data = compute_stance_kinematics(robot)
    feet = [model.geom(foot.geom).id for foot in robot.feet]
    assert [foot.geom for foot in robot.feet] == ["fl_c", "fr_c", "hl_c", "hr_c"]
    assert (np.sign(data.geom_xpos[feet, :2]) == list(LEG_SIGNS.values())).all()
    np.testing.assert_allclose(data.geom_xpos[feet, 2], robot.feet[0].radius_m, atol=1e-3)
    np.testing.assert_allclose(np.linalg.norm(model.geom_pos[feet], axis=1), LINK_LENGTH_M, atol=1e-4)
    assert data.subtree_com[1, 0] == pytest.approx(data.geom_xpos[feet, 0].mean(), abs=0.005)
    assert (
        model.body_subtreemass[1] == pytest.approx(QUADRUPED_MASS_KG)
        and 1.4 * LINK_LENGTH_M < robot.stance.height_m < 1.8 * LINK_LENGTH_M
    )

    offsets_rad, angles_rad = np.random.default_rng(0).uniform(-0.4, 0.4, 12), dict(robot.stance.joints_rad)
    for motor, offset_rad in zip(robot.motors, offsets_rad, strict=True):
        if motor.joint[1] == "l":
            angles_rad[motor.joint] += offset_rad
            angles_rad[motor.mirror_joint] += motor.mirror_sign * offset_rad
    feet_m = compute_stance_kinematics(robot, angles_rad)[1].geom_xpos[feet]
    np.testing.assert_allclose(feet_m[::2], feet_m[1::2] * [1, -1, 1], atol=1e-3)


def test_forward_option_reverses_leg_order(import_text):
    robot = import_text(build_quadruped_urdf(), forward="-x").config.robot_spec
    assert [foot.geom for foot in robot.feet] == ["hr_c", "hl_c", "fr_c", "fl_c"]


@pytest.mark.parametrize(("suffix", "unit_m"), [("stl", 0.001), ("dae", 1), ("obj", 1)])
def test_foot_radius_is_fitted_to_package_mesh(suffix, unit_m, import_text, tmp_path):
    (tmp_path / "renamed/meshes").mkdir(parents=True)
    trimesh.creation.icosphere(radius=0.025 / unit_m).export(tmp_path / f"renamed/meshes/toe.{suffix}")
    mesh = f'<mesh filename="package://dog_description/meshes/toe.{suffix}" scale="{format_vector([unit_m] * 3)}"/>'
    robot = import_text(build_quadruped_urdf(foot=mesh), "renamed/urdf/dog.urdf").config.robot_spec
    assert robot.feet[0].radius_m == pytest.approx(0.025, abs=0.001)


def test_repairs_are_applied_and_reported(import_text):
    extra = build_link("imu", 1e-3, inertia=(1, 1, 5)) + build_joint("imu_mount", "trunk", "imu", joint_type="fixed")
    extra += (
        build_link("tail", 0.1) + build_joint("tail_joint", "trunk", "tail", (-0.2, 0, 0)) + build_link("unconnected")
    )
    extra += '<gazebo><sensor:camera name="undeclared prefix"/></gazebo>'
    text = build_quadruped_urdf(foot='<mesh filename="package://missing/toe.dae"/>', extra=extra)
    text = text.replace('effort="20"', 'effort="1000"', 2).replace('lower="-2.6" upper="2.6"', "", 1)
    imported = import_text("\n  " + text.replace('velocity="25"', 'velocity="0"'))
    for words in (
        ("inertia", "imu"),
        ("Locked", "tail_joint"),
        ("Removed links", "unconnected"),
        ("not found", "toe.dae"),
        ("torque limits", "fl_1, fl_2"),
        ("speed limits", "hr_3"),
        ("continuous", "fl_1"),
    ):
        assert has_repair(imported, *words), words
    robot, text = imported.config.robot_spec, imported.path.read_text()
    assert len(robot.motors) == 12 and {motor.limit_nm for motor in robot.motors} == {20}
    assert [line.split()[0] for line in text.splitlines() if "# GUESSED" in line] == [
        "speed_rad_s", "rotor_inertia_kg_m2", "kp", "kd",
    ]  # fmt: skip


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_import_accepts_declared_encodings_and_special_characters(encoding, import_text):
    name = 'Hüfte "1" <a>.b # \\'
    text = (
        build_quadruped_urdf()
        .replace("fl_1", name.replace('"', "&quot;").replace("<", "&lt;"))
        .replace('"dog"', '"../my dog"')
    )
    config = import_text(
        text.replace("utf-8", encoding.removesuffix("-sig")).replace("\n", "\r\n").encode(encoding)
    ).config
    assert config.robot == "my-dog" and config.robot_spec.joints[0] == name


def test_wheeled_pendulum_has_expected_segway_parameters(import_text):
    imported = import_text(build_segway_urdf())
    robot, pitch_rad = imported.config.robot_spec, -np.arctan2(0.03, 0.2)
    assert robot.command_names == ("forward_velocity", "yaw_rate") and [wheel.wheel_sign for wheel in robot.wheels] == [
        1,
        -1,
    ]
    assert (robot.stance.height_m, robot.stance.pitch_rad) == pytest.approx((0.06, pitch_rad), abs=1e-4)
    rotation = Rotation.from_euler("y", pitch_rad).as_matrix()
    roll, pitch, yaw = np.diag(rotation @ np.diag([0.02, 0.015, 0.008]) @ rotation.T)
    spin = 3.6e-4 + robot.motors[0].rotor_inertia_kg_m2
    expected = 0, spin, 2e-4, 0.2, 0.06, 0.24, np.hypot(0.03, 0.2), roll, pitch, yaw, 2
    assert robot.segway == pytest.approx(expected, rel=1e-3)
    assert has_repair(imported, "origin")


@pytest.mark.parametrize("is_full_scene", [False, True])
def test_imported_sk8o_matches_closed_form_kinematics(is_full_scene, import_text):
    spec = build_scene(SK8O, PhysicsSettings(collisions="all")) if is_full_scene else SK8O.build_spec()
    robot = import_text(spec.to_xml(), "sk8o.xml").config.robot_spec
    legs, hip_rad = robot.wheel_legs, np.radians(np.linspace(22, 62, 9))
    assert robot.name == "my-sk8o" and set(robot.joints) == set(SK8O.joints)
    assert legs.length_range_m == pytest.approx(SK8O.wheel_legs.length_range_m, abs=0.006)
    np.testing.assert_allclose(np.polyval(legs.length_m, hip_rad), forward_kinematics(hip_rad).length_m, atol=2e-4)
    pitch_rad = [balanced_pose(angle_rad).pitch_rad for angle_rad in hip_rad]
    np.testing.assert_allclose(np.polyval(legs.balance_pitch_rad, hip_rad), pitch_rad, atol=2e-3)
    for motor in legs.motors:
        torque_nm, rate = (
            np.polyval(coefficients, hip_rad) for coefficients in (motor.holding_torque_nm, motor.shank_rate)
        )
        np.testing.assert_allclose(torque_nm, list(map(compute_holding_torque_nm, hip_rad)), atol=0.03)
        np.testing.assert_allclose(rate, np.polyval(SK8O.wheel_legs.motors[0].shank_rate, hip_rad), atol=0.03)
    if is_full_scene:
        hip = robot.motors[0]
        assert (hip.kp, hip.kd, hip.limit_nm, hip.no_load_speed_rad_s) == pytest.approx(
            (150, 2, 16.5, 120 / 16.5), 1e-4
        )


def test_mjcf_import_preserves_loops_springs_gains_and_geared_limits(import_text):
    imported = import_text(build_five_bar_mjcf(), "robot.xml")
    robot = imported.config.robot_spec
    motors = {motor.joint: (motor.limit_nm, motor.kp, motor.kd) for motor in robot.motors}
    assert len(motors) == 6 and motors["r_rear"] == (12, 60, 1.2) and motors["l_wheel"] == (2, 0, 0)
    model = robot.build_spec().compile()
    assert model.neq == 2 and model.joint("l_rear_knee").stiffness == 0.3
    assert has_repair(imported, "floor") and has_repair(imported, "cover.stl")
    for pose in robot.initial_poses[::6]:
        data = mujoco.MjData(model)
        data.qpos = compute_pose_qpos(model, pose)
        mujoco.mj_forward(model, data)
        np.testing.assert_allclose(data.site_xpos[::2], data.site_xpos[1::2], atol=2e-4)
        assert data.subtree_com[1, 0] == pytest.approx(data.geom("l_wheel").xpos[0], abs=1e-4)


def test_parallelogram_knee_has_expected_foot_jacobian(import_text):
    robot = import_text(build_parallel_knees_mjcf(), "robot.mjcf").config.robot_spec
    assert robot.joints[:3] == ("fl_roll", "fl_pitch", "fl_drive") and robot.feet[0].radius_m == FOOT_RADIUS_M
    # A parallelogram rotates the shank by the same angle as the crank.
    foot_speed_m_rad = np.linalg.norm(compute_stance_geometry(robot).foot_jacobians[0, :, 2])
    assert foot_speed_m_rad == pytest.approx(np.hypot(0.1, 0.18), rel=1e-3)


def test_preset_is_scaled_to_robot_size(import_text):
    config = import_text(build_quadruped_urdf(), terrain="stairs").config
    scale, reference = config.robot_spec.stance.height_m / 0.4968, surefoot.load_config("anymal-rough")
    assert config.terrain.kinds == ("stairs",) and config.terrain.stair_m == pytest.approx(0.15 * scale, rel=0.01)
    assert config.vision.width_m == pytest.approx(reference.vision.width_m * scale, rel=0.01)
    assert config.gait.frequency_hz == pytest.approx(reference.gait.frequency_hz / scale**0.5, rel=0.01)


def test_preset_option_sets_task_without_overriding_gains(import_text):
    config = import_text(build_quadruped_urdf(), preset="anymal-stand").config
    assert config.commands.forward_velocity == (0, 0) and config.controller.kp is None


def test_base_pose_in_scene_does_not_change_motors(import_text):
    text = build_parallel_knees_mjcf()
    expected = import_text(text, "a.xml").config
    actual = import_text(
        text.replace('<body name="body">', '<body name="body" pos="1 2 3" euler="0.1 0.3 3">'), "b.xml"
    )
    assert actual.config.motors == expected.motors


def test_rotors_and_spherical_feet_are_not_wheels(import_text):
    rotor, ball = '<cylinder radius="0.03" length="0.02"/>', f'<sphere radius="{FOOT_RADIUS_M}"/>'
    extra = "".join(
        build_link(f"{leg}_rotor", 0.05, shapes=[(rotor, "0 0 0", "1.5707963 0 0")])
        + build_joint(f"{leg}_spin", f"{leg}_a", f"{leg}_rotor", joint_type="continuous")
        + build_link(f"{leg}_ball", 0.05, shapes=[(ball, "0 0 0", "0 0 0")])
        + build_joint(f"{leg}_ankle", f"{leg}_c", f"{leg}_ball", (0, 0, -LINK_LENGTH_M), range_rad=(0, 0))
        for leg in LEG_SIGNS
    )
    robot = import_text(build_quadruped_urdf(foot="", extra=extra)).config.robot_spec
    assert robot.joints == tuple(f"{leg}_{index}" for leg in LEG_SIGNS for index in "123")
    assert (robot.feet[0].geom, robot.feet[0].radius_m) == ("fl_ball", FOOT_RADIUS_M)


def test_command_ranges_respect_wheel_speed_limit(import_text):
    text = build_segway_urdf().replace("</joint>", '<limit effort="1" velocity="15"/></joint>')
    commands = import_text(text).config.commands
    assert commands.forward_velocity[1] + 0.12 * commands.yaw_rate[1] < 0.6 * 15 * 0.06


CASTER = build_link("caster", 0.01, shapes=[('<sphere radius="0.02"/>', "0 0 0", "0 0 0")])
REJECTED_FILES = {
    "looks like an arm": lambda: find_package_file(
        "example-robot-data", "panda_description/urdf/panda.urdf"
    ).read_text(),
    "has 8 legs": lambda: build_quadruped_urdf(legs=OCTOPOD_LEG_SIGNS),
    "has no masses": lambda: build_quadruped_urdf().replace("inertial>", "ignored>"),
    "not valid XML: mismatched tag in line 3": lambda: build_quadruped_urdf().replace("</link>", "</lnk>", 1),
    "not valid XML": lambda: "",
    "cannot be expanded: unbound prefix": lambda: build_quadruped_urdf(extra='<xacro:leg side="left"/>'),
    "name 'mass' is not defined": lambda: build_quadruped_urdf().replace('value="6"', 'value="${mass}"'),
    "the limit is 10 MB": lambda: build_quadruped_urdf(extra=" " * 10**7),
    "the limit is 500": lambda: build_quadruped_urdf(extra="".join(build_link(f"bolt{index}") for index in range(500))),
    "in kilograms": lambda: build_quadruped_urdf().replace('value="6"', 'value="6000"'),
    "with a decimal point": lambda: build_quadruped_urdf().replace('value="0.4"', 'value="0,4"'),
    "'fl_d', which is not defined": lambda: build_quadruped_urdf().replace('child link="fl_c"', 'child link="fl_d"'),
    "looks like degrees": lambda: build_quadruped_urdf().replace('"-2.6" upper="-0.3"', '"-150" upper="-20"'),
    "do not mirror": lambda: build_quadruped_urdf().replace('xyz="0 -0.08 0"', 'xyz="0.1 -0.08 0"'),
    "slide joint fl_3": lambda: build_quadruped_urdf().replace('_3" type="revolute"', '_3" type="prismatic"'),
    "caster": lambda: build_segway_urdf(
        CASTER + build_joint("caster_mount", "body", "caster", (-0.1, 0, -0.04), joint_type="fixed")
    ),
    "Convert it to URDF": lambda: "<sdf/>",
    "does not load in MuJoCo": lambda: "<mujoco><worldbody><bdy/></worldbody></mujoco>",
    "tendon": lambda: build_five_bar_mjcf().replace(
        "<equality>", '<tendon><fixed stiffness="1"><joint joint="l_front" coef="1"/></fixed></tendon><equality>'
    ),
}


@pytest.mark.parametrize("cause", REJECTED_FILES)
def test_unsupported_file_is_rejected_without_writing_output(cause, import_text, tmp_path):
    with pytest.raises(surefoot.SurefootError, match=cause):
        import_text(REJECTED_FILES[cause]())
    assert [path.name for path in tmp_path.iterdir()] == ["robot.urdf"]


def test_import_command_does_not_overwrite_config(run_cli, tmp_path):
    shutil.copy(find_package_file(*PUBLISHED_ROBOTS["solo12"]), tmp_path / "solo.urdf")  # without its meshes
    status, output, _ = run_cli("import", "solo.urdf", "--out", "robot.toml", "--forward", "-x")
    assert status == 0 and "-x is forward" in output and "surefoot train robot.toml" in output
    (tmp_path / "robot.toml").write_text("user content")
    status, _, error = run_cli("import", "solo.urdf", "--out", "robot.toml")
    assert status == 1 and "exists" in error and (tmp_path / "robot.toml").read_text() == "user content"
    assert "surefoot import" in run_cli("train", "solo.urdf")[2]


def test_link_limit_applies_before_replicate_is_expanded(tmp_path):
    nested = '<replicate count="400">' * 3 + "<body/>" + "</replicate>" * 3
    (tmp_path / "part.xml").write_text(f"<mujoco><worldbody>{nested}</worldbody></mujoco>")
    (tmp_path / "robot.xml").write_text('<mujoco><include file="part.xml"/></mujoco>')
    with pytest.raises(surefoot.SurefootError, match="has 64000000 links"):
        surefoot.import_robot(tmp_path / "robot.xml", tmp_path / "robot.toml")


@pytest.mark.parametrize("root", ["mujocoinclude", "bodies"])
def test_link_limit_applies_to_included_file_with_any_root_tag(root, tmp_path):
    (tmp_path / "part.xml").write_text(f"<{root}>{'<body>' * 1200}{'</body>' * 1200}</{root}>")
    (tmp_path / "robot.xml").write_text('<mujoco><worldbody><include file="part.xml"/></worldbody></mujoco>')
    with pytest.raises(surefoot.SurefootError, match="has 1200 links"):
        surefoot.import_robot(tmp_path / "robot.xml", tmp_path / "robot.toml")

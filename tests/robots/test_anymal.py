"""ANYmal B compared with ANYbotics' URDF, which these tests parse without MuJoCo."""

from importlib.metadata import files
from typing import NamedTuple
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from surefoot.robots import ANYMAL
from surefoot.robots.kinematics import compute_pose_qpos

from helpers import build_nominal_engine, step_with_targets


class MassProperties(NamedTuple):
    """In the base's frame. The inertia tensor is about the centre of mass."""

    mass_kg: float
    com_m: np.ndarray
    inertia_kg_m2: np.ndarray


@pytest.fixture(scope="module")
def urdf():
    pattern = "anymal_b_simple_description/robots/anymal.urdf"
    (path,) = [path for path in files("example-robot-data") if path.match(pattern)]
    return ElementTree.parse(path.locate()).getroot()


def parse_vector(element, attribute):
    return np.zeros(3) if element is None else np.array(element.get(attribute, "0 0 0").split(), float)


def compute_link_frame(urdf, link_name, angles_rad):
    """Return the rotation and the position of a link in the base's frame."""
    joint = urdf.find(f"joint/child[@link='{link_name}']/..")
    if joint is None:
        return Rotation.identity(), np.zeros(3)
    parent_rotation, parent_position_m = compute_link_frame(urdf, joint.find("parent").get("link"), angles_rad)
    origin = joint.find("origin")
    origin_rotation = Rotation.from_euler("xyz", parse_vector(origin, "rpy"))
    angle_rad = angles_rad.get(joint.get("name"), 0)
    joint_rotation = Rotation.from_rotvec(angle_rad * parse_vector(joint.find("axis"), "xyz"))
    position_m = parent_position_m + parent_rotation.apply(parse_vector(origin, "xyz"))
    return parent_rotation * origin_rotation * joint_rotation, position_m


def read_urdf_mass_properties(urdf, angles_rad):
    bodies = {}
    for link in urdf.findall("link"):
        rotation, position_m = compute_link_frame(urdf, link.get("name"), angles_rad)
        inertial = link.find("inertial")
        xx, xy, xz, yy, yz, zz = (
            float(inertial.find("inertia").get(key)) for key in ("ixx", "ixy", "ixz", "iyy", "iyz", "izz")
        )
        matrix = rotation.as_matrix()
        bodies[link.get("name")] = MassProperties(
            mass_kg=float(inertial.find("mass").get("value")),
            com_m=position_m + rotation.apply(parse_vector(inertial.find("origin"), "xyz")),
            inertia_kg_m2=matrix @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ matrix.T,
        )
    return bodies


def read_mujoco_mass_properties(model, data):
    bodies = {}
    for body_id in range(1, model.nbody):
        matrix = data.ximat[body_id].reshape(3, 3)
        inertia_kg_m2 = matrix @ np.diag(model.body_inertia[body_id]) @ matrix.T
        bodies[model.body(body_id).name] = MassProperties(model.body_mass[body_id], data.xipos[body_id], inertia_kg_m2)
    return bodies


def combine_mass_properties(bodies, name_prefix):
    """Combine the bodies whose names start with `name_prefix`, by the parallel axis theorem."""
    selected = [body for name, body in bodies.items() if name.startswith(name_prefix)]
    mass_kg = sum(body.mass_kg for body in selected)
    com_m = sum(body.mass_kg * body.com_m for body in selected) / mass_kg
    inertia_kg_m2 = np.zeros((3, 3))
    for body in selected:
        offset_m = body.com_m - com_m
        inertia_kg_m2 += body.inertia_kg_m2
        inertia_kg_m2 += body.mass_kg * (offset_m @ offset_m * np.eye(3) - np.outer(offset_m, offset_m))
    return MassProperties(mass_kg, com_m, inertia_kg_m2)


@pytest.mark.parametrize("seed", range(4))
def test_mass_properties_and_feet_match_urdf(urdf, seed):
    angles_rad = dict(zip(ANYMAL.joints, np.random.default_rng(seed).uniform(-1.5, 1.5, 12), strict=True))
    model = ANYMAL.build_spec().compile()
    data = mujoco.MjData(model)
    for joint, angle_rad in angles_rad.items():
        data.joint(joint).qpos = angle_rad
    mujoco.mj_forward(model, data)

    for name_prefix in ("", "LF", "RF", "LH", "RH"):
        actual = combine_mass_properties(read_mujoco_mass_properties(model, data), name_prefix)
        expected = combine_mass_properties(read_urdf_mass_properties(urdf, angles_rad), name_prefix)
        assert actual.mass_kg == pytest.approx(expected.mass_kg, rel=1e-4)
        np.testing.assert_allclose(actual.com_m, expected.com_m, atol=1e-4)
        tolerance_kg_m2 = 1e-3 * expected.inertia_kg_m2.max()
        np.testing.assert_allclose(actual.inertia_kg_m2, expected.inertia_kg_m2, atol=tolerance_kg_m2)

    for foot in ANYMAL.feet:
        rotation, position_m = compute_link_frame(urdf, foot.geom, angles_rad)
        collision = urdf.find(f"link[@name='{foot.geom}']/collision")
        expected_centre_m = position_m + rotation.apply(parse_vector(collision.find("origin"), "xyz"))
        np.testing.assert_allclose(data.geom(foot.geom).xpos, expected_centre_m, atol=1e-9)
        assert foot.radius_m == float(collision.find("geometry/sphere").get("radius"))


def test_motor_names_and_limits_match_urdf(urdf):
    limits = {joint.get("name"): joint.find("limit") for joint in urdf.findall("joint[@type='revolute']")}
    assert ANYMAL.joints == tuple(limits)
    for motor in ANYMAL.motors:
        assert motor.limit_nm == float(limits[motor.joint].get("command_effort"))
        assert motor.no_load_speed_rad_s == float(limits[motor.joint].get("velocity"))


def test_stance_is_stable_with_only_feet_in_contact():
    model = ANYMAL.build_spec().compile()
    data = mujoco.MjData(model)
    data.qpos = compute_pose_qpos(model, ANYMAL.stance)
    mujoco.mj_kinematics(model, data)
    np.testing.assert_allclose([data.geom(foot.geom).xpos[2] for foot in ANYMAL.feet], 0.031, atol=2e-4)
    state = step_with_targets(build_nominal_engine(ANYMAL), ANYMAL.stance_rad, 1500)
    assert state.foot_contact.all()
    assert not state.non_foot_contact[0]
    assert 0.44 < state.position_m[0, 2] < ANYMAL.stance.height_m

"""The collision shapes of an imported robot, compared with the original file as MuJoCo loads it."""

import base64
import itertools
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import surefoot
from surefoot.physics.engine import ControlInput, EngineSettings
from surefoot.physics.initial_state import JointLayout
from surefoot.physics.registry import build_engine
from surefoot.physics.scene import build_scene
from surefoot.physics.settings import PhysicsSettings, StartSettings
from surefoot.report.scenes import Scene
from surefoot.robots.kinematics import compute_pose_qpos

from robot_fixtures import (
    LINK_LENGTH_M,
    PUBLISHED_ROBOTS,
    build_joint,
    build_link,
    build_quadruped_urdf,
    build_segway_urdf,
    find_package_file,
)

INPUTS = Path(__file__).parents[1] / "inputs"
ALL_SHAPES = PhysicsSettings(collisions="all")
TOLERANCE_M = 5e-4
GEOM = mujoco.mjtGeom


def build_quadruped_with_ellipsoids():
    trunk = '<geom type="box" size="0.33 0.1 0.07" mass="27"/>'
    extra = '<geom type="ellipsoid" size="0.05 0.15 0.02" pos="0.3 0 0.1" euler="0.3 0.2 0.1" mass="0"/>'
    extra += "".join(f'<geom size="0.004" pos="{0.05 * index} 0 -0.08" mass="0"/>' for index in range(-4, 5))
    return (INPUTS / "stiff-servos.xml").read_text().replace(trunk, trunk + extra)


def build_segway_with_one_piece_wheels(directory):
    tyre, hub = trimesh.creation.cylinder(0.06, 0.03), trimesh.creation.cylinder(0.02, 0.1)
    trimesh.util.concatenate(tyre, hub).export(directory / "wheel.stl")
    return build_segway_urdf().replace('<cylinder radius="0.06" length="0.03"/>', '<mesh filename="wheel.stl"/>')


def build_segway_with_large_hubs():
    tyre = '<cylinder radius="0.06" length="0.03"/></geometry></collision>'
    hub = '<collision><origin rpy="1.5707963 0 0"/><geometry><cylinder radius="0.05" length="0.14"/></geometry>'
    return build_segway_urdf().replace(tyre, f"{tyre}{hub}</collision>")


FILE_BUILDERS = {
    "large-hubs.urdf": lambda _: build_segway_with_large_hubs(),
    "ellipsoids.xml": lambda _: build_quadruped_with_ellipsoids(),
    "box-feet.urdf": lambda _: build_quadruped_urdf(foot='<box size="0.04 0.03 0.03"/>'),
    "one-piece-wheels.urdf": build_segway_with_one_piece_wheels,
}
ROBOT_NAMES = [*PUBLISHED_ROBOTS, "hub-motor.urdf", *FILE_BUILDERS]


@pytest.fixture(scope="module")
def import_by_name(tmp_path_factory):
    """Return a cached function from one of `ROBOT_NAMES` to the path of its file and the imported robot."""

    @cache
    def import_by_name(name):
        directory = tmp_path_factory.mktemp("shapes")
        path = find_package_file(*PUBLISHED_ROBOTS[name]) if name in PUBLISHED_ROBOTS else INPUTS / name
        if name in FILE_BUILDERS:
            path = directory / name
            path.write_text(FILE_BUILDERS[name](directory))
        return Path(path), surefoot.import_robot(path, directory / "robot.toml").config.robot_spec

    return import_by_name


def load_original_spec(path):
    """Return the file's collision geoms on a fixed base, as MuJoCo reads them."""
    root = ElementTree.parse(path).getroot()
    for element in root.findall("link"):
        element[:] = element.findall("collision")
    for element in root.iter("limit"):
        element.attrib.update(lower="-9", upper="9")
    for mesh in root.iter("mesh"):
        name = mesh.get("filename").removeprefix("package://")
        mesh.set("filename", next(str(parent / name) for parent in path.parents if (parent / name).exists()))
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, encoding="unicode"))
    spec.strippath = spec.compiler.fusestatic = False
    spec.compiler.boundmass = spec.compiler.boundinertia = 1e-6
    spec.worldbody.first_body().pos = 0, 0, 0
    return spec


class ProbedModel:
    """A robot with its base at the origin, and a point that can be moved to measure distances."""

    def __init__(self, spec, joints_rad):
        spec.worldbody.add_body(mocap=True).add_geom(name="probe", size=[1e-6, 0, 0])
        self.model = spec.compile()
        self.data, self.probe_id = mujoco.MjData(self.model), self.model.geom("probe").id
        self.geom_ids = [index for index in np.flatnonzero(self.model.geom_bodyid) if index != self.probe_id]
        for name, angle_rad in joints_rad.items():
            self.data.joint(name).qpos = angle_rad
        mujoco.mj_kinematics(self.model, self.data)

    def find_nearest(self, geom_id, point_m):
        """Return the signed distance from the geom to the point, and the geom's nearest point."""
        self.data.geom_xpos[self.probe_id], segment_m = point_m, np.zeros(6)
        return mujoco.mj_geomDistance(self.model, self.data, geom_id, self.probe_id, 100, segment_m), segment_m[:3]

    def compute_distance_m(self, point_m):
        return min(self.find_nearest(geom_id, point_m)[0] for geom_id in self.geom_ids)

    def sample_surface_m(self, directions):
        """Return the outermost point of each geom in each direction."""
        queries = itertools.product(self.geom_ids, directions)
        return np.array([self.find_nearest(geom_id, 20 * direction)[1] for geom_id, direction in queries])


def build_model_pair(path, robot, pose):
    """Return the original and the evaluation model, and the original's offset from the evaluation model."""
    original = ProbedModel(load_original_spec(path), pose.joints_rad)
    evaluated = ProbedModel(build_scene(robot, ALL_SHAPES), pose.joints_rad)
    offset_m = original.data.joint(robot.joints[0]).xanchor - evaluated.data.joint(robot.joints[0]).xanchor
    return original, evaluated, offset_m


def find_points_on_feet(points_m, evaluated, robot):
    """Return which points lie on a tyre, or between a foot and the start of its shank."""
    is_on_foot = np.zeros(len(points_m), bool)
    for foot in robot.feet:
        offsets_m = points_m - evaluated.data.geom(foot.geom).xpos
        if foot.wheel_joint:
            axial_m = offsets_m @ evaluated.data.joint(foot.wheel_joint).xaxis
            radial_m = np.sqrt(np.sum(offsets_m**2, axis=1) - axial_m**2 + 1e-12)
            is_on_foot |= (np.abs(axial_m) < 0.021) & (np.abs(radial_m / foot.radius_m - 1) < 0.02)
        else:
            is_on_foot |= np.linalg.norm(offsets_m, axis=1) < 2 * foot.radius_m
    return is_on_foot


def sample_directions(count):
    return Rotation.random(count, rng=np.random.default_rng(0)).apply([0, 0, 1])


@pytest.mark.parametrize("name", ROBOT_NAMES)
def test_evaluation_shapes_contain_the_original_shapes(name, import_by_name):
    path, robot = import_by_name(name)
    original, evaluated, offset_m = build_model_pair(path, robot, robot.stance)
    points_m = original.sample_surface_m(sample_directions(12)) - offset_m
    points_m = points_m[~find_points_on_feet(points_m, evaluated, robot)]
    for wheel in robot.wheels:  # a tyre's cylinder also contains all points within its width
        offsets_m = points_m - evaluated.data.geom(wheel.geom).xpos
        is_within_width = np.abs(offsets_m @ evaluated.data.joint(wheel.wheel_joint).xaxis) < 0.021
        is_within_radius = np.linalg.norm(offsets_m, axis=1) < robot.feet[0].radius_m
        points_m = points_m[~(is_within_width & is_within_radius)]
    assert len(points_m) > 10
    assert max(map(evaluated.compute_distance_m, points_m)) < TOLERANCE_M


@pytest.mark.parametrize("name", ["go1", "go2", "anymal-c", "solo12"])
def test_shank_and_foot_bound_original_shank_in_every_direction(name, import_by_name):
    path, robot = import_by_name(name)
    original, evaluated, offset_m = build_model_pair(path, robot, robot.stance)
    shank_id = evaluated.model.geom(robot.feet[0].geom).bodyid[0]
    knee = original.model.joint(evaluated.model.joint(evaluated.model.body_jntadr[shank_id]).name)
    evaluated.geom_ids = np.flatnonzero(evaluated.model.geom_bodyid == shank_id)
    original.geom_ids = np.flatnonzero(original.model.body_weldid[original.model.geom_bodyid] == knee.bodyid[0])
    for direction in sample_directions(100):
        expected_m = ((original.sample_surface_m([direction]) - offset_m) @ direction).max()
        actual_m = (evaluated.sample_surface_m([direction]) @ direction).max()
        assert expected_m - TOLERANCE_M < actual_m < expected_m + 0.6 * robot.feet[0].radius_m


@pytest.mark.parametrize("name", ROBOT_NAMES)
def test_only_feet_touch_ground_in_initial_poses(name, import_by_name):
    path, robot = import_by_name(name)
    model = build_scene(robot, ALL_SHAPES).compile()
    data, foot_ids = mujoco.MjData(model), [model.geom(foot.geom).id for foot in robot.feet]
    for pose in (robot.stance, robot.initial_poses[0], robot.initial_poses[-1]):
        original, evaluated, offset_m = build_model_pair(path, robot, pose)
        upward = Rotation.from_euler("y", -pose.pitch_rad).apply([0, 0, 1])
        points_m = original.sample_surface_m([-upward]) - offset_m
        heights_m = points_m[~find_points_on_feet(points_m, evaluated, robot)] @ upward + pose.height_m
        assert heights_m.min() > 0.005

        data.qpos = compute_pose_qpos(model, pose)
        data.qpos[2] -= 0.002
        mujoco.mj_forward(model, data)
        assert {frozenset(pair) for pair in data.contact.geom.tolist()} == {
            frozenset((0, foot_id)) for foot_id in foot_ids
        }


@pytest.mark.parametrize(("name", "extra_geom_count"), [("go2", 0), ("hub-motor.urdf", 0), ("upkie", 2)])
def test_training_keeps_only_feet_and_shapes_near_the_ground(name, extra_geom_count, import_by_name):
    _, robot = import_by_name(name)
    model = build_scene(robot, PhysicsSettings()).compile()
    assert (model.ngeom, model.nmesh) == (1 + len(robot.feet) + extra_geom_count, 0)


def test_training_on_terrain_has_one_capsule_for_each_shank(import_by_name):
    _, robot = import_by_name("go2")
    model = build_scene(robot, PhysicsSettings(collisions="shanks")).compile()
    assert model.geom_type[1:].tolist() == [GEOM.mjGEOM_CAPSULE, GEOM.mjGEOM_SPHERE] * 4
    assert model.geom_conaffinity.all()


def test_training_detects_ankle_contact_under_tilt(import_by_name):
    _, robot = import_by_name("upkie")
    engine = build_engine(robot, 2, EngineSettings(start=StartSettings(tilt_rad=0.0, speed=0.0)))
    engine.reset(np.arange(2), np.random.default_rng(0))
    rotation, wheel_m = Rotation.from_euler("x", -0.2), engine.read_state().foot_position_m[1, 0]
    qpos = engine.qpos.copy()
    qpos[1, :3] = wheel_m + rotation.apply(qpos[1, :3] - wheel_m)
    qpos[1, 3:7] = rotation.as_quat(scalar_first=True)
    model = robot.build_spec().compile()
    engine.set_state(JointLayout(robot, model).to_initial_state(qpos, np.zeros((2, model.nv))))
    assert engine.read_state().non_foot_contact.tolist() == [False, True]


@pytest.mark.parametrize(("is_hub_mesh", "expected_margin_m"), [(False, 0.04 * 0.06), (True, 0)])
def test_jax_engine_accepts_shapes_near_the_ground(is_hub_mesh, expected_margin_m, tmp_path):
    trimesh.creation.cylinder(0.05, 0.14).export(tmp_path / "hub.stl")
    text = build_segway_with_large_hubs()
    if is_hub_mesh:
        text = text.replace('<cylinder radius="0.05" length="0.14"/>', '<mesh filename="hub.stl"/>')
    (tmp_path / "robot.urdf").write_text(text)
    robot = surefoot.import_robot(tmp_path / "robot.urdf", tmp_path / "robot.toml").config.robot_spec
    scene = build_scene(robot, PhysicsSettings())
    engine = build_engine(robot, 2, EngineSettings(), "jax")
    qpos = engine.qpos
    qpos[:, 2:7] = [[0.07, 1, 0, 0, 0], [0.07, np.cos(0.3), np.sin(0.3), 0, 0]]  # upright, and rolled onto a hub
    engine.set_state(JointLayout.from_robot(robot).to_initial_state(qpos, engine.qvel))
    engine.step(ControlInput(np.zeros((2, 1, 2), np.float32), np.zeros((2, 2), np.float32)), np.random.default_rng(0))
    assert engine.read_state().non_foot_contact.tolist() == [False, True]
    assert scene.compile().geom_margin.max() == pytest.approx(expected_margin_m)


def test_pybullet_collides_with_hulls(import_by_name):
    _, robot = import_by_name("solo12")
    physics, rng = PhysicsSettings(timestep_s=0.002, collisions="all"), np.random.default_rng(0)
    engine = build_engine(robot, 2, EngineSettings(physics=physics), "bullet")
    engine.reset(np.arange(2), rng)
    targets_rad = np.array([robot.stance_rad, [0, 0, -2] * 4])  # the second robot kneels
    engine.step(ControlInput(np.repeat(targets_rad[:, None], 400, axis=1), np.zeros((2, 2))), rng)
    assert engine.read_state().non_foot_contact.tolist() == [False, True]


def test_hull_is_rendered_as_triangles(import_by_name):
    _, robot = import_by_name("go2")
    trunk = next(shape for shape in Scene(robot, None).description["shapes"] if shape["body"] == 1)
    triangles_m = np.frombuffer(base64.b64decode(trunk["triangles"]["bdata"]), "<f4").reshape(-1, 3, 3)
    original = trimesh.load(find_package_file("example-robot-data", "go2_description/collisions/base_convex.stl"))
    assert np.linalg.det(triangles_m).sum() / 6 == pytest.approx(original.convex_hull.volume, rel=0.05)


@pytest.mark.parametrize(
    ("foot", "half_height_m"), [('<box size="0.06 0.03 0.01"/>', 0.005), ('<box size="0.03 0.05 0.03"/>', 0.015)]
)
def test_non_spherical_foot_preserves_leg_length_and_is_reported(foot, half_height_m, tmp_path):
    (tmp_path / "robot.urdf").write_text(build_quadruped_urdf(foot=foot))
    imported = surefoot.import_robot(tmp_path / "robot.urdf", tmp_path / "robot.toml")
    sphere = imported.config.robot_spec.build_spec().compile().geom("fl_c")
    assert np.linalg.norm(sphere.pos) + sphere.size[0] == pytest.approx(LINK_LENGTH_M + half_height_m, abs=0.001)
    assert any("not round" in line for line in imported.repairs)


def test_wide_tyre_is_reported(tmp_path):
    (tmp_path / "robot.urdf").write_text(build_segway_urdf().replace('length="0.03"', 'length="0.07"'))
    imported = surefoot.import_robot(tmp_path / "robot.urdf", tmp_path / "robot.toml")
    assert any("wider than their radius" in line and "left_tyre" in line for line in imported.repairs)


def test_low_payload_raises_quadruped_stance(tmp_path):
    payload = build_link("payload", 0.1, shapes=[('<box size="0.05 0.05 0.6"/>', "0 0 0", "0 0 0")])
    (tmp_path / "robot.urdf").write_text(
        build_quadruped_urdf(extra=payload + build_joint("mount", "trunk", "payload", joint_type="fixed"))
    )
    imported = surefoot.import_robot(tmp_path / "robot.urdf", tmp_path / "robot.toml")
    assert imported.config.robot_spec.stance.height_m > 0.3 / 0.85
    assert "Raised the stance to keep shapes off the ground: trunk." in imported.repairs

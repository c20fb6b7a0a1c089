"""Generators of URDF and MJCF robots with known properties, and the paths of published robot files."""

from importlib.metadata import files

import numpy as np
from scipy.spatial.transform import Rotation

PUBLISHED_ROBOTS = {
    "go1": ("example-robot-data", "go1_description/urdf/go1.urdf"),
    "go2": ("example-robot-data", "go2_description/urdf/go2.urdf"),
    "anymal-c": ("example-robot-data", "anymal_c_simple_description/urdf/anymal.urdf"),
    "solo12": ("example-robot-data", "solo_description/robots/solo12.urdf"),
    "upkie": ("upkie-description", "urdf/upkie.urdf"),
}
"""The arguments of `find_package_file` for each robot."""
LEG_SIGNS = {"fl": (1, 1), "fr": (1, -1), "hl": (-1, 1), "hr": (-1, -1)}
"""The signs of x and y at each hip of a quadruped."""
OCTOPOD_LEG_SIGNS = LEG_SIGNS | {"al": (0.3, 1), "ar": (0.3, -1), "bl": (-0.3, 1), "br": (-0.3, -1)}
LINK_LENGTH_M, FOOT_RADIUS_M, QUADRUPED_MASS_KG = 0.2, 0.02, 6 + 4 * (0.4 + 0.6 + 0.2)

_SPHERE_FOOT = f'<sphere radius="{FOOT_RADIUS_M}"/>'


def find_package_file(package, pattern):
    """Return the path of the first file of the installed distribution `package` that matches `pattern`."""
    return next(path for path in files(package) if path.match(pattern)).locate()


def format_vector(values):
    """Return `values` as an XML attribute value."""
    return " ".join(f"{value:.9g}" for value in values)


def build_link(name, mass_kg=0, centre_m=(0, 0, 0), inertia=(1e-3, 1e-3, 1e-3), shapes=()):
    """Return a URDF `<link>`. `inertia` has the principal moments, and each shape is (geometry, xyz, rpy) as text."""
    inertial = ""
    if mass_kg:
        ixx, iyy, izz = inertia
        inertial = (
            f'<inertial><origin xyz="{format_vector(centre_m)}"/><mass value="{mass_kg}"/>'
            f'<inertia ixx="{ixx}" iyy="{iyy}" izz="{izz}" ixy="0" ixz="0" iyz="0"/></inertial>'
        )
    collisions = "".join(
        f'<collision><origin xyz="{xyz}" rpy="{rpy}"/><geometry>{geometry}</geometry></collision>'
        for geometry, xyz, rpy in shapes
    )
    return f'<link name="{name}">{inertial}{collisions}</link>\n'


def build_joint(
    name, parent, child, xyz=(0, 0, 0), axis=(0, 1, 0), joint_type="revolute", rpy=(0, 0, 0), range_rad=(-2.6, 2.6)
):
    """Return a URDF `<joint>`. Unless it is continuous, its limits are `range_rad`, 20 N m and 25 rad/s."""
    limit = ""
    if joint_type != "continuous":
        limit = f'<limit lower="{range_rad[0]}" upper="{range_rad[1]}" effort="20" velocity="25"/>'
    return (
        f'<joint name="{name}" type="{joint_type}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{format_vector(xyz)}" rpy="{format_vector(rpy)}"/>'
        f'<axis xyz="{format_vector(axis)}"/>{limit}</joint>\n'
    )


def _build_leg(name, x_sign, y_sign, axis_sign, knee_zero_rad, foot):
    """Return the links `name`_a to _c, and the abduction, hip and knee joints `name`_1 to _3."""
    hip, thigh, shank = (f"{name}_{suffix}" for suffix in "abc")
    cylinder = f'<cylinder radius="0.012" length="{LINK_LENGTH_M}"/>', f"0 0 {-LINK_LENGTH_M / 2}", "0 0 0"
    shank_shapes = [cylinder, (foot, f"0 0 {-LINK_LENGTH_M}", "0 0 0")] if foot else []
    pitch_axis, knee_m, knee_rpy = (0, axis_sign, 0), (0, 0, -LINK_LENGTH_M), (0, knee_zero_rad, 0)
    knee_range_rad = sorted(axis_sign * (np.array([-2.6, -0.3]) - knee_zero_rad))
    return (
        build_link(hip, 0.4)
        + build_joint(f"{name}_1", "trunk", hip, (0.18 * x_sign, 0.05 * y_sign, 0), (axis_sign, 0, 0))
        + build_link(thigh, 0.6, (0, 0, -0.05), (3e-3, 3e-3, 5e-4), [cylinder])
        + build_joint(f"{name}_2", hip, thigh, (0, 0.08 * y_sign, 0), pitch_axis)
        + build_link(shank, 0.2, (0, 0, -LINK_LENGTH_M / 2), (8e-4, 8e-4, 3e-5), shank_shapes)
        + build_joint(f"{name}_3", thigh, shank, knee_m, pitch_axis, rpy=knee_rpy, range_rad=knee_range_rad)
    )


def build_quadruped_urdf(
    base_rotation=None, flip_right_axes=False, right_knee_zero_rad=0.0, foot=_SPHERE_FOOT, legs=LEG_SIGNS, extra=""
):
    """Return the URDF of a quadruped with three joints in each leg.

    Args:
        base_rotation: An axis and an angle in degrees, such as ("x", 90), by which the trunk is rotated in a root link.
        flip_right_axes: Whether to negate the joint axes of the right legs.
        right_knee_zero_rad: The angle of the right knees at a joint position of zero.
        foot: The foot's geometry element. If it is empty, the shanks have no collision shapes.
        legs: The signs of x and y at the hip, by leg name.
        extra: Further elements of `<robot>`.
    """
    text = build_link("trunk", 6, inertia=(0.02, 0.08, 0.09), shapes=[('<box size="0.4 0.14 0.1"/>', "0 0 0", "0 0 0")])
    for name, (x_sign, y_sign) in legs.items():
        is_right = y_sign < 0
        axis_sign = -1 if flip_right_axes and is_right else 1
        text += _build_leg(name, x_sign, y_sign, axis_sign, right_knee_zero_rad if is_right else 0.0, foot)
    if base_rotation:
        rpy = Rotation.from_euler(*base_rotation, degrees=True).as_euler("xyz", suppress_warnings=True)
        text += build_link("root") + build_joint("mount", "root", "trunk", joint_type="fixed", rpy=rpy)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<robot name="dog">\n{text}{extra}</robot>\n'


def build_segway_urdf(extra=""):
    """Return the URDF of a two-wheeled robot without legs.

    Its root link is on the ground, its centre of mass is 3 cm in front of the axle, and its right axis is negated.
    """
    box = '<box size="0.08 0.16 0.3"/>', "0 0 0.17", "0 0 0"
    tyre = '<cylinder radius="0.06" length="0.03"/>', "0 0 0", "1.5707963 0 0"
    text = build_link("footprint") + build_joint("up", "footprint", "body", (0, 0, 0.06), joint_type="fixed")
    text += build_link("body", 2, (0.03, 0, 0.2), (0.02, 0.015, 0.008), [box])
    for side, sign in (("left", 1), ("right", -1)):
        text += build_link(f"{side}_tyre", 0.2, inertia=(2e-4, 3.6e-4, 2e-4), shapes=[tyre])
        text += build_joint(side, "body", f"{side}_tyre", (0, 0.12 * sign, 0), (0, sign, 0), "continuous")
    return f'<robot name="cart">{text}{extra}</robot>'


def build_five_bar_mjcf():
    """Return the MJCF of a wheeled biped whose legs are five-bar linkages with two motors each.

    Its angles are in degrees. It also has a floor, a ball, and a mesh and a texture whose files do not exist.
    """
    legs = equalities = motors = ""
    for side, sign in (("l", 1), ("r", -1)):
        for part, x_sign in (("front", 1), ("rear", -1)):
            wheel = (
                f'<body name="{side}_wheel" pos="-0.16 {0.04 * sign} -0.16"><joint name="{side}_wheel"'
                f' axis="0 {sign} 0"/>'
                '<geom type="cylinder" size="0.07 0.015" euler="90 0 0" mass="0.4"/></body>'
            )
            legs += f"""<body name="{side}_{part}" pos="{0.05 * x_sign} {0.13 * sign} 0">
              <joint name="{side}_{part}" axis="0 {sign} 0" range="-50 50"/>
              <geom fromto="0 0 0 {0.11 * x_sign} 0 -0.06"/>
              <body name="{side}_{part}_shin" pos="{0.11 * x_sign} 0 -0.06">
                <joint name="{side}_{part}_knee" stiffness="0.3"/>
                <geom fromto="0 0 0 {-0.16 * x_sign} 0 -0.16"/>{wheel if part == "front" else ""}</body></body>"""
            motors += f'<position joint="{side}_{part}" kp="60" kv="1.2" forcerange="-12 12"/>'
        equalities += f'<connect body1="{side}_front_shin" body2="{side}_rear_shin" anchor="-0.16 0 -0.16"/>'
        motors += f'<motor joint="{side}_wheel" gear="2" ctrlrange="-1 1"/>'
    return f"""<mujoco model="five bar">
      <default><joint axis="0 1 0" damping="0.01"/><geom type="capsule" size="0.01" mass="0.15"/></default>
      <asset><mesh name="cover" file="cover.stl"/><texture name="wood" type="2d" file="wood.png"/>
        <material name="wood" texture="wood"/></asset>
      <worldbody><geom name="floor" type="plane" size="5 5 1" material="wood"/><light pos="0 0 3"/>
        <body name="ball" pos="1 0 1"><freejoint/><geom type="sphere" size="0.1"/></body>
        <body name="body" pos="0 0 0.29"><freejoint/><geom type="box" size="0.13 0.11 0.05" pos="0 0 0.02" mass="5"/>
          <geom type="mesh" mesh="cover" mass="0" contype="0" conaffinity="0"/>{legs}</body></worldbody>
      <equality>{equalities}</equality><actuator>{motors}</actuator></mujoco>"""


def build_parallel_knees_mjcf():
    """Return the MJCF of a quadruped with parallelogram linkages that drive its knees, and a stance keyframe."""
    legs = equalities = motors = ""
    for leg, (x_sign, y_sign) in LEG_SIGNS.items():
        legs += f"""<body name="{leg}_hip" pos="{0.2 * x_sign} {0.06 * y_sign} 0">
          <joint name="{leg}_roll" axis="1 0 0" range="-0.7 0.7"/><geom type="sphere" size="0.04" mass="0.8"/>
          <body name="{leg}_thigh" pos="0 {0.07 * y_sign} 0"><joint name="{leg}_pitch"/>
            <geom fromto="0 0 0 -0.1 0 -0.18"/>
            <body name="{leg}_shank" pos="-0.1 0 -0.18"><joint name="{leg}_knee"/>
              <geom fromto="-0.025 0 0.045 0.1 0 -0.18"/>
              <geom name="{leg}_toe" type="sphere" size="0.02" pos="0.1 0 -0.18" mass="0.03"/></body></body>
          <body name="{leg}_crank" pos="0 {0.07 * y_sign} 0"><joint name="{leg}_drive" range="-0.9 0.35"/>
            <geom fromto="0 0 0 -0.025 0 0.045" mass="0.05"/>
            <body name="{leg}_rod" pos="-0.025 0 0.045"><joint name="{leg}_link"/>
              <geom fromto="0 0 0 -0.1 0 -0.18" mass="0.05"/></body></body></body>"""
        equalities += f'<connect body1="{leg}_rod" body2="{leg}_shank" anchor="-0.1 0 -0.18"/>'
        motors += "".join(f'<motor joint="{leg}_{name}" ctrlrange="-18 18"/>' for name in ("roll", "pitch", "drive"))
    return f"""<mujoco model="links"><compiler angle="radian"/>
      <default><joint axis="0 1 0" damping="0.01"/><geom type="capsule" size="0.01" mass="0.2"/></default>
      <worldbody><body name="body"><freejoint/><geom type="box" size="0.18 0.06 0.05" mass="6"/>{legs}</body>
      </worldbody>
      <equality>{equalities}</equality><actuator>{motors}</actuator>
      <keyframe><key name="home" qpos="0 0 0.3 1 0 0 0 {"0 0.3 -0.6 -0.3 0.6 " * 4}"/></keyframe></mujoco>"""

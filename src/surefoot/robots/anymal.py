"""ANYmal B, with the parameters of ANYbotics' public URDF (`anymal_b_simple_description`).

Joint names, zero positions, axes and the base origin are the URDF's. Parameters are given for the left front leg, and
the other legs are its reflections. Links that the URDF connects by fixed joints are merged into one body.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.core.morphology import QUADRUPED
from surefoot.robots.geoms import DARK_RGBA, METAL_RGBA, Vector, add_box, add_capsule, add_cylinder, create_spec
from surefoot.robots.spec import Foot, Motor, Pose, Robot


class _Link(NamedTuple):
    origin_m: Vector
    mass_kg: float
    centre_of_mass_m: Vector
    inertia_kg_m2: Vector  # xx, yy, zz, xy, xz, yz about the centre of mass


_BASE = _Link(
    origin_m=(0, 0, 0),
    mass_kg=16.8435,
    centre_of_mass_m=(-0.0018, -0.0012, 0.0506),
    inertia_kg_m2=(0.2185, 0.6404, 0.6244, -0.001456, -0.002548, -0.001806),
)
_HIP = _Link(
    origin_m=(0.277, 0.116, 0),
    mass_kg=1.4246,
    centre_of_mass_m=(0.0645, -0.0038, -0.0002),
    inertia_kg_m2=(0.00243, 0.002303, 0.001981, -1.53e-05, -2.182e-05, 2.647e-05),
)
_THIGH = _Link(
    origin_m=(0.0635, 0.041, 0),
    mass_kg=1.6350,
    centre_of_mass_m=(-0.0039, 0.0542, -0.2146),
    inertia_kg_m2=(0.01204, 0.01206, 0.002494, 6.762e-05, 0.0002878, -0.001406),
)
_SHANK = _Link(
    origin_m=(0, 0.109, -0.25),
    mass_kg=0.3484,
    centre_of_mass_m=(0.0589, -0.0109, -0.0987),
    inertia_kg_m2=(0.006908, 0.007756, 0.001022, 3.261e-05, 0.001438, -0.0003183),
)
_FOOT_CENTRE_M = (0.1, -0.02, -0.298)
_FOOT_RADIUS_M = 0.031
_BEARING_DAMPING_NM_S = 0.1  # assumed: the URDF gives no damping
_SHELL_RGBA = (0.16, 0.36, 0.68, 1.0)

# Legs are left or right, and front or hind. Joints are hip abduction, hip flexion and knee flexion.
_LEG_XY_SIGNS = {"LF": (1, 1), "RF": (1, -1), "LH": (-1, 1), "RH": (-1, -1)}
_MIRROR_LEGS = {"LF": "RF", "RF": "LF", "LH": "RH", "RH": "LH"}
_JOINT_AXES = {"HAA": (1, 0, 0), "HFE": (0, 1, 0), "KFE": (0, 1, 0)}


def _add_link(parent: mujoco.MjsBody, name: str, link: _Link, axis_signs: np.ndarray) -> mujoco.MjsBody:
    """Add `link`, reflected along each axis whose sign is −1."""
    x_sign, y_sign, _ = axis_signs
    return parent.add_body(
        name=name,
        pos=axis_signs * link.origin_m,
        mass=link.mass_kg,
        ipos=axis_signs * link.centre_of_mass_m,
        fullinertia=np.array([1, 1, 1, x_sign * y_sign, x_sign, y_sign]) * link.inertia_kg_m2,
        explicitinertial=True,
    )


def _add_leg(base: mujoco.MjsBody, leg: str) -> None:
    axis_signs = np.array([*_LEG_XY_SIGNS[leg], 1.0])
    hip = _add_link(base, f"{leg}_HIP", _HIP, axis_signs)
    thigh = _add_link(hip, f"{leg}_THIGH", _THIGH, axis_signs)
    shank = _add_link(thigh, f"{leg}_SHANK", _SHANK, axis_signs)
    for body, (joint, axis) in zip((hip, thigh, shank), _JOINT_AXES.items(), strict=True):
        body.add_joint(name=f"{leg}_{joint}", axis=axis, range=(-9.42, 9.42), damping=_BEARING_DAMPING_NM_S)

    def reflect(*point_m: float) -> Vector:
        return list(axis_signs * point_m)

    add_cylinder(base, reflect(0.177, 0.116, 0), reflect(0.277, 0.116, 0), 0.05, DARK_RGBA)
    add_cylinder(hip, reflect(0.0635, -0.059, 0), reflect(0.0635, 0.041, 0), 0.072, DARK_RGBA)
    add_cylinder(thigh, reflect(0, 0, 0), reflect(0, 0.055, 0), 0.062, _SHELL_RGBA)
    add_capsule(thigh, reflect(0, 0.03, -0.04), reflect(0, 0.045, -0.22), 0.032, METAL_RGBA)
    add_cylinder(thigh, reflect(0, 0.009, -0.25), reflect(0, 0.129, -0.25), 0.06, DARK_RGBA)
    add_box(shank, reflect(0.065, -0.015, 0.01), (0.065, 0.035, 0.04), _SHELL_RGBA)
    add_capsule(shank, reflect(0.1, -0.02, 0), reflect(0.1, -0.02, -0.27), 0.015, DARK_RGBA)
    shank.add_geom(name=f"{leg}_FOOT", pos=reflect(*_FOOT_CENTRE_M), size=(_FOOT_RADIUS_M, 0, 0), rgba=DARK_RGBA)


def build_spec() -> mujoco.MjSpec:
    """Return the bodies, joints and geoms of ANYmal B."""
    spec = create_spec("anymal")
    base = _add_link(spec.worldbody, "base", _BASE, np.ones(3))
    base.add_freejoint()
    add_box(base, (0, 0, 0.08), (0.2655, 0.135, 0.12), _SHELL_RGBA)
    add_box(base, (0, 0, -0.08), (0.2655, 0.05, 0.045), DARK_RGBA)
    for leg in _LEG_XY_SIGNS:
        _add_leg(base, leg)
        # The hip actuator's geom on the thigh overlaps the base's geoms.
        spec.add_exclude(bodyname1="base", bodyname2=f"{leg}_THIGH")
    return spec


def _build_motor(leg: str, joint: str) -> Motor:
    return Motor(
        joint=f"{leg}_{joint}",
        mode="position",
        kp=80.0,
        kd=2.0,
        limit_nm=40.0,
        stall_torque_nm=80.0,
        no_load_speed_rad_s=15.0,
        action_scale=0.5,
        mirror_joint=f"{_MIRROR_LEGS[leg]}_{joint}",
        mirror_sign=-1 if joint == "HAA" else 1,
        # Assumed: the URDF has neither rotor inertia nor encoder resolution.
        rotor_inertia_kg_m2=0.05,
        position_step_rad=2 * np.pi / 2**14,
        velocity_step_rad_s=0.02,
    )


_STANCE = Pose(
    height_m=0.4968,
    joints_rad={
        f"{leg}_{joint}": x_sign * angle_rad
        for leg, (x_sign, _) in _LEG_XY_SIGNS.items()
        for joint, angle_rad in (("HFE", 0.4), ("KFE", -0.8))
    },
)

ANYMAL = Robot(
    name="anymal",
    morphology=QUADRUPED,
    build_spec=build_spec,
    motors=tuple(_build_motor(leg, joint) for leg in _LEG_XY_SIGNS for joint in _JOINT_AXES),
    feet=tuple(
        Foot(geom=f"{leg}_FOOT", radius_m=_FOOT_RADIUS_M, mirror_geom=f"{mirror_leg}_FOOT")
        for leg, mirror_leg in _MIRROR_LEGS.items()
    ),
    stance=_STANCE,
    initial_poses=(_STANCE,),
    max_tilt_rad=0.8,
)

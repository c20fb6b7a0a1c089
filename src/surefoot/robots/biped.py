"""A generic biped of 30 kg with soles. It models no real robot, and defines the size for which the preset is tuned."""

from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.core.morphology import BIPED
from surefoot.robots.geoms import DARK_RGBA, METAL_RGBA, Vector, add_box, add_capsule, create_spec
from surefoot.robots.spec import Foot, Motor, Pose, Robot, Sole

_SEGMENT_LENGTH_M = 0.32  # of the thigh, and of the shank
_HALF_TRACK_M = 0.12
_KNEE_RAD = 0.62
_SOLE_CENTRE_M = (0.035, 0.0, -0.04)  # from the ankle
_SOLE_HALF_THICKNESS_M, _SOLE_HALF_WIDTH_M, _SOLE_HALF_LENGTH_M = 0.01, 0.035, 0.09
_X_AXIS_UP = (0.5**0.5, 0, -(0.5**0.5), 0)
_TORSO_RGBA = (0.2, 0.45, 0.7, 1.0)
_SIDE_SIGNS = {"left": 1, "right": -1}
_MIRROR_SIDES = {"left": "right", "right": "left"}
_ROLL, _PITCH, _YAW = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


class _LegLink(NamedTuple):
    """A link of the left leg, with its joint and its motor."""

    axis: tuple[float, float, float]
    range_rad: tuple[float, float]
    stance_rad: float
    length_m: float
    """The distance down to the next joint."""
    mass_kg: float
    limit_nm: float
    kp: float
    kd: float


_LEG_LINKS = {
    "hip_yaw": _LegLink(_YAW, (-1.0, 1.0), 0.0, 0.0, 1.0, 90.0, 100.0, 2.5),
    "hip_roll": _LegLink(_ROLL, (-0.5, 1.0), 0.0, 0.0, 1.0, 90.0, 100.0, 5.0),
    "hip_pitch": _LegLink(_PITCH, (-2.0, 1.0), -_KNEE_RAD / 2, _SEGMENT_LENGTH_M, 2.5, 90.0, 100.0, 5.0),
    "knee": _LegLink(_PITCH, (0.0, 2.4), _KNEE_RAD, _SEGMENT_LENGTH_M, 1.8, 140.0, 150.0, 4.0),
    "ankle_pitch": _LegLink(_PITCH, (-0.9, 0.5), -_KNEE_RAD / 2, 0.0, 0.1, 40.0, 40.0, 2.0),
    "ankle_roll": _LegLink(_ROLL, (-0.3, 0.3), 0.0, 0.0, 0.6, 40.0, 40.0, 2.0),
}


def _add_body(
    parent: mujoco.MjsBody, name: str, origin_m: Vector, mass_kg: float, centre_m: Vector, size_m: Vector
) -> mujoco.MjsBody:
    """Add a body with the inertia of a uniform box with the side lengths `size_m`."""
    squares_m2 = np.square(size_m)
    inertia_kg_m2 = mass_kg * (squares_m2.sum() - squares_m2) / 12
    return parent.add_body(
        name=name, pos=origin_m, mass=mass_kg, ipos=centre_m, inertia=inertia_kg_m2, explicitinertial=True
    )


def _add_leg(base: mujoco.MjsBody, side: str) -> None:
    body, origin_m = base, (0, _SIDE_SIGNS[side] * _HALF_TRACK_M, 0)
    for name, link in _LEG_LINKS.items():
        centre_m, size_m = (0, 0, -0.4 * link.length_m), (0.08, 0.08, max(link.length_m, 0.08))
        body = _add_body(body, f"{side}_{name}", origin_m, link.mass_kg, centre_m, size_m)
        sign = 1 if link.axis == _PITCH else _SIDE_SIGNS[side]
        body.add_joint(name=body.name, axis=link.axis, range=sorted(sign * angle_rad for angle_rad in link.range_rad))
        if link.length_m:
            add_capsule(body, (0, 0, -0.06), (0, 0, 0.06 - link.length_m), 0.04, METAL_RGBA)
        origin_m = (0, 0, -link.length_m)
    body.add_geom(
        name=f"{side}_foot",
        type=mujoco.mjtGeom.mjGEOM_BOX,
        pos=_SOLE_CENTRE_M,
        quat=_X_AXIS_UP,
        size=(_SOLE_HALF_THICKNESS_M, _SOLE_HALF_WIDTH_M, _SOLE_HALF_LENGTH_M),
        rgba=DARK_RGBA,
    )


def build_spec() -> mujoco.MjSpec:
    """Return the bodies, joints and geoms. The base's origin is between the hips."""
    spec = create_spec("biped")
    base = _add_body(spec.worldbody, "base", (0, 0, 0), 16.0, (0.02, 0, 0.25), (0.2, 0.34, 0.5))
    base.add_freejoint()
    add_box(base, (0.02, 0, 0.27), (0.08, 0.15, 0.22), _TORSO_RGBA)
    add_capsule(base, (0.02, 0, 0.57), (0.02, 0, 0.6), 0.075, METAL_RGBA)
    for side in _SIDE_SIGNS:
        _add_leg(base, side)
    return spec


def _build_motor(side: str, name: str, link: _LegLink) -> Motor:
    return Motor(
        joint=f"{side}_{name}",
        mode="position",
        kp=link.kp,
        kd=link.kd,
        limit_nm=link.limit_nm,
        stall_torque_nm=2 * link.limit_nm,
        no_load_speed_rad_s=25.0,
        rotor_inertia_kg_m2=2e-4 * link.limit_nm,
        action_scale=0.5 if link.axis == _PITCH else 0.3,
        position_step_rad=2 * np.pi / 2**14,
        velocity_step_rad_s=0.02,
        mirror_joint=f"{_MIRROR_SIDES[side]}_{name}",
        mirror_sign=1 if link.axis == _PITCH else -1,
    )


def _build_foot(side: str) -> Foot:
    sole = Sole(
        half_length_m=_SOLE_HALF_LENGTH_M,
        half_width_m=_SOLE_HALF_WIDTH_M,
        rotation_per_rad={f"{side}_{name}": link.axis for name, link in _LEG_LINKS.items()},
    )
    return Foot(
        geom=f"{side}_foot", radius_m=_SOLE_HALF_THICKNESS_M, mirror_geom=f"{_MIRROR_SIDES[side]}_foot", sole=sole
    )


_STANCE = Pose(
    height_m=float(2 * _SEGMENT_LENGTH_M * np.cos(_KNEE_RAD / 2) - _SOLE_CENTRE_M[2] + _SOLE_HALF_THICKNESS_M),
    joints_rad={f"{side}_{name}": link.stance_rad for side in _SIDE_SIGNS for name, link in _LEG_LINKS.items()},
)

GENERIC_BIPED = Robot(
    name="biped",
    morphology=BIPED,
    build_spec=build_spec,
    motors=tuple(_build_motor(side, name, link) for side in _SIDE_SIGNS for name, link in _LEG_LINKS.items()),
    feet=tuple(map(_build_foot, _SIDE_SIGNS)),
    stance=_STANCE,
    initial_poses=(_STANCE,),
    max_tilt_rad=0.8,
)

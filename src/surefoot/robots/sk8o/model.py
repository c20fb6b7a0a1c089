"""SK8O's rigid bodies, from chapter 5 and appendix D of Hodan (2023) and the settings that its author published later.

The base origin is midway between the hips. Each link's x axis lies along the link, so that a joint's position equals
the corresponding angle of the linkage.
"""

import mujoco
import numpy as np

from surefoot.core.constants import GRAVITY_M_S2
from surefoot.robots.geoms import DARK_RGBA, METAL_RGBA, Vector, add_box, add_capsule, add_cylinder, create_spec
from surefoot.robots.sk8o import linkage
from surefoot.robots.spec import Pose

SIDE_SIGNS = {"left": 1, "right": -1}
WHEEL_RADIUS_M = 0.08
HIP_RANGE_RAD = (np.radians(20.0), np.radians(64.0))
STANCE_HIP_RAD = float(np.radians(43.8))

_BASE_KG = 3.0
_THIGH_KG = 0.2
_SHANK_KG = 0.2
_LOOP_LINK_KG = 0.1
_WHEEL_KG = 0.3
_SPRUNG_KG = _BASE_KG + 2 * (_THIGH_KG + _SHANK_KG + _LOOP_LINK_KG)  # everything except the wheels

# The knee's parameters are midway between the two sources, so that domain randomisation covers both.
_KNEE_SPRING_NM_RAD = 0.2
_KNEE_DAMPING_NM_S = 0.225
_KNEE_FRICTION_NM = 0.05
_KNEE_REST_RAD = np.radians(-240.0)

_BASE_COM_HEIGHT_M = 0.1
_THIGH_COM_M = 0.08  # from the hip
_SHANK_COM_M = 0.05  # from the knee towards the axle
_HIP_LATERAL_OFFSET_M = 0.0925
_HALF_TRACK_M = 0.145
_BEARING_DAMPING_NM_S = 0.01
_SHELL_RGBA = (0.93, 0.45, 0.12, 1.0)


def _compute_joint_angles_rad(hip_rad: float) -> dict[str, float]:
    leg = linkage.forward_kinematics(hip_rad)
    link_x_m, link_z_m = linkage.PIVOT_M - leg.heel_m
    return {"hip": hip_rad, "knee": float(leg.knee_rad), "loop": float(np.arctan2(link_z_m, link_x_m))}


def _compute_sprung_com_m(hip_rad: float) -> np.ndarray:
    """Return the (x, z) centre of the sprung mass relative to the axle, in the body frame."""
    leg = linkage.forward_kinematics(hip_rad)
    moment_kg_m = _BASE_KG * np.array([0, _BASE_COM_HEIGHT_M]) + 2 * (
        _THIGH_KG * leg.knee_m * _THIGH_COM_M / linkage.THIGH_M
        + _SHANK_KG * (leg.knee_m + (leg.axle_m - leg.knee_m) * _SHANK_COM_M / linkage.SHANK_M)
        + _LOOP_LINK_KG * (linkage.PIVOT_M + leg.heel_m) / 2
    )
    return np.asarray(moment_kg_m / _SPRUNG_KG - leg.axle_m)


def compute_holding_torque_nm(hip_rad: float) -> float:
    """Return each hip's static torque in the balanced pose, as the derivative of one leg's potential energy."""

    def compute_leg_energy_j(angle_rad: float) -> float:
        """Return the gravitational energy of half the sprung mass, plus the energy of one knee spring."""
        deflection_rad = linkage.forward_kinematics(angle_rad).knee_rad - _KNEE_REST_RAD
        height_m = np.linalg.norm(_compute_sprung_com_m(angle_rad))
        return float(_SPRUNG_KG * GRAVITY_M_S2 * height_m + _KNEE_SPRING_NM_RAD * deflection_rad**2) / 2

    step_rad = 1e-6
    return (compute_leg_energy_j(hip_rad + step_rad) - compute_leg_energy_j(hip_rad - step_rad)) / (2 * step_rad)


def balanced_pose(hip_rad: float) -> Pose:
    """Return the pose with both hips at `hip_rad`, pitched so that the centre of mass is above the axle."""
    leg = linkage.forward_kinematics(hip_rad)
    com_x_m, com_z_m = _compute_sprung_com_m(hip_rad)
    pitch_rad = float(np.arctan2(-com_x_m, com_z_m))
    angles_rad = _compute_joint_angles_rad(hip_rad)
    return Pose(
        height_m=float(WHEEL_RADIUS_M + leg.axle_m @ [np.sin(pitch_rad), -np.cos(pitch_rad)]),
        pitch_rad=pitch_rad,
        joints_rad={f"{joint}_{side}": angle_rad for joint, angle_rad in angles_rad.items() for side in SIDE_SIGNS},
    )


def _add_link(
    parent: mujoco.MjsBody, joint: str, side: str, position_m: Vector, mass_kg: float, com_m: float, inertia: Vector
) -> mujoco.MjsBody:
    """Add a link that extends from its hinge along its own −x axis. Its reference angle is that of the stance."""
    angle_rad = _compute_joint_angles_rad(STANCE_HIP_RAD)[joint]
    link = parent.add_body(
        name=f"{joint}_{side}",
        pos=position_m,
        euler=(0, -angle_rad, 0),
        mass=mass_kg,
        ipos=(-com_m, 0, 0),
        inertia=inertia,
        explicitinertial=True,
    )
    link.add_joint(name=link.name, axis=(0, -1, 0), ref=angle_rad, damping=_BEARING_DAMPING_NM_S)
    return link


def _add_leg(spec: mujoco.MjSpec, base: mujoco.MjsBody, side: str) -> None:
    sign = SIDE_SIGNS[side]
    hip_y_m = sign * _HIP_LATERAL_OFFSET_M
    # Each point is in the frame of the body that it lies on.
    pivot_m = (linkage.PIVOT_M[0], hip_y_m, linkage.PIVOT_M[1])
    knee_m = (-linkage.THIGH_M, 0, 0)
    heel_m = (linkage.HEEL_M, 0, 0)
    axle_m = (-linkage.SHANK_M, 0, 0)
    link_end_m = (-linkage.LOOP_LINK_M, 0, 0)

    thigh = _add_link(base, "hip", side, (0, hip_y_m, 0), _THIGH_KG, _THIGH_COM_M, (1.67e-5, 5.91e-4, 6.04e-4))
    shank = _add_link(thigh, "knee", side, knee_m, _SHANK_KG, _SHANK_COM_M, (1.67e-5, 9.62e-4, 9.75e-4))
    loop_link = _add_link(
        base, "loop", side, pivot_m, _LOOP_LINK_KG, linkage.LOOP_LINK_M / 2, (1.67e-5, 6.22e-4, 6.36e-4)
    )
    wheel = shank.add_body(
        name=f"wheel_{side}",
        pos=(-linkage.SHANK_M, sign * _HALF_TRACK_M - hip_y_m, 0),
        mass=_WHEEL_KG,
        ipos=(0, 0, 0),
        inertia=(3.9e-4, 7.35e-4, 3.9e-4),
        explicitinertial=True,
    )
    wheel.add_joint(name=wheel.name, axis=(0, 1, 0), damping=_BEARING_DAMPING_NM_S)

    thigh.first_joint().range = HIP_RANGE_RAD
    knee = shank.first_joint()
    knee.stiffness[0] = _KNEE_SPRING_NM_RAD
    knee.springref = _KNEE_REST_RAD
    knee.damping[0] = _KNEE_DAMPING_NM_S
    knee.frictionloss = _KNEE_FRICTION_NM

    shank.add_site(name=f"heel_{side}", pos=heel_m)
    loop_link.add_site(name=f"link_end_{side}", pos=link_end_m)
    spec.add_equality(
        type=mujoco.mjtEq.mjEQ_CONNECT,
        objtype=mujoco.mjtObj.mjOBJ_SITE,
        name1=f"heel_{side}",
        name2=f"link_end_{side}",
        # With MuJoCo's default stiffness, the constraint would be violated by about 5 mm.
        solref=(0.004, 1),
        solimp=(0.99, 0.99, 0.001, 0.5, 2),
    )

    add_cylinder(base, (0, sign * 0.078, 0), (0, sign * 0.122, 0), 0.05, DARK_RGBA)
    add_capsule(thigh, (0, 0, 0), knee_m, 0.014, METAL_RGBA)
    add_capsule(shank, heel_m, axle_m, 0.013, _SHELL_RGBA)
    add_capsule(loop_link, (0, 0, 0), link_end_m, 0.008, DARK_RGBA)
    add_cylinder(wheel, (0, -sign * 0.04, 0), (0, sign * 0.02, 0), 0.035, METAL_RGBA)
    wheel_size_m = (WHEEL_RADIUS_M, 0.018, WHEEL_RADIUS_M)
    wheel.add_geom(name=wheel.name, type=mujoco.mjtGeom.mjGEOM_ELLIPSOID, size=wheel_size_m, rgba=DARK_RGBA)
    # On the robot, these pairs share a pin joint or move in different planes.
    for first, second in ((shank, loop_link), (thigh, loop_link), (thigh, wheel), (base, wheel)):
        spec.add_exclude(bodyname1=first.name, bodyname2=second.name)


def build_spec() -> mujoco.MjSpec:
    """Return the bodies, joints, loop closures and geoms of SK8O."""
    spec = create_spec("sk8o")
    base = spec.worldbody.add_body(
        name="base",
        mass=_BASE_KG,
        ipos=(0, 0, _BASE_COM_HEIGHT_M),
        inertia=(0.0118625, 0.0118625, 0.015625),
        explicitinertial=True,
    )
    base.add_freejoint()
    add_box(base, (0.016, 0, 0.0475), (0.112, 0.078, 0.1065), _SHELL_RGBA)
    add_box(base, (0.143, 0, 0.09), (0.015, 0.065, 0.04), DARK_RGBA)
    for side in SIDE_SIGNS:
        _add_leg(spec, base, side)
    return spec

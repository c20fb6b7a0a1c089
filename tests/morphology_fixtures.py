"""Generators of URDF files with known properties: bipeds, a hexapod and a quadruped on wheels."""

import numpy as np

from robot_fixtures import LEG_SIGNS, build_joint, build_link, build_quadruped_urdf

SOLE_LENGTH_M, SOLE_WIDTH_M, SOLE_DEPTH_M = 0.15, 0.06, 0.04
"""The depth is that of the sole below the ankle."""
SEGMENT_LENGTH_M = 0.25
HEXAPOD_SHANK_M, WHEEL_RADIUS_M = 0.16, 0.07

_ROLL, _PITCH, _YAW = (1, 0, 0), (0, 1, 0), (0, 0, 1)
_SIDE_SIGNS = {"left": 1, "right": -1}


def _build_box(size_m, centre_m=(0, 0, 0)):
    return f'<box size="{" ".join(map(str, size_m))}"/>', " ".join(map(str, centre_m)), "0 0 0"


def _build_sphere(radius_m, z_m):
    return f'<sphere radius="{radius_m}"/>', f"0 0 {z_m}", "0 0 0"


def _build_biped_leg(side, parent, ankle_axes):
    sign, segment_end_m = _SIDE_SIGNS[side], (0, 0, -SEGMENT_LENGTH_M)
    link_shape = _build_box((0.04, 0.04, 0.6 * SEGMENT_LENGTH_M), (0, 0, -SEGMENT_LENGTH_M / 2))
    shank_shapes = [link_shape] if ankle_axes else [link_shape, _build_sphere(0.025, -SEGMENT_LENGTH_M)]
    sole = _build_box((SOLE_LENGTH_M, SOLE_WIDTH_M, 0.02), (0.025, 0, 0.01 - SOLE_DEPTH_M))
    # Each row has the joint's name, origin, axis and range, and its link's mass, centre of mass and shapes.
    rows = [
        ("hip_yaw", (0, 0.09 * sign, -0.06), _YAW, (-0.8, 0.8), 0.4, 0, []),
        ("hip_roll", (0, 0, 0), _ROLL, (-0.7, 0.7), 0.4, 0, []),
        ("hip_pitch", (0, 0, 0), _PITCH, (-1.6, 1.6), 1.0, -0.08, [link_shape]),
        ("knee", segment_end_m, _PITCH, (0, 2.3), 0.5, -0.1, shank_shapes),
    ][0 if ankle_axes else 1 :]
    for index, axis in enumerate(ankle_axes):
        name, shapes = "ankle_pitch" if axis == _PITCH else "ankle_roll", [sole] * (index == len(ankle_axes) - 1)
        rows.append((name, (0, 0, 0) if index else segment_end_m, axis, (-0.8, 0.8), 0.2, -0.01, shapes))
    text = ""
    for index, (name, origin_m, axis, range_rad, mass_kg, centre_z_m, shapes) in enumerate(rows):
        link = f"{side}_{name}_link"
        text += build_link(link, mass_kg, (0, 0, centre_z_m), (4e-3 * mass_kg,) * 3, shapes)
        origin_m = origin_m if index else (0, 0.09 * sign, -0.06)
        text += build_joint(f"{side}_{name}", parent, link, origin_m, axis, range_rad=range_rad)
        parent = link
    return text


def _build_arm(side):
    """Return an arm that points sideways at its zero position."""
    sign = _SIDE_SIGNS[side]
    link_shape = _build_box((0.04, 0.16, 0.04), (0, 0.12 * sign, 0))
    return (
        build_link(f"{side}_shoulder", 0.2)
        + build_joint(f"{side}_shoulder_pitch", "torso", f"{side}_shoulder", (0, 0.14 * sign, 0.25), _PITCH)
        + build_link(f"{side}_upper_arm", 0.4, (0, 0.1 * sign, 0), shapes=[link_shape])
        + build_joint(f"{side}_shoulder_roll", f"{side}_shoulder", f"{side}_upper_arm", axis=_ROLL)
        + build_link(f"{side}_forearm", 0.3, (0, 0.1 * sign, 0), shapes=[link_shape])
        + build_joint(f"{side}_elbow", f"{side}_upper_arm", f"{side}_forearm", (0, 0.22 * sign, 0), _YAW)
    )


def build_biped_urdf(ankle_axes=(_PITCH, _ROLL), has_arms=True, root="pelvis"):
    """Return a biped of about 14 kg with a waist. Its `root` link is "pelvis", or "torso" above the waist."""
    text = build_link("pelvis", 2, inertia=(0.01, 0.01, 0.01), shapes=[_build_box((0.1, 0.14, 0.06))])
    text += build_link("torso", 5, (0, 0, 0.15), (0.07, 0.05, 0.04), [_build_box((0.12, 0.2, 0.24), (0, 0, 0.17))])
    text += build_joint("waist", root, "torso" if root == "pelvis" else "pelvis", axis=_YAW)
    for side in _SIDE_SIGNS:
        text += _build_biped_leg(side, "pelvis", ankle_axes) + (_build_arm(side) if has_arms else "")
    return f'<robot name="walker">{text}</robot>'.replace('effort="20"', 'effort="45"')


def build_hexapod_urdf():
    """Return a sprawling hexapod of about 3 kg. Its legs are straight and horizontal at their zero positions."""
    text = build_link("body", 1.8, inertia=(0.004, 0.014, 0.017), shapes=[_build_box((0.3, 0.12, 0.04))])
    for pair, (x_m, yaw_rad) in {"front": (0.14, 0.8), "middle": (0, np.pi / 2), "rear": (-0.14, np.pi - 0.8)}.items():
        for side, sign in _SIDE_SIGNS.items():
            coxa, femur, tibia = (f"{side}_{pair}_{name}" for name in ("coxa", "femur", "tibia"))
            foot = '<sphere radius="0.012"/>', f"{HEXAPOD_SHANK_M} 0 0", "0 0 0"
            text += build_link(coxa, 0.06, (0.02, 0, 0), (4e-5,) * 3)
            text += build_joint(f"{coxa}_joint", "body", coxa, (x_m, 0.07 * sign, 0), _YAW, rpy=(0, 0, sign * yaw_rad))
            text += build_link(femur, 0.08, (0.04, 0, 0), (8e-5,) * 3)
            text += build_joint(f"{femur}_joint", coxa, femur, (0.05, 0, 0))
            text += build_link(tibia, 0.06, (0.06, 0, 0), (1.5e-4,) * 3, [foot])
            text += build_joint(f"{tibia}_joint", femur, tibia, (0.09, 0, 0))
    return f'<robot name="insect">{text}</robot>'.replace('effort="20" velocity="25"', 'effort="3" velocity="12"')


def build_wheeled_quadruped_urdf():
    """Return the quadruped of `build_quadruped_urdf` with wheels in place of its feet. The right axles are negated."""
    tyre, wheels = (f'<cylinder radius="{WHEEL_RADIUS_M}" length="0.03"/>', "0 0 0", "1.5707963 0 0"), ""
    for name, (_, y_sign) in LEG_SIGNS.items():
        wheels += build_link(f"{name}_tyre", 0.4, inertia=(6e-4, 1e-3, 6e-4), shapes=[tyre])
        origin_m, axis = (0, 0.03 * y_sign, -0.2), (0, y_sign, 0)
        wheels += build_joint(f"{name}_wheel", f"{name}_c", f"{name}_tyre", origin_m, axis, "continuous")
    return build_quadruped_urdf(foot="", extra=wheels)


URDF_BUILDERS = {
    "biped": build_biped_urdf,
    "point_foot_biped": lambda: build_biped_urdf(ankle_axes=(), has_arms=False),
    "hexapod": build_hexapod_urdf,
    "wheeled_quadruped": build_wheeled_quadruped_urdf,
}
"""By the name of the morphology."""

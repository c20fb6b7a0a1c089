"""The importer's steps in order, from a robot file to a model and the config sections that describe it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.constants import GRAVITY_M_S2
from surefoot.errors import RobotFileError
from surefoot.importer.collision_geoms import build_shank_proxy, replace_shapes
from surefoot.importer.feet import fit_feet
from surefoot.importer.gains import GainInputs, apply_servo_gains
from surefoot.importer.kinematic_tree import Joint, Link, Mechanism
from surefoot.importer.limb_layout import find_limb_layout
from surefoot.importer.limbs import LimbLayout
from surefoot.importer.link_repair import (
    enforce_minimum_inertia,
    merge_fixed_links,
    repair_links,
    substitute_visual_shapes,
)
from surefoot.importer.loader import read_mechanism
from surefoot.importer.mjcf_writer import build_spec, enable_ground_collisions, exclude_overlapping_bodies
from surefoot.importer.morphology_table import ImportProfile, get_import_profile
from surefoot.importer.motors import SERVO_DELAY_S, MotorTable, round_significant
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.stance import MotorPair, build_stance_problem
from surefoot.robots.built_in import RESERVED_ROBOT_NAMES
from surefoot.robots.imported import ROBOT_NAME_PATTERN
from surefoot.robots.linkage import Linkage

# Bounds on the position of the base's origin, in hip heights.
_MAX_ORIGIN_FORWARD_OFFSET, _MAX_ORIGIN_LATERAL_OFFSET = 0.3, 0.05
_MIN_ORIGIN_HEIGHT, _MAX_ORIGIN_HEIGHT = 0.7, 2.0

_MAX_NAME_LENGTH = 40
_MIRROR_TOLERANCE_RAD = 2e-3


@dataclass(frozen=True, kw_only=True)
class RobotDescription:
    """The result of converting a robot file, before a task is selected."""

    name: str
    base_name: str
    profile: ImportProfile
    layout: LimbLayout
    xml: str
    """The simplified MJCF model."""
    model_section: dict[str, Any]
    motors_section: dict[str, list[Any]]
    """The keys of `[motors]` that have a value for each pair."""
    servo_settings: dict[str, Any]
    """Its other keys. It is empty unless the motors are hobby servos."""
    is_estimated: dict[str, list[bool]]
    """By config key, whether each of its values is an estimate. The config marks those as GUESSED."""
    repairs: list[str]
    needs_short_timestep: bool


def _choose_robot_name(stated_name: str, path: Path) -> str:
    """Return a valid name from the file's content or its path, which differs from those of the built-in robots."""
    candidates = (
        re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-_")[:_MAX_NAME_LENGTH]
        for name in (stated_name, path.stem, "robot")
    )
    name = next(filter(ROBOT_NAME_PATTERN.fullmatch, candidates))
    return f"my-{name}" if name in RESERVED_ROBOT_NAMES else name


def _load_rigid_bodies(path: Path, repairs: RepairLog, xacro_arguments: Mapping[str, str]) -> Mechanism:
    mechanism = read_mechanism(path, repairs, xacro_arguments)
    repair_links(mechanism, repairs)
    if fixed_link_count := sum(not link.joint for link in mechanism.links[1:]):
        repairs.record("Merged fixed links into their parents", f"{fixed_link_count} links")
    merge_fixed_links(mechanism)
    substitute_visual_shapes(mechanism, repairs)
    mechanism.name = _choose_robot_name(mechanism.name, path)
    return mechanism


def _remove_wheel_limits(layout: LimbLayout, repairs: RepairLog) -> None:
    for joint in (wheel.movable_joint for wheel in layout.wheels):
        if joint.range_rad:
            joint.range_rad = None
            repairs.record("Removed the position limits of wheels", joint.name)


def _move_base_origin(base: Link, hip_centre_m: np.ndarray, hip_height_m: float, repairs: RepairLog) -> None:
    """Move the base's origin to the hips if it is far from them: commands, falls and height scans refer to it."""
    x, y, z = (base.origin_m - hip_centre_m) / hip_height_m
    is_centred = abs(x) <= _MAX_ORIGIN_FORWARD_OFFSET and abs(y) <= _MAX_ORIGIN_LATERAL_OFFSET
    if not (is_centred and _MIN_ORIGIN_HEIGHT < 1 + z < _MAX_ORIGIN_HEIGHT):
        offset = " ".join(f"{value_m:g}" for value_m in _round_decimals(hip_centre_m - base.origin_m))
        repairs.record("Moved the base's origin to between the hips", f"by ({offset}) m")
        base.origin_m = hip_centre_m


def _round_decimals(values: np.ndarray) -> list[float]:
    """Return `values` with three decimals, and with -0.0 as 0.0."""
    return list((values.round(3) + 0.0).tolist())


def _build_motors_section(
    motor_pairs: list[MotorPair], joints: Mapping[int, Joint], configuration: np.ndarray, table: MotorTable
) -> dict[str, list[Any]]:
    left_ids, right_ids = [pair.left for pair in motor_pairs], [pair.right for pair in motor_pairs]
    mirror_signs = [pair.mirror_sign for pair in motor_pairs]
    section: dict[str, list[Any]] = {
        "left": [joints[joint_id].name for joint_id in left_ids],
        "right": [joints[joint_id].name for joint_id in right_ids],
        "mirror_sign": mirror_signs,
        "stance_rad": _round_decimals(configuration[left_ids]),
    }
    if any(pair.is_held for pair in motor_pairs):
        section["held"] = [pair.is_held for pair in motor_pairs]
    mirror_errors_rad = np.abs(configuration[right_ids] - mirror_signs * configuration[left_ids])
    if np.any(mirror_errors_rad[np.not_equal(left_ids, right_ids)] > _MIRROR_TOLERANCE_RAD):
        section["right_stance_rad"] = _round_decimals(configuration[right_ids])
    return section | {key: round_significant(row, 5) for key, row in table.rows.items()}


def convert_robot_file(
    path: Path,
    forward_axis: str | None,
    up_axis: str | None,
    knees: str | None = None,
    xacro_arguments: Mapping[str, str] | None = None,
    has_servos: bool = False,
) -> RobotDescription:
    """Convert the URDF, xacro or MJCF file at `path`. Raise RobotFileError if it is invalid or unsupported.

    The axes are keys of `SIGNED_AXES`, and `knees` is a key of `KNEE_DIRECTIONS`. Each is detected if it is None.
    """
    repairs = RepairLog()
    mechanism = _load_rigid_bodies(path, repairs, xacro_arguments or {})
    layout = find_limb_layout(mechanism, forward_axis, up_axis, repairs)
    if (layout.forward_axis, layout.up_axis) != ("+x", "+z"):
        repairs.record("Rotated the base's frame to x forward and z up", "give the IMU's axes in the new frame")
    if has_servos and layout.wheels:
        raise RobotFileError("has wheels, which position-controlled servos cannot drive. Omit --motors servo.")
    _remove_wheel_limits(layout, repairs)
    enforce_minimum_inertia(mechanism, repairs)

    # Collision shapes.
    feet = fit_feet(layout, repairs)
    is_foot_radius_estimated = any(not tip.shapes for tip in feet)
    shanks = [limb.tip for limb in layout.limbs if limb.tip not in layout.wheels and not limb.ankle_joint_count]
    shank_proxies = {shank: build_shank_proxy(feet[shank], shank) for shank in shanks}
    replace_shapes(mechanism, feet, layout.wheels, repairs)

    # Morphology and stance.
    model = build_spec(mechanism, feet, shank_proxies).compile()
    foot_geom_ids = [model.geom(foot.name).id for foot in feet.values()]
    problem = build_stance_problem(Linkage(model), layout, foot_geom_ids, knees, repairs)
    profile = get_import_profile([leg.limb_type for leg in problem.left_legs])
    stance = profile.find_stance(problem, repairs)

    # Motor limits, the workspace that they allow, and gains.
    joints = {model.joint(link.movable_joint.name).id: link.movable_joint for link in mechanism.links[1:]}
    mass_kg, foot_radii_m = model.body_subtreemass[1], model.geom_size[foot_geom_ids, 0]
    table = MotorTable(stance.motor_pairs, joints, has_servos, repairs)
    table.set_limits(GRAVITY_M_S2 * mass_kg, stance.characteristic_length_m, foot_radii_m[0])
    workspace = profile.find_workspace(problem, stance, table.rows["limit_nm"], repairs)
    problem.linkage.set_configuration(workspace.nominal_configuration)
    gains = profile.derive_gains(
        GainInputs(
            linkage=problem.linkage,
            legs=problem.legs,
            foot_geom_ids=foot_geom_ids,
            motor_pairs=stance.motor_pairs,
            characteristic_length_m=stance.characteristic_length_m,
            limit_nm=table.rows["limit_nm"],
            rotor_inertia_kg_m2=table.rows["rotor_inertia_kg_m2"],
        )
    )
    if has_servos:
        gains = apply_servo_gains(gains, table.rows["limit_nm"], table.rows["speed_rad_s"])
        table.add_servo_rows()
    table.set_gains(gains)

    # The final model.
    _move_base_origin(mechanism.base, mechanism.base.origin_m + problem.hip_centre_m, stance.hip_height_m, repairs)
    spec = build_spec(mechanism, feet, shank_proxies)
    body_names = enable_ground_collisions(spec, workspace.ground_collision_geom_ids)
    repairs.record(
        "Enabled collisions with the ground in training for shapes that touch it at a small tilt", *body_names
    )
    body_pairs = exclude_overlapping_bodies(spec, workspace.configurations)
    repairs.record("Disabled collisions between bodies that touch near the stance", *body_pairs)
    spec.add_key(name="stance", qpos=[0, 0, 0, 1, 0, 0, 0, *workspace.nominal_configuration[1:]])

    model_section = {
        "morphology": profile.morphology.name,
        "mass_kg": round_significant([mass_kg], 5)[0],
        "feet": [foot.name for foot in feet.values()],
        "foot_radius_m": round_significant(foot_radii_m),
    }
    if workspace.leg_length_range_m:
        model_section["leg_length_m"] = round_significant(workspace.leg_length_range_m, 4)
    is_estimated = {key: mask.tolist() for key, mask in table.is_estimated.items()} | {
        "stance_rad": [pair.left in stance.estimated_joint_ids and not pair.is_wheel for pair in stance.motor_pairs],
        "foot_radius_m": [is_foot_radius_estimated],
        "mass_kg": [mechanism.is_mass_estimated],
        "delay_s": [True],
    }
    return RobotDescription(
        name=mechanism.name,
        base_name=mechanism.base.name,
        profile=profile,
        layout=layout,
        xml=spec.to_xml(),
        model_section=model_section,
        motors_section=_build_motors_section(stance.motor_pairs, joints, workspace.nominal_configuration, table),
        servo_settings={"type": "servo", "delay_s": SERVO_DELAY_S} if has_servos else {},
        is_estimated=is_estimated,
        repairs=repairs.lines,
        needs_short_timestep=gains.needs_short_timestep,
    )

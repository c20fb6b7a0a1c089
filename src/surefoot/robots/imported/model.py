"""Loads the MJCF file of an imported robot, and applies the `[model]` settings to it."""

import mujoco
import numpy as np

from surefoot.errors import format_unknown_name
from surefoot.robots.imported.settings import ModelSettings, MotorSettings

_MIN_BASE_MASS_RATIO = 0.02  # relative to the total mass of the other bodies


def build_spec(settings: ModelSettings) -> mujoco.MjSpec:
    """Return the file's model with the total mass and the foot radii of `settings`."""
    spec = mujoco.MjSpec.from_string(settings.xml)
    other_bodies_mass_kg = sum(body.mass for body in spec.bodies[2:])
    if settings.mass_kg < (1 + _MIN_BASE_MASS_RATIO) * other_bodies_mass_kg:
        raise ValueError(
            f"model.mass_kg = {settings.mass_kg:g} is too small: "
            f"the other bodies have a total mass of {other_bodies_mass_kg:.3g} kg."
        )
    base = spec.worldbody.first_body()
    base_mass_kg = settings.mass_kg - other_bodies_mass_kg
    base.inertia *= base_mass_kg / base.mass
    base.mass = base_mass_kg

    radii_m = np.resize(settings.foot_radius_m, len(settings.feet))
    for name, radius_m in zip(settings.feet, radii_m, strict=True):
        geom = spec.geom(name)
        if geom.type == mujoco.mjtGeom.mjGEOM_BOX:
            geom.size[0] = radius_m
        else:
            geom.size *= radius_m / geom.size[0]
    return spec


def load_model_file(settings: ModelSettings) -> mujoco.MjModel:
    """Compile the unmodified file, and check that it has the structure that `surefoot import` writes."""
    try:
        model = mujoco.MjModel.from_xml_string(settings.xml)
    except ValueError as error:
        raise ValueError(f"model.file: {settings.file} is not valid MJCF. {error}".strip()) from None
    expected_joint_types = [mujoco.mjtJoint.mjJNT_FREE, *[mujoco.mjtJoint.mjJNT_HINGE] * (model.nbody - 2)]
    has_expected_joints = list(model.jnt_type) == expected_joint_types and max(model.body_jntnum) <= 1
    if not has_expected_joints or model.nkey != 1 or model.nu:
        raise ValueError(
            f"model.file: {settings.file} is not an output of `surefoot import`. "
            "Expected a free base, one hinge for each other body, one keyframe and no actuators."
        )
    return model


def validate_names(model: mujoco.MjModel, model_settings: ModelSettings, motor_settings: MotorSettings) -> None:
    """Check that `model` has every joint and foot geom that the settings name."""
    joint_names = [model.joint(joint_id).name for joint_id in range(1, model.njnt)]
    for name in motor_settings.left + motor_settings.right:
        if name not in joint_names:
            raise ValueError(format_unknown_name("joint", name, joint_names))
    geom_names = [geom.name for geom in map(model.geom, range(model.ngeom)) if geom.name]
    for name in model_settings.feet:
        if name not in geom_names:
            raise ValueError(format_unknown_name("foot", name, geom_names))

"""Builds a MuJoCo scene from a robot's model, by adding the ground, actuators, sensors and solver options."""

import jax
import mujoco
import numpy as np

from surefoot.physics.sensor_layout import add_sensors
from surefoot.physics.settings import Collisions, PhysicsSettings
from surefoot.physics.terrain_patches import TerrainPatches
from surefoot.robots import Motor, Robot
from surefoot.robots.geoms import GeomGroup
from surefoot.terrain.layout import Terrain

WORLD_BODY_ID, BASE_BODY_ID = 0, 1

_GEOM = mujoco.mjtGeom
_INPUT_TYPES = {
    "position": mujoco.mjtCtrlInput.mjINPUT_POS,
    "velocity": mujoco.mjtCtrlInput.mjINPUT_VEL,
    "torque": mujoco.mjtCtrlInput.mjINPUT_FF,
}
_HEIGHT_FIELD_BASE_DEPTH_M = 0.3
# A policy learns to avoid a contact by a very small distance, so training detects contacts this much earlier.
_TRAINING_MARGIN_PER_FOOT_RADIUS = 0.04


def _add_motor(spec: mujoco.MjSpec, motor: Motor) -> None:
    spec.joint(motor.joint).armature = motor.rotor_inertia_kg_m2
    # With a 1 V supply, these constants make the voltage limit equal to the motor's torque–speed line.
    motor_constant = 1 / motor.no_load_speed_rad_s
    spec.add_actuator(name=motor.joint, target=motor.joint, trntype=mujoco.mjtTrn.mjTRN_JOINT).set_to_dcmotor(
        motorconst=[motor_constant, motor_constant],
        resistance=motor_constant / motor.stall_torque_nm,
        saturation=[motor.limit_nm, 0, 0],
        controller=[motor.kp, 0, motor.kd, 0, 0, 1.0],
        ctrlspec=int(_INPUT_TYPES[motor.mode]),
    )


def _add_rolling_drag(spec: mujoco.MjSpec, wheel_joint: str) -> None:
    """Add a saturating damper between the wheel and the world. `DynamicsParameters.rolling_drag_nm` sets its limit.

    MuJoCo's rolling friction shares a friction cone with sliding, so a wheel that it brakes would also slip.
    """
    joint = spec.joint(wheel_joint)
    site = joint.parent.add_site(name=f"{wheel_joint}_drag")
    spec.add_actuator(
        target=site.name,
        trntype=mujoco.mjtTrn.mjTRN_SITE,
        gear=[0, 0, 0, *joint.axis],
        biastype=mujoco.mjtBias.mjBIAS_AFFINE,
        forcerange=(-1, 1),
    )


def _is_geom_enabled(geom: mujoco.MjsGeom, collisions: Collisions, shank_names: set[str]) -> bool:
    """Return whether a geom that is not a foot collides under this value of `physics.collisions`."""
    if geom.group == GeomGroup.SHANK_PROXY:
        return collisions == "shanks"
    if geom.group == GeomGroup.NEAR_GROUND or collisions in ("ground", "all"):
        return True
    is_shank = geom.group == GeomGroup.DEFAULT and geom.parent.name in shank_names and geom.type == _GEOM.mjGEOM_CAPSULE
    return collisions == "shanks" and is_shank


def _select_collision_geoms(spec: mujoco.MjSpec, robot: Robot, collisions: Collisions) -> None:
    """Delete the geoms that do not collide, and their meshes. Self-collision is enabled only for "all"."""
    foot_geom_names = {foot.geom for foot in robot.feet}
    shank_names = {spec.geom(name).parent.name for name in foot_geom_names}
    for geom in list(spec.geoms):
        if geom.name in foot_geom_names:
            geom.priority = 1  # its contacts use its friction and not the ground's
        elif not _is_geom_enabled(geom, collisions, shank_names):
            spec.delete(geom)
            continue
        geom.contype, geom.conaffinity = int(collisions == "all"), 1
    used_mesh_names = {geom.meshname for geom in spec.geoms}
    for mesh in list(spec.meshes):
        if mesh.name not in used_mesh_names:
            spec.delete(mesh)


def _add_training_margins(spec: mujoco.MjSpec, robot: Robot) -> None:
    """Add a contact margin to the geoms near the ground. Warp supports none for meshes or height fields."""
    for geom in spec.geoms:
        if geom.group == GeomGroup.NEAR_GROUND and geom.type != _GEOM.mjGEOM_MESH and not spec.hfields:
            geom.margin = _TRAINING_MARGIN_PER_FOOT_RADIUS * robot.feet[0].radius_m


def _add_terrain(spec: mujoco.MjSpec, terrain: Terrain) -> None:
    """Add the complete terrain as static geoms."""
    surface_m, cell_size_m, boxes = jax.device_get(terrain.height_field)
    if height_range_m := float(np.ptp(surface_m)):
        half_size_m = cell_size_m * (np.array(surface_m.shape) - 1) / 2
        column_count, row_count = surface_m.shape
        size = (*half_size_m, height_range_m, _HEIGHT_FIELD_BASE_DEPTH_M)
        spec.add_hfield(name="ground", size=size, nrow=row_count, ncol=column_count, userdata=surface_m.T.ravel())
        spec.worldbody.add_geom(type=_GEOM.mjGEOM_HFIELD, hfieldname="ground", pos=(*half_size_m, surface_m.min()))
    else:
        spec.worldbody.add_geom(type=_GEOM.mjGEOM_PLANE, size=(0, 0, 1))
    if boxes:
        for box_centre_m, box_half_size_m in zip(boxes.centre_m[1:], boxes.half_size_m[1:], strict=True):
            spec.worldbody.add_geom(type=_GEOM.mjGEOM_BOX, pos=box_centre_m, size=box_half_size_m)


def build_scene(
    robot: Robot, settings: PhysicsSettings, ground: Terrain | TerrainPatches | None = None
) -> mujoco.MjSpec:
    """Return the scene of `robot` on `ground`, which is a plane by default.

    The actuators are the motors, followed by the rolling drag of each wheel.
    """
    spec = robot.build_spec()
    for motor in robot.motors:
        _add_motor(spec, motor)
    for wheel in robot.wheels:
        _add_rolling_drag(spec, str(wheel.wheel_joint))
    _select_collision_geoms(spec, robot, settings.collisions)
    if isinstance(ground, TerrainPatches):
        ground.add_to_spec(spec)
    elif ground:
        _add_terrain(spec, ground)
    else:
        spec.worldbody.add_geom(name="ground", type=_GEOM.mjGEOM_PLANE, size=(0, 0, 1))
    add_sensors(spec, robot)

    option = spec.option
    option.timestep = settings.timestep_s
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)  # a single robot is a single constraint island
    if settings.collisions != "all":
        _add_training_margins(spec, robot)
        option.tolerance = 1e-5
        # PGS is faster than Newton's method for a few contacts, but converges too slowly with closed loops.
        if not spec.equalities:
            option.solver, option.iterations = mujoco.mjtSolver.mjSOL_PGS, 10
    return spec

"""Builds a robot from the Segway model (a wheeled inverted pendulum) of a balancing robot."""

from dataclasses import replace
from functools import partial

import mujoco

from surefoot.core.morphology import SEGWAY_MODEL
from surefoot.robots.geoms import DARK_RGBA, METAL_RGBA, add_box, add_capsule, create_spec
from surefoot.robots.segway_dynamics import SegwayParameters
from surefoot.robots.spec import Pose, Robot

_SHELL_RGBA = (0.93, 0.45, 0.12, 1.0)


def _build_spec(robot: Robot, segway: SegwayParameters) -> mujoco.MjSpec:
    """Return a model with the same bodies as the equations of motion, and the base origin on the axle."""
    spec = create_spec("segway")
    centre_of_mass_m = (0, 0, segway.pendulum_length_m)
    half_track_m = segway.track_m / 2
    base = spec.worldbody.add_body(
        name="base",
        mass=segway.pendulum_mass_kg,
        ipos=centre_of_mass_m,
        inertia=(segway.roll_inertia_kg_m2, segway.pitch_inertia_kg_m2, segway.yaw_inertia_kg_m2),
        explicitinertial=True,
    )
    base.add_freejoint()
    add_capsule(base, (0, -half_track_m, 0), (0, half_track_m, 0), 0.01, METAL_RGBA)
    add_capsule(base, (0, 0, 0), centre_of_mass_m, 0.012, METAL_RGBA)
    add_box(base, centre_of_mass_m, (0.06, 0.08, 0.06), _SHELL_RGBA)

    wheel_size_m = (segway.wheel_radius_m, 0.018, segway.wheel_radius_m)
    for wheel, side_sign in zip(robot.wheels, (1, -1), strict=True):
        body = base.add_body(
            pos=(0, side_sign * half_track_m, 0),
            mass=segway.wheel_mass_kg,
            ipos=(0, 0, 0),
            inertia=(segway.wheel_turn_inertia_kg_m2, segway.wheel_spin_inertia_kg_m2, segway.wheel_turn_inertia_kg_m2),
            explicitinertial=True,
        )
        body.add_joint(name=wheel.wheel_joint, axis=(0, 1, 0), damping=segway.damping_nm_s)
        body.add_geom(name=wheel.geom, type=mujoco.mjtGeom.mjGEOM_ELLIPSOID, size=wheel_size_m, rgba=DARK_RGBA)
    return spec


def build_segway_robot(robot: Robot) -> Robot:
    """Return the Segway model of `robot`, with its wheel motors. Its MuJoCo model is used only for rendering."""
    assert robot.segway
    upright_pose = Pose(height_m=robot.segway.wheel_radius_m, joints_rad={})
    return replace(
        robot,
        name="segway",
        morphology=SEGWAY_MODEL,
        build_spec=partial(_build_spec, robot, robot.segway),
        motors=tuple(robot.motors[index] for index in robot.wheel_motor_indices),
        stance=upright_pose,
        initial_poses=(upright_pose,),
        wheel_legs=None,
    )

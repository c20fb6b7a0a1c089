"""SK8O's specification: its motors, leg polynomials and Segway model, with the parameters of Hodan (2023)."""

from dataclasses import replace

import numpy as np

from surefoot.core.morphology import WHEELED_BIPED
from surefoot.robots.segway_dynamics import SegwayParameters
from surefoot.robots.sk8o.linkage import forward_kinematics
from surefoot.robots.sk8o.model import (
    HIP_RANGE_RAD,
    SIDE_SIGNS,
    STANCE_HIP_RAD,
    WHEEL_RADIUS_M,
    balanced_pose,
    build_spec,
    compute_holding_torque_nm,
)
from surefoot.robots.spec import Foot, LegMotor, Motor, Robot, WheelLegs

_HIP_GEAR_RATIO = 16.5
_HIP_SAMPLES_RAD = np.linspace(*HIP_RANGE_RAD, 45)
_BALANCED_POSES = tuple(balanced_pose(float(hip_rad)) for hip_rad in _HIP_SAMPLES_RAD)
_MIRROR_SIDES = {"left": "right", "right": "left"}
_KINEMATICS_POLYNOMIAL_DEGREE = 5
_TORQUE_POLYNOMIAL_DEGREE = 3


def _build_motor(joint: str, side: str) -> Motor:
    """Return a hip or wheel motor. All four are identical, except that the hips have a gearbox."""
    is_hip = joint == "hip"
    gear_ratio = _HIP_GEAR_RATIO if is_hip else 1.0
    return Motor(
        joint=f"{joint}_{side}",
        mode="position" if is_hip else "torque",
        kp=150.0 if is_hip else 0.0,
        kd=2.0 if is_hip else 0.0,
        limit_nm=1.0 * gear_ratio,
        velocity_step_rad_s=6 / 91 / gear_ratio,
        action_scale=0.1 if is_hip else 1.0,
        mirror_joint=f"{joint}_{_MIRROR_SIDES[side]}",
        # Assumed: Hodan treats the motors as ideal.
        stall_torque_nm=2.0 * gear_ratio,
        no_load_speed_rad_s=120.0 / gear_ratio,
        rotor_inertia_kg_m2=1e-4 * gear_ratio**2,
        position_step_rad=2 * np.pi / 2**14 / gear_ratio,
    )


def _fit_wheel_legs() -> WheelLegs:
    """Fit polynomials in the hip angle to the analytic kinematics and statics of the leg."""
    hip_rad, degree = _HIP_SAMPLES_RAD, _KINEMATICS_POLYNOMIAL_DEGREE
    leg = forward_kinematics(hip_rad)
    holding_torque_nm = [compute_holding_torque_nm(angle_rad) for angle_rad in hip_rad]
    shank_pitch_rad = -hip_rad - leg.knee_rad
    left_hip = LegMotor(
        leg_index=0,
        extension_per_rad=1.0,
        angle_rad=(1.0, 0.0),
        holding_torque_nm=tuple(np.polyfit(hip_rad, holding_torque_nm, _TORQUE_POLYNOMIAL_DEGREE)),
        shank_rate=tuple(np.polyder(np.polyfit(hip_rad, shank_pitch_rad, degree))),
    )
    return WheelLegs(
        motors=(left_hip, replace(left_hip, leg_index=1)),
        hip_position_m=(0.0, 0.0),
        length_m=tuple(np.polyfit(hip_rad, leg.length_m, degree)),
        extension_rad_from_length=tuple(np.polyfit(leg.length_m, hip_rad, degree)),
        balance_pitch_rad=tuple(np.polyfit(hip_rad, [pose.pitch_rad for pose in _BALANCED_POSES], degree)),
        stance_length_m=float(forward_kinematics(STANCE_HIP_RAD).length_m),
        length_range_m=(float(leg.length_m[0]), float(leg.length_m[-1])),
    )


SK8O = Robot(
    name="sk8o",
    morphology=WHEELED_BIPED,
    build_spec=build_spec,
    motors=tuple(_build_motor(joint, side) for joint in ("hip", "wheel") for side in SIDE_SIGNS),
    feet=tuple(
        Foot(geom=f"wheel_{side}", radius_m=WHEEL_RADIUS_M, mirror_geom=f"wheel_{mirror}", wheel_joint=f"wheel_{side}")
        for side, mirror in _MIRROR_SIDES.items()
    ),
    stance=balanced_pose(STANCE_HIP_RAD),
    initial_poses=_BALANCED_POSES,
    max_tilt_rad=1.0,
    wheel_legs=_fit_wheel_legs(),
    # Hodan, table C.1.
    segway=SegwayParameters(
        damping_nm_s=0.01,
        wheel_spin_inertia_kg_m2=7.35e-4,
        wheel_turn_inertia_kg_m2=3.9e-4,
        wheel_mass_kg=0.3,
        wheel_radius_m=0.08,
        track_m=0.29,
        pendulum_length_m=0.2907,
        roll_inertia_kg_m2=0.015625,
        pitch_inertia_kg_m2=0.0118625,
        yaw_inertia_kg_m2=0.0118625,
        pendulum_mass_kg=4.0,
    ),
)

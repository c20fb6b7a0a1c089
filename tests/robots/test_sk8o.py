"""SK8O compared with values that are derived by hand from the dimensions in Hodan (2023)."""

import dataclasses
from typing import NamedTuple

import mujoco
import numpy as np
import pytest

from surefoot.robots import SK8O
from surefoot.robots.kinematics import compute_pose_qpos
from surefoot.robots.sk8o import balanced_pose, forward_kinematics, inverse_kinematics

from helpers import build_nominal_engine, step_with_targets

HIP_KP = 150
WHEEL_RADIUS_M = 0.08
KNEE_SPRINGS_NM_RAD = (0, 0.15, 0.247)


class ReferencePose(NamedTuple):
    hip_deg: float
    knee_deg: float
    loop_deg: float
    leg_length_mm: float
    axle_x_mm: float
    axle_to_com_mm: float
    leg_lean_rad: float
    """The angle of the axle-to-hip line from the vertical when the robot is balanced."""
    hip_torques_nm: tuple[float, ...]
    """For each of `KNEE_SPRINGS_NM_RAD`."""


REFERENCE_POSES = [
    ReferencePose(18, 142.91, 52.94, 120.24, 0.75, 188.1, 0.148, (7.187, 4.894, 3.412)),
    ReferencePose(20, 138.44, 56.92, 134.13, 0.04, 200.6, 0.139, (6.782, 4.614, 3.211)),
    ReferencePose(30, 118.13, 75.58, 194.33, -1.46, 254.4, 0.103, (5.466, 3.666, 2.502)),
    ReferencePose(40, 99.42, 93.55, 244.45, 0.28, 299.3, 0.077, (4.682, 3.042, 1.981)),
    ReferencePose(43.8, 92.40, 100.48, 261.64, 1.44, 314.7, 0.068, (4.450, 2.838, 1.796)),
    ReferencePose(50, 80.77, 112.20, 287.94, 3.22, 338.4, 0.056, (4.127, 2.522, 1.484)),
    ReferencePose(60, 60.36, 133.54, 326.76, 2.05, 373.3, 0.041, (3.773, 2.007, 0.865)),
    ReferencePose(64, 50.71, 144.07, 341.59, -3.00, 386.7, 0.037, (3.766, 1.761, 0.464)),
]


@pytest.mark.parametrize("reference", REFERENCE_POSES)
def test_forward_kinematics_matches_reference(reference):
    leg = forward_kinematics(np.radians(reference.hip_deg))
    actual = np.degrees(leg.knee_rad), np.degrees(leg.loop_rad), 1e3 * leg.length_m, 1e3 * leg.axle_m[0]
    expected = reference.knee_deg, reference.loop_deg, reference.leg_length_mm, reference.axle_x_mm
    np.testing.assert_allclose(actual, expected, atol=0.006)


def test_inverse_kinematics_matches_reference():
    hip_deg = np.degrees(inverse_kinematics(np.array([120, 200, 225, 300, 330]) / 1e3))
    np.testing.assert_allclose(hip_deg, [17.966, 31.054, 35.933, 53.004, 60.873], atol=6e-4)


def test_leg_polynomials_match_analytic_kinematics():
    legs = SK8O.wheel_legs
    hip_rad = np.radians(np.linspace(20, 64, 97))
    length_m = forward_kinematics(hip_rad).length_m
    np.testing.assert_allclose(np.polyval(legs.length_m, hip_rad), length_m, atol=1e-4)
    np.testing.assert_allclose(np.polyval(legs.extension_rad_from_length, length_m), hip_rad, atol=5e-4)


@pytest.mark.parametrize("reference", REFERENCE_POSES)
def test_balanced_pose_closes_loops_and_puts_com_above_axle(reference):
    model = SK8O.build_spec().compile()
    data = mujoco.MjData(model)
    data.qpos = compute_pose_qpos(model, balanced_pose(np.radians(reference.hip_deg)))
    mujoco.mj_forward(model, data)
    total_mass_kg, wheels_mass_kg = 4.6, 0.6
    axle_m = (data.body("wheel_left").xpos + data.body("wheel_right").xpos) / 2
    sprung_moment_kg_m = total_mass_kg * data.body("base").subtree_com - wheels_mass_kg * axle_m
    sprung_com_m = sprung_moment_kg_m / (total_mass_kg - wheels_mass_kg)
    axle_to_hip_m = data.body("base").xpos - axle_m

    assert model.body_mass.sum() == pytest.approx(total_mass_kg)
    for side in ("left", "right"):
        np.testing.assert_allclose(data.site(f"heel_{side}").xpos, data.site(f"link_end_{side}").xpos, atol=1e-9)
    assert axle_m[2] == pytest.approx(WHEEL_RADIUS_M)
    assert 1e3 * np.linalg.norm(axle_to_hip_m) == pytest.approx(reference.leg_length_mm, abs=0.01)
    np.testing.assert_allclose(1e3 * (sprung_com_m - axle_m), [0, 0, reference.axle_to_com_mm], atol=0.06)
    assert np.arctan2(axle_to_hip_m[0], axle_to_hip_m[2]) == pytest.approx(reference.leg_lean_rad, abs=6e-4)


def build_upright_sk8o(knee_spring_nm_rad):
    """Return SK8O without dry friction in its knees, and with a base inertia so large that it stays upright."""

    def build_spec():
        spec = SK8O.build_spec()
        spec.body("base").inertia = (1e6, 1e6, 1e6)
        for side in ("left", "right"):
            spec.joint(f"knee_{side}").stiffness[0] = knee_spring_nm_rad
            spec.joint(f"knee_{side}").frictionloss = 0
        return spec

    return dataclasses.replace(SK8O, build_spec=build_spec)


@pytest.mark.parametrize("reference", REFERENCE_POSES[2:7:2])
@pytest.mark.parametrize("spring_index", range(len(KNEE_SPRINGS_NM_RAD)))
def test_static_hip_torque_matches_reference(reference, spring_index):
    hip_rad = np.radians(reference.hip_deg)
    expected_torque_nm = reference.hip_torques_nm[spring_index]
    engine = build_nominal_engine(build_upright_sk8o(KNEE_SPRINGS_NM_RAD[spring_index]), pose=balanced_pose(hip_rad))
    target_rad = hip_rad + expected_torque_nm / HIP_KP
    state = step_with_targets(engine, [target_rad, target_rad, 0, 0], 1000)
    np.testing.assert_allclose(state.joint_torque_nm[0, :2], expected_torque_nm, atol=0.02)
    leg_length_mm = 1e3 * np.linalg.norm(state.foot_offset_m[0, :, ::2], axis=1)
    np.testing.assert_allclose(leg_length_mm, reference.leg_length_mm, atol=0.3)


@pytest.mark.parametrize("drag_nm", [0.0, 0.6])
def test_steady_speed_balances_damping_and_rolling_drag_without_slip(drag_nm):
    engine = build_nominal_engine(build_upright_sk8o(0.2), rolling_drag_nm=(drag_nm, drag_nm))
    hip_rad = SK8O.stance_rad[0]
    torque_nm = 0.125 + drag_nm  # the bearing damping takes 0.125 N m at 1 m/s
    state = step_with_targets(engine, [hip_rad, hip_rad, torque_nm, torque_nm], 6000)
    speed_m_s = state.world_velocity_m_s[0, 0]
    assert speed_m_s == pytest.approx(1.0, abs=0.02)
    assert WHEEL_RADIUS_M * state.joint_velocity_rad_s[0, 2] == pytest.approx(speed_m_s, abs=0.02)

"""The dynamics, failure handling and threading of the MuJoCo engine."""

import copy
import os

import jax
import numpy as np
import pytest

from surefoot.physics.actuators import compute_available_torque_nm, compute_motor_torque_nm
from surefoot.physics.engine import ControlInput
from surefoot.physics.engines import mujoco_engine
from surefoot.robots import ANYMAL, SK8O, Pose

from helpers import build_nominal_engine, step_with_targets

AIRBORNE_POSE = Pose(height_m=5.0, joints_rad={})


def test_push_applies_its_impulse():
    engine = build_nominal_engine(ANYMAL, pose=AIRBORNE_POSE)
    engine.step(ControlInput(np.zeros((1, 10, 12)), push_m_s2=np.array([[0.4 / 0.02, 0]])), None)
    assert step_with_targets(engine, np.zeros(12), 300).world_velocity_m_s[0, 0] == pytest.approx(0.4, abs=0.04)


@pytest.mark.parametrize(("speed_rad_s", "expected_nm"), [(0, 40), (7.5, 40), (12, 16), (15, 0), (-12, 40)])
def test_motor_torque_follows_the_torque_speed_limit(speed_rad_s, expected_nm):
    engine = build_nominal_engine(ANYMAL, pose=AIRBORNE_POSE)
    engine.batch.joint("LF_KFE").qvel = speed_rad_s
    assert step_with_targets(engine, np.full(12, 3.0), 1).joint_torque_nm[0, 2] == pytest.approx(expected_nm, abs=1e-3)

    ones = np.ones((1, 12))
    available_nm = compute_available_torque_nm(ANYMAL.motors, ones, speed_rad_s * ones, motor_strength=ones)
    assert available_nm[0, 2] == pytest.approx(expected_nm, abs=1e-3)
    unclipped_nm, _ = compute_motor_torque_nm(engine.model.actuator_gainprm[2], "position", 3.0, 0.0, speed_rad_s)
    assert min(unclipped_nm, ANYMAL.motors[2].limit_nm) == pytest.approx(expected_nm, abs=1e-3)


def test_rotor_inertia_reduces_wheel_acceleration():
    engine = build_nominal_engine(SK8O, pose=Pose(height_m=5.0, joints_rad=SK8O.stance.joints_rad))
    driven_rad_s, idle_rad_s = step_with_targets(engine, [*SK8O.stance_rad[:2], 0.1, 0], 1).joint_velocity_rad_s[0, 2:]
    inertia_kg_m2 = 7.35e-4 + 1e-4 + 0.01 * 0.002  # wheel, rotor, and one step of implicit damping
    assert driven_rad_s - idle_rad_s == pytest.approx(0.1 * 0.002 / inertia_kg_m2, rel=0.05)


@pytest.mark.parametrize(("collisions", "expected_contact"), [("all", True), ("feet", False)])
def test_body_contact_requires_all_collision_geoms(collisions, expected_contact):
    falling_pose = Pose(height_m=0.3, pitch_rad=1.3, joints_rad=SK8O.stance.joints_rad)
    engine = build_nominal_engine(SK8O, collisions=collisions, pose=falling_pose)
    assert step_with_targets(engine, SK8O.stance_rad, 600).non_foot_contact[0] == expected_contact


@pytest.mark.parametrize("speed_m_s", [np.nan, 1e12, 1e5])
def test_diverged_world_is_flagged_and_reads_as_the_stance(speed_m_s, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    engine = build_nominal_engine(ANYMAL, 3)
    engine.batch.qvel[1, 0] = speed_m_s
    state = step_with_targets(engine, ANYMAL.stance_rad, 2)
    assert state.diverged.tolist() == [False, True, False]
    assert all(np.abs(values).max(initial=0) < 100 for values in state if values is not None)
    engine.reset(np.array([1]), np.random.default_rng(0))
    assert not step_with_targets(engine, ANYMAL.stance_rad, 2).diverged.any()
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    states = []
    for core_count in (1, 3):
        monkeypatch.setattr(mujoco_engine, "count_allowed_cores", lambda core_count=core_count: core_count)
        states.append(step_with_targets(build_nominal_engine(ANYMAL, 9, mass=0.2), np.zeros(12), 50))
    jax.tree.map(np.testing.assert_array_equal, *states)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this platform has no CPU affinity masks")
def test_thread_count_follows_the_cpu_affinity():
    allowed_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed_cores)])
    try:
        assert build_nominal_engine(ANYMAL, 8).batch.nthread == 1
    finally:
        os.sched_setaffinity(0, allowed_cores)


def test_buffered_reset_samples_are_used_once_and_discarded_by_a_snapshot():
    def sample_base_masses_kg(engine, rng):
        masses_kg = []
        for _ in range(40):
            engine.reset(np.array([5]), rng)
            masses_kg.append(engine.get_parameters().body_mass_kg[5, 0])
        return masses_kg

    engine, restored_engine = (build_nominal_engine(ANYMAL, 64, mass=0.2) for _ in range(2))
    rng = np.random.default_rng(1)
    masses_kg = sample_base_masses_kg(engine, rng)
    assert len(set(masses_kg)) == 40
    assert sample_base_masses_kg(engine, np.random.default_rng(1)) == masses_kg
    sample_base_masses_kg(engine, rng)
    restored_engine.restore_snapshot(engine.get_snapshot())
    assert sample_base_masses_kg(restored_engine, copy.deepcopy(rng)) == sample_base_masses_kg(engine, rng)

"""The estimates and the nominal gait of a biped, compared with MuJoCo's kinematics and with closed forms."""

import jax
import mujoco
import numpy as np
import pytest

import surefoot
from surefoot.controller import memory_keys
from surefoot.controller.gait import compute_lift_off_phases
from surefoot.core.constants import GRAVITY_M_S2
from surefoot.physics.engine import EngineSettings
from surefoot.physics.initial_state import JointLayout
from surefoot.physics.registry import build_engine
from surefoot.physics.settings import PhysicsSettings
from surefoot.robots.biped import GENERIC_BIPED
from surefoot.robots.kinematics import compute_pose_qpos, compute_stance_geometry
from surefoot.robots.leg_gaps import compute_leg_gaps
from surefoot.tasks.step import MeasurementStep
from surefoot.training.builders import build_controller

MODEL = GENERIC_BIPED.build_spec().compile()
STANCE_QPOS = compute_pose_qpos(MODEL, GENERIC_BIPED.stance)
ZERO_COMMAND = np.zeros((1, 3), np.float32)


@pytest.fixture(scope="module")
def controller():
    return build_controller(surefoot.load_config("biped"))


def compute_kinematics(qpos):
    data = mujoco.MjData(MODEL)
    data.qpos = qpos
    mujoco.mj_kinematics(MODEL, data)
    return data


def compute_lowest_corner_m(data, name):
    geom = data.geom(name)
    return geom.xpos[2] - np.abs(geom.xmat[6:]) @ MODEL.geom(name).size


def observe_repeatedly(controller, memory, duration_s, base_velocity_m_s=(0, 0, 0)):
    """Return the memory after readings of the stance, with both feet at rest under a base that translates."""
    inverse_jacobians = compute_stance_geometry(GENERIC_BIPED).inverse_foot_jacobians
    signals = {
        "angular_velocity": np.zeros((1, 3), np.float32),
        "gravity": np.float32([[0, 0, -1]]),
        "joint_position": np.float32([GENERIC_BIPED.stance_rad]),
        "joint_velocity": np.float32([-np.array(base_velocity_m_s) @ inverse_jacobians.sum(axis=0)]),
    }
    observe = jax.jit(controller.compute_observation)
    for _ in range(round(duration_s / controller.settings.period_s)):
        _, memory = observe(memory, signals, ZERO_COMMAND)
    return memory


def build_gait(**settings):
    overrides = {f"gait.{key}": value for key, value in ({"lead_s": 0, "weight_support": False} | settings).items()}
    return build_controller(surefoot.load_config("biped", overrides)).gait


def compute_offsets_rad(gait, phases, command=ZERO_COMMAND):
    phases = np.float32(phases)[:, None]
    return np.asarray(gait.compute_target_offsets(phases, 1.0, np.float32(command), gait.hyperparameters))


def test_smooth_swing_has_zero_velocity_at_touchdown():
    gait, speed_m_s, phase_step = build_gait(swing_smoothing=1), 0.5, 1e-3
    phases = 1 - gait.settings.duty_factor + phase_step * np.array([-2, -1])
    change_rad = np.diff(compute_offsets_rad(gait, phases, [[speed_m_s, 0, 0]]), axis=0)[0]
    jacobian = compute_stance_geometry(GENERIC_BIPED).foot_jacobians[0]
    velocity_m_s = jacobian @ change_rad * gait.settings.frequency_hz / phase_step
    np.testing.assert_allclose(velocity_m_s, [-speed_m_s, 0, 0], atol=0.03)


def test_lead_advances_the_nominal_trajectory():
    gait, phases = build_gait(lead_s=0.1), np.linspace(0, 1, 7)
    expected_rad = compute_offsets_rad(build_gait(), phases + 0.1 * gait.settings.frequency_hz, [[0.5, 0.2, 0.3]])
    np.testing.assert_allclose(compute_offsets_rad(gait, phases, [[0.5, 0.2, 0.3]]), expected_rad, atol=1e-5)


def test_weight_support_gives_the_stance_hip_the_moment_of_the_weight():
    left_mid_swing = [(1 - build_gait().settings.duty_factor) / 2]
    support_rad = np.subtract(
        *(compute_offsets_rad(build_gait(weight_support=is_on), left_mid_swing)[0] for is_on in (True, False))
    )
    torques_nm = dict(
        zip(GENERIC_BIPED.joints, support_rad * [motor.kp for motor in GENERIC_BIPED.motors], strict=True)
    )
    data = compute_kinematics(STANCE_QPOS)
    lever_arm_m = data.joint("right_hip_roll").xanchor - data.geom("right_foot").xpos
    direction = STANCE_QPOS[:3] - data.geom("right_foot").xpos
    moment_nm = np.cross(lever_arm_m, GRAVITY_M_S2 * MODEL.body_subtreemass[1] * direction / direction[2])
    assert torques_nm["right_hip_roll"] == pytest.approx(moment_nm[0], rel=0.02)
    assert torques_nm["left_hip_roll"] == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(("sideways_m_s", "first_foot_index"), [(0.9, 1), (-0.9, 0)])
def test_recovery_starts_with_the_unloaded_foot_and_ends_between_steps(controller, sideways_m_s, first_foot_index):
    memory = observe_repeatedly(controller, controller.create_initial_memory(1), 0.2, (0, sideways_m_s, 0))
    assert np.argmax(controller.compute_swing_profile(memory)) == first_foot_index
    profiles = []
    while controller.get_gait_amplitude(memory) > 0:
        profiles.append(float(controller.compute_swing_profile(memory).max()))
        memory = observe_repeatedly(controller, memory, controller.settings.period_s)
    assert np.diff(profiles[-5:]).max() < 0.02 and profiles[-1] < 0.02


def test_nominal_swing_lifts_a_horizontal_sole_to_the_swing_height():
    gait = build_gait()
    mid_swing_phase = np.float32([[(1 - gait.settings.duty_factor) / 2]])
    offsets_rad = gait.compute_target_offsets(mid_swing_phase, 1.0, ZERO_COMMAND, gait.hyperparameters)
    data = compute_kinematics(STANCE_QPOS + np.pad(offsets_rad[0], (7, 0)))
    assert compute_lowest_corner_m(data, "left_foot") == pytest.approx(gait.settings.swing_height_m, rel=0.1)
    assert compute_lowest_corner_m(data, "right_foot") == pytest.approx(0, abs=1e-5)
    assert data.geom("left_foot").xmat[6] == pytest.approx(1)


def test_foot_height_is_that_of_the_lowest_corner():
    rng, world_count = np.random.default_rng(0), 32
    qpos = STANCE_QPOS + rng.uniform(-1, 1, (world_count, MODEL.nq)) * ([0] * 4 + [0.05] * 3 + [0.1] * 12)
    qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    engine = build_engine(GENERIC_BIPED, world_count, EngineSettings(PhysicsSettings()))
    engine.reset(np.arange(world_count), rng)
    engine.set_state(JointLayout(GENERIC_BIPED, MODEL).to_initial_state(qpos, np.zeros((world_count, MODEL.nv))))
    state = engine.read_state()
    expected_m = [
        [compute_lowest_corner_m(data, foot.geom) for foot in GENERIC_BIPED.feet]
        for data in map(compute_kinematics, qpos)
    ]
    assert np.abs(state.foot_position_m[..., 2] - GENERIC_BIPED.feet[0].radius_m - expected_m).max() > 0.02
    np.testing.assert_allclose(MeasurementStep(GENERIC_BIPED, state).foot_height_m, expected_m, atol=4e-3)


@pytest.mark.parametrize("yaw_rad", [0, 0.1, -0.1])
def test_leg_gaps_predict_the_distance_between_the_soles(yaw_rad):
    gaps, qpos = compute_leg_gaps(GENERIC_BIPED), STANCE_QPOS.copy()
    for side, angle_rad in (("left", -0.1), ("right", 0.1)):
        qpos[MODEL.joint(f"{side}_hip_roll").qposadr] = angle_rad
        qpos[MODEL.joint(f"{side}_hip_yaw").qposadr] = np.sign(angle_rad) * yaw_rad
    geom_ids = MODEL.geom("left_foot").id, MODEL.geom("right_foot").id
    expected_m = mujoco.mj_geomDistance(MODEL, compute_kinematics(qpos), *geom_ids, 1.0, None)
    predicted_m = (gaps.stance_gap_m + (qpos - STANCE_QPOS)[7:] @ gaps.gap_m_per_rad).min()
    assert expected_m < 0.05 and predicted_m == pytest.approx(expected_m, abs=5e-3)


def test_estimates_converge_to_the_velocity_and_the_capture_point(controller):
    velocity_m_s = np.array([0.1, -0.05, 0])
    memory = observe_repeatedly(controller, controller.create_initial_memory(1), 5.0, velocity_m_s)
    time_constant_s = np.sqrt(GENERIC_BIPED.stance.height_m / GRAVITY_M_S2)
    np.testing.assert_allclose(memory[memory_keys.CAPTURE_POINT][0], time_constant_s * velocity_m_s[:2], atol=1e-4)
    np.testing.assert_allclose(controller.get_odometry_error(memory)[0], -velocity_m_s, atol=1e-3)
    assert controller.get_gait_amplitude(memory) == 0


def test_push_starts_the_gait_clock_at_zero_command_until_the_robot_is_at_rest(controller):
    memory = observe_repeatedly(controller, controller.create_initial_memory(1), 0.3, (0.7, 0, 0))
    assert controller.get_gait_amplitude(memory) == 1
    assert controller.get_gait_amplitude(observe_repeatedly(controller, memory, 1.2)) == 0


def test_action_filter_has_its_time_constant_and_is_inverted():
    overrides = {"controller.action_filter_s": 0.1, "gait.ankle_gain": 0}
    controller = build_controller(surefoot.load_config("biped", overrides))
    memory, raw_action = controller.create_initial_memory(1), np.full((1, 12), 0.2, np.float32)
    for _ in range(5):
        targets, next_memory = controller.compute_targets(memory, raw_action, ZERO_COMMAND)
        np.testing.assert_allclose(controller.infer_raw_action(memory, targets, ZERO_COMMAND), raw_action, atol=1e-5)
        memory = next_memory
    np.testing.assert_allclose(controller.get_last_action(memory), (1 - np.exp(-1)) * raw_action, rtol=1e-5)


def test_tripods_alternate_along_each_side():
    positions_m = np.array([[x_m, y_m, -0.1] for x_m in (0.2, 0.0, -0.2) for y_m in (0.1, -0.1)])
    assert compute_lift_off_phases("tripod", positions_m).tolist() == [0, 0.5, 0.5, 0, 0, 0.5]


def test_ankle_feedback_gives_the_moment_of_the_weight_at_the_capture_point(controller):
    memory, raw_action, offset_m = controller.create_initial_memory(1), np.zeros((1, 12), np.float32), 0.03
    memory[memory_keys.CAPTURE_POINT][0, 0] = offset_m
    targets_rad, _ = controller.compute_targets(memory, raw_action, ZERO_COMMAND)
    torques_nm = (np.asarray(targets_rad[0]) - GENERIC_BIPED.stance_rad) * [motor.kp for motor in GENERIC_BIPED.motors]
    ankle_indices = [GENERIC_BIPED.joints.index(f"{side}_ankle_pitch") for side in ("left", "right")]
    expected_nm = GRAVITY_M_S2 * MODEL.body_subtreemass[1] * offset_m
    assert np.take(torques_nm, ankle_indices).sum() == pytest.approx(expected_nm, rel=0.1)


def test_passive_stance_ignores_the_network_while_standing():
    controller = build_controller(surefoot.load_config("anymal", {"gait.passive_stance": True}))
    memory, raw_action = controller.create_initial_memory(1), np.full((1, 12), 0.5, np.float32)
    targets_rad, _ = controller.compute_targets(memory, raw_action, ZERO_COMMAND)
    np.testing.assert_allclose(targets_rad[0], controller.robot.stance_rad, atol=1e-6)


def test_trim_commands_the_opposite_of_a_steady_drift():
    overrides = {"gait.step_in_place": True, "gait.trim_m_s": 0.1}
    trimmed = build_controller(surefoot.load_config("biped", overrides))
    untrimmed = build_controller(surefoot.load_config("biped", overrides | {"gait.trim_m_s": 0, "gait.ease_s": 0}))
    memory = observe_repeatedly(trimmed, trimmed.create_initial_memory(1), 4.0, (0.3, 0, 0))
    raw_action = np.zeros((1, 12), np.float32)
    expected_rad, _ = untrimmed.compute_targets(memory, raw_action, np.float32([[-0.1, 0, 0]]))
    np.testing.assert_allclose(trimmed.compute_targets(memory, raw_action, ZERO_COMMAND)[0], expected_rad, atol=1e-4)


def test_standing_biped_ignores_the_network_only_at_its_yaw_joints(controller):
    memory, raw_action = controller.create_initial_memory(1), np.full((1, 12), 0.2, np.float32)
    targets_rad, _ = controller.compute_targets(memory, raw_action, ZERO_COMMAND)
    is_at_stance = np.isclose(targets_rad[0], GENERIC_BIPED.stance_rad, atol=1e-6)
    assert list(np.compress(is_at_stance, GENERIC_BIPED.joints)) == ["left_hip_yaw", "right_hip_yaw"]

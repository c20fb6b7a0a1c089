"""The built-in observation and action terms, against their formulas."""

import jax
import numpy as np
import pytest
import scipy.signal

import surefoot
from surefoot.controller import memory_keys
from surefoot.controller.ray_layout import SCAN_MISSING
from surefoot.core.arrays import to_float32
from surefoot.errors import ConfigError
from surefoot.training.builders import build_controller

# The timing of the ANYmal paper: 16 physics steps in each control period, and no gait clock.
PAPER_OVERRIDES = {"gait.name": "none", "controller.period_s": 0.04, "physics.timestep_s": 0.0025}
ZERO_COMMAND = np.zeros((1, 3))


def build_anymal_controller(overrides):
    return build_controller(surefoot.load_config("anymal", PAPER_OVERRIDES | overrides))


def create_upright_signals(controller):
    signals = {name: np.zeros((1, len(elements)), np.float32) for name, elements in controller.inputs.items()}
    return signals | {"gravity": to_float32([[0, 0, -1]])}


def record_target_offsets_rad(controller, raw_actions):
    """Return the targets relative to the stance at each tick, for a network that outputs one row in each period."""

    @jax.jit
    def run_tick(raw_action, memory):
        return controller(lambda _: raw_action, memory, create_upright_signals(controller), ZERO_COMMAND)

    memory, all_targets = controller.create_initial_memory(1), []
    for raw_action in np.repeat(to_float32(raw_actions), controller.ticks_per_period, axis=0):
        targets, memory = run_tick(raw_action[None], memory)
        all_targets.append(targets[0])
    return np.array(all_targets) - controller.robot.stance_rad


@pytest.mark.parametrize("max_forward_m_s", [1.0, 2.5])
def test_command_rate_limit_stops_from_the_largest_command_in_the_configured_time(max_forward_m_s):
    overrides = {"gait.ease_s": 0.4, "commands.forward_velocity": [-0.5, max_forward_m_s]}
    controller = build_controller(surefoot.load_config("anymal", overrides))
    max_command, signals = to_float32([[max_forward_m_s, -0.5, 1]]), create_upright_signals(controller)
    update_memory = jax.jit(lambda memory, command: controller.compute_observation(memory, signals, command)[1])
    memory, limited_commands, amplitudes = controller.create_initial_memory(1), [], []
    for command in [max_command] * 25 + [0 * max_command] * 35:
        memory = update_memory(memory, command)
        limited_commands.append(controller.get_rate_limited_command(memory, command)[0])
        amplitudes.append(controller.get_gait_amplitude(memory).item())
    expected_fractions = np.interp(0.02 * np.arange(1, 61), [0, 0.4, 0.5, 0.9], [0, 1, 1, 0])
    np.testing.assert_allclose(limited_commands, expected_fractions[:, None] * max_command, atol=1e-5)
    assert (amplitudes[43], amplitudes[-1]) == (1, 0)
    assert not limited_commands[-1].any()


def test_interpolation_moves_from_the_previous_target_to_the_new_one_in_16_ticks():
    controller = build_anymal_controller({"controller.interpolate": True})
    assert controller.tick_s == 0.0025
    offsets_rad = record_target_offsets_rad(controller, np.outer([1, -1], np.ones(12)))
    fractions = np.arange(1, 17) / 16
    np.testing.assert_allclose(offsets_rad[:, 4], [*(0.5 * fractions), *(0.5 - fractions)], atol=1e-6)


def test_incremental_actions_accumulate_up_to_the_limit_and_are_observed():
    controller = build_anymal_controller({"controller.actions": "incremental"})
    offsets_rad = record_target_offsets_rad(controller, np.outer([1, 1, 0, 3, 3, 3, 3, 3, -1], np.ones(12)))
    np.testing.assert_allclose(offsets_rad[:, 4] / 0.5, [0.25, 0.5, 0.5, 1.25, 2, 2.75, 3, 3, 2.75], atol=1e-6)
    memory = controller.create_initial_memory(1) | {memory_keys.ACTION_OFFSET: to_float32([np.arange(12)])}
    observation, _ = controller.compute_observation(memory, create_upright_signals(controller), ZERO_COMMAND)
    np.testing.assert_array_equal(observation[0, -12:], range(12))


def test_velocity_target_adds_the_derivative_torque_of_a_pd_loop():
    controller = build_anymal_controller(
        {"controller.velocity_targets": True, "controller.kp": 65, "controller.kd": 0.3}
    )
    offset_rad = record_target_offsets_rad(controller, np.repeat([[0.2, -1.0]], 12, axis=1))[0, 0]
    assert 65 * offset_rad == pytest.approx(65 * 0.1 + 0.3 * -5, abs=1e-4)


@pytest.mark.parametrize("order", [1, 3])
def test_low_pass_filter_is_a_butterworth_filter_at_the_physics_rate(order):
    controller = build_anymal_controller({"controller.filter_hz": 10, "controller.filter_order": order})
    b, a = ((0.072960, 0.072960), (1, -0.854081)) if order == 1 else scipy.signal.butter(3, 10, fs=400)
    readings = np.random.default_rng(0).normal(2, 1, 200)
    filter_signals, memory, actual = jax.jit(controller.filter_signals), controller.create_initial_memory(1), []
    for reading in readings:
        signals = create_upright_signals(controller) | {"angular_velocity": to_float32([[0, reading, 0]])}
        filtered_signals, memory = filter_signals(memory, signals)
        memory[memory_keys.STARTED] = to_float32([[1]])
        actual.append(filtered_signals["angular_velocity"][0, 1])
    np.testing.assert_allclose(actual, scipy.signal.lfilter(b, a, readings - readings[0]) + readings[0], atol=1e-4)


@pytest.mark.parametrize("missing_value", [SCAN_MISSING, np.nan, -np.inf])
def test_missing_scan_height_keeps_its_previous_value(missing_value):
    controller = build_anymal_controller({"vision.layout": "grid"})
    signals = create_upright_signals(controller)
    signals["height_scan"] -= 0.35
    expected, memory = controller.compute_observation(controller.create_initial_memory(1), signals, ZERO_COMMAND)
    signals["height_scan"][0, 7] = missing_value
    actual, _ = controller.compute_observation(memory, signals, ZERO_COMMAND)
    np.testing.assert_array_equal(actual[0, -75:], expected[0, -75:])
    assert expected[0, -1] == pytest.approx(1, abs=0.05)


def test_heading_hold_steers_towards_the_integral_of_the_commanded_yaw_rate():
    controller = build_anymal_controller({"controller.heading_gain": 2})
    memory, steering_rad_s = controller.create_initial_memory(1), []
    for yaw_rad in (*(3 + 0.02 * np.arange(10)), 3.3):  # turning as commanded, and then 0.1 rad too far left
        signals = create_upright_signals(controller) | {"angular_velocity": to_float32([[0, 0, 0.5]])}
        signals["orientation"] = to_float32([[np.cos(yaw_rad / 2), 0, 0, np.sin(yaw_rad / 2)]])
        _, memory = controller.compute_observation(memory, signals, to_float32([[0, 0, 0.5]]))
        steering_rad_s.append(memory[memory_keys.STEERING].item())
    assert steering_rad_s == pytest.approx([*[0] * 10, -0.1 * (2 + 0.04)], abs=1e-3)


def test_observation_and_memory_keep_the_order_that_stored_runs_depend_on():
    overrides = {
        "controller.history": 2,
        "controller.heading_gain": 2,
        "controller.actions": "incremental",
        "controller.network": "gru",
        "controller.filter_hz": 10,
        "vision.layout": "grid",
    }
    controller = build_controller(surefoot.load_config("anymal", overrides))
    assert " ".join(controller.observation_sizes) == (
        "angular_velocity tilt joint_offset scaled_joint_velocity last_action older frames command tracking_error "
        "gait_clock heading_hold action_offset terrain"
    )
    assert " ".join(controller.memory_sizes) == (
        "started last_action error_integral observation_history gait_phase gait_amplitude rate_limited_command "
        "action_offset recurrent_state tick target last_target filter_0_z1 filter_0_z2 target_heading "
        "heading_reading_count yaw_drift_rad heading_integral_rad_s steering_rad_s last_scan_m"
    )


@pytest.mark.parametrize(
    ("preset", "overrides", "message"),
    [
        ("anymal", "controller.filter_hz=50", "below half the physics rate, 50 Hz"),
        ("anymal", "controller.network=gru training.learner=sac", "use ppo or a2c"),
        ("anymal", "controller.network=gru training.worlds=6", "must divide training.worlds"),
        ("anymal", "gait.name=none rewards.foot_lift=1", "gait clock"),
        ("anymal", "gait.name=gallop", "'trot', 'pace', 'bound', 'walk', 'tripod', 'alternate' or 'none'"),
        ("anymal", "controller.interpolate=true physics.timestep_s=0.02", "one physics step"),
        ("sk8o-torque", "controller.velocity_targets=true", "position motors"),
        ("segway", "vision.rows=5", "flat ground"),
    ],
)
def test_incompatible_settings_are_rejected(preset, overrides, message):
    with pytest.raises(ConfigError, match=message):
        surefoot.load_config(preset, overrides.split())

"""User-defined commands, observation terms and action terms, against values that are derived here in NumPy."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot.controller.actions.registry import ACTION_TERMS, action_term
from surefoot.controller.controller import Controller, create_zero_actor
from surefoot.controller.observations.registry import OBSERVATION_TERMS, observation_term
from surefoot.controller.settings import ControllerSettings, GaitSettings
from surefoot.controller.user_terms import UserTerms
from surefoot.core.arrays import to_float32
from surefoot.core.command_spec import CommandSpec
from surefoot.errors import ConfigError
from surefoot.export.onnx_file import build_metadata, check_user_terms_exportable, export_onnx
from surefoot.robots import ANYMAL, SEGWAY, SK8O
from surefoot.sensors.settings import VisionSettings

BODY_ROLL = CommandSpec(name="body_roll", unit="rad", mirror_sign=-1, neutral_value=0.0, on_timeout="neutral")
STANCE_RAD = to_float32([ANYMAL.stance_rad])
ACTION_SCALE_RAD = 0.5


@pytest.fixture(autouse=True)
def unregister_test_terms():
    registered = {registry: set(registry) for registry in (OBSERVATION_TERMS, ACTION_TERMS)}
    yield
    for registry, names in registered.items():
        for name in set(registry) - names:
            registry.unregister(name)


def build_controller(
    observations=None, actions=None, command_specs=(), robot=ANYMAL, gait=None, vision=None, **settings
):
    user_terms = UserTerms.from_config(command_specs, observations or {}, actions or {})
    return Controller(robot, ControllerSettings(**settings), gait, vision=vision, user_terms=user_terms)


def create_upright_signals(controller, **values):
    signals = {name: np.zeros((1, len(elements)), np.float32) for name, elements in controller.inputs.items()}
    values = {"gravity": [0, 0, -1], "orientation": [1, 0, 0, 0]} | values
    return signals | {name: to_float32([value]) for name, value in values.items() if name in signals}


def split_observation(controller, observation):
    boundaries = np.cumsum(list(controller.observation_sizes.values()))
    assert boundaries[-1] == observation.shape[1]
    return dict(zip(controller.observation_sizes, np.split(np.asarray(observation[0]), boundaries[:-1]), strict=True))


def register_tilt_angle():
    @observation_term(signals=["gravity"], mirror_signs=[1])
    def tilt_angle(signals, *, scale_rad=1.0):
        return jnp.arccos(-signals["gravity"][:, 2:]) / scale_rad


def register_smoothing():
    @action_term(signals=["previous_targets", "joint_velocity"])
    def smoothing(targets, signals, *, gain=1.0, damping_s=0.0):
        previous = signals["previous_targets"]
        return previous + gain * (targets - previous) - damping_s * signals["joint_velocity"]


def test_observation_term_uses_its_parameter_and_has_a_history():
    register_tilt_angle()
    controller = build_controller({"tilt_angle": {"scale_rad": 0.5}}, history=2)
    memory = controller.create_initial_memory(1)
    for tilt_rad in (0.3, 0.1):
        signals = create_upright_signals(controller, gravity=[np.sin(tilt_rad), 0, -np.cos(tilt_rad)])
        observation, memory = controller.compute_observation(memory, signals, np.zeros((1, 3)))
    column, frame_size = 3 + 3 + 12 + 12, 3 + 3 + 12 + 12 + 1 + 12
    np.testing.assert_allclose(observation[0, np.array([column, frame_size + column])], [0.2, 0.6], atol=1e-5)
    assert split_observation(controller, observation)["tilt_angle"] == pytest.approx([0.2], abs=1e-5)


def test_observation_term_adds_its_sensor_and_precedes_the_image():
    observation_term(name="vertical_g", signals=["acceleration"])(lambda signals: signals["acceleration"][:, 2:] / 9.81)
    vision = VisionSettings(encoder="cnn")
    assert "acceleration" not in build_controller(vision=vision).inputs
    controller = build_controller({"vertical_g": {}}, vision=vision)
    signals = create_upright_signals(controller, acceleration=[0, 0, 19.62])
    observation, _ = controller.compute_observation(controller.create_initial_memory(1), signals, np.zeros((1, 3)))
    blocks = split_observation(controller, observation)
    assert blocks["vertical_g"] == pytest.approx([2])
    assert list(blocks)[-1] == "terrain"


def test_built_in_observation_can_be_listed_by_name():
    controller = build_controller({"acceleration": {}})
    assert controller.inputs["acceleration"] == ("x", "y", "z")
    assert len(controller.observation_mirror) == len(build_controller().observation_mirror) + 3


def test_mirror_is_inferred_for_signs_and_for_left_right_pairs():
    @observation_term
    def mixed(signals):
        gravity, wheel_velocities = signals["gravity"], signals["joint_velocity"][:, 2:]
        return jnp.concatenate([gravity[:, 1:2], gravity[:, 1:2] ** 2, jnp.tanh(wheel_velocities)], axis=1)

    (entry,) = build_controller({"mixed": {}}, robot=SK8O).user_term_metadata["observations"]
    assert (entry["mirror_indices"], entry["mirror_signs"]) == ([0, 1, 3, 2], [-1, 1, 1, 1])


def test_observation_of_mirrored_inputs_is_the_mirrored_observation():
    @observation_term(signals=["gravity", "command.body_roll"], mirror_signs=[-1])
    def roll_error(signals):
        return signals["command.body_roll"] + signals["gravity"][:, 1:2]

    controller = build_controller({"roll_error": {}}, command_specs=[BODY_ROLL])

    def compute_side_observation(sign):
        signals = create_upright_signals(controller, gravity=[0, sign * 0.6, -0.8])
        command = to_float32([[0.5, sign * 0.2, sign * 0.3, sign * 0.1]])
        observation, _ = controller.compute_observation(controller.create_initial_memory(1), signals, command)
        return np.asarray(observation)

    assert split_observation(controller, compute_side_observation(1))["roll_error"] == pytest.approx([0.7])
    np.testing.assert_allclose(
        controller.observation_mirror(compute_side_observation(1)), compute_side_observation(-1), atol=1e-6
    )


def test_user_command_is_observed_and_leaves_gait_rate_limit_and_heading_hold_unchanged():
    settings = {"gait": GaitSettings(ease_s=0.2), "heading_gain": 2.0}
    velocity_commands = [[0, 0, 0]] * 3 + [[0.6, 0, 0.4]] * 5

    def run_episode(controller, extra_command):
        memory, targets = controller.create_initial_memory(1), []
        step = jax.jit(lambda memory, command: controller(create_zero_actor(12), memory, signals, command))
        signals = create_upright_signals(controller)
        for velocity_command in velocity_commands:
            command = to_float32([velocity_command + extra_command])
            target, memory = step(memory, command)
            targets.append(target[0])
        return np.array(targets), memory, command

    expected_targets, expected_memory, _ = run_episode(build_controller(**settings), [])
    controller = build_controller(command_specs=[BODY_ROLL], **settings)
    targets, memory, command = run_episode(controller, [0.9])
    np.testing.assert_array_equal(targets[:3], np.repeat(STANCE_RAD, 3, axis=0))
    np.testing.assert_allclose(targets, expected_targets, atol=1e-6)
    for name, expected in expected_memory.items():
        np.testing.assert_allclose(memory[name], expected, atol=1e-6)

    assert controller.command_names == ("forward_velocity", "sideways_velocity", "yaw_rate", "body_roll")
    limited_command = controller.get_rate_limited_command(memory, command)[0]
    assert 0 < limited_command[0] < 0.6 + 1e-6 and limited_command[3] == np.float32(0.9)
    observation, _ = controller.compute_observation(memory, create_upright_signals(controller), command)
    assert split_observation(controller, observation)["command"][3] == np.float32(0.9)
    assert not controller.is_moving(to_float32([[0, 0, 0, 0.9]])).item()


def test_action_term_reads_previous_targets_signals_and_parameters():
    register_smoothing()
    controller = build_controller(actions={"smoothing": {"gain": 0.25, "damping_s": 0.01}})
    signals = create_upright_signals(controller, joint_velocity=[2.0] * 12)
    memory, offsets_rad = controller.create_initial_memory(1), []
    for _ in range(6):
        targets, memory = controller(lambda _: jnp.full((1, 12), 0.4), memory, signals, np.zeros((1, 3)))
        offsets_rad.append((targets - STANCE_RAD)[0])
    # x[k] = 0.75 x[k - 1] + 0.25 * 0.2 - 0.01 * 2, whose fixed point is 0.12.
    expected_rad = (0.4 * ACTION_SCALE_RAD - 0.02 / 0.25) * (1 - 0.75 ** np.arange(1, 7))
    np.testing.assert_allclose(offsets_rad, np.outer(expected_rad, np.ones(12)), atol=1e-6)


def test_action_terms_run_in_config_order_and_stay_within_limits():
    action_term(name="add")(lambda targets, signals: targets + signals["command.forward_velocity"])
    action_term(name="double")(lambda targets, signals: 2 * targets)

    def compute_torques_nm(names, forward_velocity):
        controller = build_controller(actions={name: {} for name in names}, robot=SEGWAY, observation="segway")
        memory, command = controller.create_initial_memory(1), to_float32([[forward_velocity, 0]])
        return controller(create_zero_actor(2), memory, create_upright_signals(controller), command)[0][0]

    np.testing.assert_allclose(compute_torques_nm(["add", "double"], 0.2), [0.4, 0.4])
    np.testing.assert_allclose(compute_torques_nm(["double", "add"], 0.2), [0.2, 0.2])
    np.testing.assert_allclose(compute_torques_nm(["add", "double"], 50), SEGWAY.limit_nm)


def test_onnx_file_contains_the_terms_and_restores_the_layout_without_their_code():
    register_tilt_angle()
    register_smoothing()
    controller = build_controller({"tilt_angle": {"scale_rad": 2.0}}, {"smoothing": {"gain": 0.5}}, [BODY_ROLL])
    check_user_terms_exportable(controller)
    weights = np.zeros((len(controller.observation_mirror), 12), np.float32)
    weights[3 + 3 + 12 + 12] = 1  # every output is the tilt_angle observation
    file = surefoot.ControllerFile(export_onnx(controller, lambda observation: observation @ weights, {}))
    OBSERVATION_TERMS.unregister("tilt_angle")
    ACTION_TERMS.unregister("smoothing")

    signals = create_upright_signals(controller, gravity=[np.sin(0.4), 0, -np.cos(0.4)])
    targets, _ = file(signals | {"command": np.zeros((1, 4))}, file.create_initial_memory())
    np.testing.assert_allclose(targets, STANCE_RAD + 0.5 * ACTION_SCALE_RAD * 0.4 / 2.0, atol=1e-6)
    assert file.command_specs[-1] == BODY_ROLL

    restored = Controller(ANYMAL, ControllerSettings(), user_terms=UserTerms.from_metadata(file.metadata))
    assert build_metadata(restored, {}) == build_metadata(controller, {})
    np.testing.assert_array_equal(restored.observation_mirror.sign, controller.observation_mirror.sign)
    with pytest.raises(ConfigError, match="needs the code of the observation term tilt_angle"):
        restored.compute_observation(restored.create_initial_memory(1), signals, np.zeros((1, 4)))


def select_with_python_if(signals):
    return signals["gravity"] if signals["gravity"][0, 0] > 0 else -signals["gravity"]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda signals: signals["gravity"][:, 2], {}, r"shape \(61,\) for 61 worlds; expected \(worlds, n\)"),
        (lambda signals: signals["gravity"], {"mirror_signs": [1]}, r"shape \(61, 3\).*expected \(worlds, 1\)"),
        (lambda signals: None, {}, "returned NoneType"),
        (lambda signals: np.tanh(signals["gravity"]), {}, "Use jax.numpy"),
        (select_with_python_if, {}, "jnp.where in place of `if`"),
        (lambda signals: signals["acceleration"], {}, r"reads signals\['acceleration'\].*signals=\[\.\.\.\]"),
        (lambda signals: signals["gravity"], {"signals": ["gravty"]}, "Did you mean 'gravity'"),
        (lambda signals: signals["height_scan"], {"signals": ["height_scan"]}, "vision.layout"),
        (lambda signals: signals["gravity"], {"signals": "gravity"}, "expected a list of signal names"),
        (lambda signals: signals["gravity"][:, 1:2], {"mirror_signs": [1]}, "becomes -1 times column 0"),
        (lambda signals: signals["gravity"][:, :1], {"mirror_signs": [0]}, "1 or -1 for each column"),
        (lambda signals: signals["joint_position"][:, :1], {}, "cannot be inferred"),
    ],
)
def test_invalid_observation_term_is_rejected_by_name(function, options, message):
    with pytest.raises(ConfigError, match=f"(?s)(?=.*observation term faulty).*{message}"):
        observation_term(name="faulty", **options)(function)
        build_controller({"faulty": {}})


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ({"tilt_angel": {}}, "Did you mean 'tilt_angle'"),
        ({"tilt_angle": {"scale": 1.0}}, "observations.tilt_angle.*scale_rad"),
        ({"gait_clock": {}}, "enabled by gait.name"),
        ({"tilt": {}}, "already enables it"),
    ],
)
def test_invalid_observation_entry_is_rejected(observations, message):
    register_tilt_angle()
    with pytest.raises(ConfigError, match=message):
        build_controller(observations)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda targets, signals: targets[:, :3], r"returned shape \(61, 3\) for 61 worlds; expected \(worlds, 12\)"),
        (lambda targets, signals: jax.pure_callback(np.sin, targets, targets), "cannot be exported to ONNX"),
        (lambda targets, signals: targets - jnp.max(targets, axis=0, keepdims=True), "gives other values"),
    ],
)
def test_export_check_rejects_an_action_term_by_name(function, message):
    action_term(name="faulty")(function)
    with pytest.raises(ConfigError, match=f"action term faulty {message}"):
        check_user_terms_exportable(build_controller(actions={"faulty": {}}))


def test_export_check_warns_of_an_operation_that_fails_in_c(caplog):
    action_term(name="zero_first_motor")(lambda targets, signals: targets.at[:, 0].set(0.0))
    register_smoothing()
    with caplog.at_level(logging.WARNING, "surefoot"):
        check_user_terms_exportable(build_controller(actions={"zero_first_motor": {}, "smoothing": {}}))
    assert "action term zero_first_motor cannot be exported to C" in caplog.text
    assert "smoothing" not in caplog.text


def test_raw_action_is_not_inferred_through_an_action_term():
    register_smoothing()
    controller = build_controller(actions={"smoothing": {}})
    with pytest.raises(ConfigError, match=r"actions\.smoothing"):
        controller.infer_raw_action(controller.create_initial_memory(1), STANCE_RAD, np.zeros((1, 3)))

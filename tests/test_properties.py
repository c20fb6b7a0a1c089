"""Property tests: invariants that must hold for any input, checked on examples that Hypothesis generates.

A test that needs a temporary directory or counts outcomes defines its property as an inner function.
"""

import contextlib
import itertools
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import surefoot
from surefoot.errors import ConfigError, LogError, RobotFileError
from surefoot.robots.sk8o import linkage
from surefoot.runtime import read_flight_log
from surefoot.training.builders import build_controller
from surefoot.training.trainer import Trainer

import robot_fixtures

DETERMINISTIC = settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])

EDGE_CASE_SCALARS = [0, -1, 1, 2, 7, 0.5, 1e-9, 1e30, float("nan"), True, "", "none"]
EDGE_CASE_CONTAINERS = [[], [1], [2, 1], [0.1, 0.2], [[1]], {}, {"a": 1}]
EDGE_CASE_ATTRIBUTES = ["", "0", "-1", "nan", "1e30", "0 0 0", "1 2", "body", "1,5", "fixed"]

CONTROLLER_OPTIONS = {
    "controller.history": st.sampled_from([3, 1]),
    "controller.history_actions": st.booleans(),
    "controller.integrators": st.booleans(),
    "controller.base_velocity": st.booleans(),
    "controller.actions": st.sampled_from(["incremental", "absolute"]),
    "controller.velocity_targets": st.booleans(),
    "controller.network": st.sampled_from(["mlp", "d2rl"]),
}
PRESET_OPTIONS = {
    "sk8o": {"controller.observation": st.sampled_from(["all", "measured"])},
    "anymal": {"gait.name": st.just("bound")},
}
# The sign of each element of a signal when left and right are swapped. Any other signal is a vector.
MIRROR_SIGNS = {"angular_velocity": [-1, 1, -1], "orientation": [1, -1, 1, -1]}
VECTOR_MIRROR_SIGNS = [1, -1, 1]
COMMAND_MIRROR_SIGNS = {"forward_velocity": 1, "sideways_velocity": -1, "yaw_rate": -1, "height": 1}

STORED_LOG_PATH = Path(__file__).parent / "stored/flight-format-1.mcap"


def list_config_keys(config):
    table = config.model_dump()
    sections = {name: section for name, section in table.items() if isinstance(section, dict)}
    return [*table, *(f"{name}.{key}" for name, section in sections.items() for key in section)]


@pytest.mark.parametrize("preset", surefoot.presets())
def test_override_is_rejected_or_round_trips_through_toml(preset, tmp_path):
    base_config, path, outcomes = surefoot.load_config(preset), tmp_path / "config.toml", Counter()

    @settings(DETERMINISTIC, max_examples=100)
    @given(st.sampled_from(list_config_keys(base_config)), st.sampled_from(EDGE_CASE_SCALARS + EDGE_CASE_CONTAINERS))
    def check_override(key, value):
        try:
            config = surefoot.load_config(base_config, {key: value})
        except ConfigError:
            outcomes["rejected"] += 1
            return
        outcomes["accepted"] += 1
        path.write_text(surefoot.config_toml(config), encoding="utf-8")
        assert surefoot.load_config(path) == config

    check_override()
    assert outcomes["accepted"] > 5 and outcomes["rejected"] > 20


def test_oversized_observation_buffer_is_rejected_before_allocation():
    overrides = {"training.worlds": 65536, "ppo.horizon": 64, "vision.rows": 64, "vision.columns": 64}
    with pytest.raises(ConfigError, match=r"would take 70 GB.*training\.worlds"):
        Trainer(surefoot.load_config("anymal-rough", overrides))


@settings(DETERMINISTIC, max_examples=20)
@given(st.lists(st.floats(10, 68), min_size=1))
@example(np.linspace(10, 68, 1000).tolist())
def test_linkage_preserves_link_lengths_and_inverts_forward_kinematics(hip_deg):
    hip_rad = np.radians(hip_deg)
    leg = linkage.forward_kinematics(hip_rad)
    for first_point_m, second_point_m, expected_length_m in (
        (leg.knee_m, 0, linkage.THIGH_M),
        (leg.knee_m, leg.axle_m, linkage.SHANK_M),
        (leg.heel_m, leg.axle_m, linkage.SHANK_M + linkage.HEEL_M),
        (leg.heel_m, linkage.PIVOT_M, linkage.LOOP_LINK_M),
        (leg.axle_m, 0, leg.length_m),
    ):
        np.testing.assert_allclose(np.linalg.norm(first_point_m - second_point_m, axis=1), expected_length_m, atol=1e-9)
    np.testing.assert_allclose(linkage.inverse_kinematics(leg.length_m), hip_rad, atol=1e-7)


def mirror_signal(robot, name, elements, values):
    """Swap left and right in `values`, independently of the controller's `Mirror` objects."""
    if name == "command":
        return values * [COMMAND_MIRROR_SIGNS[element] for element in elements]
    if not name.startswith("joint"):
        return values * MIRROR_SIGNS.get(name, VECTOR_MIRROR_SIGNS)
    motors = [robot.motors[robot.joints.index(joint)] for joint in elements]
    return np.array([motor.mirror_sign * values[elements.index(motor.mirror_joint)] for motor in motors])


@pytest.mark.parametrize("preset", PRESET_OPTIONS)
@settings(DETERMINISTIC, max_examples=4)
@given(data=st.data(), seed=st.integers(0, 2**32 - 1))
def test_mirrored_inputs_give_mirrored_observations_and_targets(preset, data, seed):
    overrides = data.draw(st.fixed_dictionaries(CONTROLLER_OPTIONS | PRESET_OPTIONS[preset]))
    controller, rng = build_controller(surefoot.load_config(preset, overrides)), np.random.default_rng(seed)
    robot = controller.robot

    @jax.jit
    def step(memory, inputs, raw_actions):
        observations, memory = controller.compute_observation(memory, inputs, inputs["command"])
        return observations, *controller.compute_targets(memory, raw_actions, inputs["command"])

    memory = controller.create_initial_memory(2)  # world 1 is the mirror image of world 0
    for _ in range(5):
        inputs = {}
        for name, elements in (controller.inputs | {"command": controller.command_names}).items():
            values = rng.uniform(0.1, 0.3, len(elements))
            inputs[name] = np.float32([values, mirror_signal(robot, name, elements, values)])
        raw_action = rng.standard_normal(len(controller.action_mirror), np.float32)
        raw_actions = np.array([raw_action, controller.action_mirror(raw_action)])
        observations, targets, memory = jax.device_get(step(memory, inputs, raw_actions))
        np.testing.assert_allclose(observations[1], controller.observation_mirror(observations[0]), atol=1e-4)
        np.testing.assert_allclose(targets[1], mirror_signal(robot, "joint", robot.joints, targets[0]), atol=1e-3)


def test_imported_robot_is_invariant_to_urdf_conventions(tmp_path):
    file_numbers = itertools.count()

    def import_and_measure(**conventions):
        path = tmp_path / f"dog{next(file_numbers)}.urdf"
        path.write_text(robot_fixtures.build_quadruped_urdf(**conventions))
        config = surefoot.import_robot(path, path.with_suffix(".toml")).config
        return [config.robot_spec.stance.height_m, config.model.mass_kg, *config.motors.kp]

    expected = import_and_measure()

    @settings(DETERMINISTIC, max_examples=5)
    @given(
        base_rotation=st.tuples(st.sampled_from("xz"), st.sampled_from([-90, 90])),
        flip_right_axes=st.booleans(),
        right_knee_zero_rad=st.floats(-1.5, 0),
        leg_names=st.permutations("pqrs"),
        leg_signs=st.permutations(list(robot_fixtures.LEG_SIGNS.values())),
    )
    def check_conventions(leg_names, leg_signs, **conventions):
        actual = import_and_measure(legs=dict(zip(leg_names, leg_signs, strict=True)), **conventions)
        np.testing.assert_allclose(expected, actual, rtol=0.06)

    check_conventions()


def test_urdf_with_corrupt_attribute_imports_or_raises_robot_file_error(tmp_path):
    parts = robot_fixtures.build_segway_urdf().split('"')  # the odd indices hold the attribute values
    path, outcomes = tmp_path / "cart.urdf", Counter()

    @settings(DETERMINISTIC, max_examples=40)
    @given(st.sampled_from(range(1, len(parts), 2)), st.sampled_from(EDGE_CASE_ATTRIBUTES))
    def check_attribute(index, value):
        path.write_text('"'.join([*parts[:index], value, *parts[index + 1 :]]))
        output_stem = str(outcomes["started"])
        outcomes["started"] += 1
        try:
            assert surefoot.import_robot(path, tmp_path / f"{output_stem}.toml").config.model.mass_kg > 0
        except RobotFileError:
            outcomes["rejected"] += 1
            assert not list(tmp_path.glob(f"{output_stem}.*"))

    check_attribute()
    assert 5 < outcomes["rejected"] < outcomes["started"]


def test_truncated_log_gives_its_first_ticks(tmp_path):
    content, complete_log, path = STORED_LOG_PATH.read_bytes(), read_flight_log(STORED_LOG_PATH), tmp_path / "log.mcap"
    tick_counts = set()

    @settings(DETERMINISTIC, max_examples=200)
    @given(st.sampled_from(range(len(content))))
    def check_truncation(size):
        path.write_bytes(content[:size])
        with contextlib.suppress(LogError):
            log = read_flight_log(path)
            tick_count = len(log.time_s)
            tick_counts.add(tick_count)
            assert log.is_truncated
            np.testing.assert_array_equal(log.signals["gravity"], complete_log.signals["gravity"][:tick_count])

    check_truncation()
    assert len(tick_counts) > len(complete_log.time_s) / 2


def test_log_with_corrupt_byte_is_read_or_raises_log_error(tmp_path):
    content, complete_log, path = STORED_LOG_PATH.read_bytes(), read_flight_log(STORED_LOG_PATH), tmp_path / "log.mcap"

    @settings(DETERMINISTIC, max_examples=200)
    @given(st.sampled_from(range(len(content))), st.binary(min_size=1, max_size=1))
    def check_corruption(offset, byte):
        path.write_bytes(content[:offset] + byte + content[offset + 1 :])
        with contextlib.suppress(LogError):
            assert len(read_flight_log(path).time_s) <= len(complete_log.time_s)

    check_corruption()

"""Each type of task term, against values that are derived by hand."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot.core.arrays import to_float32
from surefoot.core.random import RandomSampler
from surefoot.errors import ConfigError
from surefoot.robots import ROBOTS
from surefoot.tasks.commands.sampling import CommandSampler
from surefoot.tasks.offline_rewards import compute_recorded_rewards
from surefoot.tasks.settings import CommandSettings, EpisodeSettings
from surefoot.tasks.step import MeasurementStep
from surefoot.tasks.terms import COMMAND_TERMS, METRIC_TERMS, REWARD_TERMS
from surefoot.training.builders import build_environment

from helpers import build_nominal_engine


@surefoot.command_term(name="pitch_setpoint", unit="rad")
def measure_pitch(step, *, offset_rad=0.0):
    return jnp.arcsin(step.truth.gravity[:, 0]) - offset_rad


@surefoot.command_term(name="roll_setpoint", unit="rad", mirror_sign=-1)
def measure_roll(step):
    return jnp.arcsin(-step.truth.gravity[:, 1])


@surefoot.reward_term(name="weighted_position")
def reward_weighted_position(step, *, gains=(1.0, 1.0), squared=False):
    total = gains[0] * step.truth.position_m[:, 0] + gains[1] * step.truth.position_m[:, 1]
    return total**2 if squared else total


@surefoot.reward_term(name="gait_only", requires="gait_clock")
def reward_gait_amplitude(step):
    return step.controller.get_gait_amplitude(step.memory)[:, 0]


@surefoot.ending(name="above_ceiling")
def is_above_ceiling(step, *, height_m=10.0):
    return step.truth.base_height_m > height_m


@surefoot.reset_term(name="forward_launch")
def set_forward_velocity(state, sampler, *, range_m_s=(0.0, 1.0)):
    forward_m_s = sampler.sample_uniform(1, *range_m_s)
    return state._replace(world_velocity_m_s=forward_m_s * to_float32([[1, 0, 0]]))


@surefoot.reset_term(name="double_velocity")
def double_velocity(state, sampler):
    return state._replace(world_velocity_m_s=2 * state.world_velocity_m_s)


@surefoot.reset_term(name="wrong_shape_reset")
def drop_velocity_column(state, sampler):
    return state._replace(world_velocity_m_s=state.world_velocity_m_s[:, :2])


@surefoot.metric(name="scaled_base_height", unit="cm")
def measure_scaled_height(step, *, factor=1.0):
    return factor * step.truth.base_height_m


@surefoot.metric(name="reads_action")
def measure_first_action(step):
    return step.action[:, 0]


@surefoot.metric(name="wrong_shape_metric")
def measure_position(step):
    return step.truth.position_m


def build_pitch_quaternion(pitch_rad):
    return to_float32([[math.cos(pitch_rad / 2), 0, math.sin(pitch_rad / 2), 0]])


@pytest.fixture(scope="module")
def environment():
    """One ANYmal with a user-defined command, reward and termination, each with a parameter set."""
    overrides = {
        "gait.ease_s": 0,
        "commands.pitch_setpoint": {"range": [-0.3, 0.3], "offset_rad": 0.05},
        "rewards.track_pitch_setpoint": {"weight": 2.0, "width": 0.2},
        "rewards.track_yaw_rate": {"weight": 3.0, "width": 0.25},
        "rewards.weighted_position": {"weight": 0.5, "gains": [2.0, 3.0], "squared": True},
        "episode.endings": [{"name": "above_ceiling", "height_m": 0.7}],
    }
    environment = build_environment(surefoot.load_config("anymal", overrides), 1)
    environment.reset(np.random.default_rng(0))
    return environment


@pytest.fixture(scope="module")
def evaluate_step(environment, compile_finish_step):
    """Return a function of `RobotState` fields, for a commanded yaw rate of 0.5 rad/s and pitch of 0.25 rad."""
    finish_step = compile_finish_step(environment)
    state = environment.state._replace(command=to_float32([[0, 0, 0.5, 0.25]]))
    robot_state = environment.engine.read_state()._replace(
        orientation=build_pitch_quaternion(0.1), body_angular_velocity_rad_s=np.zeros((1, 3), np.float32)
    )
    return lambda **fields: finish_step(state, robot_state._replace(**fields))


def test_user_command_error_uses_its_measurement_and_parameter(environment, evaluate_step):
    assert environment.task.controller.command_names[-1] == "pitch_setpoint"
    timestep, _ = evaluate_step()
    assert timestep.extras["error"][0, -1] == pytest.approx(0.25 - (0.1 - 0.05), abs=1e-6)


def test_tracking_rewards_use_the_configured_widths(evaluate_step):
    _, rewards = evaluate_step()
    # The pitch error is one width, and the yaw rate error is two.
    assert rewards["track_pitch_setpoint"] == pytest.approx(2 * (math.exp(-1) + math.exp(-2)) / 2, abs=1e-5)
    assert rewards["track_yaw_rate"] == pytest.approx(3 * (math.exp(-4) + math.exp(-4)) / 2, abs=1e-5)


def test_reward_receives_tuple_and_boolean_parameters(evaluate_step):
    _, rewards = evaluate_step(position_m=to_float32([[1, 2, 0.5]]))
    assert rewards["weighted_position"] == pytest.approx(0.5 * (2 * 1 + 3 * 2) ** 2)


@pytest.mark.parametrize(
    ("height_m", "expected_names"), [(0.69, []), (0.71, ["ending/above_ceiling"]), (0.1, ["height"])]
)
def test_termination_uses_its_parameter_and_counts_as_a_fall(environment, evaluate_step, height_m, expected_names):
    timestep, _ = evaluate_step(position_m=to_float32([[1, 2, height_m]]))
    masks = zip(environment.task.termination_names, timestep.extras["terminations"][0], strict=True)
    assert [name for name, is_terminated in masks if is_terminated] == expected_names
    assert timestep.terminated.item() == timestep.extras["fell"].item() == bool(expected_names)
    assert (timestep.reward.item() == 0) == bool(expected_names)


def test_user_command_is_sampled_independently_of_the_velocity_modes():
    settings = CommandSettings(
        forward_velocity=(-1, 1), yaw_rate=(-1, 1), pitch_setpoint=(0.1, 0.3), still_share=0.5, edge_share=0.2, margin=1
    )
    command_sampler = CommandSampler(settings, ("forward_velocity", "yaw_rate", "pitch_setpoint"), 0.02)
    random_block = np.random.default_rng(0).random((20_000, 8), np.float32)
    command = np.asarray(jax.jit(lambda block: command_sampler.sample_command(RandomSampler(block)))(random_block))
    is_zero = ~command[:, :2].any(axis=1)
    pitch_rad = command[is_zero, 2]
    assert is_zero.mean() == pytest.approx(0.5, abs=0.02)
    assert (pitch_rad.min(), pitch_rad.max()) == pytest.approx((0.1, 0.3))
    assert pitch_rad.mean() == pytest.approx(0.2, abs=0.003)
    assert np.isin(pitch_rad, to_float32([0.1, 0.3])).mean() == pytest.approx(0.2, abs=0.02)


def test_command_term_records_its_specification():
    spec = COMMAND_TERMS["roll_setpoint"].spec
    assert (spec.unit, spec.mirror_sign, spec.neutral_value, spec.on_timeout) == ("rad", -1, 0.0, "neutral")
    assert REWARD_TERMS["track_roll_setpoint"].parameter_defaults == {"width": 0.1}
    assert not REWARD_TERMS.is_built_in("track_roll_setpoint")


def test_recorded_rewards_equal_online_rewards():
    config = surefoot.load_config("sk8o", {"commands.mean_hold_s": 0, "rewards.track_velocity.width": 0.3})
    environment, rng = build_environment(config, 1), np.random.default_rng(0)
    environment.reset(rng, staggered=False)
    rows, timesteps = [], []
    for _ in range(5):
        timesteps.append(environment.step(np.float32(rng.uniform(-0.1, 0.1, (1, 4))), rng))
        state = environment.state
        rows.append(
            jax.tree.map(np.array, (state.command, state.action, environment.engine.read_state(), state.memory))
        )
    series = jax.tree.map(lambda *leaves: np.concatenate(leaves), *rows)
    controller = environment.task.controller
    recorded = jax.jit(lambda series: compute_recorded_rewards(controller, config.task_settings, *series))(series)
    # A recording has no predecessor for its first step, so the rates of change differ there.
    online_terms = np.concatenate([timestep.extras["terms"] for timestep in timesteps])[1:]
    recorded_terms = np.stack([recorded.terms[name] for name in environment.task.reward_weights], axis=1)[1:]
    np.testing.assert_allclose(recorded_terms, online_terms, atol=1e-5)
    np.testing.assert_allclose(recorded.total[1:], [timestep.reward[0] for timestep in timesteps[1:]], atol=1e-5)


def test_reset_terms_apply_in_order_at_every_reset():
    overrides = {
        "resets.forward_launch": {"range_m_s": [0.2, 0.3]},
        "resets.double_velocity": True,
        "episode.duration_s": 0.1,
    }
    environment, rng = build_environment(surefoot.load_config("anymal", overrides), 64), np.random.default_rng(0)
    environment.reset(rng, staggered=False)
    first_velocity_m_s = np.array(environment.engine.read_state().world_velocity_m_s)
    for _ in range(environment.task.max_episode_steps + 1):
        environment.step(np.zeros((64, 12), np.float32), rng)
    second_velocity_m_s = environment.engine.read_state().world_velocity_m_s
    for velocity_m_s in (first_velocity_m_s, second_velocity_m_s):
        assert 0.4 <= velocity_m_s[:, 0].min() < 0.43
        assert 0.57 < velocity_m_s[:, 0].max() <= 0.6
        assert not velocity_m_s[:, 1:].any()
    assert (first_velocity_m_s[:, 0] != second_velocity_m_s[:, 0]).all()


def test_wrong_shape_error_names_the_reset_term():
    environment = build_environment(surefoot.load_config("anymal", {"resets.wrong_shape_reset": True}), 2)
    with pytest.raises(ConfigError, match=r"resets.wrong_shape_reset.*world_velocity_m_s with shape \(2, 2\)"):
        environment.reset(np.random.default_rng(0))


@pytest.fixture(scope="module")
def measurement_step():
    robot_state = build_nominal_engine(ROBOTS["anymal"]).read_state()
    robot_state = robot_state._replace(
        position_m=to_float32([[0, 0, 0.45]]),
        orientation=build_pitch_quaternion(0.3),
        joint_torque_nm=to_float32([[2, -3, 4] + [0] * 9]),
        joint_velocity_rad_s=to_float32([[5, -1, -2] + [1] * 9]),
    )
    return MeasurementStep(ROBOTS["anymal"], robot_state)


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("base_height", {}, 0.45),
        ("base_tilt", {}, 0.3),
        ("mechanical_power", {}, 2 * 5 + 3 * 1),
        ("scaled_base_height", {"factor": 100}, 45),
    ],
)
def test_metric_matches_its_definition(measurement_step, name, parameters, expected):
    term = METRIC_TERMS[name].configure(f"metrics.{name}", parameters)
    assert term(measurement_step).item() == pytest.approx(expected, rel=1e-5)


def test_metric_label_defaults_to_its_name():
    term = METRIC_TERMS["scaled_base_height"]
    assert (term.label, term.unit) == ("Scaled base height", "cm")


@pytest.mark.parametrize(
    ("name", "message"),
    [("reads_action", "reads step.action. A command or metric term"), ("wrong_shape_metric", r"shape \(1, 3\)")],
)
def test_invalid_metric_error_names_the_metric(measurement_step, name, message):
    with pytest.raises(ConfigError, match=f"metrics.{name}.*{message}"):
        METRIC_TERMS[name].configure(f"metrics.{name}", {})(measurement_step)


@pytest.mark.parametrize(
    ("preset", "overrides", "message"),
    [
        ("sk8o", {"rewards.gait_only": 1}, "rewards.gait_only needs a walking robot"),
        ("anymal", {"rewards.track_yaw_rate.widht": 1}, "Did you mean 'width'"),
        ("anymal", {"commands.pitch_setpoint": [0.3, -0.3]}, "low at most high"),
        ("anymal", {"commands.pitch_setpoint": {"offset_rad": 0.1}}, "range"),
        ("anymal", {"commands.stil_share": 0.1}, "still_share"),
        ("anymal", {"episode.endings": [{"height_m": 1}]}, "expected a name"),
        ("anymal", {"episode.endings": ["above_ceiling", {"name": "above_ceiling", "height_m": 1}]}, "twice"),
        ("anymal", {"rewards.track_pitch_setpoint": 1}, "commands.pitch_setpoint"),
    ],
)
def test_config_rejects_invalid_term_entries(preset, overrides, message):
    with pytest.raises(ConfigError, match=message):
        surefoot.load_config(preset, overrides)


@pytest.mark.parametrize(
    ("decorator", "options", "message"),
    [
        (surefoot.reward_term, {"requires": "gait_clok"}, "gait_clock"),
        (surefoot.reward_term, {"name": "alive"}, "conflicts with surefoot"),
        (surefoot.command_term, {"name": "margin"}, "conflicts with the setting commands.margin"),
        (surefoot.command_term, {"mirror_sign": 0}, "mirror_sign = 0"),
        (surefoot.command_term, {"on_timeout": "stop"}, "on_timeout = 'stop'"),
    ],
)
def test_decorator_rejects_invalid_options(decorator, options, message):
    with pytest.raises(ConfigError, match=message):
        decorator(**options)(measure_roll)


def test_term_tables_survive_a_json_round_trip():
    table = {"range": (0, 1), "gains": (1.0, 2.0)}
    commands = CommandSettings(forward_velocity=(0, 1), yaw_rate=(0, 1), first=table, second=(0, 2))
    episode = EpisodeSettings(endings=("first", {"name": "second", "gains": (1.0, 2.0)}))
    for settings in (commands, episode):
        assert type(settings).model_validate(settings.model_dump(mode="json")) == settings
    assert commands.user_ranges == {"first": (0, 1), "second": (0, 2)}
    assert commands.term_parameters == {"first": {"gains": [1.0, 2.0]}, "second": {}}
    assert episode.ending_parameters == {"first": {}, "second": {"gains": [1.0, 2.0]}}

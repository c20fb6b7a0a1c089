"""Loading configs from presets, files and overrides."""

import re
import tomllib

import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot.errors import ConfigError


@pytest.mark.parametrize("preset", surefoot.presets())
def test_printed_config_round_trips_and_describes_every_key(preset, tmp_path):
    config = surefoot.load_config(preset)
    text = surefoot.config_toml(config)
    (tmp_path / "config.toml").write_text(text, encoding="utf-8")
    assert surefoot.load_config(tmp_path / "config.toml") == config
    assert set(tomllib.loads(text)["controller"]) | {"kp", "kd"} == set(type(config.controller).model_fields)
    lines = text.splitlines()
    assert all(lines[index - 1].startswith("# ") for index, line in enumerate(lines) if re.match(r"[\w\[]", line))


def test_overrides_are_toml_values_or_unquoted_strings():
    overrides = ["training.steps=2e6", "commands.yaw_rate=[-1, 1]", "physics.collisions=all", "rewards.alive=0"]
    config = surefoot.load_config("sk8o", overrides)
    assert (config.training.steps, config.commands.yaw_rate) == (2_000_000, (-1, 1))
    assert (config.physics.collisions, config.rewards["alive"]) == ("all", 0)
    assert config.rewards["track_velocity"] == surefoot.load_config("sk8o").rewards["track_velocity"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_partial_file_is_completed_from_its_robots_preset(tmp_path, encoding, newline):
    (tmp_path / "config.toml").write_text('robot = "sk8o"\n[ppo]\nepochs = 2\n', encoding, newline=newline)
    assert surefoot.load_config(tmp_path / "config.toml") == surefoot.load_config("sk8o", {"ppo.epochs": 2})


@pytest.mark.parametrize(
    ("override", "expected_phrases"),
    [
        ("ppo.epoch=2", ["'ppo.epoch'", "Did you mean 'ppo.epochs'", "ppo.horizon"]),
        ("pop.epochs=2", ["'pop'", "ppo", "training"]),
        ("worlds=2", ["training.worlds"]),
        ("rewards.aliv=1", ["Did you mean 'alive'", "track_velocity"]),
        ("rewards.alive=-1", ["rewards.alive", "greater than or equal to 0"]),
        ("rewards.foot_lift=1", ["rewards.foot_lift", "gait clock"]),
        ("ppo.discount=1.5", ["ppo.discount = 1.5", "less than 1"]),
        ("ppo.discount=nan", ["ppo.discount", "finite"]),
        ("ppo.discount=0,9", ["ppo.discount = '0,9'", "number"]),
        ("ppo.epochs=true", ["ppo.epochs", "integer"]),
        ("ppo.symmetry=yes", ["true or false"]),
        ("ppo.minibatches=7", ["ppo.minibatches (7) must divide"]),
        ("ppo=3", ["ppo is a section"]),
        ("ppo.epochs", ["key=value"]),
        ("physics.collisions=some", ["'feet', 'shanks', 'ground' or 'all'"]),
        ("physics.timestep_s=0.003", ["must divide controller.period_s"]),
        ("commands.yaw_rate=[2,-2]", ["commands.yaw_rate", "[low, high]"]),
        ("commands.yaw_rate=[2]", ["commands.yaw_rate", "[low, high]"]),
        ("commands.yaw_rate=2", ["square brackets"]),
        ("commands.yaw_rate=-1,1", ["square brackets, such as [1, 2]"]),
        ("controller.hidden=[]", ["should not be empty"]),
        ("commands.height=[0.1,0.5]", ["0.134", "0.341"]),
        ("commands.sideways_velocity=[0,1]", ["forward_velocity, yaw_rate, height"]),
        ("controller.hidden=[63]", ["multiple of 2"]),
        ("training.worlds=1e9", ["training.worlds", "65536"]),
        ("robot=spot", ["'spot'", "anymal, biped, segway, sk8o"]),
        ("sac.batch_size=64", ["[sac] would have no effect", '"ppo"']),
        ("segway.model_spread=0", ["[segway] would have no effect"]),
        ("training.learner=dqn", ["'sac'", "'td3'"]),
        ("teacher.prefill_steps=100", ["need sac, droq or td3"]),
        ("start.hip_rad=[0,2]", ["start.hip_rad", "0.349"]),
        ("commands.still_share=0.9", ["add up to at most 1"]),
        ("rewards.fall=1", ["episode.floor_reward"]),
    ],
)
def test_invalid_override_error_names_the_cause_and_the_choices(override, expected_phrases):
    with pytest.raises(ConfigError) as error:
        surefoot.load_config("sk8o", [override])
    assert [phrase for phrase in expected_phrases if phrase not in str(error.value)] == [], error.value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "must start with its robot"),
        (b'robot = "sk80"', "Did you mean 'sk8o'"),
        (b"robot = sk8o", "not valid TOML.*line 1"),
        ('robot = "sk8o"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, content, message):
    (tmp_path / "config.toml").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        surefoot.load_config(tmp_path / "config.toml")


def test_new_learner_inherits_shared_settings_from_the_preset():
    config = surefoot.load_config("sk8o", ["training.learner=td3"])
    assert config.ppo is None
    assert config.td3.discount == surefoot.load_config("sk8o").ppo.discount
    droq = surefoot.load_config("segway:thesis", ["training.learner=droq"]).droq
    assert (droq.updates_per_step, droq.dropout, droq.target_rate, droq.warmup_steps) == (20, 0.01, 0.005, 100)


@pytest.mark.parametrize(
    ("preset", "overrides", "expected_values"),
    [
        ("anymal", [], (0.25, 5, 1.2)),
        ("anymal", ["gait.name=bound"], (0, 3, 1.2)),
        ("anymal", ["gait.name=walk"], (0, 3, 3)),
        ("anymal", ["gait.name=walk", "rewards.foot_timing=2"], (0, 3, 2)),
        ("anymal-free", [], (0, None, None)),
        ("anymal-steps", [], (0, 0.6, 0.6)),
    ],
)
def test_overrides_and_derived_presets_take_precedence_over_gait_defaults(preset, overrides, expected_values):
    config = surefoot.load_config(preset, overrides)
    assert (config.commands.margin, *map(config.rewards.get, ("foot_drag", "foot_timing"))) == expected_values


def test_file_can_extend_any_preset(tmp_path):
    (tmp_path / "config.toml").write_text('preset = "segway:thesis"\nseed = 4\n')
    assert surefoot.load_config(tmp_path / "config.toml") == surefoot.load_config("segway:thesis", {"seed": 4})


def test_numpy_values_in_overrides_equal_python_values():
    numpy_overrides = {
        "seed": np.uint8(3),
        "training.worlds": np.int64(256),
        "training.steps": np.float64(2e6),
        "controller.period_s": np.float32(0.04),
        "controller.hidden": np.array([32, 32]),
        "controller.network": np.str_("d2rl"),
        "commands.yaw_rate": (np.float32(-0.1), np.int32(1)),
        "ppo": {"symmetry": np.False_, "discount": jnp.float32(0.9), "epochs": np.array(5)},
    }
    python_overrides = (
        "seed=3 training.worlds=256 training.steps=2e6 controller.period_s=0.04 controller.hidden=[32,32] "
        "controller.network=d2rl commands.yaw_rate=[-0.1,1] ppo.symmetry=false ppo.discount=0.9 ppo.epochs=5"
    )
    config = surefoot.load_config("sk8o", numpy_overrides)
    assert surefoot.config_toml(config) == surefoot.config_toml(surefoot.load_config("sk8o", python_overrides.split()))


def test_single_override_can_be_a_string():
    assert surefoot.load_config("sk8o", "ppo.epochs=5").ppo.epochs == 5

"""Runs with equal shapes share their compiled code, and each uses its own numeric settings."""

import jax
import numpy as np
import pytest

import surefoot
from surefoot.config.loader import overlay_config
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.training.builders import build_environment
from surefoot.training.trainer import Trainer

# Float settings that determine shapes or loop counts.
STATIC_KEYS = ("period_s", "timestep_s", "updates_per_step")


def scale_float_settings(config):
    """Return `config` with twice the steps, and with each float setting outside `STATIC_KEYS` scaled by 0.97."""
    overrides = {}
    for section, table in config.model_dump().items():
        if not isinstance(table, dict):
            continue
        for key, value in table.items():
            if key in STATIC_KEYS:
                continue
            if isinstance(value, float):
                overrides[f"{section}.{key}"] = 0.97 * value
            elif isinstance(value, tuple) and value and isinstance(value[0], float):
                overrides[f"{section}.{key}"] = [0.97 * element for element in value]
    assert len(overrides) > 20
    return overlay_config(config, overrides | {"training.steps": 2 * config.training.steps})


@pytest.fixture
def read_cache_keys(caplog):
    """Return a function that reads the compilation cache keys that JAX has looked up since its previous call."""

    def read_keys():
        keys = {record.args[1] for record in caplog.records if "cache" in record.msg.lower() and "key" in record.msg}
        caplog.clear()
        return keys

    caplog.set_level("DEBUG", "jax._src.compiler")
    return read_keys


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("segway", {"sac.warmup_steps": 8, "sac.dropout": 0.1, "teacher.decay_per_step": 0.01}),
        ("segway", {"training.learner": "td3", "td3.warmup_steps": 8}),
        ("sk8o", {}),
        ("anymal-forward", {"controller.actions": "incremental"}),
    ],
)
def test_changed_hyperparameters_do_not_recompile(read_cache_keys, preset, overrides):
    config = surefoot.load_config(preset, overrides | {"training.worlds": 16})
    first_metrics, first_keys = Trainer(config).update(), read_cache_keys()
    second_metrics, second_keys = Trainer(scale_float_settings(config)).update(), read_cache_keys()
    assert len(second_keys) >= 4
    assert second_keys <= first_keys
    assert first_metrics["reward"] != second_metrics["reward"]


def test_replaced_reward_weight_applies_at_the_next_step_without_recompiling(read_cache_keys):
    environment = build_environment(surefoot.load_config("segway", {"rewards.alive": 2.0}), 4)
    column_index = list(environment.task.reward_weights).index("alive")
    rng, action = np.random.default_rng(0), np.zeros((4, 2), np.float32)
    environment.reset(rng)
    np.testing.assert_array_equal(environment.step(action, rng).extras["terms"][:, column_index], 2)
    read_cache_keys()
    environment.hyperparameters = environment.task.hyperparameters.replace_values({"rewards.alive": 5.0})
    np.testing.assert_array_equal(environment.step(action, rng).extras["terms"][:, column_index], 5)
    assert not read_cache_keys()


def test_hyperparameters_keep_their_values_as_arguments_and_as_constants():
    def compute_scaled_sum(values, hyperparameters):
        def add_value(total, value):
            return total + hyperparameters["gain"] * value, None

        return jax.lax.scan(add_value, hyperparameters["offsets"], values)[0]

    hyperparameters = Hyperparameters.from_values({"gain": 0.5, "offsets": [1, 2]})
    compiled = jax.jit(compute_scaled_sum)
    assert compiled(np.ones(4, np.float32), hyperparameters).tolist() == [3, 4]
    assert compiled(np.ones(6, np.float32), hyperparameters).tolist() == [4, 5]
    assert compute_scaled_sum(np.ones(2, np.float32), hyperparameters).tolist() == [2, 3]


def test_unknown_hyperparameter_suggests_a_name():
    with pytest.raises(KeyError, match="Did you mean 'gain'"):
        Hyperparameters.from_values({"gain": 0.5})["gian"]

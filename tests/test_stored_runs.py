"""Backward compatibility: the files of each released format must load and behave the same in every later release.

The expected values come from the release that defined the format; see `stored/record.py`. Never record them again.
"""

import json
import shutil
import tomllib
from fnmatch import fnmatchcase

import jax
import numpy as np
import pytest
from pydantic import TypeAdapter

import surefoot
from surefoot.core.migrations import migrate_checkpoint_key
from surefoot.evaluation.result_cache import EvaluationRecord
from surefoot.runtime import read_flight_log
from surefoot.training.stored_keys import get_stored_key
from surefoot.training.trainer import Trainer

from stored_runs import STORED_DIRECTORY, compute_actions, compute_metrics, resume_and_read_metrics

STORED_RUN_PATHS = sorted(STORED_DIRECTORY.glob("format-*/*"))
ACTION_TOLERANCE = 2e-5  # rad or N m: float32 rounding, accumulated in the memory

# For each type of state, a pattern that the keys of a format-1 checkpoint must match.
CHECKPOINT_KEY_PATTERNS = {
    "rigid-body physics": "environment/physics/state",
    "Segway model": "environment/physics/matrices",
    "latency": "environment/task/hardware/sent",
    "ray offsets": "environment/task/hardware/biases/rays_m",
    "terrain curriculum": "environment/task/standing/level",
    "episode frame": "environment/task/course/*",
    "success rule": "environment/task/settling/*",
    "smoothness reward": "environment/task/action_change",
    "gait clock": "environment/task/memory/phase",
    "command rate limit": "environment/task/memory/pace",
    "observation history": "environment/task/memory/past_frames",
    "height setpoint": "environment/task/memory/height_setpoint_m",
    "height scan": "environment/task/memory/last_scan_m",
    "heading hold": "environment/task/memory/heading*",
    "filter": "environment/task/memory/filter_*",
    "interpolation": "environment/task/memory/last_target",
    "incremental actions": "environment/task/memory/offset",
    "LQR": "environment/task/memory/lqr_*",
    "teacher": "timestep/teacher_action",
    "recurrent state": "learner/recurrent",
    "CNN and GRU layers": "learner/parameters/actor/5/weight",  # two convolutions and two gate layers come first
    "on-policy Muon": "learner/optimiser/1/inner_states/muon/*",
    "on-policy Adam": "learner/optimiser/1/0/mu/*",
    "off-policy Muon": "learner/networks/critic_optimiser/inner_states/muon/*",
    "off-policy Adam": "learner/networks/critic_optimiser/0/mu/*",
    "TD3 target actor": "learner/networks/target_actor/*",
    "replay buffer": "learner/replay/rows",
}

# Variants that change the shapes or the meaning of those keys: the values that format-1 configs must have.
CONFIG_VARIANTS = {
    "training.learner": {"ppo", "a2c", "sac", "droq", "td3", "lqr"},
    "controller.network": {"mlp", "d2rl", "gru", "lstm"},
    "controller.residual": {True},
    "vision.encoder": {"mlp", "cnn"},
    "vision.reading": {"heights", "fractions"},
    "terrain.file": {"terrain.png"},
    "robot": {"anymal", "sk8o", "segway", "dog", "cart", "five-bar"},
    "fitted.mass_kg.base": {3.5},
    # The release that wrote format 1 accepted these keys even where they had no effect.
    "terrain.stair_m": {0.1},
    "randomisation.spring": {0.1},
    "randomisation.dry_friction": {0.5},
    "noise.linear_velocity_m_s": {0.2},
    "controller.kp": {45},
    "rewards.touch": {1},
}


def flatten_table(table, prefix=""):
    """Return the values of nested dictionaries by dotted key."""
    values = {}
    for key, value in table.items():
        if isinstance(value, dict):
            values |= flatten_table(value, f"{prefix}{key}.")
        else:
            values[f"{prefix}{key}"] = value
    return values


def read_config_values(path):
    return flatten_table(tomllib.loads(path.read_text(encoding="utf-8")))


def assert_config_has_values(config, expected_values):
    """File names are not compared, because loading makes them absolute."""
    actual_values = flatten_table(config.model_dump(mode="json"))
    for key, expected in expected_values.items():
        if key not in ("preset", "model.file", "terrain.file"):
            assert actual_values[key] == expected, key


def get_expected_path(stored_path, suffix):
    return STORED_DIRECTORY / f"expected-{stored_path.parent.name}" / f"{stored_path.name}{suffix}"


def read_expected_results(stored_path):
    return json.loads(get_expected_path(stored_path, ".json").read_bytes())


def assert_expected_actions(controller, stored_path):
    with np.load(get_expected_path(stored_path, ".npz")) as arrays:
        inputs = dict(arrays)
    expected_actions = inputs.pop("action")
    assert set(controller.inputs) == set(inputs)
    np.testing.assert_allclose(compute_actions(controller, inputs), expected_actions, rtol=0, atol=ACTION_TOLERANCE)


@pytest.fixture(params=STORED_RUN_PATHS, ids=lambda path: f"{path.parent.name}/{path.name}")
def stored_path(request):
    return request.param


@pytest.fixture
def run(stored_path, tmp_path):
    return surefoot.Run(shutil.copytree(stored_path, tmp_path / "run"))


def test_stored_runs_cover_each_type_of_state():
    checkpoint_keys, configs = set(), []
    for path in STORED_DIRECTORY.glob("format-1/*"):
        [checkpoint_path] = path.glob("checkpoints/*.npz")
        with np.load(checkpoint_path) as checkpoint:
            checkpoint_keys.update(checkpoint.files)
        configs.append(read_config_values(path / "config.toml"))
    for state_type, pattern in CHECKPOINT_KEY_PATTERNS.items():
        assert any(fnmatchcase(key, pattern) for key in checkpoint_keys), state_type
    for key, expected_values in CONFIG_VARIANTS.items():
        assert expected_values <= {config.get(key) for config in configs}, key
    assert any(config.get("training.started_from", "").startswith("run ") for config in configs)


@pytest.mark.long
def test_stored_checkpoint_keys_are_listed_in_stored_keys(run):
    """Each key must be one that the current state maps to, which requires a `stored_keys` entry for every field."""
    with np.load(run.list_checkpoints()[-1]) as checkpoint:
        stored_keys = {migrate_checkpoint_key(key) for key in checkpoint.files} - {"config"}
    state_paths = [path for path, _ in jax.tree.leaves_with_path(Trainer(run.config).get_snapshot())]
    assert sorted(map(get_stored_key, state_paths)) == sorted(stored_keys)


def test_stored_config_keeps_every_value(run, stored_path):
    stored_values = read_config_values(stored_path / "config.toml")
    assert_config_has_values(run.config, stored_values)
    # An override, as `--from` and `eval` apply, must not make the stored keys invalid.
    assert_config_has_values(surefoot.load_config(run.config, {"seed": 7}), stored_values | {"seed": 7})


def test_stored_controller_gives_expected_actions(stored_path):
    assert_expected_actions(surefoot.ControllerFile(stored_path / "controller.onnx"), stored_path)


@pytest.mark.long
def test_controller_exported_from_stored_checkpoint_gives_expected_actions(run, stored_path):
    stored_metadata = surefoot.ControllerFile(stored_path / "controller.onnx").metadata
    controller = surefoot.ControllerFile(surefoot.export_controller(run))
    assert_expected_actions(controller, stored_path)
    for key in ("robot", "period", "inputs", "motors"):
        assert controller.metadata[key] == stored_metadata[key], key


@pytest.mark.long
def test_stored_run_scores_as_recorded(run, stored_path):
    metrics = compute_metrics(run)
    for name, expected in read_expected_results(stored_path)["figures"].items():
        if expected is None:  # every episode ended in a fall
            assert metrics[name] is None, name
        else:  # contacts amplify the rounding differences between machines
            assert metrics[name] == pytest.approx(expected, rel=0.1, abs=1e-3), name


@pytest.mark.long
def test_stored_run_resumes_from_its_state(run, stored_path):
    stored_rows = surefoot.read_metrics(run)
    rows = resume_and_read_metrics(run)
    assert rows[: len(stored_rows)] == stored_rows
    assert rows[-1]["steps"] == run.config.training.steps > stored_rows[-1]["steps"]
    # The first rollout depends on the weights and on each world's state; the losses also on the critics and the buffer.
    expected = read_expected_results(stored_path)["first_resumed_update"]
    actual = {name: rows[len(stored_rows)][name] for name in expected}
    assert actual == pytest.approx(expected, rel=0.02, abs=1e-3)


@pytest.mark.parametrize("path", sorted(STORED_DIRECTORY.glob("imported-format-*/*.toml")), ids=lambda path: path.stem)
def test_stored_imported_config_keeps_every_value(path):
    config = surefoot.load_config(path)
    assert_config_has_values(config, read_config_values(path))
    assert config.model.xml == path.with_suffix(".model.xml").read_text(encoding="utf-8")


def test_stored_evaluation_keeps_every_metric():
    [path] = STORED_DIRECTORY.glob("format-1/*/evaluations/*.json")
    stored, record = json.loads(path.read_bytes()), TypeAdapter(EvaluationRecord).validate_json(path.read_bytes())
    assert (record.episodes, record.seed) == (40, 1)
    assert list(record.figures["largest_push"].limit) == stored["figures"]["largest_push"]["limit"]
    for metrics, stored_metrics in (
        (record.figures, stored["figures"]),
        (record.baselines["LQR 50 Hz"], stored["baselines"]["LQR 50 Hz"]),
    ):
        expected_values = {name: metric["value"] for name, metric in stored_metrics.items()}
        assert {name: metric.value for name, metric in metrics.items()} == expected_values


def test_stored_flight_log_opens():
    log = read_flight_log(STORED_DIRECTORY / "flight-format-1.mcap")
    assert log.metadata["robot"] == "sk8o" and set(log.state) == {"arming", "running", "damping"}
    assert log.get_columns("kp", ["hip_left", "wheel_left"])[log.state == "running"].tolist() == [[150, 0]] * 5


def test_stored_sweep_opens_and_resumes(tmp_path):
    sweep_directory = shutil.copytree(STORED_DIRECTORY / "sweep-format-1", tmp_path / "sweep")
    initial_trials = surefoot.Sweep(sweep_directory).trials
    assert [trial.state for trial in initial_trials] == ["finished", "unfinished"]
    final_trials = surefoot.sweep(sweep_directory).trials
    assert final_trials[0] == initial_trials[0] and final_trials[1].state == "finished"

"""All trials of a sweep train on one physics engine, which sweep.json stores."""

import json
from pathlib import Path
from unittest import mock

import pytest

import surefoot
from surefoot.sweeps import runner
from surefoot.sweeps.config import build_trial_config
from surefoot.sweeps.trials import RunEvaluation, RunOutcome
from surefoot.sweeps.validation import list_representative_trials

SWEEP_HEADER = 'config = "anymal"\nminimise = "velocity_error"\n'
VARIED_DISCOUNT = "vary.ppo.discount = [0.9, 0.95]"


@pytest.fixture(autouse=True)
def _prevent_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("validate_metric_names", "check_device", "save_sweep_page"):
        monkeypatch.setattr(runner, name, mock.Mock())
    monkeypatch.setattr(runner.Dispatcher, "run_trials", mock.Mock())


def create_sweep(toml, **options):
    Path("search.toml").write_text(SWEEP_HEADER + toml)
    return surefoot.sweep("search.toml", out="sweep", **options)


def collect_trial_engines(sweep):
    trials = list_representative_trials(sweep.sweep_config)
    return {build_trial_config(sweep.configs, values).physics.engine for values in trials}


@pytest.mark.parametrize(
    ("toml", "device", "expected_engines"),
    [
        (VARIED_DISCOUNT, "cpu", {"jax"}),
        ("vary.training.steps = [100_000, 2_000_000]", "cpu", {"mujoco"}),
        ("vary.training.steps = [100_000, 2_000_000]", "gpu", {"jax"}),
        ('[variants.feet]\n[variants.all]\nphysics.collisions = "all"', "cpu", {"mujoco"}),
        ('vary.physics.engine = ["jax", "mujoco"]', "cpu", {"jax", "mujoco"}),
    ],
)
def test_trials_share_an_engine_unless_the_sweep_varies_it(toml, device, expected_engines):
    assert collect_trial_engines(create_sweep(toml, device=device)) == expected_engines


def test_sweep_of_version_0_1_0_continues_on_mujoco():
    sweep = create_sweep(VARIED_DISCOUNT)
    manifest_path = sweep.path / "sweep.json"
    manifest = json.loads(manifest_path.read_bytes())
    del manifest["configs"][""]["physics"]["engine"]
    trial = sweep.add_trial({"ppo.discount": 0.9})
    surefoot.Run.create(sweep.get_run_path(trial.number, 0), surefoot.load_config("anymal"))
    sweep.add_run(trial, 0, RunOutcome([RunEvaluation(1, {"falls": 0, "velocity_error": 0.1})]), {})

    for resume_sweep in (lambda: surefoot.sweep("sweep"), lambda: create_sweep(VARIED_DISCOUNT)):
        manifest_path.write_text(json.dumps(manifest))
        assert collect_trial_engines(resume_sweep()) == {"mujoco"}
    assert surefoot.load_config(sweep.best_path).physics.engine == "mujoco"

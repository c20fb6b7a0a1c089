"""Complete sweeps of tiny runs on this machine."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

import surefoot
from surefoot.sweeps.config import build_trial_config
from surefoot.sweeps.jobs import ConfigBundle, Job, run_job
from surefoot.sweeps.trials import TrialScore
from surefoot.tasks.terms import REWARD_TERMS

from helpers import COMMAND, TINY_SWEEP, wait_until

VARIANT_NAME = "</script><b>[red]slow"
GRID_SWEEP_TOML = f"""
search = "grid"
seeds = 2
[variants.default]
[variants."{VARIANT_NAME}"]
commands.forward_velocity = [0, 0]
sac.learning_rate = 1e-9
[variants.broken]
rewards.raise_error = 1
[vary]
sac.discount = [0.9, 0.95]
"""


@pytest.fixture(scope="module")
def grid_sweep(tmp_path_factory):
    @surefoot.reward_term
    def raise_error(step):
        raise ValueError("error in a user term")

    directory = tmp_path_factory.mktemp("sweep")
    (directory / "grid.toml").write_text(TINY_SWEEP + GRID_SWEEP_TOML)
    yield surefoot.sweep(directory / "grid.toml", out=directory / "grid")
    REWARD_TERMS.unregister("raise_error")


def test_sweep_records_a_failed_trial_and_continues(grid_sweep):
    trials = surefoot.Sweep(grid_sweep.path).trials
    assert trials == grid_sweep.trials
    assert [trial.state for trial in trials] == ["finished"] * 4 + ["failed"] * 2
    assert trials[4].error == "ValueError: error in a user term"
    assert [run.config.seed for run in grid_sweep.runs(trials[1])] == [0, 1]
    assert [evaluation.steps for evaluation in trials[1].outcomes[0].evaluations] == [640, 1280]
    assert sorted(path.name for path in grid_sweep.path.glob("[!.]*")) == [
        "best.toml",
        "report.html",
        "sweep.json",
        "trials",
    ]


def test_objective_is_evaluated_on_the_base_config_commands(grid_sweep):
    def evaluate_run(trial):
        return surefoot.evaluate(grid_sweep.runs(trial)[1], episodes=4, seed=0, baselines=False).figures[name].value

    name, (default_trial, _, slow_trial, *_) = grid_sweep.sweep_config.objective, grid_sweep.trials
    assert default_trial.get_metric_values(name)[1] == pytest.approx(evaluate_run(default_trial), rel=1e-3)
    assert slow_trial.get_metric_values(name)[1] != pytest.approx(evaluate_run(slow_trial), rel=1e-3)


def test_best_config_reproduces_the_best_run(grid_sweep, tmp_path):
    assert grid_sweep.best is min(
        grid_sweep.trials[:4], key=lambda trial: sum(trial.get_metric_values(grid_sweep.sweep_config.objective))
    )
    retrained_run = surefoot.train(grid_sweep.best_path, out=tmp_path / "retrained")
    best_run = grid_sweep.runs(grid_sweep.best)[0]
    assert retrained_run.config == best_run.config
    expected_reward = surefoot.read_metrics(best_run)[-1]["reward"]
    assert surefoot.read_metrics(retrained_run)[-1]["reward"] == pytest.approx(expected_reward)


def test_sweep_report_draws_charts_and_escapes_names(grid_sweep, browser_page):
    browser_page.goto(grid_sweep.report_path.as_uri())
    for chart in browser_page.locator(".chart:visible").all():
        chart.scroll_into_view_if_needed()
        chart.locator(".main-svg").first.wait_for()
    coordinates, importance, _, curves = browser_page.locator(".chart").all()[:4]
    assert coordinates.locator(".scatterlayer .trace").count() == 6 and VARIANT_NAME in coordinates.text_content()
    assert importance.locator(".bars .point").count() == 2
    assert curves.locator(".js-fill").count() == 4
    trials_text = browser_page.inner_text("#trials")
    assert VARIANT_NAME in trials_text and "error in a user term" in trials_text


def test_job_is_pruned_when_worse_than_its_threshold(grid_sweep):
    config = build_trial_config(grid_sweep.configs, grid_sweep.trials[0].values)
    outcome, files = run_job(
        Job(
            grid_sweep.sweep_config,
            ConfigBundle.from_config(config),
            ConfigBundle.from_config(config),
            [TrialScore(0, 1e-6)],
            "cpu",
        )
    )
    assert outcome.is_pruned and [evaluation.steps for evaluation in outcome.evaluations] == [640]
    assert {"controller.onnx", "checkpoints/000000000640.npz"} <= set(files)


def test_sweep_resume_rejects_changed_config(grid_sweep, run_cli):
    file, directory = grid_sweep.path.with_suffix(".toml"), shutil.copytree(grid_sweep.path, "copy")
    for change in ("vary.sac.discount=[0.9]", "set.training.steps=2560", "evaluation.episodes=5"):
        assert "holds a sweep with another" in run_cli("sweep", file, change, "--out", directory)[2]
    status, output, _ = run_cli("sweep", "--resume", directory)
    assert status == 0 and "6/6 trials done" in output and VARIANT_NAME in output
    assert surefoot.Sweep(directory).trials == grid_sweep.trials

    shutil.rmtree(Path(directory, "trials/0004"))
    assert run_cli("sweep", file, "seeds=1", "--out", directory)[0] == 0
    resumed_sweep = surefoot.Sweep(directory)
    assert (resumed_sweep.trials[4].values, resumed_sweep.trials[4].state) == (grid_sweep.trials[4].values, "failed")
    assert resumed_sweep.trials[:4] == grid_sweep.trials[:4]

    record_path = Path(directory, "sweep.json")
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | {"format": 2}))
    assert "sweep format 2" in run_cli("sweep", "--resume", directory)[2]


@pytest.mark.extended
def test_sweep_copies_its_terrain_and_detects_a_change(run_cli):
    def save_height_map(name, height_m):
        np.save(name, np.random.default_rng(0).uniform(0, height_m, (200, 200)))

    save_height_map("yard.npy", 0.002)
    Path("yard.toml").write_text("""
        config = "sk8o-lqr"
        maximise = "file"
        set = { training.steps = 1, training.worlds = 4, terrain.file = "yard.npy" }
        evaluation = { episodes = 2, checks = 1 }
        vary.terrain.file = ["hill.npy"]
    """)
    assert "Cannot read" in run_cli("sweep", "yard.toml")[2] and not Path("sweeps").exists()
    save_height_map("hill.npy", 0.001)
    assert run_cli("sweep", "yard.toml")[0] == 0
    save_height_map("yard.npy", 0.003)
    assert "another config, set, variant or terrain" in run_cli("sweep", "yard.toml")[2]

    expected_terrain_bytes = Path("hill.npy").read_bytes()
    for path in Path().glob("*.npy"):
        path.unlink()
    shutil.move("sweeps/yard", "moved")
    shutil.rmtree("moved/trials/0000/seed-0")
    assert run_cli("sweep", "--resume", "moved")[0] == 0
    assert Path(surefoot.load_config("moved/best.toml").terrain.file).read_bytes() == expected_terrain_bytes


@pytest.mark.parametrize(
    ("metric", "message"), [("reward", "never by the training reward"), ("sucess", "Did you mean 'success'")]
)
def test_unknown_objective_is_rejected_before_anything_is_written(run_cli, metric, message):
    Path("wrong.toml").write_text(TINY_SWEEP + "[vary]\nsac.discount = [0.9]")
    status, _, error = run_cli("sweep", "wrong.toml", f"minimise={metric}")
    assert status == 1 and message in error and not Path("sweeps").exists()


@pytest.mark.extended
def test_sweep_survives_a_killed_worker_and_resumes_after_a_kill(run_cli):
    Path("search.toml").write_text(TINY_SWEEP + "trials = 4\n[vary]\nsac.discount = { low = 0.5, high = 0.9 }")

    def read_outcomes():
        return {path: path.read_bytes() for path in Path().glob("sweeps/search/trials/*/seed-0/outcome.json")}

    with subprocess.Popen([*COMMAND, "sweep", "search.toml", "--workers", "1"], stderr=subprocess.PIPE) as process:
        try:
            wait_until(read_outcomes)
            assert "Another process" in run_cli("sweep", "search.toml")[2]
            worker = max(psutil.Process(process.pid).children(), key=lambda child: child.memory_info().rss)
            os.kill(worker.pid, signal.SIGKILL)
            wait_until(lambda: len(read_outcomes()) > 1)
            children = psutil.Process(process.pid).children()
        finally:
            process.kill()
        wait_until(lambda: all(not child.is_running() or child.status() == "zombie" for child in children), 20)
        assert b"A worker died" in process.stderr.read()
    stored_outcomes = read_outcomes()
    assert 2 <= len(stored_outcomes) < 4 and run_cli("sweep", "search.toml")[0] == 0
    assert stored_outcomes.items() <= read_outcomes().items()
    assert [trial.state for trial in surefoot.Sweep("sweeps/search").trials] == ["finished"] * 4

import json
import shutil
import subprocess
import sys
import tomllib

import pytest

import surefoot

from helpers import TINY_OVERRIDES, run_command


def test_train_then_eval(tmp_path):
    training = run_command("train", "sk8o", *TINY_OVERRIDES, "--seed", 3, cwd=tmp_path)
    assert (training.returncode, training.stderr) == (0, "")
    assert "100%  reward" in training.stdout and "surefoot eval runs/sk8o-1" in training.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert surefoot.Run(tmp_path / "runs/sk8o-1").config.seed == 3

    scorecard = json.loads(
        run_command("eval", "runs/sk8o-1", "--json", "--episodes", 4, "--no-baselines", cwd=tmp_path).stdout
    )
    assert (scorecard["episodes"], scorecard["passed"]) == (4, False)
    assert scorecard["figures"]["falls"]["at_most"] == 1


def test_eval_prints_a_table(run_cli, tiny_run):
    status, output, _ = run_cli("eval", tiny_run.path, "--episodes", 4)
    assert status == 3
    assert "LQR 1 kHz" in output and "Falls" in output and "Verdict: none" in output


def test_eval_validates_picture_path_before_evaluating(run_cli, tiny_run, tmp_path):
    (tmp_path / "existing.png").write_bytes(b"original")
    assert ".png" in run_cli("eval", tiny_run.path, "--picture", "x.jpg")[2]
    status, output, error = run_cli("eval", tiny_run.path, "--picture", "existing.png")
    assert (status, output, (tmp_path / "existing.png").read_bytes()) == (1, "", b"original") and "--force" in error
    run_cli("eval", tiny_run.path, "--episodes", 2, "--no-baselines", "--picture", "existing.png", "--force")
    assert (tmp_path / "existing.png").read_bytes().startswith(b"\x89PNG")


def test_export_writes_a_variant_and_never_overwrites(run_cli, tiny_run, tmp_path):
    assert run_cli("export", tiny_run.path, "--out", "robot", "--hips-to-pd")[0] == 0
    assert surefoot.ControllerFile(tmp_path / "robot/controller.onnx").joints[0] == "hip_left"
    assert "exists" in run_cli("export", tiny_run.path, "--out", "robot")[2]
    assert "Valid choices: sk8o" in run_cli("export", tiny_run.path, "--out", "other", "--robot", "anymal")[2]


def test_presets_and_show(run_cli):
    assert [line.split()[0] for line in run_cli("presets")[1].splitlines()] == list(surefoot.presets())
    assert tomllib.loads(run_cli("show", "anymal", "ppo.epochs=7")[1])["ppo"]["epochs"] == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "anymall"], "Did you mean 'anymal'? Valid choices: anymal"),
        (["train", "missing.toml"], "Cannot read missing.toml"),
        (["train", "anymal", "ppo.epoch=1"], "ppo.epochs"),
        (["train", "anymal", "--seed", "-1"], "seed = -1"),
        (["train"], "Name a preset"),
        (["train", "anymal", "--resume", "x"], "takes only the run directory"),
        (["train", "--resume", "nowhere"], "no directory nowhere"),
        (["eval", "."], "not a run directory"),
        (["eval", ".", "--episodes", "0"], "from 1 to"),
        (["train", "sk8o", "requirements.push=1"], "requirements.push_m_s"),
        (["report", "."], "not a run directory"),
        (["explain", ".", "gravity.x"], "SIGNAL=OFFSET"),
        (["explain", ".", "--out", "config.toml"], ".html"),
        (["train", "sk8o", "fitted.mass_kg.bas=3"], "Did you mean 'base'?"),
        (["train", "sk8o", "--log", "none.mcap"], "Cannot read none.mcap"),
        (["identify", "sk8o", "none.csv"], "Cannot read none.csv"),
        (["identify", "sk8o", "none.csv", "--fit", "mass"], "Did you mean 'mass_kg'?"),
        (["simulate", "sk8o", "--port", "70000"], "from 0 to 65535"),
        (["play"], "run directory or --lqr"),
        (["play", "--lqr", "--robot", "anymal"], "Valid choices: segway, sk8o"),
        (["play", "--lqr", "--terrain", "stair"], "Did you mean 'stairs'?"),
        (["play", "--lqr", "--terrain", "hill.png"], "hill.png"),
    ],
)
def test_invalid_argument_prints_one_line_and_writes_nothing(run_cli, tmp_path, arguments, message):
    status, _, error = run_cli(*arguments)
    assert status == 1
    assert message in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("run.json", "", "run.json is corrupt"),
        ("run.json", '{"format": 2}', "run format 2"),
        ("config.toml", None, "invalid config.toml"),
        ("config.toml", "robot =", "invalid config.toml"),
        ("controller.onnx", None, "has no controller.onnx"),
        ("controller.onnx", "", "--resume"),
        ("controller.onnx", "not a model", "not an ONNX file"),
    ],
)
def test_corrupt_run_directory_error_names_the_file(run_cli, tiny_run, tmp_path, file, content, message):
    path = shutil.copytree(tiny_run.path, tmp_path / "run") / file
    path.unlink() if content is None else path.write_text(content)
    status, _, error = run_cli("eval", "run")
    assert status == 1
    assert message in error and error.count("\n") == 1


def test_cli_import_does_not_load_jax_mujoco_or_numpy():
    program = "import sys, surefoot.cli; print({'jax', 'mujoco', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"

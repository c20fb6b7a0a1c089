"""A controller file has one reference verdict, which sets the exit status and gates the exports."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import surefoot
from surefoot.config.requirements import Requirements
from surefoot.errors import VerdictError
from surefoot.evaluation import diagnoses, endurance, reference_evaluation
from surefoot.evaluation.controller_under_test import load_controller_under_test
from surefoot.evaluation.metric import Metric
from surefoot.evaluation.requirements import apply_requirements
from surefoot.evaluation.result_cache import load_records
from surefoot.evaluation.verdict import Verdict
from surefoot.report.evaluation_summary import summarise_evaluation

from helpers import TINY_OVERRIDES


def copy_run(run, path):
    return surefoot.Run(shutil.copytree(run.path, path, ignore=shutil.ignore_patterns("evaluations")))


def edit_config(run, overrides):
    (run.path / "config.toml").write_text(surefoot.config_toml(surefoot.load_config(run.config, overrides)), "utf-8")


@pytest.fixture(scope="module")
def untrained_segway(tmp_path_factory):
    overrides = {"training.worlds": 16, "training.steps": 256, "sac.warmup_steps": 128}
    return surefoot.train("segway-balance", overrides, out=tmp_path_factory.mktemp("untrained"))


@pytest.fixture(scope="module")
def passing_segway(get_trained_run):
    return get_trained_run("segway")


def test_failed_gait_target_is_reported_without_failing_the_verdict():
    duty = Metric("Minimum duty factor", 0.4496, "", confidence_interval=(0.447, 0.452))
    falls = Metric("Falls", 0.5, "%").replace_target(diagnoses.FALLS, at_most=1)
    verdict = Verdict({"falls": falls, "duty": duty.replace_target(diagnoses.SHORT_STANCE, at_least=0.45)}, 200)
    assert (verdict.verdict, verdict.reasons) == ("pass", [])
    [message] = verdict.gait_reasons
    assert message.startswith("Minimum duty factor: 0.4496 (95 % interval 0.447 to 0.452); expected >= 0.45.")
    assert "within the sampling error" in message and "hops or limps" in message and "gait.duty_factor" in message
    assert Verdict({"falls": falls.replace_target(diagnoses.FALLS, at_most=0.1)}, 200).verdict == "fail"


@pytest.mark.parametrize(
    ("value", "bound", "expected"),
    [(0.08004, 0.08, "0.08004"), (0.0567892, 0.0567891, "0.0567892"), (100.2, 100, "100.2"), (0.0123456, 1, "0.0123")],
)
def test_failing_value_never_rounds_to_its_bound(value, bound, expected):
    metric = Metric("", value, "", at_most=bound)
    assert (metric.value_text, metric.target_text) == (expected, f"<= {bound}")


def test_remedies_name_existing_config_keys():
    remedies = " ".join(item.remedy for item in vars(diagnoses).values() if isinstance(item, diagnoses.Diagnosis))
    configs = [
        surefoot.load_config(preset).model_dump(exclude_none=True) for preset in ("anymal-rough", "sk8o", "biped")
    ]
    keys = re.findall(r"\b([a-z]+)\.([a-z_]+)", remedies)
    assert len(keys) > 20
    assert [key for key in keys if not any(key[1] in config.get(key[0], {}) for config in configs)] == []


def test_default_evaluation_is_deterministic_and_another_seed_does_not_replace_it(passing_segway, tmp_path):
    run = copy_run(passing_segway, tmp_path / "run")
    first, second = (surefoot.evaluate(run, baselines=False) for _ in range(2))
    other = surefoot.evaluate(run, seed=np.int64(1), episodes=np.int64(201), baselines=False)
    assert first == second and first.passed
    assert other.figures != first.figures and "one sample" in other.notes[0]
    assert reference_evaluation.load_reference_evaluation(run, load_controller_under_test(run)).figures == first.figures
    assert all(metric.confidence_interval for metric in first.figures.values())
    assert all(metric.diagnosis for metric in first.figures.values() if metric.has_target)


def test_small_sample_gives_no_verdict(run_cli, passing_segway):
    scorecard = surefoot.evaluate(passing_segway, episodes=1, baselines=False)
    assert all(metric.passed for metric in scorecard.figures.values())
    assert (scorecard.verdict, scorecard.passed) == ("none", False)
    status, output, _ = run_cli("eval", passing_segway.path, "--episodes", 99, "--no-baselines")
    assert status == 3 and "Verdict: none" in output and "at least 100" in output


def test_failing_controller_exits_with_3_and_exports_only_with_force(
    run_cli, untrained_segway, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("surefoot.evaluation.reproductions.sk8o_thesis.EPISODE_DURATION_S", 4.0)
    copy_run(untrained_segway, tmp_path / "run")
    for target in ("python", "c"):
        status, _, message = run_cli("export", "run", "--to", target, "--out", target)
        assert status == 3 and "Falls (%)" in message and "--force" in message and not (tmp_path / target).exists()
    assert len(list(tmp_path.glob("run/evaluations/*"))) == 1
    status, output, _ = run_cli("eval", "run", "--json", "--no-baselines")
    assert status == 3 and json.loads(output)["verdict"] == "fail" and json.loads(output)["reasons"][0] in message
    for arguments in (["--to", "python", "--force", "--out", "python"], ["--out", "onnx"]):
        caplog.clear()
        assert run_cli("export", "run", *arguments)[0] == 0 and "fails its evaluation" in caplog.text
    assert (tmp_path / "python/controller.onnx").read_bytes() == untrained_segway.controller_path.read_bytes()


def test_passing_controller_exports_until_a_requirement_fails(run_cli, passing_segway, tmp_path, monkeypatch):
    monkeypatch.setattr(endurance, "ENDURANCE_DURATION_S", 6.0)
    run = copy_run(passing_segway, tmp_path / "run")
    assert run_cli("export", "run", "--to", "python", "--out", "first")[0] == 0
    edit_config(run, {"requirements.latency_s": 0.39})
    with pytest.raises(VerdictError, match="Maximum latency"):
        surefoot.export_to(run.path, tmp_path / "second", "python")


def test_stored_failure_of_an_additional_test_stays_in_the_verdict(passing_segway, tmp_path, monkeypatch):
    run = copy_run(passing_segway, tmp_path / "run")
    failure = Metric("Upright", 2.0, "min", group="wear").replace_target(diagnoses.ENDURANCE, at_least=10)
    monkeypatch.setattr("surefoot.evaluation.runner.measure_endurance", lambda *_: {"upright_minutes": failure})
    reasons = surefoot.evaluate(run, limits=True, baselines=False).reasons
    assert len(reasons) == 1 and surefoot.evaluate(run, baselines=False).reasons == reasons
    assert summarise_evaluation(run, load_controller_under_test(run)).reasons == reasons
    with pytest.raises(VerdictError, match="Upright"):
        surefoot.export_to(run, tmp_path / "robot", "python")


def test_stored_evaluations_belong_to_one_controller_file(passing_segway, untrained_segway, tmp_path):
    run = copy_run(passing_segway, tmp_path / "run")
    scorecard = surefoot.evaluate(run, episodes=2, baselines=False)
    assert [record.figures for record in load_records(run, run.load_controller())] == [scorecard.figures]
    assert load_records(run, untrained_segway.load_controller()) == []


@pytest.mark.parametrize("has_checkpoint", [True, False])
@pytest.mark.parametrize("overrides", [{"commands.forward_velocity": [-0.5, 0.5]}, {"gait.name": "none"}])
def test_edited_config_is_rejected(run_cli, tiny_anymal_run, tmp_path, overrides, has_checkpoint):
    run = copy_run(tiny_anymal_run, tmp_path / "run")
    edit_config(run, overrides)
    if not has_checkpoint:
        shutil.rmtree(run.path / "checkpoints")
    section = next(iter(overrides)).partition(".")[0]
    for arguments in (["eval"], ["report"], ["explain"], ["export", "--to", "python", "--force", "--out", "robot"]):
        status, _, message = run_cli(*arguments, "run")
        assert status == 1 and f"[{section}]" in message and "Only [requirements]" in message


def test_edited_terrain_file_is_rejected(tmp_path):
    Image.fromarray(np.tile(np.arange(64, dtype=np.uint8), (64, 1))).save(tmp_path / "hill.png")
    run = surefoot.train("anymal", [*TINY_OVERRIDES, f"terrain.file={tmp_path / 'hill.png'}"], out=tmp_path / "run")
    Image.fromarray(np.eye(64, dtype=np.uint8)).save(run.path / "terrain.png")
    for action in (surefoot.evaluate, surefoot.resume):
        with pytest.raises(surefoot.SurefootError, match=r"terrain file .* has changed"):
            action(run)


def test_controller_file_of_another_run_is_rejected(
    tiny_run, tiny_anymal_run, untrained_segway, passing_segway, tmp_path
):
    for original, other, expected_key in (
        (tiny_run, tiny_anymal_run, "robot anymal"),
        (passing_segway, untrained_segway, "command"),
    ):
        run = copy_run(original, tmp_path / original.name)
        shutil.copy(other.controller_path, run.controller_path)
        with pytest.raises(surefoot.SurefootError, match=f"does not match .* {expected_key}"):
            surefoot.export_to(run, tmp_path / "robot", "python", force=True)
        assert not (tmp_path / "robot").exists()


def test_rebuilt_controller_file_has_the_verdict_of_the_stored_one(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("surefoot.evaluation.reproductions.sk8o_thesis.EPISODE_DURATION_S", 4.0)
    run = surefoot.Run(shutil.copytree(Path(__file__).parents[1] / "stored/format-1/segway", tmp_path / "run"))
    assert surefoot.evaluate(run, baselines=False).verdict == "fail"
    [path] = surefoot.export_to(run, tmp_path / "onnx")
    assert path.read_bytes() != run.controller_path.read_bytes() and "fails its evaluation" in caplog.text
    edit_config(run, {"requirements.friction": 0.5})
    surefoot.export_to(run.path, tmp_path / "other")
    assert "no verdict. requirements.friction cannot be measured" in caplog.text


def test_pass_that_depends_on_a_looser_requirement_is_logged(caplog):
    metrics = {"falls": Metric("Falls", 30.0, "%").replace_target(diagnoses.FALLS, at_most=1)}
    assert apply_requirements(metrics, Requirements(falls_percent=50))["falls"].passed
    assert "30 misses the default target, <= 1" in caplog.text and "requirements.falls_percent = 50" in caplog.text

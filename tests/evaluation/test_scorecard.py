"""Scorecards of real controllers, and their display."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
from matplotlib.image import imread

import surefoot
from surefoot.evaluation import diagnoses
from surefoot.evaluation.controller_under_test import build_untrained_controller
from surefoot.evaluation.metric import Metric
from surefoot.evaluation.runner import build_suite, run_suite
from surefoot.robots import SK8O

from helpers import FULLY_TRAINED_PRESETS


@pytest.mark.parametrize("preset", FULLY_TRAINED_PRESETS)
def test_trained_preset_meets_its_targets(get_trained_run, preset, tmp_path):
    scorecard = surefoot.evaluate(get_trained_run(preset), baselines=False)
    assert (scorecard.verdict, scorecard.reasons, scorecard.gait_reasons) == ("pass", [], [])
    surefoot.save_picture(scorecard, tmp_path / "episode.png")
    assert imread(tmp_path / "episode.png")[:200, :, :3].std() > 0.1


def test_untrained_controller_falls(tiny_run):
    falls = surefoot.evaluate(tiny_run, episodes=8, seed=0, baselines=False).figures["falls"]
    assert falls.value > 50
    assert not falls.passed


def test_training_settings_do_not_change_the_metrics(sk8o_lqr):
    overrides = {
        "randomisation.mass": 0,
        "randomisation.latency_s": [0, 0],
        "noise.gravity": 0,
        "physics.timestep_s": 0.02,
    }
    expected = surefoot.evaluate(sk8o_lqr, episodes=4, seed=0, baselines=False).figures
    config = surefoot.load_config(sk8o_lqr.config, overrides)
    controller_under_test = replace(build_untrained_controller(config), file=sk8o_lqr.load_controller())
    suite = build_suite(sk8o_lqr, controller_under_test, 4, 0)
    assert run_suite(config, controller_under_test, suite, limits=False).figures == expected
    assert expected["settled_velocity_error"].value > 0


@pytest.fixture
def failing_scorecard():
    falls = Metric("Falls", 2.5, "%", confidence_interval=(1.5, 5.75)).replace_target(diagnoses.FALLS, at_most=1)
    return surefoot.Scorecard(
        figures={"falls": falls, "custom": Metric("<script>a & b</script>", None, "<u>")},
        episodes=200,
        robot=SK8O,
        seed=7,
        trajectories=None,
        baselines={"<b>LQR": {"falls": Metric("Falls", 0.5, "%")}},
        notes=["<img src=x>"],
    )


def test_scorecard_repr_is_one_short_line(failing_scorecard):
    assert repr(failing_scorecard) == "<Scorecard robot='sk8o' verdict='fail' episodes=200 seed=7 metrics=2>"


def test_scorecard_html_has_a_row_for_each_metric_and_escapes_text(failing_scorecard):
    document = ElementTree.fromstring(f"<div>{failing_scorecard._repr_html_()}</div>")
    assert [[cell.text or "" for cell in row] for row in document.iter("tr")] == [
        ["Key", "Metric", "Value", "95 % interval", "Target", "<b>LQR"],
        ["falls", "Falls (%)", "2.5", "1.5 to 5.75", "FAIL <= 1", "0.5"],
        ["custom", "<script>a & b</script> (<u>)", "none", "", "", ""],
    ]
    paragraphs = ["".join(paragraph.itertext()) for paragraph in document.iter("p")]
    assert paragraphs[0].startswith("Verdict: fail")
    assert paragraphs[1:] == [*failing_scorecard.reasons, "<img src=x>"]

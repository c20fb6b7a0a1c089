import base64
import csv
import io
import shutil

import av
import numpy as np
import pytest
from PIL import Image

import surefoot
from surefoot.evaluation import endurance
from surefoot.evaluation.controller_under_test import load_controller_under_test
from surefoot.evaluation.demo_episode import record_demo_episode
from surefoot.explanations.stability import compute_delay_margin_s
from surefoot.report import episode_export
from surefoot.report.comparison import group_by_config
from surefoot.report.episode_charts import plot_episode
from surefoot.report.evaluation_summary import summarise_evaluation
from surefoot.runtime import read_flight_log

from helpers import CHANGED_PARAMETERS, record_log

MARKUP = '<img src=x onerror="alert(1)"> {{ 7 * 7 }} &amp; <b>'


def capture_pixels(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"), int)


def open_offline(browser_page, path):
    requests = []
    browser_page.context.set_offline(True)
    browser_page.on("request", lambda request: requests.append(request.url))
    browser_page.goto(path.as_uri())
    return requests


def test_quadruped_report_opens_offline_with_replay_and_charts(get_trained_run, browser_page, tmp_path):
    path = surefoot.save_report(get_trained_run("anymal"), tmp_path / "report.html", csv=tmp_path / "episode.csv")
    assert path.stat().st_size < 15e6
    requests = open_offline(browser_page, path)
    assert browser_page.inner_text(".verdict").startswith("Passes")
    browser_page.wait_for_selector(".gauge")
    initial_pixels = capture_pixels(browser_page.locator("canvas"))
    assert np.mean(initial_pixels[..., 2] > initial_pixels[..., 0] + 60) > 0.01  # the robot's blue shell
    browser_page.locator(".scrub input").fill("280")
    assert browser_page.inner_text(".scrub output") == "5.62 s"
    assert np.abs(capture_pixels(browser_page.locator("canvas")) - initial_pixels).mean() > 1
    for button in browser_page.locator("#episode [role=tab]").all():
        button.click()
        browser_page.wait_for_selector("#episode [role=tabpanel]:visible > .charts .js-line", state="attached")
    assert get_trained_run("anymal").load_controller().sha256 in browser_page.inner_text("#evidence")
    assert browser_page.locator(".limits .limit").count() == 12
    assert requests == [path.as_uri()]

    rows = list(csv.DictReader((tmp_path / "episode.csv").open()))
    steady_rows = [row for row in rows if 3 < float(row["time"]) < 4]
    assert np.mean([float(row["true.forward_velocity"]) for row in steady_rows]) == pytest.approx(0.8, abs=0.1)
    weight_n = np.mean([sum(float(row[key]) for key in row if key.startswith("true_force")) for row in steady_rows])
    assert weight_n == pytest.approx(30.5 * 9.81, rel=0.2)


def test_comparison_report_explains_a_failure_and_escapes_user_text(segway_lqr, browser_page, tmp_path):
    untrained_run = surefoot.train("segway", {"training.steps": 8000, "sac.warmup_steps": 7900}, out=tmp_path / MARKUP)
    run_copy = surefoot.Run(shutil.copytree(untrained_run.path, tmp_path / "run_copy"))
    assert list(group_by_config({"a": untrained_run, "b": segway_lqr, "c": run_copy}).values()) == [["a", "c"], ["b"]]
    scorecard = surefoot.evaluate(untrained_run, baselines=False)
    assert not scorecard.passed and scorecard.reasons[0].startswith("Falls (%)")

    note = f"</script></p>{MARKUP}"
    requests = open_offline(
        browser_page, surefoot.save_report([untrained_run, segway_lqr], tmp_path / "both.html", note=note)
    )
    verdict = browser_page.locator(".verdict").first.inner_text()
    assert (
        MARKUP in verdict and scorecard.reasons[0].replace("`", "") in verdict and f"seed {scorecard.seed}" in verdict
    )
    assert browser_page.inner_text(".note") == note
    browser_page.locator("#learning .chart").first.scroll_into_view_if_needed()
    browser_page.wait_for_selector("#learning .js-line", state="attached")
    assert browser_page.locator("img").count() == 0 and len(requests) == 1


def test_reward_charts_match_the_weighted_terms(get_trained_run):
    run = get_trained_run("anymal")
    episode = record_demo_episode(load_controller_under_test(run), run.config, 0)
    charts = {chart.title: chart.traces[0] for chart in plot_episode(episode, run.config)["Rewards"].charts}
    assert list(charts) == list(run.config.rewards)
    actual_reward = np.frombuffer(base64.b64decode(charts["torque"]["y"]["bdata"]), "<f4")
    np.testing.assert_allclose(
        actual_reward, -0.2 * np.mean((episode.trace.truth.joint_torque_nm[:-2] / 40) ** 2, axis=1), rtol=1e-4
    )


def test_an_episode_is_saved_as_gif_and_mp4(segway_lqr, tmp_path, monkeypatch):
    monkeypatch.setattr(episode_export, "_FRAME_SIDE_PX", 32)
    episode = record_demo_episode(load_controller_under_test(segway_lqr), segway_lqr.config, 0)
    for name in ("a.gif", "a.mp4"):
        episode_export.save_video(episode, tmp_path / name)
        with av.open(tmp_path / name) as video:
            frames = list(video.decode(video=0))
        assert frames[-1].time == pytest.approx(12, abs=0.2) and frames[100].to_ndarray(format="rgb24").std() > 5


def test_report_verdict_uses_config_requirements_and_ignores_overrides(segway_lqr, tmp_path, monkeypatch):
    monkeypatch.setattr(endurance, "ENDURANCE_DURATION_S", 6.0)
    config = shutil.copytree(segway_lqr.path, tmp_path / "run") / "config.toml"
    scorecard = surefoot.evaluate(config.parent, ["requirements.push_m_s=0.1"], baselines=False)
    config.write_text(config.read_text("utf-8") + "[requirements]\npush_m_s = 4.9\n", "utf-8")
    summary = summarise_evaluation(run := surefoot.Run(config.parent), load_controller_under_test(run))
    assert summary.figures["largest_push"].limit == scorecard.figures["largest_push"].limit
    assert any(">= 4.9" in reason for reason in summary.reasons)


@pytest.mark.long
def test_summary_tiles_show_conservative_limits_and_delay_margin(sk8o_lqr, browser_page, tmp_path):
    run = surefoot.Run(shutil.copytree(sk8o_lqr.path, tmp_path / "run", ignore=shutil.ignore_patterns("eval*")))
    open_offline(browser_page, surefoot.save_report(run))
    tiles = [tile.inner_text() for tile in browser_page.locator(".tiles > div").all()]
    row = browser_page.locator(".limits tr", has_text="Maximum latency (ms)").locator("td").all_inner_texts()
    estimate_ms, safe_ms = float(row[2]), row[3].split()[0]
    assert float(safe_ms) < estimate_ms
    assert tiles[3].startswith(f"{safe_ms} ms") and "Maximum latency" in tiles[3] and "60 episodes" in tiles[3]
    margin_ms = 1000 * compute_delay_margin_s(load_controller_under_test(run))
    assert "Delay margin" in tiles[4] and float(tiles[4].split()[0]) == pytest.approx(margin_ms, rel=0.01)


def test_contact_diagram_has_the_measured_duty_factor(tiny_anymal_run):
    episode = record_demo_episode(load_controller_under_test(tiny_anymal_run), tiny_anymal_run.config, 0)
    diagram = plot_episode(episode, tiny_anymal_run.config)["Footprints and contacts"].charts[1]
    for trace, contact in zip(diagram.traces, episode.trajectories.foot_contact[:, 0].T, strict=True):
        time_s = np.frombuffer(base64.b64decode(trace["x"]["bdata"]), "<f4")
        assert np.nansum(np.diff(time_s)) == pytest.approx(0.02 * contact.sum(), rel=1e-4) and contact.any()


def test_report_and_explain_read_a_log(get_trained_run, browser_page, tmp_path):
    path = record_log(get_trained_run("sk8o"), tmp_path / "<b>.mcap", 4, **CHANGED_PARAMETERS)
    explanation = surefoot.explain(get_trained_run("sk8o"), log=path, at_s=4, episodes=20)
    logged_motors = read_flight_log(path).motors
    np.testing.assert_allclose(
        explanation.local_explanation.action,
        (logged_motors["position_rad"] + logged_motors["torque_nm"])[200],
        atol=1e-5,
    )
    browser_page.goto(surefoot.save_report(get_trained_run("sk8o"), tmp_path / "report.html", log=path).as_uri())
    assert (
        "The log <b>.mcap" in (text := browser_page.inner_text("#log"))
        and "model's error in joint_position.hip_left" in text
    )

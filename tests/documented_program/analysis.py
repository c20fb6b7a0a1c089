"""Evaluation, reports, identification, explanations and driving in the browser."""

import csv
import json
import socket
import urllib.request
from pathlib import Path

import pytest
from PIL import Image

import surefoot

from documented_program.command_line import find_free_port, run_command, serve_until_done
from documented_program.configuration import read_toml
from documented_program.training import LOG_PATH

BALANCING_FIGURES = {
    *("falls", "success", "whole_episode_error"),
    *("settled_velocity_error", "settled_yaw_rate_error", "settled_height_error", "worst_band_error"),
}
LIMIT_FIGURES = {
    *("largest_push", "largest_latency", "largest_jitter", "most_dropped", "largest_payload", "largest_shift"),
    *("largest_tilt_bias", "largest_gyro_bias", "largest_slope", "largest_step", "hardest_turn", "least_friction"),
    *("least_strength", "rms_torque", "saturation", "torque_jitter", "self_collision", "upright_minutes"),
}
WALKING_FIGURES = {
    *("falls", "velocity_error", "yaw_rate_error", "slow_error", "still_speed", "still_lifts", "foot_lift"),
    *("phase_error", "diagonal_agreement", "least_duty_factor", "most_duty_factor"),
}


def evaluate_as_json(arguments):
    """So few episodes give no verdict, and so exit status 3."""
    return json.loads(run_command(f"surefoot eval {arguments} --json", status=3))


def read_image_format(path):
    with Image.open(path) as image:
        return image.format


def evaluate_limits():
    """The untrained controller falls at once, which ends each test early."""
    arguments = "runs/segway requirements.push_m_s=0.4 --robot sk8o --limits --episodes 2 --seed 1 --no-baselines"
    figures = evaluate_as_json(arguments)["figures"]
    assert set(figures) >= BALANCING_FIGURES | LIMIT_FIGURES
    assert figures["falls"]["value"] == 100
    assert "missing" in run_command("surefoot eval runs/missing --limits --all-baselines", status=1)


def evaluate_walking_robot():
    scorecard = surefoot.evaluate(surefoot.Run("runs/crouch"), episodes=2, seed=1, baselines=False)
    assert set(scorecard.figures) >= WALKING_FIGURES
    assert scorecard.figures["falls"].value in (0, 50, 100)
    assert (scorecard.verdict, scorecard.passed) == ("none", False)
    assert scorecard.reasons and isinstance(scorecard.gait_reasons, list)
    Path("crouch.png").touch()
    with pytest.raises(surefoot.SurefootError, match=r"crouch\.png"):
        surefoot.save_picture(scorecard, "crouch.png")
    surefoot.save_picture(scorecard, "crouch.png", force=True)
    assert read_image_format("crouch.png") == "PNG"


def evaluate_variants():
    options = "--episodes 1 --seed 1 --no-baselines"
    figures = evaluate_as_json(f"runs/sk8o --simulator bullet {options}")["figures"]
    assert figures["falls"]["value"] == figures["bullet_falls"]["value"] == 0
    assert list(Path("runs/sk8o/evaluations").iterdir())
    for variant in ("--on fitted.toml", "--hips-to-pd"):
        error = evaluate_as_json(f"runs/sk8o {variant} {options}")["figures"]["whole_episode_error"]["value"]
        assert 0 < error != figures["whole_episode_error"]["value"]

    output = run_command(f"surefoot eval runs/sk8o {options} --picture sk8o.png", status=3)
    assert "Falls" in output
    assert read_image_format("sk8o.png") == "PNG"


def write_reports():
    run_command('surefoot report runs/segway --note "First trial" --seed 1 --csv episode.csv')
    page = Path("runs/segway/report.html").read_text(encoding="utf-8")
    assert "First trial" in page and "LQR 50 Hz" in page
    with Path("episode.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert float(rows[1]["time"]) - float(rows[0]["time"]) == pytest.approx(0.02)
    assert {"command.forward_velocity", "action.wheel_right", "true.forward_velocity"} <= set(rows[0])

    # These options are accepted for one run only. A wrong option would give status 2.
    for option in ("--log episode.csv", "--video episode.gif", "--video episode.mp4"):
        error = run_command(f"surefoot report runs/sk8o runs/crouch --out both.html {option}", status=1)
        assert "one run" in error
    with pytest.raises(surefoot.SurefootError, match="missing"):
        surefoot.save_report("runs/missing")


def identify_robot():
    identification = surefoot.identify("runs/sk8o", [LOG_PATH], fit=["latency_s"])
    surefoot.save_identification(identification, "fitted.toml")
    assert 0 <= read_toml("fitted.toml")["fitted"]["latency_s"] < 0.05
    assert Path("fitted.html").is_file()

    command = "surefoot identify sk8o missing.csv --out other.toml --stand --json --fit mass_kg spring_nm_rad.knee_left"
    assert "missing.csv" in run_command(command, status=1)


def explain_controller():
    """The sweep's run balances, and the Segway model is the cheapest to explain."""
    explanation = surefoot.explain("sweeps/search/trials/0000/seed-0", at_s=4.2, episodes=20, seed=1)
    surefoot.save_explanation(explanation, "why.html")
    page = Path("why.html").read_text(encoding="utf-8")
    assert "wheel_left" in page and "4.2" in page

    options = "--at 4.2 --episodes 20 --seed 1 --json --out other.html"
    error = run_command(f"surefoot explain runs/sk8o gravity.x=0.2 no_such_signal.y=-1 {options}", status=1)
    assert "no_such_signal" in error
    assert "missing.mcap" in run_command("surefoot explain runs/segway --robot sk8o --log missing.mcap", status=1)


def read_play_page(arguments):
    port = find_free_port(socket.SOCK_STREAM)

    def read_page():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}", timeout=60) as response:
            return response.read().decode()

    return serve_until_done(f"surefoot play {arguments} --host 127.0.0.1 --port {port} --no-browser", port, read_page)


def play_in_browser():
    page = read_play_page("runs/crouch --terrain stairs")
    assert "crouch" in page and "stairs" in page
    assert "LQR 50 Hz" in read_play_page("--lqr --robot segway")

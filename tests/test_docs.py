"""The manual's examples run as they are written."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tomlkit
from playwright.sync_api import expect

import surefoot
from surefoot.runtime.calibration import find_built_in_calibration
from surefoot.sweeps.config import read_sweep_config
from surefoot.sweeps.validation import validate_sweep_values
from surefoot.viewer.server import serve_viewer

from c_controller import CompiledController
from helpers import TINY_OVERRIDES, run_command
from robot_fixtures import PUBLISHED_ROBOTS, find_package_file

DOCS = Path(__file__).parent.parent / "docs"


def read_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "result"),
    [("controller-file.md", "action"), pytest.param("usage.md", "scorecard", marks=pytest.mark.extended)],
)
def test_python_examples(page, result, tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run.path, "runs/first")
    namespace = {}
    for example in read_examples(page, "python"):
        exec(example, namespace)
    assert result in namespace


def test_config_example_loads(tmp_path):
    (tmp_path / "mine.toml").write_text(read_examples("config.md", "toml")[0])
    assert surefoot.load_config(tmp_path / "mine.toml").commands.forward_velocity == (-0.5, 1.2)


def test_sweep_examples_are_valid(tmp_path):
    for example, trials in zip(read_examples("sweeps.md", "toml"), (20, 2), strict=True):
        (tmp_path / "search.toml").write_text(example)
        sweep_config, configs = read_sweep_config(tmp_path / "search.toml")
        validate_sweep_values(sweep_config, configs)
        assert sweep_config.trial_count == trials


def test_requirements_example_loads(tmp_path):
    (tmp_path / "mine.toml").write_text(read_examples("limits.md", "toml")[0])
    assert surefoot.load_config(tmp_path / "mine.toml").requirements.push_m_s == 0.4


def test_own_robot_guide_imports_trains_and_evaluates(run_cli, tmp_path):
    shutil.copy(find_package_file(*PUBLISHED_ROBOTS["go1"]), "go1.urdf")
    import_arguments, train_arguments, eval_arguments = (
        line.split()[1:] for line in read_examples("own-robot.md", "sh")[0].splitlines()
    )
    assert run_cli(*import_arguments)[0] == 0
    config = tomlkit.parse(Path("robot.toml").read_text(encoding="utf-8"))
    for section, values in tomlkit.parse(read_examples("own-robot.md", "toml")[0]).items():
        config[section].update(values)
    Path("robot.toml").write_text(tomlkit.dumps(config), encoding="utf-8")
    assert run_cli(*train_arguments, *TINY_OVERRIDES)[0] == 0
    assert "go1: 4 episodes" in run_cli(*eval_arguments, "--episodes", 4)[1]
    assert surefoot.Run("runs/mine").load_controller().metadata["motors"][0]["kp"] == 35


@pytest.mark.extended
def test_own_task_guide_trains_evaluates_and_exports(run_cli, tmp_path):
    subprocess.run([sys.executable, "-c", read_examples("own-task.md", "python")[0]], check=True, timeout=600)
    # The example's reward and termination terms are not registered in this process.
    scorecard = surefoot.evaluate("runs/crouch", episodes=10, seed=0)
    assert scorecard.trajectories.qpos[-100:, :, 2].mean() == pytest.approx(0.42, abs=0.02)
    assert scorecard.figures["velocity_error"].passed
    assert surefoot.export_controller("runs/crouch") == Path("runs/crouch/controller.onnx").read_bytes()
    assert "must be registered" in run_cli("train", "--resume", "runs/crouch")[2]


@pytest.fixture(scope="module")
def pitch_run(tmp_path_factory):
    """The run of the example in terms.md. It is trained in a subprocess, so its terms are not registered here."""
    [example], directory = read_examples("terms.md", "python"), tmp_path_factory.mktemp("pitch")
    assert len(example.splitlines()) < 80
    subprocess.run([sys.executable, "-c", example], cwd=directory, check=True, timeout=900)
    return surefoot.Run(directory / "runs/pitch")


@pytest.mark.long
def test_terms_guide_robot_follows_the_pitch_command_in_eval_play_and_c(pitch_run, run_cli, browser_page):
    scorecard = surefoot.evaluate(pitch_run, episodes=20, seed=0)
    w, x, y, z = scorecard.trajectories.qpos[-100:, :, 3:7].T
    pitch_rad = np.arcsin(2 * (w * y - x * z)).mean(axis=1)
    commanded_rad = scorecard.trajectories.get_command("body_pitch")[-1]
    assert np.ptp(commanded_rad) > 0.3
    np.testing.assert_allclose(pitch_rad, commanded_rad, atol=0.04)
    expected_error_rad = np.abs(pitch_rad - commanded_rad).mean()
    assert scorecard.figures["body_pitch_error"].value == pytest.approx(expected_error_rad, abs=0.005)
    assert 0 < scorecard.figures["roll_magnitude"].value < 0.05

    with serve_viewer(pitch_run) as url:
        browser_page.goto(url)
        browser_page.get_by_label("body pitch").fill("0.2")
        expect(browser_page.locator(".gauge", has_text="body pitch")).to_contain_text(
            re.compile(r"0\.(1[6-9]|2\d) of 0.20 rad"), timeout=60_000
        )
        browser_page.goto("about:blank")

    assert run_cli("export", pitch_run.path, "--to", "c", "--out", "robot")[0] == 0
    compiled, file, rng = CompiledController(pitch_run), pitch_run.load_controller(), np.random.default_rng(0)
    assert file.inputs["command"][-1] == "body_pitch"
    for _ in range(50):
        inputs = {name: rng.uniform(-0.2, 0.2, len(elements)) for name, elements in file.inputs.items()}
        expected_action, _ = file({name: values[None] for name, values in inputs.items()}, compiled.memory)
        np.testing.assert_allclose(compiled.compute_action(inputs), expected_action[0], atol=1e-4)


def test_terms_guide_parameter_example(tmp_path):
    (tmp_path / "mine.toml").write_text('preset = "anymal"\n' + read_examples("terms.md", "toml")[0])
    config = surefoot.load_config(tmp_path / "mine.toml")
    assert config.get_term_parameters("rewards")["track_velocity"] == {"width": 0.3}
    assert config.get_term_parameters("endings") == {"fall_on_height": {"min_ratio": 0.8}}


def test_plugin_termination_term_ends_episodes(tmp_path):
    [(group, points)] = tomlkit.parse(read_examples("terms.md", "toml")[-1])["project"]["entry-points"].items()
    for name, text in {
        "mine-1.dist-info/METADATA": "Name: mine",
        "mine-1.dist-info/entry_points.txt": f"[{group}]\nmine = {points['mine']}",
        "my_package/tasks.py": "import surefoot\n@surefoot.ending\ndef always(step): return step.fell | True",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    result = run_command("train", "anymal", *TINY_OVERRIDES, 'episode.endings=["always"]', "--out", "run", cwd=tmp_path)
    assert result.returncode == 1 and "always" in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "run/controller.onnx").exists()


def test_runtime_example_runs(sk8o_lqr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("controller.onnx", "fallback.onnx"):
        shutil.copy(sk8o_lqr.controller_path, name)
    shutil.copy(find_built_in_calibration("sk8o"), "calibration.toml")
    sent_commands, motors = [], SimpleNamespace(positions=[5.8, 5.8, 0, 0], velocities=[0] * 4)
    imu = SimpleNamespace(stamp=1.0, down=[0, 0, -1], gyro=[0, 0, 0])
    namespace = {"imu": imu, "motors": motors}
    motors.send = lambda *arrays, watchdog_s: sent_commands.append(arrays)
    exec(read_examples("runtime.md", "python")[0].replace("60", "0.1"), namespace)
    assert namespace["runtime"].fault == "stale" and sent_commands and len(list(Path("flights").iterdir())) == 1


def test_reference_pages_match_the_code():
    """Run `make docs` to update them."""
    pages = runpy.run_path(DOCS / "generate_reference.py")["render_pages"]()
    assert pages == {path.name: path.read_text(encoding="utf-8") for path in DOCS.glob("reference/*.md")}


def list_heading_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve():
    links = [
        (page, target)
        for page in (*DOCS.parent.glob("*.md"), *DOCS.rglob("*.md"))
        for target in re.findall(r"\]\(([^):]+)\)", page.read_text(encoding="utf-8"))
    ]
    assert len(links) > 100
    for page, target in links:
        file_name, _, anchor = target.partition("#")
        path = page.parent / (file_name or page.name)
        assert path.exists() and (not anchor or anchor in list_heading_anchors(path)), f"{page.name}: {target}"

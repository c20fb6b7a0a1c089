"""No output overwrites an input or another output, and any other existing file needs `force`."""

import shutil
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

import surefoot
from surefoot.report import html_report
from surefoot.training.input_files import list_input_paths

USER_CONTENT = b"the user's file"


class ValidationPassed(Exception):
    """Raised by a mock to stop a command once its output paths have been validated."""


@pytest.fixture
def run(tiny_run, tmp_path, monkeypatch):
    """A copy of a run at `run/`, which names a height map, in a working directory with the log `flight.csv`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run.path, "run", ignore=shutil.ignore_patterns("*.html"))
    Image.new("L", (81, 81)).save("run/terrain.png")
    config = surefoot.load_config(tiny_run.config, {"terrain.file": "run/terrain.png"})
    Path("run/config.toml").write_text(surefoot.config_toml(config.as_stored()), encoding="utf-8")
    Path("flight.csv").write_bytes(USER_CONTENT)
    return surefoot.Run("run")


@pytest.fixture
def _stop_after_validation(monkeypatch):
    for module, name in ((html_report, "load_controller_under_test"), (surefoot, "evaluate"), (surefoot, "explain")):
        monkeypatch.setattr(module, name, mock.Mock(side_effect=ValidationPassed))


OUTPUT_OPTIONS = [
    ("report", "--out", "page.html"),
    ("report", "--csv", "episode.csv"),
    ("report", "--video", "episode.gif"),
    ("explain", "--out", "page.html"),
    ("eval", "--picture", "episode.png"),
]


@pytest.mark.usefixtures("run", "_stop_after_validation")
class TestOutputValidation:
    @pytest.mark.parametrize("output", ["flight.csv", "run/../flight.csv", "linked/flight.csv"])
    @pytest.mark.parametrize("options", [[], ["--force"]])
    def test_a_log_is_not_overwritten(self, run_cli, output, options):
        Path("linked").symlink_to(".")
        status, _, error = run_cli("report", "run", "--log", "flight.csv", "--csv", output, *options)
        assert status == 1 and "is the input" in error
        assert Path("flight.csv").read_bytes() == USER_CONTENT

    @pytest.mark.parametrize("command", ["report", "explain"])
    def test_a_log_that_links_to_the_default_page_is_not_overwritten(self, run_cli, command):
        page = Path("run", {"report": "report.html", "explain": "explanation.html"}[command])
        page.write_bytes(USER_CONTENT)
        Path("linked.csv").symlink_to(page)
        assert "is the input" in run_cli(command, "run", "--log", "linked.csv")[2]

    @pytest.mark.parametrize(("command", "option", "name"), OUTPUT_OPTIONS)
    @pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
    def test_run_directory_files_are_protected_as_inputs(self, run_cli, run, command, option, name, link):
        for target in ("run/config.toml", "run/controller.onnx", "run/terrain.png", run.list_checkpoints()[-1]):
            link(Path(name), target)
            status, _, error = run_cli(command, "run", option, name, "--force")
            assert status == 1 and "is the input" in error
            Path(name).unlink()

    def test_a_picture_does_not_overwrite_a_height_map(self, run_cli):
        assert "is the input" in run_cli("eval", "run", "--picture", "run/terrain.png", "--force")[2]
        shutil.copy("run/terrain.png", "yard.png")
        Path("fitted.toml").write_text('preset = "sk8o"\nterrain.file = "yard.png"')
        assert "is the input" in run_cli("eval", "run", "--on", "fitted.toml", "--picture", "yard.png", "--force")[2]

    @pytest.mark.parametrize(("command", "option", "name"), OUTPUT_OPTIONS)
    def test_an_existing_file_needs_force(self, run_cli, command, option, name):
        path = Path("run", name)
        path.write_bytes(USER_CONTENT)
        status, _, error = run_cli(command, "run", option, path)
        assert status == 1 and f"{path} exists" in error and "--force" in error
        assert path.read_bytes() == USER_CONTENT
        with pytest.raises(ValidationPassed):
            run_cli(command, "run", option, path, "--force")

    def test_a_dangling_symlink_needs_force(self, run_cli):
        Path("page.html").symlink_to("unmounted/page.html")
        assert "page.html exists" in run_cli("report", "run", "--out", "page.html")[2]

    def test_two_outputs_with_the_same_target_are_rejected(self, run_cli):
        Path("episode.csv").symlink_to("page.html")
        error = run_cli("report", "run", "--out", "page.html", "--csv", "episode.csv", "--force")[2]
        assert "are the same file" in error

    @pytest.mark.parametrize(("command", "name"), [("report", "report.html"), ("explain", "explanation.html")])
    def test_only_a_runs_default_page_needs_no_force(self, run_cli, command, name):
        for directory in (".", "run"):
            Path(directory, name).write_bytes(USER_CONTENT)
        assert "--force" in run_cli(command, "run", "--out", name)[2]
        for options in ([], ["--out", Path("run", name).absolute()]):
            with pytest.raises(ValidationPassed):
                run_cli(command, "run", *options)

    def test_a_comparison_does_not_overwrite_a_page_in_the_working_directory(self, run_cli, tiny_run):
        Path("report.html").write_bytes(USER_CONTENT)
        assert "report.html exists" in run_cli("report", "run", tiny_run.path)[2]


def test_save_picture_needs_force_and_never_overwrites_an_input(tiny_run, tmp_path):
    run = surefoot.Run(shutil.copytree(tiny_run.path, tmp_path / "run"))
    scorecard = surefoot.evaluate(run, episodes=2, baselines=False)
    (tmp_path / "link.png").symlink_to(run.controller_path)
    with pytest.raises(surefoot.SurefootError, match="is the input"):
        surefoot.save_picture(scorecard, tmp_path / "link.png", force=True)
    path = tmp_path / "episode.png"
    path.write_bytes(USER_CONTENT)
    with pytest.raises(surefoot.SurefootError, match="force=True"):
        surefoot.save_picture(scorecard, path)
    surefoot.save_picture(scorecard, path, force=True)
    assert path.read_bytes().startswith(b"\x89PNG")


def test_save_explanation_needs_force_and_never_overwrites_an_input(run):
    explanation = mock.Mock(input_paths=list_input_paths(run, log="flight.csv"))
    Path("link.html").symlink_to("flight.csv")
    with pytest.raises(surefoot.SurefootError, match="is the input"):
        surefoot.save_explanation(explanation, "link.html", force=True)
    Path("page.html").write_bytes(USER_CONTENT)
    with pytest.raises(surefoot.SurefootError, match="force=True"):
        surefoot.save_explanation(explanation, "page.html")

"""The installed package trains outside the checkout, with this environment's dependencies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import TINY_OVERRIDES

ROOT = Path(__file__).parent.parent


def run_process(*arguments, **options):
    return subprocess.run(
        list(map(str, arguments)), check=True, stdout=subprocess.PIPE, text=True, timeout=600, **options
    ).stdout


def build_wheel(directory):
    run_process(sys.executable, "-m", "build", "--outdir", directory / "dist", ROOT)
    return next((directory / "dist").glob("*.whl"))


def create_git_url(directory):
    repository = directory / "repository"
    shutil.copytree(ROOT / "src", repository / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = [
        "git",
        "-C",
        repository,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Test"]):
        run_process(*git, *arguments)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("create_source", [build_wheel, create_git_url])
def test_installed_package_trains(create_source, tmp_path):
    site = tmp_path / "site"
    run_process(
        sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, create_source(tmp_path)
    )
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    package_path = run_process(sys.executable, "-c", "import surefoot; print(surefoot.__file__)", **options)
    assert package_path.startswith(str(site))
    run_process(site / "bin/surefoot", "train", "sk8o", *TINY_OVERRIDES, "--out", "run", **options)
    assert (tmp_path / "run/controller.onnx").stat().st_size > 10_000

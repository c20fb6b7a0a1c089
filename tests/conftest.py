"""Fixtures that several test packages share."""

import functools
import shutil
import signal
import sys

import jax
import pytest
from filelock import FileLock
from playwright.sync_api import sync_playwright

import surefoot
from surefoot.cli import main
from surefoot.core.jax_config import configure_jax

from helpers import TINY_OVERRIDES

configure_jax()
jax.config.update("jax_numpy_rank_promotion", "raise")
# A shell starts background jobs with SIGINT ignored, which the tests' subprocesses would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        has_long_marker = item.get_closest_marker("realtime") or item.get_closest_marker("extended")
        if has_long_marker or "get_trained_run" in item.fixturenames:
            item.add_marker(pytest.mark.long)


@pytest.fixture(scope="session")
def get_trained_run(tmp_path_factory, worker_id):
    """Return a function from a preset to its run with the default config. Tests that use it are marked `long`.

    Each preset is trained once for all workers, and each worker gets its own copy.
    """
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory if worker_id == "master" else base_directory.parent

    @functools.cache
    def train_and_copy(preset):
        path = shared_directory / f"trained-{preset}"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                surefoot.train(preset, out=path)
        return surefoot.Run(shutil.copytree(path, tmp_path_factory.mktemp(preset), dirs_exist_ok=True))

    return train_and_copy


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """An SK8O run of a few steps."""
    return surefoot.train("sk8o", TINY_OVERRIDES, out=tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_anymal_run(tmp_path_factory):
    """An ANYmal run of a few steps."""
    return surefoot.train("anymal", TINY_OVERRIDES, out=tmp_path_factory.mktemp("anymal"))


@pytest.fixture
def run_cli(monkeypatch, capfd, tmp_path):
    """Return a function from arguments to (exit status, stdout, stderr).

    It runs `surefoot` in this process, so an unhandled exception fails the test.
    """
    monkeypatch.chdir(tmp_path)

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["surefoot", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, *capfd.readouterr()

    return run_main


@pytest.fixture(scope="session")
def segway_lqr(tmp_path_factory):
    """The recommended LQR on the Segway model, as a run. Its gains and poles are known."""
    overrides = {"training.learner": "lqr", "training.steps": 1, "training.worlds": 32}
    return surefoot.train("segway", overrides, out=tmp_path_factory.mktemp("lqr"))


@pytest.fixture(scope="session")
def sk8o_lqr(tmp_path_factory):
    return surefoot.train("sk8o-lqr", {"training.steps": 1}, out=tmp_path_factory.mktemp("lqr"))


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.fail("Install Chromium.")
        yield playwright.chromium.launch(executable_path=path, args=["--enable-unsafe-swiftshader"])


@pytest.fixture
def browser_page(browser):
    """A page whose console errors and exceptions fail the test."""
    page, errors = browser.new_page(viewport={"width": 900, "height": 600}), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []

"""A sweep that is killed while its directory is being created can be resumed."""

import contextlib
import os
import shutil
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import surefoot
from surefoot.errors import RunDirectoryError
from surefoot.sweeps import runner

SWEEP_FILE = """
config = "sk8o-lqr"
maximise = "file"
set.terrain.file = "yard.npy"
vary.terrain.file = ["hill.npy"]
"""


@pytest.fixture(autouse=True)
def _create_sweep_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("search.toml").write_text(SWEEP_FILE)
    for name, height_m in (("yard.npy", 0.002), ("hill.npy", 0.001)):
        np.save(name, np.random.default_rng(0).uniform(0, height_m, (80, 80)))
    monkeypatch.setattr(runner, "validate_metric_names", mock.Mock())
    monkeypatch.setattr(runner, "LocalWorkerPool", mock.Mock(side_effect=InterruptedError))


def run_until_first_trial(source, **options):
    with pytest.raises(InterruptedError):
        surefoot.sweep(source, **options)


def record_directory_snapshots(parent):
    """Create `parent/sweep`, and return copies of `parent` from before and after each change to its tree."""
    snapshots = []

    def record_snapshot():
        if not is_recording.locked():
            with is_recording:
                snapshots.append(shutil.copytree(parent, Path(f"snapshot-{len(snapshots)}")))

    def record_around(function):
        def call(*args, **kwargs):
            record_snapshot()
            result = function(*args, **kwargs)
            record_snapshot()
            return result

        return call

    is_recording = threading.Lock()  # copytree calls mkdir too
    with contextlib.ExitStack() as stack:
        for name in ("mkdir", "rename", "replace"):
            stack.enter_context(mock.patch.object(os, name, record_around(getattr(os, name))))
        run_until_first_trial("search.toml", out=parent / "sweep")
    return snapshots


def read_files(directory):
    """Return the content of each file by relative path, except the lock file and the manifest."""
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name not in (".lock", "sweep.json")]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


@pytest.mark.parametrize("directory_exists", [False, True])
def test_sweep_killed_at_any_step_of_creation_can_be_resumed(directory_exists):
    parent = Path("sweeps")
    (parent / "sweep" if directory_exists else parent).mkdir(parents=True)
    snapshots = record_directory_snapshots(parent)
    expected_files = read_files(parent)
    assert len(expected_files) == 2

    distinct_snapshots = {
        frozenset(path.relative_to(snapshot) for path in snapshot.rglob("*")): snapshot for snapshot in snapshots
    }
    assert len(distinct_snapshots) > 6
    for snapshot in distinct_snapshots.values():
        directory = snapshot / "sweep"
        if (directory / "sweep.json").exists():
            run_until_first_trial(directory)
        else:  # no manifest exists yet, so the sweep restarts from search.toml
            assert not list(directory.glob("files/*")) and directory.exists() == directory_exists
            run_until_first_trial("search.toml", out=directory)
        assert read_files(snapshot) == expected_files


def test_a_missing_copy_is_not_replaced_by_a_changed_source():
    run_until_first_trial("search.toml", out="sweep")
    shutil.rmtree("sweep/files")
    np.save("hill.npy", np.zeros((80, 80)))
    with pytest.raises(RunDirectoryError, match=r"hill\.npy has changed or is missing"):
        surefoot.sweep("sweep")


def test_a_sweep_does_not_overwrite_its_own_sweep_file():
    run_until_first_trial("search.toml", out="sweep")
    Path("sweep/best.toml").hardlink_to("search.toml")
    with pytest.raises(surefoot.SurefootError, match="is the input search"):
        surefoot.sweep("search.toml", out="sweep")

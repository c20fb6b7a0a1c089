"""Kills, a full disk, read-only directories and concurrent writers lose no data, and untrusted files run no code."""

import io
import json
import os
import pickle
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import surefoot
from surefoot.core.file_io import write_atomically
from surefoot.errors import RunDirectoryError
from surefoot.training.checkpoints import load_checkpoint, save_checkpoint

from helpers import COMMAND, TINY_OVERRIDES, TINY_SWEEP, wait_until


def read_files(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def run_with_wrapper(wrapper, *arguments):
    return subprocess.run([*wrapper, *COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300)


def kill_after(arguments, has_started, delay_s):
    """Run the command, and kill it `delay_s` after `has_started(process)` becomes true."""
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            wait_until(lambda: has_started(process) or process.poll() is not None, poll_interval_s=0.0005)
            time.sleep(delay_s)
        finally:
            process.kill()
        assert b"Traceback" not in process.stdout.read()


def read_output_line(process):
    return process.stdout.readline()


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    return surefoot.Run(shutil.copytree(tiny_run.path, tmp_path / "copy"))


@pytest.mark.extended
def test_training_result_is_unchanged_by_20_kills(tmp_path):
    # A checkpoint after every update, so that many kills interrupt a write.
    overrides, rng = [*TINY_OVERRIDES, "training.steps=400000", "training.checkpoint_steps=1"], np.random.default_rng(0)
    uninterrupted_run = surefoot.train("sk8o", overrides, out=tmp_path / "uninterrupted")
    run, checkpoint_steps = tmp_path / "run", []
    kill_after(["train", "sk8o", *overrides, "--out", run], read_output_line, 0)
    for delay_s in rng.uniform(0, 2, 19):
        kill_after(["train", "--resume", run], read_output_line, delay_s)
        checkpoint_steps += [int(path.stem) for path in surefoot.Run(run).list_checkpoints()[-1:]]
    assert checkpoint_steps == sorted(checkpoint_steps) and len(set(checkpoint_steps)) > 5
    assert surefoot.resume(run).controller_path.read_bytes() == uninterrupted_run.controller_path.read_bytes()
    assert not list(run.rglob("*.partial"))


@pytest.mark.extended
def test_sweep_keeps_finished_runs_through_15_kills(tmp_path):
    sweep_path, sweep_directory, previous_hashes = tmp_path / "search.toml", tmp_path / "sweep", {}
    sweep_path.write_text(TINY_SWEEP + "trials = 30\n[vary]\nsac.discount = { low = 0.5, high = 0.9 }")
    for delay_s in np.random.default_rng(0).exponential(0.03, 15):
        before = set(sweep_directory.glob("trials/*/seed-*"))
        kill_after(
            ["sweep", sweep_path, "--out", sweep_directory],
            lambda _, old=before: set(sweep_directory.glob("trials/*/seed-*")) - old,
            delay_s,
        )
        sweep = surefoot.Sweep(sweep_directory)
        hashes = {run.path: run.load_controller().sha256 for trial in sweep.trials for run in sweep.runs(trial)}
        assert previous_hashes.items() <= hashes.items()
        previous_hashes = hashes
    assert len(previous_hashes) > 3 and len(surefoot.sweep(sweep_directory).ranking) == 30
    assert not list(sweep_directory.rglob("*.partial"))


@pytest.mark.extended
def test_export_is_complete_or_absent_after_15_kills(tiny_run, tmp_path):
    surefoot.export_to(tiny_run, tmp_path / "complete", "python", force=True)
    for number, delay_s in enumerate(np.random.default_rng(0).exponential(0.01, 15)):
        output_path = tmp_path / f"killed-{number:02}"
        arguments = ["export", tiny_run.path, "--to", "python", "--out", output_path, "--force"]
        kill_after(arguments, lambda _, path=output_path: list(tmp_path.glob(f"{path.name}*")), delay_s)
        assert not output_path.exists() or read_files(output_path) == read_files(tmp_path / "complete")
    surefoot.export_to(tiny_run, tmp_path / "last")
    assert not list(tmp_path.rglob("*.partial"))


def test_interrupted_export_into_existing_directory_can_be_completed(tiny_run, tmp_path):
    *_, last_path = surefoot.export_to(tiny_run, tmp_path, "python", force=True)
    original = read_files(tmp_path)
    last_path.unlink()
    surefoot.export_to(tiny_run, tmp_path, "python", force=True)
    assert read_files(tmp_path) == original


def test_full_disk_gives_error_message_and_keeps_last_checkpoint(tiny_run, run_copy):
    run_copy.list_checkpoints()[-1].unlink()
    before = read_files(run_copy.path / "checkpoints")
    result = run_with_wrapper(["sh", "-c", 'ulimit -f 100 && exec "$@"', "sh"], "train", "--resume", run_copy.path)
    assert result.returncode == 1 and "File too large" in result.stderr and "Traceback" not in result.stderr
    assert read_files(run_copy.path / "checkpoints") == before
    assert surefoot.resume(run_copy.path).controller_path.read_bytes() == tiny_run.controller_path.read_bytes()


def test_read_only_run_can_be_evaluated_but_not_resumed(run_copy):
    before = read_files(run_copy.path)
    subprocess.run(["chmod", "-R", "a-w", run_copy.path], check=True)
    # Root ignores file permissions unless it drops this capability.
    unprivileged_wrapper = ["setpriv", "--bounding-set", "-dac_override"] if os.getuid() == 0 else []
    evaluation = run_with_wrapper(unprivileged_wrapper, "eval", run_copy.path, "--episodes", 2, "--no-baselines")
    assert evaluation.returncode == 3 and "Falls" in evaluation.stdout and "not stored" in evaluation.stderr
    training = run_with_wrapper(unprivileged_wrapper, "train", "--resume", run_copy.path)
    assert training.returncode == 1 and "Permission denied" in training.stderr and training.stderr.count("\n") == 1
    subprocess.run(["chmod", "-R", "u+w", run_copy.path], check=True)
    assert read_files(run_copy.path) == before


def test_concurrent_writes_to_one_file_are_atomic(tmp_path):
    def write_repeatedly(content):
        for _ in range(30):
            write_atomically(tmp_path / "report.html", content)
            assert (tmp_path / "report.html").read_bytes() in versions

    versions = [b"a" * 200_000, b"b" * 100_000]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_repeatedly, versions))
    assert list(read_files(tmp_path)) == ["report.html"]


def test_pickle_in_run_directory_is_never_loaded(run_copy, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    archive = io.BytesIO()
    np.savez(archive, config=np.array([Marker()], object))
    for path, content in zip(run_copy.list_checkpoints(), (archive.getvalue(), pickle.dumps(Marker())), strict=True):
        path.write_bytes(content)
    run_copy.controller_path.write_bytes(pickle.dumps(Marker()))
    for command in (surefoot.resume, surefoot.export_controller, surefoot.evaluate):
        with pytest.raises(RunDirectoryError, match="corrupt"):
            command(run_copy.path)
    assert not (tmp_path / "ran").exists()


def test_config_cannot_name_a_module(run_copy, tmp_path, monkeypatch):
    (tmp_path / "untrusted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("untrusted", "untrusted:term"):
        with pytest.raises(surefoot.SurefootError, match="must be registered"):
            surefoot.load_config(run_copy.path / "config.toml", {f"rewards.{name}": 1})


def test_controller_metadata_cannot_inject_code_into_export(run_copy, tmp_path):
    model = onnx.load(run_copy.controller_path)
    [entry] = (entry for entry in model.metadata_props if entry.key == "surefoot")
    metadata = json.loads(entry.value)
    metadata["inputs"]["x\nprint('untrusted')"] = ["x"]
    entry.value = json.dumps(metadata)
    onnx.save(model, run_copy.controller_path)
    with pytest.raises(RunDirectoryError, match="metadata is missing or invalid"):
        surefoot.export_to(run_copy, tmp_path / "robot", "python")
    assert not (tmp_path / "robot").exists()


def test_checkpoint_with_corrupt_index_is_read_correctly_or_rejected(tmp_path):
    path, config, tree = tmp_path / "a.npz", surefoot.load_config("segway"), {"a": np.arange(3.0)}
    save_checkpoint(path, config, tree)
    original, rejected_count = path.read_bytes(), 0
    for index in range(len(original) - 140, len(original)):
        for bit in (1, 128):
            path.write_bytes(original[:index] + bytes([original[index] ^ bit]) + original[index + 1 :])
            try:
                np.testing.assert_array_equal(load_checkpoint(path, config, tree)["a"], tree["a"])
            except RunDirectoryError:
                rejected_count += 1
    assert rejected_count > 100

"""Training, interruption and resumption."""

import shutil
import signal
import subprocess
import time
from functools import partial

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import surefoot
from surefoot.errors import ConfigError, LogError, RunDirectoryError
from surefoot.training.builders import load_rigid_body_config
from surefoot.training.metrics_reader import list_incomplete_training_warnings
from surefoot.training.run_directory import lock_directory
from surefoot.training.trainer import Trainer
from surefoot.training.training_loop import run_training_loop

from helpers import COMMAND, TINY_OVERRIDES

LONG_RUN_OVERRIDES = [*TINY_OVERRIDES, "training.steps=76800"]


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return surefoot.train("sk8o", LONG_RUN_OVERRIDES, out=tmp_path_factory.mktemp("uninterrupted"))


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    return surefoot.Run(shutil.copytree(tiny_run.path, tmp_path / "copy"))


def assert_same_result(run, other):
    assert run.controller_path.read_bytes() == other.controller_path.read_bytes()
    rows = [[row | {"unix_time_s": 0} for row in surefoot.read_metrics(compared)] for compared in (run, other)]
    assert rows[0] == rows[1]


def interrupt_training(arguments, condition, signal_number):
    """Start the command, and send it the signal as soon as `condition()` is true."""
    with subprocess.Popen(
        [*COMMAND, "train", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        deadline_s = time.monotonic() + 120
        while not condition():
            assert process.poll() is None and time.monotonic() < deadline_s
            time.sleep(0.002)
        process.send_signal(signal_number)
        return process.communicate(timeout=120)[0], process.returncode


def has_logged_updates(run_path, update_count):
    path = run_path / "metrics.jsonl"
    return path.exists() and path.read_bytes().count(b"\n") >= update_count


def test_seed_determines_the_controller(tiny_run, tmp_path):
    assert_same_result(tiny_run, surefoot.train("sk8o", TINY_OVERRIDES, seed=0, out=tmp_path / "same"))
    other = surefoot.train("sk8o", TINY_OVERRIDES, seed=1, out=tmp_path / "other")
    assert other.controller_path.read_bytes() != tiny_run.controller_path.read_bytes()


@pytest.mark.extended
def test_repeatedly_killed_run_equals_uninterrupted_run(uninterrupted_run, tmp_path):
    interrupt_training(
        ["sk8o", *LONG_RUN_OVERRIDES, "--out", tmp_path], (tmp_path / "config.toml").exists, signal.SIGKILL
    )
    for update_count in (7, 130):
        interrupt_training(["--resume", tmp_path], partial(has_logged_updates, tmp_path, update_count), signal.SIGKILL)
    assert not (tmp_path / "controller.onnx").exists()
    assert_same_result(surefoot.resume(tmp_path), uninterrupted_run)


@pytest.mark.long
def test_sigint_leaves_usable_controller_and_resumable_run(uninterrupted_run, tmp_path):
    output, status = interrupt_training(
        ["sk8o", *LONG_RUN_OVERRIDES, "--out", tmp_path], partial(has_logged_updates, tmp_path, 9), signal.SIGINT
    )
    assert status == 130
    assert "--resume" in output and "Traceback" not in output
    assert surefoot.evaluate(tmp_path, episodes=2, baselines=False).figures["falls"].value is not None
    assert_same_result(surefoot.resume(tmp_path), uninterrupted_run)


def test_resume_falls_back_from_corrupt_checkpoint(tiny_run, run_copy, caplog):
    latest_path = run_copy.list_checkpoints()[-1]
    content = bytearray(latest_path.read_bytes())
    content[content.index(b"actor/1/weight") + 1000] ^= 1
    latest_path.write_bytes(content)
    run_copy.controller_path.unlink()
    with run_copy.metrics_path.open("a") as metrics:
        metrics.write('{"steps": 99')
    assert_same_result(surefoot.resume(run_copy.path), tiny_run)
    assert f"{latest_path} is corrupt" in caplog.text


def test_run_with_only_corrupt_checkpoints_is_not_modified(run_copy):
    for path in run_copy.list_checkpoints():
        path.write_bytes(path.read_bytes()[:100])
    before = run_copy.controller_path.read_bytes(), run_copy.metrics_path.read_bytes()
    with pytest.raises(RunDirectoryError, match="corrupt"):
        surefoot.resume(run_copy.path)
    assert (run_copy.controller_path.read_bytes(), run_copy.metrics_path.read_bytes()) == before


def test_resume_rejects_edited_config(run_copy):
    (run_copy.path / "config.toml").write_text(
        surefoot.config_toml(surefoot.load_config(run_copy.config, {"ppo.clip": 0.3})), "utf-8"
    )
    with pytest.raises(ConfigError, match=r"changed.*\[ppo\]"):
        surefoot.resume(run_copy.path)


def test_train_never_overwrites_existing_files(run_copy):
    before = {path: path.read_bytes() for path in run_copy.path.rglob("*") if path.is_file()}
    for output_path, message in [
        (run_copy.path, "already holds a run"),
        (run_copy.path.parent, "not empty"),
        (run_copy.metrics_path, "is a file"),
    ]:
        with pytest.raises(RunDirectoryError, match=message):
            surefoot.train("anymal", TINY_OVERRIDES, out=output_path)
    assert {path: path.read_bytes() for path in run_copy.path.rglob("*") if path.is_file()} == before


def test_resume_rejects_locked_directory(run_copy):
    with lock_directory(run_copy.path), pytest.raises(RunDirectoryError, match="Another process"):
        surefoot.resume(run_copy.path)


def test_tensorboard_reads_each_reward_term(tiny_run):
    events = EventAccumulator(str(tiny_run.tensorboard_path)).Reload()
    rows = surefoot.read_metrics(tiny_run)
    assert rows[-1]["steps"] == 2560
    for term in tiny_run.config.rewards:
        scalars = events.Scalars(f"reward/{term}")
        assert [scalar.step for scalar in scalars] == [row["steps"] for row in rows]
        np.testing.assert_allclose(
            [scalar.value for scalar in scalars], [row[f"reward/{term}"] for row in rows], rtol=1e-6
        )


def test_off_policy_run_resumes_with_its_replay_buffer(tmp_path):
    overrides = [*TINY_OVERRIDES, "sac.warmup_steps=200", "sac.buffer_steps=1000", "teacher.prefill_steps=100"]
    complete_run = surefoot.train("segway", overrides, out=tmp_path / "complete")
    resumed_run = surefoot.Run(shutil.copytree(complete_run.path, tmp_path / "resumed"))
    resumed_run.list_checkpoints()[-1].unlink()
    assert_same_result(surefoot.resume(resumed_run.path), complete_run)


def test_resume_rejects_finished_run_without_checkpoints(run_copy):
    shutil.rmtree(run_copy.path / "checkpoints")
    before = run_copy.controller_path.read_bytes(), run_copy.metrics_path.read_bytes()
    with pytest.raises(RunDirectoryError, match="no checkpoint"):
        surefoot.resume(run_copy.path)
    assert (run_copy.controller_path.read_bytes(), run_copy.metrics_path.read_bytes()) == before


def test_export_does_not_fall_back_to_older_checkpoint(run_copy):
    run_copy.list_checkpoints()[-1].write_bytes(b"")
    with pytest.raises(RunDirectoryError, match=r"corrupt.*--resume"):
        surefoot.export_controller(run_copy)


def test_stale_controller_file_is_reported_as_unfinished(tmp_path, monkeypatch, caplog):
    config = surefoot.load_config("sk8o", TINY_OVERRIDES)
    run = run_training_loop(surefoot.Run.create(tmp_path / "run", config), Trainer(config), max_update_count=1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "export_onnx", lambda self: 1 / 0)
        surefoot.resume(run.path)
    assert surefoot.read_metrics(run)[-1]["steps"] == 2560
    surefoot.export_to(run, tmp_path / "robot", "python", force=True)
    assert "stopped after 256 of 2,560" in caplog.text
    surefoot.resume(run.path)
    assert list_incomplete_training_warnings(run) == []


@pytest.mark.parametrize(
    ("change", "parent_setting"),
    [("controller.history=2", "controller.history=3"), ("ppo.privileged_critic=false", "ppo.privileged_critic=true")],
)
def test_network_shape_mismatch_names_only_shape_settings(tiny_run, tmp_path, change, parent_setting):
    with pytest.raises(ConfigError) as error:
        surefoot.train(overrides=[change, "ppo.learning_rate=1e-5"], start_from=tiny_run, out=tmp_path / "new")
    assert str(error.value).endswith(f"It had {parent_setting}.") and not (tmp_path / "new").exists()


def test_run_can_be_string_path_or_run_object(run_copy):
    for run in str(run_copy.path), run_copy.path, run_copy:
        assert surefoot.read_metrics(run)[-1]["steps"] == 2560
        assert load_rigid_body_config(run) == run_copy.config
    assert surefoot.resume(run_copy).path == run_copy.path


def test_single_log_can_be_a_string(tmp_path):
    with pytest.raises(LogError, match=r"Cannot read .*absent\.mcap"):
        surefoot.train("segway", logs=str(tmp_path / "absent.mcap"), out=tmp_path / "run")


def test_run_metadata_records_the_engine(tiny_run):
    assert tiny_run.metadata["engine"] == "mujoco"


def test_exported_checkpoint_equals_controller_file_without_building_an_environment(tiny_run, monkeypatch):
    monkeypatch.delattr("surefoot.training.builders.build_simulation")
    assert surefoot.export_controller(tiny_run) == tiny_run.controller_path.read_bytes()


def test_run_repr_shows_progress_and_escapes_html(tiny_run, tmp_path):
    assert "<td>2,560 of 2,560</td>" in tiny_run._repr_html_()
    new_run = surefoot.Run.create(tmp_path / "<b>", tiny_run.config)
    assert repr(new_run) == f"Run('{tmp_path}/<b>')"
    assert "&lt;b&gt;" in new_run._repr_html_() and "<td>0 of 2,560</td>" in new_run._repr_html_()

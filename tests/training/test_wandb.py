"""Weights & Biases in its offline mode, read back from its log files."""

import json
import socket
import subprocess
from pathlib import Path

import pytest

import surefoot
from surefoot.training.wandb_logger import check_wandb_project

from helpers import TINY_OVERRIDES, TINY_SWEEP, run_command

HEADER_SIZE = 7
BLOCK_SIZE = 32768
FINAL_FRAGMENT_TYPES = (1, 4)  # FULL and LAST


@pytest.fixture(autouse=True)
def offline_wandb(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.delenv("WANDB_ERROR_REPORTING", raising=False)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))


def read_wandb_file(run):
    """Return the W&B run record, the history, the summary and the raw bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    [path] = run.path.glob("wandb/offline-run-*/*.wandb")
    # The file has LevelDB's log format, after a W&B header of the same size as a fragment's.
    content, offset, fragments, records = path.read_bytes(), HEADER_SIZE, b"", []
    while offset + HEADER_SIZE <= len(content):
        size, fragment_type = int.from_bytes(content[offset + 4 : offset + 6], "little"), content[offset + 6]
        offset += HEADER_SIZE
        fragments += content[offset : offset + size]
        offset += size
        remaining_block_size = -offset % BLOCK_SIZE
        if remaining_block_size < HEADER_SIZE:  # padding
            offset += remaining_block_size
        if fragment_type in FINAL_FRAGMENT_TYPES:
            records.append(Record.FromString(fragments))
            fragments = b""

    def parse_items(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    history = [parse_items(record.history.item) for record in records if record.HasField("history")]
    summary = parse_items(item for record in records for item in record.summary.update)
    return next(record.run for record in records if record.HasField("run")), history, summary, content


def test_training_logs_every_metric_and_no_host_information(tmp_path):
    result = run_command("train", "sk8o", *TINY_OVERRIDES, "--out", "run", "--wandb", "robots")
    assert result.returncode == 0, result.stderr
    run = surefoot.Run("run")
    record, history, _, content = read_wandb_file(run)
    assert (record.project, record.display_name) == ("robots", "run")
    rows = surefoot.read_metrics(run)
    assert [(row["_step"], row["reward"]) for row in history] == [(row["steps"], row["reward"]) for row in rows]
    assert b"falls/min" not in content and record.host != socket.gethostname()


@pytest.mark.extended
def test_sweep_logs_each_run_with_its_evaluation_metrics():
    Path("search.toml").write_text(TINY_SWEEP + "[vary]\nsac.discount = [0.9]")
    result = run_command("sweep", "search.toml", "--wandb", "robots")
    assert result.returncode == 0, result.stderr
    sweep = surefoot.Sweep("sweeps/search")
    record, history, summary, _ = read_wandb_file(sweep.runs(sweep.best)[0])
    assert record.run_group == "search" and history[-1]["_step"] == 1280
    assert [summary["evaluation/whole_episode_error"]] == sweep.best.get_metric_values("whole_episode_error")


@pytest.mark.parametrize(("user_setting", "expected_enabled"), [(None, False), ("true", True)])
def test_error_telemetry_is_off_unless_user_enables_it(monkeypatch, user_setting, expected_enabled):
    import wandb
    from wandb.sdk.lib.service import service_process

    def block_launch(arguments, **_):
        raise InterruptedError(arguments)

    if user_setting:
        monkeypatch.setenv("WANDB_ERROR_REPORTING", user_setting)
    # The SDK's first step is replaced by the launch of its service, which is blocked: nothing starts.
    monkeypatch.setattr(wandb, "setup", lambda: service_process.start(wandb.Settings()))
    monkeypatch.setattr(subprocess, "Popen", block_launch)
    with pytest.raises(InterruptedError) as blocked:
        check_wandb_project("robots")
    assert wandb.env.error_reporting_enabled() == expected_enabled
    assert ("--no-observability" not in blocked.value.args[0]) == expected_enabled


def test_invalid_project_name_creates_no_run(run_cli):
    status, _, error = run_cli("train", "sk8o", "--wandb", "a/b", "--out", "run")
    assert status == 1 and "Weights & Biases" in error and not Path("run").exists()

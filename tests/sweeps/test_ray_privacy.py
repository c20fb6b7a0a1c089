"""The documented Ray commands contact no other host and terminate no other process. No test here starts Ray."""

import asyncio
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import psutil
import pytest

import surefoot
from surefoot.sweeps import runner

from helpers import TINY_SWEEP

SHELL_EXAMPLES = re.findall(r"```sh\n(.*?)```", (Path(__file__).parents[2] / "docs/sweeps.md").read_text(), re.DOTALL)
MANUAL_COMMANDS, SLURM_SCRIPT = (example for example in SHELL_EXAMPLES if "ray start" in example)

# A stub for ray, srun and surefoot. It records its call, and with --block runs until it is terminated.
STUB_PROGRAM = """
import json, os, pathlib, signal, sys, time
name, calls = os.path.basename(sys.argv[0]), pathlib.Path(os.environ["CALLS"])
environment = {key: value for key, value in os.environ.items() if key == "HOME" or key.startswith("RAY_")}
with calls.open("a") as file:
    print(json.dumps({"command": [name, *sys.argv[1:]], "environment": environment, "pid": os.getpid()}), file=file)
if "--block" in sys.argv:
    signal.alarm(120)
    signal.pause()
while name == "surefoot" and calls.read_text().count('"start"') < 2:
    time.sleep(0.01)
sys.exit(int(os.environ["SWEEP_STATUS"]) if name == "surefoot" else 0)
"""


def run_with_stubs(script, directory, sweep_status=0):
    """Return the script's exit status and its calls of the stubs."""
    for name in ("ray", "srun", "surefoot"):
        (directory / name).write_text(f"#!{sys.executable} -S\n{STUB_PROGRAM}")
        (directory / name).chmod(0o755)
    environment = {
        "PATH": f"{directory}:{os.defpath}",
        "HOME": str(directory),
        "CALLS": str(directory / "calls.jsonl"),
        "SWEEP_STATUS": str(sweep_status),
        "SLURM_JOB_ID": "123456",
        "SLURM_JOB_NUM_NODES": "4",
        "SLURM_CPUS_PER_TASK": "32",
        "SLURMD_NODENAME": "first",
    }
    status = subprocess.run(["bash", "-c", script], env=environment, cwd=directory, timeout=100).returncode
    return status, [json.loads(line) for line in (directory / "calls.jsonl").read_text().splitlines()]


def record_head_node_requests(environment):
    """Run the usage module of Ray's head node in this process. Return the URLs that it requests; none is sent."""
    import requests
    from ray._common.usage import usage_lib
    from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead

    with (
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.object(requests.Session, "send", side_effect=requests.ConnectionError) as send,
        mock.patch.object(usage_lib, "is_ray_init_cluster", return_value=False),
        mock.patch.object(UsageStatsHead, "gcs_client"),
    ):
        module = UsageStatsHead(mock.Mock(http_host="127.0.0.1", http_port=1))
        assert not module.usage_stats_enabled
        with ThreadPoolExecutor(1) as executor:  # Playwright's fixture leaves an event loop running in this thread
            executor.submit(asyncio.run, module.run()).result()
    return [call.args[0].url for call in send.call_args_list]


@pytest.mark.parametrize("script", [MANUAL_COMMANDS, SLURM_SCRIPT], ids=["manual", "slurm"])
def test_the_documented_head_node_sends_no_request(script, tmp_path):
    status, calls = run_with_stubs(script, tmp_path)
    [head_environment] = (call["environment"] for call in calls if "--head" in call["command"])
    assert status == 0 and record_head_node_requests(head_environment) == []


def test_the_mock_records_the_requests_that_the_documented_settings_prevent(tmp_path):
    urls = record_head_node_requests({"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0"})
    assert sum("meta" in url for url in urls) == 3 and sum("usage-stats" in url for url in urls) == 1


@pytest.mark.parametrize("sweep_status", [0, 1])
def test_the_slurm_script_terminates_only_its_own_processes(tmp_path, sweep_status):
    status, calls = run_with_stubs(SLURM_SCRIPT, tmp_path, sweep_status)
    node_pids = [call["pid"] for call in calls if "--block" in call["command"]]
    assert status == sweep_status
    assert len(node_pids) == 2 and not any(map(psutil.pid_exists, node_pids))
    assert {call["command"][1] for call in calls if call["command"][0] == "ray"} == {"start", "status"}


@pytest.mark.parametrize(("address", "ray_address"), [("local", ""), ("auto", "local")])
def test_a_local_address_uses_local_workers(address, ray_address, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", ray_address)
    monkeypatch.setattr("ray.init", mock.Mock(side_effect=AssertionError("Ray was started")))
    monkeypatch.setattr(runner, "validate_metric_names", mock.Mock())
    monkeypatch.setattr(runner, "LocalWorkerPool", mock.Mock(side_effect=InterruptedError))
    (tmp_path / "search.toml").write_text(TINY_SWEEP + "[vary]\nsac.discount = [0.9]")
    with pytest.raises(InterruptedError):
        surefoot.sweep(tmp_path / "search.toml", out=tmp_path / "sweep", ray=address)

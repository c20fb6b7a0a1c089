"""A sweep on a Ray cluster of two nodes, all on loopback."""

import contextlib
import socket
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest

import surefoot

from helpers import COMMAND, TINY_SWEEP, wait_until


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # Ray's socket paths must be short
        # This file and the two usage settings are those of docs/sweeps.md, without which Ray contacts other hosts.
        Path(home, "ray_bootstrap_config.yaml").touch()
        for name, value in {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_worker_niceness": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "JAX_COMPILATION_CACHE_DIR": jax.config.values["jax_compilation_cache_dir"],
        }.items():
            monkeypatch.setenv(name, value)
        from ray.cluster_utils import Cluster

        monkeypatch.chdir(home)
        nodes = Cluster(enable_token_auth=True)
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
            yield nodes
        finally:
            nodes.shutdown()


def find_busy_workers(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    with contextlib.suppress(psutil.NoSuchProcess):  # the one that was killed may still be listed
        return [child for child in raylet.children(recursive=True) if "run_job" in " ".join(child.cmdline())]
    return []


@pytest.mark.extended
def test_all_trials_finish_after_a_worker_and_a_node_fail(cluster, tmp_path):
    (tmp_path / "search.toml").write_text(TINY_SWEEP + "trials = 4\n[vary]\nsac.discount = { low = 0.5, high = 0.9 }")
    command = [*COMMAND, "sweep", "search.toml", "--ray", cluster.address]
    [worker_node] = cluster.worker_nodes
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            [first_worker] = wait_until(lambda: find_busy_workers(worker_node))
            first_worker.kill()
            wait_until(lambda: set(find_busy_workers(worker_node)) - {first_worker})
            cluster.remove_node(worker_node, allow_graceful=False)
            errors = process.communicate(timeout=400)[1]
        finally:
            process.kill()
    assert process.returncode == 0, errors
    assert errors.count("A worker died") == 2
    sweep = surefoot.Sweep(tmp_path / "sweeps/search")
    assert [trial.state for trial in sweep.trials] == ["finished"] * 4
    assert all(sweep.runs(trial)[0].load_controller().metadata["robot"] == "segway" for trial in sweep.trials)


def test_config_bundle_includes_the_terrain_file(tmp_path):
    from surefoot.sweeps.jobs import ConfigBundle

    heights_m = np.random.default_rng(0).uniform(0, 0.02, (200, 200))
    np.save(tmp_path / "terrain.npy", heights_m)
    bundle = ConfigBundle.from_config(surefoot.load_config("anymal", {"terrain.file": str(tmp_path / "terrain.npy")}))
    (tmp_path / "terrain.npy").unlink()
    assert (np.load(bundle.install(tmp_path / "elsewhere").terrain.file) == heights_m).all()


def test_unreachable_cluster_error_names_the_address(run_cli):
    Path("search.toml").write_text(TINY_SWEEP + "[vary]\nsac.discount = [0.9]")
    with socket.socket() as idle_socket:
        idle_socket.bind(("127.0.0.1", 0))
        status, _, error = run_cli("sweep", "search.toml", "--ray", f"127.0.0.1:{idle_socket.getsockname()[1]}")
    assert status == 1 and "Cannot join a Ray cluster at 127.0.0.1" in error

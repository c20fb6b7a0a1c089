"""Runs a sweep's jobs on a Ray cluster."""

import logging
import socket
from concurrent.futures import Future
from typing import Any, override
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError, RayTaskError

from surefoot.errors import SurefootError
from surefoot.sweeps.jobs import Job, JobResult, run_job
from surefoot.sweeps.workers import WorkerPool, build_worker_environment
from surefoot.training.devices import Device

_CONNECT_TIMEOUT_S = 10


class RayWorkerPool(WorkerPool):
    """The workers of an existing Ray cluster. Nodes may join and leave while it runs."""

    def __init__(self, address: str, cores: int, device: Device) -> None:
        self._resources = {"CPU": cores} | ({"GPU": 1} if device == "gpu" else {})
        self._was_connected, self._tasks = ray.is_initialized(), dict[Future[JobResult], Any]()
        try:
            if (host_and_port := urlsplit(f"//{address}")).port:  # fail fast: ray.init retries for minutes
                socket.create_connection((host_and_port.hostname, host_and_port.port), _CONNECT_TIMEOUT_S).close()
            ray.init(address, ignore_reinit_error=True, logging_level=logging.ERROR)
        except (OSError, RayError, RuntimeError, ValueError) as error:
            raise SurefootError(f"Cannot join a Ray cluster at {address}: {error}") from error
        self._task = ray.remote(run_job).options(
            num_cpus=cores,
            num_gpus=self._resources.get("GPU", 0),
            max_retries=0,  # the dispatcher handles retries
            runtime_env={"env_vars": build_worker_environment(cores, device)},
        )

    @property
    @override
    def slot_count(self) -> int:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return sum(min(int(node.get(name, 0)) // count for name, count in self._resources.items()) for node in nodes)

    @override
    def submit(self, job: Job) -> Future[JobResult]:
        task = self._task.remote(job)
        future: Future[JobResult] = task.future()
        self._tasks[future] = task
        return future

    @override
    def get_result(self, future: Future[JobResult]) -> JobResult | None:
        del self._tasks[future]
        try:
            return future.result()
        except RayTaskError as error:
            cause = (str(error.cause).strip() or type(error.cause).__name__).splitlines()[-1]
            raise SurefootError(
                f"A node cannot run trials. {cause}\n"
                "Each node needs this version of Surefoot, any package with your own terms, and free disk space."
            ) from error
        except RayError:
            return None

    @override
    def close(self) -> None:
        for task in self._tasks.values():
            ray.cancel(task, force=True)
        if not self._was_connected:
            ray.shutdown()

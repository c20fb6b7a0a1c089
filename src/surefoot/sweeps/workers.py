"""Processes on this machine that run a sweep's jobs, one at a time each."""

import os
import shutil
import signal
import threading
import time
import warnings
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol, override

from loky import ProcessPoolExecutor
from loky.process_executor import TerminatedWorkerError

from surefoot.core.cpu_count import CORES_VARIABLE, count_allowed_cores
from surefoot.sweeps.jobs import Job, JobResult, run_job
from surefoot.training.devices import Device

_PARENT_POLL_INTERVAL_S = 0.5


class WorkerPool(Protocol):
    """Runs jobs in other processes."""

    @property
    def slot_count(self) -> int:
        """The number of jobs that can run at once, including those that are running."""

    def submit(self, job: Job) -> Future[JobResult]:
        """Start `job`."""

    def get_result(self, future: Future[JobResult]) -> JobResult | None:
        """Return the result of a job that has ended, or None if its worker died."""

    def close(self) -> None:
        """Cancel any running jobs."""


def build_worker_environment(cores: int, device: Device) -> dict[str, str]:
    """Return variables that stop a worker from starting a thread for every core, or claiming an unused GPU's memory."""
    threads = dict.fromkeys((CORES_VARIABLE, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores))
    # With this variable, a user term that computes with JAX on import cannot limit the worker to one shard.
    cpu_devices = {"JAX_NUM_CPU_DEVICES": str(cores)}
    return threads | cpu_devices | ({"JAX_PLATFORMS": "cpu"} if device == "cpu" else {})


def _initialise_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent process handles, and exit if the parent is killed."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_INTERVAL_S)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


class LocalWorkerPool(WorkerPool):
    """Local worker processes. Each has its own executor, since one process's death breaks its whole executor."""

    def __init__(self, scratch_directory: Path, cores: int, device: Device) -> None:
        self._slot_count = 1 if device == "gpu" else max(1, count_allowed_cores() // cores)
        self._scratch_directory, self._environment = (
            scratch_directory.absolute(),
            build_worker_environment(cores, device),
        )
        self._idle: list[ProcessPoolExecutor] = []
        self._busy: dict[Future[JobResult], ProcessPoolExecutor] = {}
        scratch_directory.mkdir(exist_ok=True)
        # An executor restarts a worker whose memory has grown, as it does with each compilation. That is intended.
        warnings.filterwarnings("ignore", "A worker was restarted while some jobs", module="loky")

    @property
    @override
    def slot_count(self) -> int:
        return self._slot_count

    def _create_executor(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, initializer=_initialise_worker, initargs=(os.getpid(),), env=self._environment)

    @override
    def submit(self, job: Job) -> Future[JobResult]:
        executor = self._idle.pop() if self._idle else self._create_executor()
        try:
            future: Future[JobResult] = executor.submit(run_job, job, self._scratch_directory)
        except TerminatedWorkerError:  # the worker died while idle
            return self.submit(job)
        self._busy[future] = executor
        return future

    @override
    def get_result(self, future: Future[JobResult]) -> JobResult | None:
        self._idle.append(self._busy.pop(future))
        return None if isinstance(future.exception(), TerminatedWorkerError) else future.result()

    @override
    def close(self) -> None:
        for executor in (*self._idle, *self._busy.values()):
            executor.shutdown(kill_workers=True)
        shutil.rmtree(self._scratch_directory, ignore_errors=True)

"""Submits a sweep's runs to its workers, and stores their results."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Literal

from surefoot.errors import ConfigError
from surefoot.sweeps.config import TrialValues, build_trial_config
from surefoot.sweeps.jobs import ConfigBundle, Job, JobResult
from surefoot.sweeps.search import get_max_concurrent_trials, suggest_values
from surefoot.sweeps.sweep_directory import Sweep
from surefoot.sweeps.trials import RunOutcome, Trial, compute_pruning_thresholds
from surefoot.sweeps.validation import find_trial_error
from surefoot.sweeps.workers import WorkerPool

_MAX_ATTEMPT_COUNT = 3
_POLL_INTERVAL_S = 2.0
_WORKER_CRASH_MESSAGE = (
    f"Its worker died {_MAX_ATTEMPT_COUNT} times. If it ran out of memory, delete this run and resume with fewer "
    "--workers."
)

_logger = logging.getLogger(__name__)


class Dispatcher:
    """Keeps `pool` busy until `sweep` is done. `on_run_stored` receives each stored run's trial and seed index."""

    def __init__(
        self, sweep: Sweep, pool: WorkerPool, device: Literal["cpu", "gpu"], on_run_stored: Callable[[Trial, int], None]
    ) -> None:
        self._sweep, self._pool, self._device, self._on_run_stored = sweep, pool, device, on_run_stored
        self._evaluation_bundle = ConfigBundle.from_config(sweep.configs[""])
        self._running: dict[Future[JobResult], tuple[Trial, int]] = {}
        self._crash_counts = Counter[tuple[int, int]]()

    def _is_valid(self, values: TrialValues) -> bool:
        return find_trial_error(self._sweep.configs, self._sweep.resolve_paths(values)) is None

    def _select_next_run(self) -> tuple[Trial, int] | None:
        """Return a trial and a seed index, adding a trial if no run is pending.

        With pruning, a trial's other seeds start only after its first seed has finished.
        """
        sweep, sweep_config = self._sweep, self._sweep.sweep_config
        running = {(trial.number, seed_index) for trial, seed_index in self._running.values()}
        unfinished = [trial for trial in sweep.trials if trial.state == "unfinished"]
        for trial in unfinished:
            awaits_first_seed = sweep_config.uses_pruning and 0 not in trial.outcomes
            for seed_index in range(1 if awaits_first_seed else trial.seed_count):
                if seed_index not in trial.outcomes and (trial.number, seed_index) not in running:
                    return trial, seed_index
        if len(sweep.trials) >= sweep_config.trial_count or len(unfinished) >= get_max_concurrent_trials(sweep_config):
            return None
        return sweep.add_trial(suggest_values(sweep_config, sweep.trials, sweep.next_trial_number, self._is_valid)), 0

    def _submit_run(self, trial: Trial, seed_index: int) -> None:
        sweep, sweep_config = self._sweep, self._sweep.sweep_config
        try:
            config = build_trial_config(sweep.configs, sweep.resolve_paths(trial.values), seed_index)
        except ConfigError as error:
            self._store_result(trial, seed_index, JobResult(RunOutcome(error=str(error)), {}))
            return
        # A trial that was trained in full on another seed is not pruned.
        can_prune = sweep_config.uses_pruning and seed_index == 0 and not trial.outcomes
        thresholds = compute_pruning_thresholds(sweep_config, sweep.trials) if can_prune else []
        job = Job(sweep_config, ConfigBundle.from_config(config), self._evaluation_bundle, thresholds, self._device)
        self._running[self._pool.submit(job)] = trial, seed_index

    def _store_result(self, trial: Trial, seed_index: int, result: JobResult | None) -> None:
        """Store `result`. None means that the worker died, and leaves the run pending if it has attempts left."""
        if result is None:
            self._crash_counts[trial.number, seed_index] += 1
            if self._crash_counts[trial.number, seed_index] < _MAX_ATTEMPT_COUNT:
                _logger.warning("A worker died. Trial %d restarts on another.", trial.number)
                return
            result = JobResult(RunOutcome(error=_WORKER_CRASH_MESSAGE), {})
        self._sweep.add_run(trial, seed_index, result.outcome, result.files)
        self._on_run_stored(trial, seed_index)

    def run_trials(self, max_worker_count: int | None) -> None:
        """Run all remaining trials, with at most `max_worker_count` runs at once."""
        slot_count = 1
        while self._running or not self._sweep.is_done:
            previous_slot_count, slot_count = slot_count, self._pool.slot_count
            if previous_slot_count and not slot_count:
                _logger.warning("Waiting for a node with the CPU cores and any GPU that a run requires.")
            max_run_count = min(slot_count, max_worker_count or slot_count)
            while len(self._running) < max_run_count and (next_run := self._select_next_run()):
                self._submit_run(*next_run)
            if not slot_count:
                time.sleep(_POLL_INTERVAL_S)
            for future in wait(self._running, _POLL_INTERVAL_S, FIRST_COMPLETED).done:
                self._store_result(*self._running.pop(future), self._pool.get_result(future))

"""The results of a sweep's trials, and their ranking."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from surefoot.sweeps.config import SweepConfig, TrialValues

_MIN_TRIALS_FOR_PRUNING = 4

TrialState = Literal["finished", "pruned", "unfinished", "failed"]


@dataclass(frozen=True)
class RunEvaluation:
    """The metrics of a run after `steps` training steps."""

    steps: int
    metrics: dict[str, float | None]


@dataclass(frozen=True)
class RunOutcome:
    """The result of one run, which is one trial on one seed."""

    evaluations: list[RunEvaluation] = field(default_factory=list)
    is_pruned: bool = False
    error: str | None = None
    duration_s: float = 0.0
    """The total of training, export and evaluation."""


class TrialScore(NamedTuple):
    """A sort key. Lower is better, and falls take precedence over the objective."""

    excess_falls_percent: float
    objective: float


def compute_score(sweep_config: SweepConfig, evaluations: Sequence[RunEvaluation]) -> TrialScore:
    """Return the score of the mean over `evaluations`, one for each seed. A missing metric counts as infinitely bad."""

    def compute_mean(metric_name: str, sign: int) -> float:
        values = [evaluation.metrics.get(metric_name) for evaluation in evaluations]
        return statistics.fmean(math.inf if value is None else sign * value for value in values)

    excess_falls_percent = max(compute_mean("falls", 1) - sweep_config.evaluation.most_falls, 0)
    return TrialScore(excess_falls_percent, compute_mean(sweep_config.objective, 1 if sweep_config.minimise else -1))


@dataclass
class Trial:
    """One choice of values for the varied keys, which is trained on `seed_count` seeds."""

    number: int
    values: TrialValues
    seed_count: int
    outcomes: dict[int, RunOutcome] = field(default_factory=dict)
    """Keyed by the seed's index, from 0."""

    @property
    def error(self) -> str | None:
        """The error message of the first run that failed, if any did."""
        return next((outcome.error for outcome in self.outcomes.values() if outcome.error), None)

    @property
    def state(self) -> TrialState:
        """A failure on any seed fails the trial."""
        if self.error:
            return "failed"
        if any(outcome.is_pruned for outcome in self.outcomes.values()):
            return "pruned"
        return "finished" if len(self.outcomes) == self.seed_count else "unfinished"

    @property
    def final_evaluations(self) -> list[RunEvaluation]:
        """The last evaluation of each seed that has one."""
        return [outcome.evaluations[-1] for _, outcome in sorted(self.outcomes.items()) if outcome.evaluations]

    def get_metric_values(self, metric_name: str) -> list[float]:
        """Return the metric's final value on each seed that has one."""
        values = [evaluation.metrics.get(metric_name) for evaluation in self.final_evaluations]
        return [value for value in values if value is not None]


def rank_trials(sweep_config: SweepConfig, trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that have ended, best first: finished, then pruned (the latest first), then failed."""

    def get_sort_key(trial: Trial) -> tuple[float, ...]:
        if trial.state == "failed":
            return (math.inf,)
        skipped_evaluation_count = 0
        if trial.state == "pruned":
            skipped_evaluation_count = sweep_config.evaluation.checks - len(trial.outcomes[0].evaluations)
        return skipped_evaluation_count, *compute_score(sweep_config, trial.final_evaluations)

    return sorted((trial for trial in trials if trial.state != "unfinished"), key=get_sort_key)


def compute_pruning_thresholds(sweep_config: SweepConfig, trials: Sequence[Trial]) -> list[TrialScore | None]:
    """Return the score that a new run must reach at each evaluation but the last, or None with too few trials.

    It is the median over the trials whose run on the first seed finished.
    """
    first_outcomes = [trial.outcomes[0] for trial in trials if 0 in trial.outcomes]
    finished_outcomes = [outcome for outcome in first_outcomes if not (outcome.is_pruned or outcome.error)]
    thresholds: list[TrialScore | None] = []
    for index in range(sweep_config.evaluation.checks - 1):
        scores = sorted(
            compute_score(sweep_config, [outcome.evaluations[index]])
            for outcome in finished_outcomes
            if index < len(outcome.evaluations)
        )
        thresholds.append(scores[len(scores) // 2] if len(scores) >= _MIN_TRIALS_FOR_PRUNING else None)
    return thresholds

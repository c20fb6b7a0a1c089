"""The metrics that a report shows for a run: its verdict, its limits, and any comparison with PyBullet."""

import logging
from dataclasses import dataclass, replace

from surefoot.core.jax_config import run_in_background
from surefoot.evaluation.controller_under_test import MAIN_BASELINE, ControllerUnderTest
from surefoot.evaluation.endurance import ENDURANCE_METRIC_KEY
from surefoot.evaluation.metric import Metric, Metrics
from surefoot.evaluation.reference_evaluation import load_or_evaluate_reference_evaluation
from surefoot.evaluation.requirements import add_trained_ranges
from surefoot.evaluation.result_cache import EvaluationRecord, load_records, save_record
from surefoot.evaluation.robustness import count_search_stage_episodes, measure_robustness_limits
from surefoot.evaluation.runner import build_suite
from surefoot.evaluation.verdict import VERDICT_EPISODES, VERDICT_SEED, Verdict
from surefoot.explanations.stability import MAX_DELAY_S, compute_delay_margin_s
from surefoot.training.metrics_reader import list_incomplete_training_warnings
from surefoot.training.run_directory import Run

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationSummary(Verdict):
    """The controller file's verdict, with the additional metrics that the report shows."""

    seed: int
    baselines: dict[str, Metrics]
    bullet_record: EvaluationRecord | None
    delay_margin: Metric | None
    """For balancing robots."""
    notes: list[str]
    has_requirements: bool


def _extract_limit_metrics(record: EvaluationRecord, metrics: Metrics) -> Metrics:
    """Return the `metrics` that `--limits` adds, without targets: only the reference evaluation sets the verdict."""
    limit_episodes = sum(
        count_search_stage_episodes(record.episodes)
    )  # evaluations of version 0.1.0 have no sample sizes
    return {
        name: replace(metric.remove_target(), episode_count=limit_episodes if metric.limit else metric.episode_count)
        for name, metric in metrics.items()
        if metric.limit or metric.group != "main"
    }


def _measure_delay_margin(controller: ControllerUnderTest) -> Metric | None:
    if not controller.robot.morphology.balances_on_wheels:
        return None
    margin_s = compute_delay_margin_s(controller)
    return Metric("Delay margin", None if margin_s is None else 1000 * margin_s, "ms", capped=margin_s == MAX_DELAY_S)


def summarise_evaluation(run: Run, controller: ControllerUnderTest) -> EvaluationSummary:
    """Collect the stored evaluations of the run's controller file, and measure any missing metrics."""
    notes, records = list_incomplete_training_warnings(run), load_records(run, controller.onnx_file)
    has_requirements = bool(run.config.requirements and run.config.requirements.specified_values)
    # Order by descending episode count, and then newest first.
    records = sorted(records, key=lambda record: record.episodes)[::-1]
    limits_record = next(
        (record for record in records if record.has_limits and record.episodes >= VERDICT_EPISODES), None
    )

    def measure_limits() -> Metrics:
        if limits_record or has_requirements:
            return {}
        _logger.warning("Measuring the limits of %s.", run.name)
        limits = measure_robustness_limits(
            build_suite(run, controller, VERDICT_EPISODES, VERDICT_SEED), controller.build_simulation
        )
        return add_trained_ranges(limits, run.config, controller.robot)

    main_baseline = {name: lqr for name, lqr in controller.build_baselines().items() if name == MAIN_BASELINE}
    with run_in_background(measure_limits) as get_limits:
        reference = load_or_evaluate_reference_evaluation(run, controller, main_baseline)
        delay_margin, limits = _measure_delay_margin(controller), get_limits()
    baselines = dict(reference.baselines)
    if limits:
        save_record(run, controller.onnx_file, replace(reference, figures=reference.figures | limits))
    elif limits_record and not reference.has_limits:
        limits = _extract_limit_metrics(limits_record, limits_record.figures)
        for name, metrics in limits_record.baselines.items():
            baselines[name] = baselines.get(name, {}) | _extract_limit_metrics(limits_record, metrics)
    metrics = reference.figures | limits
    if ENDURANCE_METRIC_KEY not in metrics:
        notes.append("`surefoot eval --limits` adds the motor load, a ten-minute run and any baseline's limits.")
    return EvaluationSummary(
        figures=metrics,
        episodes=reference.episodes,
        seed=reference.seed,
        baselines=baselines,
        bullet_record=next((record for record in records if record.bullet), None),
        delay_margin=delay_margin,
        notes=notes,
        has_requirements=has_requirements,
    )

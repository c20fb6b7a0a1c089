"""The metrics that terms add to a scorecard: each user command's tracking error, and each metric term's mean."""

import math
from collections.abc import Collection, Sequence
from functools import partial

from surefoot.core.command_spec import CommandSpec
from surefoot.evaluation.estimates import Estimate, estimate_mean
from surefoot.evaluation.metric import Metric, Metrics
from surefoot.evaluation.metric_catalog import list_built_in_metrics
from surefoot.evaluation.tracking_metrics import build_error_function, select_upright_samples
from surefoot.evaluation.trajectories import Trajectories
from surefoot.export.measurements import MetricSpec

_KEY_CONFLICT_PREFIX = "user_"


def _compute_term_mean(name: str, trajectories: Trajectories) -> float:
    return float(select_upright_samples(trajectories, trajectories.metric_values[name], start_s=0).mean())


def _discard_non_finite(estimate: Estimate) -> Estimate:
    """Return `estimate` without a value if a term returned NaN or infinity, which JSON cannot represent."""
    if estimate.value is None or math.isfinite(estimate.value):
        return estimate
    return Estimate(None, estimate.episode_count)


def measure_user_terms(
    trajectories: Trajectories,
    command_specs: Sequence[CommandSpec],
    metric_specs: Sequence[MetricSpec],
    used_keys: Collection[str] = (),
) -> Metrics:
    """Return the metric `NAME_error` for each of `command_specs`, and `NAME` for each of `metric_specs`.

    They have no targets. A key that is built in or among `used_keys` gets the prefix `user_`, so that a term never
    replaces a metric that decides the verdict.
    """
    reserved_keys = {*used_keys, *(definition.key for definition in list_built_in_metrics())}
    metrics: Metrics = {}

    def add_metric(key: str, label: str, unit: str, estimate: Estimate) -> None:
        while key in reserved_keys or key in metrics:
            key = _KEY_CONFLICT_PREFIX + key
        metrics[key] = Metric.from_estimate(label, unit, _discard_non_finite(estimate))

    for command in command_specs:
        label = f"{command.name.replace('_', ' ').capitalize()} error"
        estimate = estimate_mean(trajectories, build_error_function(command.name))
        add_metric(f"{command.name}_error", label, command.unit, estimate)
    for term in metric_specs:
        add_metric(
            term.name, term.label, term.unit, estimate_mean(trajectories, partial(_compute_term_mean, term.name))
        )
    return metrics

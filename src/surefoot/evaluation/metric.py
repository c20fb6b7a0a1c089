"""A measured metric with its confidence interval and its target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from surefoot.evaluation.diagnoses import Category, Diagnosis
from surefoot.evaluation.estimates import Estimate
from surefoot.evaluation.intervals import Interval
from surefoot.evaluation.metric_catalog import MetricGroup, get_metric_definition
from surefoot.runtime.signals import format_label

_DEFAULT_DIGITS = 3
_TARGET_DIGITS = 4
_MAX_DIGITS = 17


def format_number(value: float | None, digits: int = _DEFAULT_DIGITS) -> str:
    """Format `value` with at least `digits` significant digits, and without an exponent if it is large."""
    if value is None:
        return "none"
    return f"{value:.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


@dataclass(frozen=True)
class Metric:
    """One metric, and the bounds of its target, if it has one. The field names are keys of stored JSON."""

    label: str
    value: float | None
    """None if no episode gave a measurement, such as when every robot fell."""
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    limit: tuple[float | None, float | None] | None = None
    """For a robustness limit, its 95 % interval with the conservative end first. None if the mildest test fails."""
    capped: bool = False
    """The robustness limit lies outside the tested range, and `value` is the end of that range."""
    trained: float | None = None
    """For a robustness limit, the most severe value in training."""
    group: MetricGroup = "main"
    confidence_interval: Interval | None = None
    """95 %, as (low, high). None for a robustness limit, an extreme over episodes, or a single episode."""
    episode_count: int | None = None
    """The sample size."""
    diagnosis: Diagnosis | None = None
    """The interpretation of a missed target."""

    @classmethod
    def from_estimate(cls, label: str, unit: str, estimate: Estimate) -> Self:
        """Return a metric without a target."""
        return cls(
            label,
            estimate.value,
            unit,
            confidence_interval=estimate.confidence_interval,
            episode_count=estimate.episode_count,
        )

    def replace_target(
        self, diagnosis: Diagnosis, *, at_least: float | None = None, at_most: float | None = None
    ) -> Self:
        """Return this metric with a new diagnosis and new bounds."""
        return replace(self, at_least=at_least, at_most=at_most, diagnosis=diagnosis)

    def remove_target(self) -> Self:
        """Return this metric without bounds, so that it always passes."""
        return replace(self, at_least=None, at_most=None, diagnosis=None)

    @property
    def has_target(self) -> bool:
        """Whether the metric has a lower or an upper bound."""
        return self.at_least is not None or self.at_most is not None

    @property
    def category(self) -> Category | None:
        """The category of the target."""
        return self.diagnosis.category if self.diagnosis else None

    @property
    def conservative_value(self) -> float | None:
        """The number that must meet the target: the value, or the conservative end of `limit`."""
        return self.limit[0] if self.limit else self.value

    def is_within_target(self, value: float) -> bool:
        """Return whether `value` satisfies both bounds."""
        return (self.at_least is None or value >= self.at_least) and (self.at_most is None or value <= self.at_most)

    @property
    def passed(self) -> bool:
        """Whether the target is met. A metric without a target passes."""
        return (
            not self.has_target if self.conservative_value is None else self.is_within_target(self.conservative_value)
        )

    @property
    def _digits(self) -> int:
        """The minimum number of significant digits at which a failing value differs from its bounds."""
        if self.passed or self.conservative_value is None:
            return _DEFAULT_DIGITS
        bounds = [bound for bound in (self.at_least, self.at_most) if bound is not None]
        for digits in range(_DEFAULT_DIGITS, _MAX_DIGITS):
            if all(format_number(self.conservative_value, digits) != format_number(bound, digits) for bound in bounds):
                return digits
        return _MAX_DIGITS

    @property
    def title(self) -> str:
        """The label with the unit."""
        return format_label(self.label, self.unit)

    @property
    def value_text(self) -> str:
        """The value as text."""
        text = format_number(self.value, self._digits)
        return f"{text} or beyond" if self.capped else text

    @property
    def interval_text(self) -> str:
        """The 95 % interval as text; empty if there is none."""
        return " to ".join(format_number(end, self._digits) for end in self.limit or self.confidence_interval or ())

    @property
    def target_text(self) -> str:
        """The bounds as text."""
        digits, bounds = max(self._digits, _TARGET_DIGITS), ((">=", self.at_least), ("<=", self.at_most))
        return " ".join(f"{sign} {format_number(bound, digits)}" for sign, bound in bounds if bound is not None)


Metrics = dict[str, Metric]
"""Metrics by key, in display order."""


class Target(NamedTuple):
    """The bounds that a metric must satisfy, and the diagnosis if it does not."""

    diagnosis: Diagnosis
    at_least: float | None = None
    at_most: float | None = None


def create_metrics(
    estimates: Mapping[str, Estimate], targets: Mapping[str, Target] | None = None, **placeholders: object
) -> Metrics:
    """Return built-in metrics, with the labels and units of the catalogue.

    Args:
        estimates: The measured values, by catalogue key.
        targets: The targets, by catalogue key. Entries without an estimate are ignored.
        **placeholders: Values for the `{fields}` in the catalogue's keys and labels.
    """
    metrics = {}
    for key, estimate in estimates.items():
        definition = get_metric_definition(key)
        label = definition.label.format_map(placeholders)
        metric = replace(Metric.from_estimate(label, definition.unit, estimate), group=definition.group)
        if targets and (target := targets.get(key)):
            metric = metric.replace_target(target.diagnosis, at_least=target.at_least, at_most=target.at_most)
        metrics[key.format_map(placeholders)] = metric
    return metrics

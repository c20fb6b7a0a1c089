"""The verdict on a set of metrics. Safety and tracking targets decide it; gait quality is only reported."""

from dataclasses import dataclass
from typing import Literal

from surefoot.evaluation.metric import Metric, Metrics

VERDICT_SEED = 1000
"""Differs from the default seed of sweeps, so that trial selection and the verdict use different episodes."""
VERDICT_EPISODES = 200
BULLET_EPISODES = 50
MAX_FALLS_PERCENT = 1
MIN_EPISODES = 100 // MAX_FALLS_PERCENT
"""A smaller sample cannot resolve a fall rate of `MAX_FALLS_PERCENT`."""


def _format_failure(metric: Metric) -> str:
    interval = f" (95 % interval {metric.interval_text})" if metric.interval_text else ""
    sentences = [f"{metric.title}: {metric.value_text}{interval}; expected {metric.target_text}."]
    if any(map(metric.is_within_target, metric.confidence_interval or ())):
        sentences.append("The difference is within the sampling error.")
    if metric.diagnosis:
        sentences += [metric.diagnosis.meaning, metric.diagnosis.remedy]
    return " ".join(sentences)


def format_failures(metrics: list[Metric]) -> list[str]:
    """Return a message for each missed target, with its meaning and a remedy."""
    messages, unmeasured_labels = [], []
    for metric in metrics:
        if metric.passed:
            continue
        if metric.value is None and not metric.limit:
            unmeasured_labels.append(metric.label)
        else:
            messages.append(_format_failure(metric))
    if unmeasured_labels:
        messages.append(f"Every robot fell, so there is no measurement of: {', '.join(unmeasured_labels)}.")
    return messages


@dataclass(frozen=True)
class Verdict:
    """Compares metrics with their targets."""

    figures: Metrics
    """The metrics, by key."""
    episodes: int
    """The number of episodes in each scenario."""

    @property
    def gating_targets(self) -> list[Metric]:
        """The metrics with a safety or tracking target."""
        return [metric for metric in self.figures.values() if metric.has_target and metric.category != "gait"]

    @property
    def gait_targets(self) -> list[Metric]:
        """The metrics with a gait quality target."""
        return [metric for metric in self.figures.values() if metric.has_target and metric.category == "gait"]

    @property
    def verdict(self) -> Literal["pass", "fail", "none"]:
        """Whether the safety and tracking targets are met; "none" with fewer than `MIN_EPISODES` episodes."""
        if self.episodes < MIN_EPISODES:
            return "none"
        return "pass" if all(metric.passed for metric in self.gating_targets) else "fail"

    @property
    def passed(self) -> bool:
        """Whether the verdict is "pass"."""
        return self.verdict == "pass"

    @property
    def reasons(self) -> list[str]:
        """Why the verdict is not "pass"."""
        reasons = format_failures(self.gating_targets)
        if self.verdict == "none":
            reasons.append(f"episodes = {self.episodes} gives no verdict, which needs at least {MIN_EPISODES}.")
        return reasons

    @property
    def gait_reasons(self) -> list[str]:
        """The missed gait quality targets, which do not affect the verdict."""
        return format_failures(self.gait_targets)

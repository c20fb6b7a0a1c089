"""A scorecard: measured metrics, their verdict, and the baselines' metrics on the same episodes."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from html import escape
from pathlib import Path
from typing import Any

from surefoot.evaluation.metric import Metric, Metrics
from surefoot.evaluation.terrain_traversal import TraversalResult
from surefoot.evaluation.trajectories import Trajectories
from surefoot.evaluation.verdict import Verdict
from surefoot.robots import Robot


def _get_values(metrics: Metrics) -> dict[str, float | None]:
    return {key: metric.value for key, metric in metrics.items()}


def _format_target(metric: Metric) -> str:
    if not metric.has_target:
        return ""
    if metric.passed:
        return f"pass {metric.target_text}"
    return f"{'miss' if metric.category == 'gait' else 'FAIL'} {metric.target_text}"


def _format_html_row(cell_tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{cell_tag}>{escape(cell)}</{cell_tag}>" for cell in cells) + "</tr>"


@dataclass(frozen=True, repr=False)
class Scorecard(Verdict):
    """The result of `evaluate`. `figures` holds the metrics by key. In a notebook it is displayed as a table."""

    robot: Robot = field(compare=False)
    seed: int
    trajectories: Trajectories = field(compare=False)
    """The recorded episodes of the main scenario."""
    baselines: dict[str, Metrics] = field(default_factory=dict)
    """The metrics of each baseline controller, by its name."""
    traversals: list[TraversalResult] = field(default_factory=list, compare=False)
    bullet: Metrics = field(default_factory=dict)
    """The metrics in PyBullet."""
    bullet_reference: Metrics = field(default_factory=dict)
    """The metrics in MuJoCo on the episodes of `bullet`."""
    notes: list[str] = field(default_factory=list)
    input_paths: tuple[Path, ...] = field(default=(), compare=False)
    """The files that the evaluation read, which `save_picture` never overwrites."""

    def as_dict(self) -> dict[str, Any]:
        """Return the content as JSON-serialisable values, as `eval --json` prints it."""
        return {
            "robot": self.robot.name,
            "episodes": self.episodes,
            "seed": self.seed,
            "verdict": self.verdict,
            "passed": self.passed,
            "reasons": self.reasons,
            "gait_reasons": self.gait_reasons,
            "notes": self.notes,
            "figures": {key: asdict(metric) | {"passed": metric.passed} for key, metric in self.figures.items()},
            "baselines": {name: _get_values(metrics) for name, metrics in self.baselines.items()},
            "bullet": _get_values(self.bullet),
            "bullet_reference": _get_values(self.bullet_reference),
        }

    def __repr__(self) -> str:
        return (
            f"<Scorecard robot={self.robot.name!r} verdict={self.verdict!r} episodes={self.episodes} "
            f"seed={self.seed} metrics={len(self.figures)}>"
        )

    def _repr_html_(self) -> str:
        """Return the metrics as a table, followed by the verdict's reasons and the notes."""
        comparisons = dict(self.baselines)
        if self.bullet:
            comparisons["PyBullet"] = self.bullet
        rows = [_format_html_row("th", ["Key", "Metric", "Value", "95 % interval", "Target", *comparisons])]
        for key, metric in self.figures.items():
            cells = [key, metric.title, metric.value_text, metric.interval_text, _format_target(metric)]
            cells += [metrics[key].value_text if key in metrics else "" for metrics in comparisons.values()]
            rows.append(_format_html_row("td", cells))
        summary = f"{self.robot.name}, {self.episodes} episodes in each test, seed {self.seed}"
        messages = [*self.reasons, *self.gait_reasons, *self.notes]
        paragraphs = "".join(f"<p>{escape(message)}</p>" for message in messages)
        return f"<p><b>Verdict: {self.verdict}</b> ({escape(summary)})</p><table>{''.join(rows)}</table>{paragraphs}"

"""Prints a scorecard as tables."""

from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from surefoot.evaluation.metric import Metric, Metrics, format_number
from surefoot.evaluation.scorecard import Scorecard

_VERDICT_TEXTS = {"pass": Text("pass", "green"), "fail": Text("FAIL", "bold red"), "none": Text("none", "yellow")}


def _format_target(metric: Metric) -> Text:
    if not metric.has_target:
        return Text()
    miss = Text("miss", "yellow") if metric.category == "gait" else _VERDICT_TEXTS["fail"]
    return Text.assemble(_VERDICT_TEXTS["pass"] if metric.passed else miss, " ", metric.target_text)


def _build_table(metrics: Metrics, heading: str, comparisons: Mapping[str, Metrics]) -> Table:
    """Return a table of `metrics` under `heading`, with a column for each comparison that shares a metric."""
    columns = {
        heading: [metric.value_text for metric in metrics.values()],
        "95 % interval": [metric.interval_text for metric in metrics.values()],
        "Trained": ["" if metric.trained is None else format_number(metric.trained) for metric in metrics.values()],
    }
    for title, compared_metrics in comparisons.items():
        columns[title] = [compared_metrics[name].value_text if name in compared_metrics else "" for name in metrics]
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    table = Table(
        "",
        *(Column(title, justify="right") for title in columns),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    has_targets = any(metric.has_target for metric in metrics.values())
    if has_targets:
        table.add_column("Target")
    for metric, *cells in zip(metrics.values(), *columns.values(), strict=True):
        table.add_row(metric.title, *cells, *([_format_target(metric)] if has_targets else []))
    return table


def print_scorecard(scorecard: Scorecard) -> None:
    """Print the metrics, the verdict on safety and tracking, and the gait quality."""
    console = Console(markup=False, highlight=False, emoji=False)

    def print_messages(messages: list[str]) -> None:
        for message in messages:
            console.print(f"  {message}", soft_wrap=True)

    console.print(f"{scorecard.robot.name}: {scorecard.episodes} episodes in each test, seed {scorecard.seed}")
    limits = {name: metric for name, metric in scorecard.figures.items() if metric.limit}
    metrics = {name: metric for name, metric in scorecard.figures.items() if not metric.limit}
    console.print(_build_table(metrics, "Measured", scorecard.baselines))
    if limits:
        console.print(f"Limits, each from {next(iter(limits.values())).episode_count} episodes")
        console.print(_build_table(limits, "Limit", scorecard.baselines))
    if scorecard.bullet:
        console.print(f"Both simulators, on the same {scorecard.bullet['falls'].episode_count} episodes")
        bullet_metrics = {name: metric.remove_target() for name, metric in scorecard.bullet.items()}
        console.print(_build_table(bullet_metrics, "PyBullet", {"MuJoCo": scorecard.bullet_reference}))
    console.print("Verdict:", _VERDICT_TEXTS[scorecard.verdict], "(safety and tracking)")
    print_messages([*scorecard.reasons, *scorecard.notes])
    if targets := scorecard.gait_targets:
        console.print(f"Gait quality: meets {sum(target.passed for target in targets)} of {len(targets)} targets")
        print_messages(scorecard.gait_reasons)

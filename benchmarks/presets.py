"""Trains presets on several seeds, and evaluates each run. Exits with status 1 if any run fails a target."""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import surefoot
from surefoot.core.cpu_count import CORES_VARIABLE, count_allowed_cores
from surefoot.evaluation.metric import Metric, Metrics

from common import describe_machine, print_row, time_command


def train_and_evaluate(config: list[str], directory: Path, options: argparse.Namespace, seed: int) -> Metrics:
    run, cache = directory / str(seed), directory / f"{seed}-cache" if options.cold else None
    timing = time_command("train", *config, "--seed", seed, "--out", run, "--device", "cpu", cache=cache)
    scorecard = surefoot.evaluate(run, episodes=options.episodes, baselines=False)
    failure_reasons = [*scorecard.reasons, *scorecard.gait_reasons]
    print(f"  {directory.name}/{seed}, {timing.wall_s:.0f} s:", *failure_reasons or ["meets every target"], flush=True)
    return {
        "wall": Metric("Whole command", timing.wall_s, "s"),
        "memory": Metric("Peak memory", timing.peak_memory_mb, "MB"),
    } | scorecard.figures


def print_ranges(title: str, seed_metrics: list[Metrics]) -> None:
    print()
    print_row(
        f"`{title}`, {len(seed_metrics)} seeds",
        "Minimum",
        "Median",
        "Maximum",
        "Failures",
        "Intervals that cross the target",
    )
    print_row(*["---"] * 6)
    for name, metric in seed_metrics[0].items():
        values = [metrics[name].value for metrics in seed_metrics if metrics[name].value is not None] or [float("nan")]
        failure_count = sum(not metrics[name].passed for metrics in seed_metrics)
        crossing_count = sum(
            not all(map(metrics[name].is_within_target, metrics[name].confidence_interval or ()))
            for metrics in seed_metrics
        )
        statistics = (f"{function(values):.3g}" for function in (min, median, max))
        print_row(metric.title, *statistics, failure_count, crossing_count)


def measure_configs(configs: dict[str, list[str]], options: argparse.Namespace, directory: Path) -> bool:
    """Print a table for each config, and return whether all runs passed. Runs go to `directory`/TITLE/SEED."""
    os.environ[CORES_VARIABLE] = str(max(1, count_allowed_cores() // options.jobs))
    passed, seeds = True, range(options.first_seed, options.first_seed + options.seeds)
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        results = {
            title: pool.map(partial(train_and_evaluate, config, directory / title.replace(" ", "_"), options), seeds)
            for title, config in configs.items()
        }
        for title, seed_metrics in results.items():
            print_ranges(title, seed_metrics := list(seed_metrics))
            passed &= all(metric.passed for metrics in seed_metrics for metric in metrics.values())
    return passed


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--cold", action="store_true", help="give each training an empty compilation cache")
    parser.add_argument("--jobs", type=int, default=1, help="the number of parallel runs, which share the cores")
    parser.add_argument("--keep", type=Path, help="a new directory for the runs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+", help="each with any overrides, in quotes")
    add_options(parser)
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch_directory:
        configs = {preset: preset.split() for preset in arguments.presets}
        sys.exit(0 if measure_configs(configs, arguments, arguments.keep or Path(scratch_directory)) else 1)


if __name__ == "__main__":
    main()

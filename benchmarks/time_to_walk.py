"""Compares `surefoot train anymal` with rsl-rl-lib's PPO: the training time to a passing verdict, with warm caches."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import jax

import surefoot
from surefoot.controller.controller import Actor
from surefoot.core.jax_config import configure_jax
from surefoot.evaluation.gait_metrics import measure_gait
from surefoot.evaluation.simulation import ClosedLoopSimulation
from surefoot.evaluation.suites import create_suite
from surefoot.export.onnx_file import export_onnx
from surefoot.training.builders import build_controller

from common import describe_machine
from compare_training_time import (
    generate_baseline_checkpoints,
    generate_surefoot_checkpoints,
    measure_median_time_s,
    print_ratio,
)

EPISODES, SCREENING_EPISODES = 200, 12


def find_failures(actor: Actor) -> list[str]:
    config = surefoot.load_config("anymal")
    controller = build_controller(config)
    file = surefoot.ControllerFile(export_onnx(controller, actor, {}))
    for episodes in (SCREENING_EPISODES, EPISODES):
        suite = create_suite(controller.robot, config.commands.ranges, episodes, seed=0)
        simulation = ClosedLoopSimulation(controller.robot, file, suite.episode_count, suite.command_ranges)
        if episodes == EPISODES:  # if the main scenario's gait metrics fail, skip the other scenarios
            metrics = measure_gait(controller.robot, config.gait, simulation.run(suite.main_scenario, suite.seed))
            if not all(metric.passed for metric in metrics.values()):
                break
        metrics, _ = suite.run(simulation)
        # Skip the full test after several falls, or errors over 1.5 times their targets.
        errors = [metrics[key] for key in ("velocity_error", "yaw_rate_error", "slow_error")]
        if metrics["falls"].value > 15 or any(error.value > 1.5 * error.at_most for error in errors):
            break
    return [f"{key} {metric.value or 0:.3g}" for key, metric in metrics.items() if not metric.passed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--timeout-s", type=float, default=250, help="the maximum training time of rsl-rl-lib")
    arguments = parser.parse_args()
    seeds, timeout_s = arguments.seeds, arguments.timeout_s
    configure_jax()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch_directory:
        surefoot_result = measure_median_time_s(
            "surefoot",
            partial(generate_surefoot_checkpoints, "anymal", 100_000),
            find_failures,
            seeds,
            Path(scratch_directory),
        )
        for variant, activation in (("own", jax.nn.relu), ("common", jax.nn.elu)):
            baseline = partial(
                generate_baseline_checkpoints, ["rsl_rl_baseline.py", variant], (activation, lambda x: x), timeout_s
            )
            baseline_result = measure_median_time_s(
                f"rsl-rl-{variant}", baseline, find_failures, seeds, Path(scratch_directory)
            )
            print_ratio(f"rsl-rl-lib with the {variant} settings", surefoot_result, baseline_result)


if __name__ == "__main__":
    main()

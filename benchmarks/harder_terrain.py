"""Scores terrain runs on higher stairs and blocks than they were trained for."""

import argparse

import surefoot
from surefoot.core.jax_config import configure_jax
from surefoot.evaluation.controller_under_test import load_controller_under_test
from surefoot.evaluation.suites import create_suite
from surefoot.evaluation.terrain_traversal import measure_traversals, run_traversals
from surefoot.terrain.settings import TerrainSettings

HARDER_TERRAIN = TerrainSettings(kinds=("stairs", "blocks"), stair_m=0.2, block_m=0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--episodes", type=int, default=60)
    arguments = parser.parse_args()
    configure_jax()
    for run in map(surefoot.Run, arguments.runs):
        controller = load_controller_under_test(run)
        suite = create_suite(controller.robot, controller.command_ranges, arguments.episodes, seed=0)
        traversals = run_traversals(suite, HARDER_TERRAIN, False, controller.build_simulation)
        metrics = [metric for metric in measure_traversals(traversals).values() if metric.has_target]
        print(f"{run.path}: " + "; ".join(f"{metric.label}: {metric.value:.0f} %" for metric in metrics), flush=True)


if __name__ == "__main__":
    main()

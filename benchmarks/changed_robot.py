"""Identifies a modified SK8O from a one-minute log, and evaluates fine-tuning with and without the fitted model."""

import argparse
import tempfile
import tomllib
from pathlib import Path

import numpy as np

import surefoot
from surefoot.runtime import Runtime
from surefoot.simulator.simulated_robot import SimulatedRobot
from surefoot.training.builders import build_controller

from common import describe_machine, time_command

TRUE_PARAMETERS = {"spring_nm_rad.knee_left": 0.4, "mass_kg.base": 3.5, "latency_s": 0.015, "rolling_drag_nm": 0.1}
METRIC_KEYS = ("falls", "settled_velocity_error", "settled_yaw_rate_error", "settled_height_error", "momentary_error")


def record_log(run: surefoot.Run, config: surefoot.Config, log_path: Path, seed: int, minutes: float = 1) -> None:
    robot = SimulatedRobot(build_controller(config).robot, seed=seed)
    waypoints = np.random.default_rng(seed).uniform([-0.8, -1.5, 0.16], [0.8, 1.5, 0.32], (int(30 * minutes) + 2, 3))

    def get_command() -> dict[str, float]:
        values = [np.interp(robot.get_time_s() / 2, range(len(waypoints)), series) for series in waypoints.T]
        return dict(zip(config.commands.ranges, values, strict=True))

    with Runtime(run.controller_path, robot, log=log_path, clock=robot.get_time_s, sleep=robot.sleep) as runtime:
        runtime.run(60 * minutes + 2, get_command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run directory of `surefoot train sk8o`")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    run, true_config = (
        surefoot.Run(arguments.run),
        surefoot.load_config("sk8o", {f"fitted.{k}": v for k, v in TRUE_PARAMETERS.items()}),
    )
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch_directory:
        for seed in range(arguments.seeds):
            log_path, fitted_path = Path(scratch_directory, f"{seed}.mcap"), Path(scratch_directory, f"{seed}.toml")
            record_log(run, true_config, log_path, seed)
            surefoot.save_identification(surefoot.identify("sk8o", [log_path]), fitted_path)
            print(f"Log {seed}: {tomllib.loads(fitted_path.read_text())['fitted']}", flush=True)
        runs = {"As trained": run.path}
        for title, config in (("Fine-tuned on the fit", [fitted_path]), ("Fine-tuned without it", [])):
            runs[title] = Path(scratch_directory, title)
            print(f"{title}: {time_command('train', *config, '--from', run.path, '--out', runs[title]).wall_s:.0f} s")
        for title, path in runs.items():
            metrics = surefoot.evaluate(path, on=true_config, episodes=500, seed=0, baselines=False).figures
            print(
                f"{title}: " + "; ".join(f"{metrics[name].title} {metrics[name].value_text}" for name in METRIC_KEYS),
                flush=True,
            )


if __name__ == "__main__":
    main()

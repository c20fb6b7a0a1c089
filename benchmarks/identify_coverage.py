"""Measures how often `identify`'s 95 % intervals contain the true value, on logs of SK8O with random parameters."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import surefoot
from surefoot.identification.parameters import select_parameters

from changed_robot import record_log

CHANGE_RANGES = {
    "mass_kg.base": (3.2, 3.6),
    "com_x_m.base": (0.003, 0.01),
    "com_z_m.base": (0.11, 0.12),
    "spring_nm_rad.knee_left": (0.25, 0.4),
    "damping_nm_s.wheel_right": (0.012, 0.016),
    "motor_strength.wheel_left": (0.85, 0.95),
}
CHANGE_COUNT = 3
ALWAYS_CHANGED_RANGES = {"latency_s": (0.004, 0.016), "rolling_drag_nm": (0.05, 0.2)}


def sample_changes(seed: int) -> dict[str, float]:
    """Return a latency, a rolling drag and `CHANGE_COUNT` other changes, by parameter name."""
    rng = np.random.default_rng(seed)
    names = rng.choice(list(CHANGE_RANGES), CHANGE_COUNT, replace=False).tolist()
    ranges = {name: CHANGE_RANGES[name] for name in names} | ALWAYS_CHANGED_RANGES
    changes = {name: rng.uniform(*bounds) for name, bounds in ranges.items()}
    changes["latency_s"] = round(changes["latency_s"], 3)  # the simulated robot steps in whole milliseconds
    return changes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the directory of an `sk8o` or `sk8o-lqr` run")
    parser.add_argument("--logs", type=int, default=20, help="the number of logs")
    parser.add_argument("--seconds", type=float, default=60, help="the duration of each log")
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    run = surefoot.Run(arguments.run)
    declared = {
        parameter.name: parameter.nominal for parameter in select_parameters(surefoot.load_config("sk8o").robot_spec)
    }
    interval_count = change_count = miss_count = undetected_count = false_change_count = 0
    with tempfile.TemporaryDirectory() as log_directory:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.logs):
            changes, log_path = sample_changes(seed), Path(log_directory, f"{seed}.mcap")
            config = surefoot.load_config("sk8o", {f"fitted.{name}": value for name, value in changes.items()})
            record_log(run, config, log_path, seed, arguments.seconds / 60)
            estimates, true_values = surefoot.identify("sk8o", [log_path]).estimates, declared | changes
            misses = [
                parameter.name
                for parameter in estimates
                if not parameter.interval[0] <= true_values[parameter.name] <= parameter.interval[1]
            ]
            detected = {parameter.name for parameter in estimates if parameter.finding == "changed"}
            undetected, false_changes = sorted(changes.keys() - detected), sorted(detected - changes.keys())
            print(f"Seed {seed}: outside {misses}; undetected {undetected}; false changes {false_changes}", flush=True)
            interval_count += len(estimates)
            miss_count += len(misses)
            change_count += len(changes)
            undetected_count += len(undetected)
            false_change_count += len(false_changes)
    print(f"Coverage: {100 * (1 - miss_count / interval_count):.1f} % of {interval_count} intervals")
    print(f"Undetected changes: {undetected_count} of {change_count}")
    print(f"False changes: {false_change_count} in {arguments.logs} logs")


if __name__ == "__main__":
    main()

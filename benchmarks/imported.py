"""Imports public robots with no edits, and then trains and scores each as benchmarks/presets.py does."""

import argparse
import sys
import tempfile
from importlib.metadata import files
from pathlib import Path

import surefoot

from common import describe_machine
from presets import add_options, measure_configs

ROBOTS = {
    "go1": ("example-robot-data", "go1_description/urdf/go1.urdf"),
    "go2": ("example-robot-data", "go2_description/urdf/go2.urdf"),
    "anymal-c": ("example-robot-data", "anymal_c_simple_description/urdf/anymal.urdf"),
    "solo12": ("example-robot-data", "solo_description/robots/solo12.urdf"),
    "upkie": ("upkie-description", "urdf/upkie.urdf"),
    "g1": ("example-robot-data", "g1_description/urdf/g1_29dof_rev_1_0.urdf"),
    "bolt": ("example-robot-data", "bolt_description/robots/bolt.urdf"),
}


def find_robot_file(robot: str) -> Path:
    if robot not in ROBOTS:
        return Path(robot)
    package, pattern = ROBOTS[robot]
    return Path(next(path for path in files(package) if path.match(pattern)).locate())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="*", default=list(ROBOTS), help=f"file paths, or any of: {', '.join(ROBOTS)}")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for each training run")
    parser.add_argument("--terrain", default="flat")
    parser.add_argument("--motors", default="pd")
    add_options(parser)
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch_directory:
        configs = {}
        for robot in map(Path, arguments.robots):
            title = robot.stem if robot.stem not in configs else f"{robot.stem}-{len(configs)}"
            config = Path(scratch_directory, f"{title}.toml")
            surefoot.import_robot(
                find_robot_file(str(robot)), config, terrain=arguments.terrain, motors=arguments.motors
            )
            configs[title] = [str(config), *arguments.set]
        sys.exit(0 if measure_configs(configs, arguments, arguments.keep or Path(scratch_directory)) else 1)


if __name__ == "__main__":
    main()

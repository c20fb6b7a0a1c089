"""Times every command and public entry point, on small and large inputs. For one core, set PJRT_NPROC=1."""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from websockets.sync.client import connect

import surefoot
from surefoot.core.jax_config import use_cpu
from surefoot.viewer.server import serve_viewer

from changed_robot import record_log
from common import describe_machine, print_row, time_command
from imported import find_robot_file
from runtime_tick import measure_loop_rate, measure_tick_time
from stepping import measure_gymnasium, measure_learning, measure_rollouts

SWEEP_PATH = Path(__file__).parent.parent / "studies/segway-search.toml"
ANALYSIS_COMMANDS = {
    "`report`, with nothing evaluated": ["report"],
    "`eval --no-baselines`": ["eval", "--no-baselines"],
    "`eval --limits`": ["eval", "--limits"],
    "`report`, after that": ["report"],
    "`explain`": ["explain"],
    "`eval --simulator bullet`, 5 episodes": ["eval", "--simulator", "bullet", "--no-baselines", "--episodes", 5],
}


def print_command_time(title: str, *arguments: object, **options: object) -> None:
    timing = time_command(*arguments, **options)
    print_row(title, f"{timing.wall_s:.1f} s", f"{timing.peak_memory_mb:.0f} MB")


def get_trained_run(preset: str, runs_directory: Path | None, scratch_directory: Path) -> surefoot.Run:
    if not runs_directory:
        return surefoot.train(preset, out=scratch_directory / preset)
    ignore = shutil.ignore_patterns("evaluations")
    return surefoot.Run(shutil.copytree(runs_directory / preset / "0", scratch_directory / preset, ignore=ignore))


def time_training(scratch_directory: Path) -> None:
    print_row("`--help`", f"{statistics.median(time_command('--help').wall_s for _ in range(5)):.2f} s")
    time_anymal_training = partial(time_command, "train", "anymal", "--out", cache=scratch_directory / "cache")
    for title, cores in (("cold", None), ("warm", None), ("one core", 1)):
        if cores:  # another shard count has other shapes, so an untimed training must compile them
            time_anymal_training(scratch_directory / "warm-up", cores=cores)
        timing = time_anymal_training(scratch_directory / title, cores=cores)
        first_s = (
            surefoot.read_metrics(surefoot.Run(scratch_directory / title))[0]["unix_time_s"] - timing.started_unix_s
        )
        print_row(f"`train anymal`, {title}: first update, end", f"{first_s:.1f} s", f"{timing.wall_s:.1f} s")
    for preset in ("sk8o", "segway"):
        print_command_time(
            f"`train {preset}`, cold",
            "train",
            preset,
            "--out",
            scratch_directory / preset,
            cache=scratch_directory / "cache",
        )


def measure_playback_rate(run: surefoot.Run, duration_s: float = 10.0) -> float:
    """Return the simulated seconds that the viewer sends in each real second."""
    with (
        serve_viewer(run) as address,
        connect(address.replace("http", "ws") + "/drive", proxy=None, max_size=None) as connection,
    ):
        connection.send(
            json.dumps({"controller": run.name, "terrain": "flat", "key_inputs": {"forward_velocity": 0.7}})
        )
        for _ in range(50):
            connection.recv()
        start_s, first_s = time.monotonic(), json.loads(connection.recv())["time_s"]
        while time.monotonic() < start_s + duration_s:
            last_s = json.loads(connection.recv())["time_s"]
        return (last_s - first_s) / (time.monotonic() - start_s)


def time_other_commands(runs_directory: Path | None, scratch_directory: Path) -> None:
    print_command_time("`presets`", "presets")
    print_command_time("`show`", "show", "anymal")
    for robot in ("solo12", "anymal-c", "upkie"):
        print_command_time(
            f"`import` of {robot}", "import", find_robot_file(robot), "--out", scratch_directory / f"{robot}.toml"
        )
    for preset in ("anymal", "sk8o"):
        run = get_trained_run(preset, runs_directory, scratch_directory)
        for title, (command, *options) in ANALYSIS_COMMANDS.items():
            print_command_time(f"{preset}: {title}", command, run.path, *options)
        for target in ("onnx", "python", "c"):
            print_command_time(
                f"{preset}: `export --to {target}`", "export", run.path, "--to", target, "--out", run.path / target
            )
        print_row(f"{preset}: `play`, times real time", f"{measure_playback_rate(run):.2f}")
    measure_tick_time(run.controller_path, scratch_directory)
    measure_loop_rate(scratch_directory, 30)


def time_sweep(scratch_directory: Path) -> None:
    print_command_time(
        "`sweep`, 20 trials from an empty cache",
        "sweep",
        SWEEP_PATH,
        "--out",
        scratch_directory / "out",
        cache=scratch_directory / "cache",
    )


def time_scaling(runs_directory: Path | None, scratch_directory: Path) -> None:
    """Time each command at the default size and at ten times that."""
    default_training = surefoot.load_config("anymal").training
    surefoot.train(
        "anymal",
        {"training.worlds": 10 * default_training.worlds, "training.steps": 1, "physics.engine": "jax"},
        out=scratch_directory / "warm-up",
    )
    sizes = {
        "default": [],
        "10 × worlds": [f"training.worlds={10 * default_training.worlds}"],
        "10 × steps": [f"training.steps={10 * default_training.steps}"],
    }
    for title, overrides in sizes.items():
        print_command_time(
            f"`train anymal`, {title}", "train", "anymal", *overrides, "--out", scratch_directory / title
        )
    run = get_trained_run("sk8o", runs_directory, scratch_directory)
    surefoot.evaluate(run, limits=True)
    for minutes in (1, 10):
        record_log(run, run.config, log := scratch_directory / f"{minutes}.mcap", seed=0, minutes=minutes)
        print_command_time(f"`identify`, {minutes} min", "identify", "sk8o", log, "--out", log.with_suffix(".toml"))
        print_command_time(f"`report --log`, {minutes} min", "report", run.path, "--log", log)
        steps_override = "training.steps=40000"
        print_command_time(
            f"`train --log`, {minutes} min",
            "train",
            "segway",
            steps_override,
            "--log",
            log,
            "--out",
            scratch_directory / log.stem,
        )


@use_cpu()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="any of start, rollouts, learning, gym, others, sweep and growth")
    parser.add_argument("--runs", type=Path, help="the output of `presets.py anymal sk8o --keep`, to skip training")
    arguments = parser.parse_args()
    parts = {
        "start": time_training,
        "rollouts": measure_rollouts,
        "learning": measure_learning,
        "gym": measure_gymnasium,
        "sweep": time_sweep,
        "others": partial(time_other_commands, arguments.runs),
        "growth": partial(time_scaling, arguments.runs),
    }
    print(describe_machine())
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as scratch_directory:
            print()
            parts[name](Path(scratch_directory))


if __name__ == "__main__":
    main()

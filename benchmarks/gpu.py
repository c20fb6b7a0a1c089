"""On a GPU: steps a second with learning, and whole trainings with their scorecards."""

import argparse
import tempfile
import time
from pathlib import Path

import surefoot
from surefoot.training.devices import create_trainer_on_device, get_device_name

TRAININGS = (
    "anymal training.worlds=16384 training.steps=2e7 training.checkpoint_steps=1e8",
    "anymal-rough training.worlds=8192 training.steps=1e8 training.checkpoint_steps=1e9",
)
TIMED_UPDATE_COUNT = 50


def measure_step_rate(worlds: int, engine: str) -> str:
    start_s = time.perf_counter()
    config = surefoot.load_config(
        "anymal", {"training.worlds": worlds, "training.steps": 1e8, "physics.engine": engine}
    )
    with create_trainer_on_device("gpu", config) as trainer:
        for _ in range(2):
            trainer.update()
        ready_s, steps = time.perf_counter(), trainer.steps
        for _ in range(TIMED_UPDATE_COUNT):
            trainer.update()
        rate = (trainer.steps - steps) / (time.perf_counter() - ready_s)
        return (
            f"{worlds:,} worlds on the {get_device_name()}: {rate:,.0f} steps a second, after {ready_s - start_s:.0f} s"
        )


def train_and_evaluate(arguments: str) -> str:
    preset, *overrides = arguments.split()
    with tempfile.TemporaryDirectory() as scratch_directory:
        start_s = time.perf_counter()
        run = surefoot.train(preset, overrides, out=Path(scratch_directory, "run"), device="gpu")
        duration_s, scorecard = time.perf_counter() - start_s, surefoot.evaluate(run, episodes=100)
    misses = " ".join([*scorecard.reasons, *scorecard.gait_reasons])
    return f"{arguments} trains in {duration_s:.0f} s. {misses or 'It passes its scorecard.'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, nargs="*", default=[4096, 16384, 65536])
    parser.add_argument("--engine", default="jax", help="for the rates: jax or warp")
    parser.add_argument("--train", nargs="*", default=TRAININGS, help="presets with overrides, each in quotes")
    arguments = parser.parse_args()
    for worlds in arguments.worlds:
        print(measure_step_rate(worlds, arguments.engine), flush=True)
    for training in arguments.train:
        print(train_and_evaluate(training), flush=True)


if __name__ == "__main__":
    main()

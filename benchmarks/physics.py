"""Bare physics of the JAX engine against `mujoco.batch`, timed alternately. Run it under `taskset -c 0`."""

import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import surefoot
from surefoot.core.jax_config import configure_jax
from surefoot.core.random import RandomSampler
from surefoot.training.builders import build_environment

from common import describe_machine, print_row
from imported import find_robot_file

WORLD_COUNT = 256
SUBSTEP_COUNT = 20
REPEAT_COUNT = 15


def compare_engines(source: str | Path, overrides: dict) -> tuple[float, float]:
    """Return the median steps a second of MuJoCo and of the JAX engine, on the ground and with noisy targets."""
    config = surefoot.load_config(source, overrides)
    environments = [build_environment(config, WORLD_COUNT, name, max_shard_count=1) for name in ("mujoco", "jax")]
    times_s = [[], []]
    for repeat_index in range(REPEAT_COUNT):
        for environment, engine_times_s in zip(environments, times_s, strict=True):
            rng, engine = np.random.default_rng(repeat_index), environment.engine
            environment.reset(rng)
            action = rng.normal(0, 0.2, (WORLD_COUNT, len(environment.mirrors.action))).astype(np.float32)
            sampler = RandomSampler(rng.random((WORLD_COUNT, environment.random_column_counts.start), np.float32))
            _, control_input = environment.task.start_step(
                environment.state, action, sampler, environment.terrain_data, environment.hyperparameters
            )
            control_input = jax.device_get(control_input)
            targets = control_input.motor_targets[:, -1:].repeat(SUBSTEP_COUNT, axis=1)
            start_s = time.perf_counter()
            engine.step(control_input._replace(motor_targets=targets), rng)
            engine_times_s.append(time.perf_counter() - start_s)
    mujoco_rate, jax_rate = WORLD_COUNT * SUBSTEP_COUNT / np.median(times_s, axis=1)
    return mujoco_rate, jax_rate


def main() -> None:
    configure_jax()
    print(describe_machine())
    print_row("Physics steps a second", "MuJoCo", "JAX engine", "Ratio")
    with tempfile.TemporaryDirectory() as scratch_directory:
        cases = {
            "ANYmal": ("anymal", {}),
            "SK8O": ("sk8o", {}),
            "Go2": (surefoot.import_robot(find_robot_file("go2"), Path(scratch_directory, "go2.toml")).path, {}),
            "ANYmal on stairs": ("anymal-rough", {"terrain.kinds": ["stairs"], "terrain.curriculum": False}),
        }
        for title, case in cases.items():
            mujoco_rate, jax_rate = compare_engines(*case)
            print_row(title, f"{mujoco_rate:,.0f}", f"{jax_rate:,.0f}", f"{jax_rate / mujoco_rate:.1f}")


if __name__ == "__main__":
    main()

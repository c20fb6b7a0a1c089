"""Times learners from process start to their first checkpoint that passes. Evaluation time is excluded."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import surefoot
from surefoot.controller.controller import Actor
from surefoot.training.checkpoints import load_checkpoint
from surefoot.training.engine_selection import StoredEngine, build_trainer

from common import time_command


class Checkpoint(NamedTuple):
    elapsed_s: float
    steps: int
    actor: Actor


Checkpoints = Generator[Checkpoint]
Activation = Callable[[jax.Array], jax.Array]


def generate_surefoot_checkpoints(
    preset: str, checkpoint_steps: int, seed: int, scratch_directory: Path
) -> Checkpoints:
    path = scratch_directory / f"{preset}-{seed}"
    checkpoint_overrides = (f"training.checkpoint_steps={checkpoint_steps}", "training.keep_checkpoints=1000")
    timing = time_command("train", preset, *checkpoint_overrides, "--seed", seed, "--out", path)
    run = surefoot.Run(path)
    trainer = build_trainer(run.config, StoredEngine.from_run(run))
    for checkpoint in run.list_checkpoints():
        trainer.restore_snapshot(load_checkpoint(checkpoint, run.config, trainer.get_snapshot()))
        yield Checkpoint(checkpoint.stat().st_mtime - timing.started_unix_s, trainer.steps, trainer.actor)


def _apply_baseline_actor(
    weights: list[np.ndarray], hidden_activation: Activation, output_activation: Activation, x: jax.Array
) -> jax.Array:
    *layers, (last_weight, last_bias) = zip(weights[::2], weights[1::2], strict=True)
    for weight, bias in layers:
        x = hidden_activation(x @ weight.T + bias)
    return output_activation(x @ last_weight.T + last_bias)


def generate_baseline_checkpoints(
    script: list[str], activations: tuple[Activation, Activation], timeout_s: float, seed: int, scratch_directory: Path
) -> Checkpoints:
    """Yield the checkpoints of another library's training, which pauses at each with its timer stopped."""
    weights_path = scratch_directory / "baseline_weights.npz"
    command = [sys.executable, Path(__file__).with_name(script[0]), *script[1:], str(seed), weights_path]
    elapsed_s, resumed_at_s = 0.0, time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as baseline:
        for line in baseline.stdout:
            elapsed_s += time.perf_counter() - resumed_at_s
            with np.load(weights_path) as weights:
                yield Checkpoint(
                    elapsed_s, int(line), partial(_apply_baseline_actor, list(weights.values()), *activations)
                )
            if elapsed_s > timeout_s:
                return
            resumed_at_s = time.perf_counter()
            print(file=baseline.stdin, flush=True)
    sys.exit("The baseline's training ended unexpectedly.")


def measure_median_time_s(
    name: str,
    generate_checkpoints: Callable[[int, Path], Checkpoints],
    find_failures: Callable[[Actor], list[str]],
    seed_count: int,
    scratch_directory: Path,
) -> tuple[float, bool]:
    """Return the median time, and whether every seed passed. A failing seed counts with its last checkpoint."""
    next(generate_checkpoints(seed_count, scratch_directory))  # warms the caches
    times_s, all_passed = [], True
    for seed in range(seed_count):
        checkpoints = generate_checkpoints(seed, scratch_directory)
        for checkpoint in checkpoints:
            failures = find_failures(checkpoint.actor)
            verdict = ", ".join(failures) or "passes"
            print(f"  {name}/{seed} {checkpoint.elapsed_s:6.1f} s {checkpoint.steps:>10,} steps: {verdict}", flush=True)
            if not failures:
                break
        checkpoints.close()
        times_s.append(checkpoint.elapsed_s)
        all_passed &= not failures
    return statistics.median(times_s), all_passed


def print_ratio(baseline: str, surefoot_result: tuple[float, bool], baseline_result: tuple[float, bool]) -> None:
    if not surefoot_result[1]:
        sys.exit("A Surefoot run never passed.")
    bound = "" if baseline_result[1] else "at least "
    ratio = f"{bound}{baseline_result[0] / surefoot_result[0]:.1f} times sooner"
    print(
        f"Median: Surefoot {surefoot_result[0]:.1f} s, {baseline} {bound}{baseline_result[0]:.0f} s; {ratio}.",
        flush=True,
    )

"""For commands.py: steps a second with learning, and through Gymnasium."""

import time
from collections.abc import Callable
from pathlib import Path

import gymnasium

import surefoot
import surefoot.gym
from surefoot.training.engine_selection import build_trainer

from common import print_row
from imported import find_robot_file

WORLD_COUNTS = (16, 512, 2048, 16384)
LEARNERS = ("ppo", "a2c", "sac", "droq", "td3")


def measure_mean_time_s(function: Callable[[], object], min_duration_s: float = 1.0) -> float:
    """Return the mean time of a call, after one untimed call that may compile."""
    function()
    start_s, calls = time.perf_counter(), 0
    while time.perf_counter() - start_s < min_duration_s:
        function()
        calls += 1
    return (time.perf_counter() - start_s) / calls


def measure_training_throughput(config: surefoot.Config) -> str:
    """Return steps a second, on the engine that `train` would select."""
    trainer = build_trainer(config)
    trainer.update()
    return f"{config.rollout_steps / measure_mean_time_s(trainer.update):,.0f}"


def measure_rollouts(scratch_directory: Path) -> None:
    print_row("Steps a second, with learning, by worlds", *WORLD_COUNTS)
    go2 = surefoot.import_robot(find_robot_file("go2"), scratch_directory / "go2.toml").path
    for source in ("anymal", "anymal-rough", "sk8o", go2):
        configs = [surefoot.load_config(source, {"training.worlds": worlds}) for worlds in WORLD_COUNTS]
        print_row(Path(source).stem, *map(measure_training_throughput, configs))


def measure_learning(_: Path) -> None:
    print_row("Steps a second, with learning", "")
    configs = {name: surefoot.load_config(name) for name in surefoot.presets()}
    configs |= {f"segway, {name}": surefoot.load_config("segway", {"training.learner": name}) for name in LEARNERS}
    for name, config in configs.items():
        changes = {f"{config.training.learner}.warmup_steps": 0} if hasattr(config.learner, "warmup_steps") else {}
        if config.droq or ":thesis" in name:  # an update would take minutes
            changes |= {f"{config.training.learner}.horizon": 4, "training.worlds": 1}
        print_row(name, measure_training_throughput(surefoot.load_config(config, changes)))


def measure_gymnasium(_: Path) -> None:
    def measure_rate(environment: gymnasium.Env | gymnasium.vector.VectorEnv, worlds: int) -> str:
        environment.reset(seed=0)
        action = 0 * environment.action_space.sample()
        return f"{worlds / measure_mean_time_s(lambda: environment.step(action)):,.0f}"

    print_row("Gymnasium's steps a second, by worlds", "single", *WORLD_COUNTS)
    for name in ("anymal", "sk8o", "segway"):
        task = f"surefoot/{name}-v0"
        print_row(
            name,
            measure_rate(gymnasium.make(task), 1),
            *(measure_rate(gymnasium.make_vec(task, world_count), world_count) for world_count in WORLD_COUNTS),
        )

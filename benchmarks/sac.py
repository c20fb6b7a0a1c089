"""Compares Surefoot's off-policy learners with Stable-Baselines3's and SBX's.

rate: SAC's updates per second while training on the Segway task, all at the thesis's settings.
race: time to 95 % success, of `surefoot train segway` and of those libraries at the thesis's settings.
pendulum: SAC's and TD3's return on Pendulum-v1, at equal settings and steps.
tasks: Stable-Baselines3 checks every task and trains on it briefly, unmodified.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium
import jax
import numpy as np

import surefoot
import surefoot.gym
from surefoot.controller.controller import Actor
from surefoot.core.jax_config import configure_jax
from surefoot.evaluation.simulation import ClosedLoopSimulation
from surefoot.evaluation.suites import create_suite
from surefoot.export.onnx_file import export_onnx
from surefoot.training.builders import build_controller
from surefoot.training.trainer import Trainer

from common import describe_machine
from compare_training_time import (
    generate_baseline_checkpoints,
    generate_surefoot_checkpoints,
    measure_median_time_s,
    print_ratio,
)

BASELINE_LIBRARIES = ("stable_baselines3", "sbx")
RATE_STEPS = 2000
PENDULUM_STEPS = 10_000


def compare_update_rates() -> None:
    trainer = Trainer(surefoot.load_config("segway:thesis", {"sac.horizon": 250}))
    trainer.update()
    started_s, first_steps = time.perf_counter(), trainer.steps
    while trainer.steps < first_steps + RATE_STEPS:
        trainer.update()
    surefoot_rate = RATE_STEPS / (time.perf_counter() - started_s)
    print(f"Surefoot: {surefoot_rate:.0f} updates/s")
    for baseline in BASELINE_LIBRARIES:
        command = [sys.executable, Path(__file__).with_name("sb3_baseline.py"), baseline, "rate", str(RATE_STEPS)]
        rate = float(subprocess.check_output(command))
        print(
            f"{baseline}: {rate:.0f} updates/s; Surefoot makes {surefoot_rate / rate:.2f} times as many.",
            flush=True,
        )


def find_failures(preset: str, actor: Actor) -> list[str]:
    config = surefoot.load_config(preset)
    controller = build_controller(config)
    file = surefoot.ControllerFile(export_onnx(controller, actor, {}))
    commands = config.commands.ranges
    metrics, _ = create_suite(controller.robot, commands, 200, seed=0).run(
        ClosedLoopSimulation(controller.robot, file, 200, commands)
    )
    return [] if metrics["success"].value >= 95 else [f"success {metrics['success'].value:.0f} %"]


def compare_training_times(seeds: int, timeout_s: float) -> None:
    with tempfile.TemporaryDirectory() as scratch_directory:
        generate_checkpoints = partial(generate_surefoot_checkpoints, "segway", 16_000)
        surefoot_result = measure_median_time_s(
            "surefoot", generate_checkpoints, partial(find_failures, "segway"), seeds, Path(scratch_directory)
        )
        for baseline in BASELINE_LIBRARIES:
            generate_checkpoints = partial(
                generate_baseline_checkpoints, ["sb3_baseline.py", baseline], (jax.nn.relu, jax.numpy.tanh), timeout_s
            )
            print_ratio(
                baseline,
                surefoot_result,
                measure_median_time_s(
                    baseline,
                    generate_checkpoints,
                    partial(find_failures, "segway:thesis"),
                    seeds,
                    Path(scratch_directory),
                ),
            )


def compute_pendulum_return(policy) -> float:
    vector_env = gymnasium.make_vec("Pendulum-v1", 100)
    observation, total = vector_env.reset(seed=1000)[0], 0.0
    for _ in range(200):
        observation, reward, *_ = vector_env.step(policy(observation))
        total += reward.mean()
    return total


def compare_pendulum_returns() -> None:
    import stable_baselines3 as sb3
    from stable_baselines3.common.noise import NormalActionNoise

    shared = {"learning_rate": 1e-3, "batch_size": 256}
    settings = shared | {
        "optimiser": "adam",
        "final_learning_rate_share": 1.0,
        "discount": 0.99,
        "critic_hidden": (64, 64),
        "updates_per_step": 1.0,
        "warmup_steps": 100,
        "target_rate": 0.005,
    }
    for name, surefoot_settings, baseline_settings in (
        ("sac", {"initial_temperature": 1.0}, {}),
        ("td3", {}, {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1))}),
    ):
        steps = PENDULUM_STEPS * (3 if name == "td3" else 1)
        policy = surefoot.gym.learn("Pendulum-v1", name, steps=steps, worlds=1, **settings, **surefoot_settings)
        baseline = getattr(sb3, name.upper())(
            "MlpPolicy", "Pendulum-v1", seed=0, policy_kwargs={"net_arch": [64, 64]}, **shared, **baseline_settings
        ).learn(steps)
        sb3_return = compute_pendulum_return(
            lambda observation, baseline=baseline: baseline.predict(observation, deterministic=True)[0]
        )
        print(
            f"{name}, {steps} steps: Surefoot {compute_pendulum_return(policy):.1f}, SB3 {sb3_return:.1f}",
            flush=True,
        )


def check_gymnasium_tasks() -> None:
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_checker import check_env

    for name in [name for name in gymnasium.registry if name.startswith("surefoot/")]:
        environment = gymnasium.make(name)
        check_env(environment)
        steps = sb3.PPO("MlpPolicy", environment, n_steps=128).learn(256).num_timesteps
        print(f"{name}: passed check_env, and PPO took {steps} steps", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["rate", "race", "pendulum", "tasks"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--timeout-s",
        type=float,
        default=900,
        help="the time limit of each baseline; a timeout gives a lower bound on the ratio",
    )
    arguments = parser.parse_args()
    configure_jax()
    print(describe_machine())
    compare_times = partial(compare_training_times, arguments.seeds, arguments.timeout_s)
    {
        "rate": compare_update_rates,
        "race": compare_times,
        "pendulum": compare_pendulum_returns,
        "tasks": check_gymnasium_tasks,
    }[arguments.part]()


if __name__ == "__main__":
    main()

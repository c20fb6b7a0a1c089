"""Training, resuming, fine-tuning, the user's own terms, Gymnasium and sweeps."""

import json
import signal
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
import surefoot.gym

from documented_program.command_line import assert_help_lists, run_command
from documented_program.configuration import assert_has_generated_keys, read_toml, show_config

LOG_PATH = Path(__file__).with_name("sk8o-log.csv")  # 6 s of a simulated SK8O, from `surefoot report --csv`
WORLD_COUNT = 4
SMALL_SEGWAY = {
    "training.worlds": WORLD_COUNT,
    "training.steps": 128,
    "controller.hidden": [8, 8],
    "sac.critic_hidden": [8, 8],
    "sac.warmup_steps": 16,
    "sac.batch_size": 16,
    "sac.learning_rate": 1e-5,
}

SWEEP_FILE = """
config = "segway.toml"
minimise = "whole_episode_error"
search = "random"
search_seed = 1
trials = 20
seeds = 1
prune = false

[set]
training.steps = 128
controller.residual = true

[vary]
sac.learning_rate = { low = 1e-6, high = 1e-5, log = true }
controller.hidden = [[8, 8]]

[evaluation]
checks = 1
episodes = 2
seed = 1
most_falls = 100
show = ["success"]
limits = false
"""

GRID_SWEEP_FILE = """
config = "segway"
maximise = "success"
search = "grid"
evaluation.robot = "sk8o"

[variants.SAC]

[variants.TD3]
training.learner = "td3"
td3.exploration_deviation = 0.2
"""


def train_balancing_robot():
    """The network is a small residual on the LQR, so the robot balances after one update."""
    run_command(
        f"surefoot train sk8o training.worlds={WORLD_COUNT} training.steps=64 controller.residual=true"
        " controller.hidden=[8,8] ppo.critic_hidden=[8,8] ppo.learning_rate=1e-5 --seed 1 --device cpu --out runs/sk8o"
    )
    run_directory = Path("runs/sk8o")
    for name in ("controller.onnx", "config.toml", "metrics.jsonl", "tensorboard", "checkpoints/000000000064.npz"):
        assert (run_directory / name).exists(), name
    assert json.loads((run_directory / "run.json").read_bytes())["format"] == 1
    assert read_toml(run_directory / "config.toml")["seed"] == 1
    last_line = (run_directory / "metrics.jsonl").read_text(encoding="utf-8").splitlines()[-1]
    assert surefoot.read_metrics(surefoot.Run("runs/sk8o"))[-1]["reward"] == json.loads(last_line)["reward"] > 0

    run_command("surefoot train sk8o --out runs/sk8o", status=1)
    for device in ("auto", "gpu"):  # a wrong option would give status 2
        assert "no-such-preset" in run_command(f"surefoot train no-such-preset --device {device}", status=1)
    assert_help_lists("surefoot train", "--wandb")


def train_with_own_terms():
    shapes = {}

    @surefoot.reward_term
    def crouch(step: surefoot.Step):
        """Cost of the base's distance from 0.42 m."""
        truth, robot = step.truth, step.controller.robot
        shapes["scalar"] = {truth.base_height_m.shape, step.fell.shape, step.error["forward_velocity"].shape}
        vectors = truth.position_m, truth.gravity, truth.heading_velocity_m_s, truth.body_angular_velocity_rad_s
        shapes["vector"] = {vector.shape for vector in (*vectors, step.command)}
        joint_arrays = truth.joint_position_rad, truth.joint_velocity_rad_s, truth.joint_torque_nm
        shapes["joint"] = {array.shape for array in (*joint_arrays, step.action, step.action_change)}
        shapes["foot"] = {truth.foot_contact.shape, step.foot_height_m.shape}
        shapes["foot vector"] = {truth.foot_position_m.shape, step.foot_velocity_m_s.shape}
        assert (len(robot.joints), len(robot.motors), len(robot.feet)) == (12, 12, 4)
        assert (robot.joints[0], robot.joints[-1]) == ("LF_HAA", "RH_KFE")
        assert robot.stance and robot.scale
        return -jnp.abs(truth.base_height_m - 0.42)

    @surefoot.ending
    def hit_ceiling(step: surefoot.Step):
        return step.truth.base_height_m > 0.9

    task = {
        "training.worlds": WORLD_COUNT,
        "training.steps": 32,
        "controller.hidden": [8, 8],
        "ppo.critic_hidden": [8, 8],
        "ppo.learning_rate": 1e-5,
        "controller.base_velocity": True,
        "controller.heading_gain": 2.5,
        "vision.layout": "both",
        "vision.rows": 3,
        "vision.columns": 2,
        "rewards.crouch": 20.0,
        "rewards.base_height": 0,
        "episode.endings": ["hit_ceiling"],
    }
    run = surefoot.train("anymal", task, seed=1, out="runs/crouch")
    # ANYmal's base is about 0.5 m high in its stance.
    assert -20 * 0.2 < surefoot.read_metrics(run)[-1]["reward/crouch"] < 0
    assert shapes == {
        "scalar": {(WORLD_COUNT,)},
        "vector": {(WORLD_COUNT, 3)},
        "joint": {(WORLD_COUNT, 12)},
        "foot": {(WORLD_COUNT, 4)},
        "foot vector": {(WORLD_COUNT, 4, 3)},
    }


def use_gymnasium():
    assert "surefoot/segway-thesis-v0" in gymnasium.registry
    assert "surefoot/anymal-v0" in gymnasium.registry
    single = gymnasium.make("surefoot/segway-v0")
    single.reset(seed=0)
    observation, *_, info = single.step(np.zeros(2, np.float32))
    assert observation.shape == (6,)
    assert {"privileged", "is_success", "diverged"} <= set(info)
    vector = gymnasium.make_vec("surefoot/segway-v0", 3, overrides={"pushes.rate_hz": 0})
    assert vector.reset(seed=0)[0].shape == (3, 6)
    assert (vector.single_action_space.low.min(), vector.single_action_space.high.max()) == (-1, 1)

    settings = {"updates_per_step": 0.25, "discount": 0.98, "warmup_steps": 16, "critic_hidden": (8,)}
    policy = surefoot.gym.learn("Pendulum-v1", "sac", steps=64, worlds=2, hidden=(8,), d2rl=False, seed=1, **settings)
    pendulum = gymnasium.make("Pendulum-v1")
    assert pendulum.action_space.contains(policy(pendulum.reset(seed=0)[0]))


def fine_tune_on_fitted_robot():
    run_command("surefoot train fitted.toml --from runs/sk8o --out runs/fine-tuned")
    config = read_toml("runs/fine-tuned/config.toml")
    assert config["fitted"] == read_toml("fitted.toml")["fitted"]
    assert config["ppo"]["learning_rate"] == pytest.approx(0.3 * 1e-5)
    assert_has_generated_keys("runs/fine-tuned/config.toml")


def train_from_log_and_resume():
    progress_reports = []

    def interrupt_training(progress):
        progress_reports.append(progress)
        if len(progress_reports) == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        surefoot.train("segway", SMALL_SEGWAY, out="runs/segway", logs=[LOG_PATH], on_progress=interrupt_training)
    earlier_rows = surefoot.read_metrics(surefoot.Run("runs/segway"))
    assert 0 < len(earlier_rows) < 4
    assert Path("runs/segway/controller.onnx").is_file()
    run_command("surefoot train --resume runs/segway --device cpu")
    rows = surefoot.read_metrics(surefoot.Run("runs/segway"))
    assert len(rows) == 4 and rows[: len(earlier_rows)] == earlier_rows

    assert "missing.mcap" in run_command("surefoot train segway --log missing.mcap", status=1)
    with pytest.raises(surefoot.SurefootError, match="missing"):
        surefoot.resume("runs/missing")


def sweep_config_keys():
    Path("segway.toml").write_text(surefoot.config_toml(surefoot.load_config("segway", SMALL_SEGWAY)), encoding="utf-8")
    Path("search.toml").write_text(SWEEP_FILE, encoding="utf-8")
    run_command("surefoot sweep search.toml trials=1 set.training.steps=64 --workers 1 --cores 1 --device cpu")
    for name in ("report.html", "sweep.json", "trials/0000/trial.json", "trials/0000/seed-0/outcome.json"):
        assert Path("sweeps/search", name).is_file(), name
    best_config = show_config("sweeps/search/best.toml")
    assert 1e-6 <= best_config["sac"]["learning_rate"] <= 1e-5
    assert best_config["training"]["steps"] == 64

    run_command("surefoot sweep --resume sweeps/search")
    sweep = surefoot.sweep("search.toml", ["trials=1", "set.training.steps=64"])
    assert isinstance(sweep, surefoot.Sweep)
    assert sweep.trials == sweep.ranking == [sweep.best]
    [run] = sweep.runs(sweep.best)
    assert len(surefoot.read_metrics(run)) == 2

    # The file is valid, so the only error is that the directory holds another sweep.
    Path("grid.toml").write_text(GRID_SWEEP_FILE, encoding="utf-8")
    assert "--out" in run_command("surefoot sweep grid.toml --out sweeps/search", status=1)
    assert "missing.toml" in run_command("surefoot sweep missing.toml --device gpu", status=1)
    assert_help_lists("surefoot sweep", "--ray", "--wandb")

"""rsl-rl-lib's PPO on Surefoot's ANYmal environment and rewards, with common hyperparameters or with Surefoot's.

Started by time_to_walk.py. At each checkpoint it saves the actor, prints the step count and blocks on stdin.
"""

import contextlib
import sys

import numpy as np
import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from surefoot import Config, load_config
from surefoot.core.jax_config import configure_jax
from surefoot.core.symmetry import Mirror
from surefoot.training.builders import build_environment

CHECKPOINT_STEPS = 100_000


class RslRlEnvironment(VecEnv):
    def __init__(self, config: Config, reward_scale: float, seed: int) -> None:
        self.cfg, self._reward_scale = config, reward_scale
        # `step` is not sharded, and with several shards it would copy the reset pool to the host in each call.
        self._environment = build_environment(config, engine_name="jax", max_shard_count=1)
        self._rng = np.random.default_rng(seed)
        self.mirrors = self._environment.mirrors
        self.num_envs, self.num_actions = self._environment.world_count, len(self.mirrors.action)
        self.device = "cpu"
        self._timestep = self._environment.reset(self._rng)

    def get_observations(self) -> TensorDict:
        groups = {
            name: torch.from_dlpack(getattr(self._timestep, name)) for name in ("observation", "privileged_observation")
        }
        return TensorDict(groups, batch_size=[self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict]:
        step = self._timestep = self._environment.step(actions.numpy(), self._rng)
        reward, terminated, truncated, valid = map(
            torch.from_dlpack, (step.reward, step.terminated, step.truncated, step.valid)
        )
        # A masked step bootstraps from its own value.
        time_outs = truncated | ~valid
        return self.get_observations(), reward * self._reward_scale, terminated | time_outs, {"time_outs": time_outs}


def _build_runner(
    environment: RslRlEnvironment, horizon: int, actor: dict, critic: dict, distribution: dict, algorithm: dict
) -> OnPolicyRunner:
    model = {"class_name": "MLPModel"}
    runner_config = {
        "num_steps_per_env": horizon,
        "obs_groups": {"actor": ["observation"], "critic": ["observation", "privileged_observation"]},
        "actor": model | actor | {"distribution_cfg": {"class_name": "GaussianDistribution"} | distribution},
        "critic": model | critic,
        "algorithm": {"class_name": "PPO"} | algorithm,
    }
    return OnPolicyRunner(environment, runner_config)


def build_common_runner(seed: int) -> OnPolicyRunner:
    config = load_config("anymal", {"training.worlds": 1024, "physics.timestep_s": 0.004})
    network = {"hidden_dims": [128, 128], "activation": "elu"}
    algorithm = {
        "num_learning_epochs": 5,
        "num_mini_batches": 4,
        "gamma": 0.99,
        "lam": 0.95,
        "learning_rate": 1e-3,
        "schedule": "adaptive",
        "entropy_coef": 0.005,
    }
    # These hyperparameters are tuned for rewards that are scaled by the control period.
    environment = RslRlEnvironment(config, config.controller.period_s, seed)
    return _build_runner(environment, 24, network, network, {"init_std": 0.5}, algorithm)


def _augment_with_mirror_images(
    env: RslRlEnvironment, obs: TensorDict | None, actions: torch.Tensor | None
) -> tuple[TensorDict | None, torch.Tensor | None]:
    def append_mirrored(rows: torch.Tensor, mirror: Mirror) -> torch.Tensor:
        return torch.cat([rows, rows[:, mirror.source] * torch.from_numpy(mirror.sign)])

    if obs is not None:
        obs = TensorDict(
            {name: append_mirrored(rows, getattr(env.mirrors, name)) for name, rows in obs.items()}, [2 * len(obs)]
        )
    return obs, None if actions is None else append_mirrored(actions, env.mirrors.action)


def _initialise_orthogonal(mlp: torch.nn.Module, output_gain: float) -> None:
    layers = [layer for layer in mlp if isinstance(layer, torch.nn.Linear)]
    for layer in layers:
        torch.nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else 1.0)
        torch.nn.init.zeros_(layer.bias)


def _add_muon(runner: OnPolicyRunner, config: Config) -> None:
    """Add PyTorch's Muon, which rsl-rl-lib lacks. It consumes the weight matrices' gradients before Adam's step."""
    adam, ppo = runner.alg.optimizer, config.ppo
    matrices = [
        parameter for parameter in adam.param_groups[0]["params"] if parameter.ndim == 2 and min(parameter.shape) > 1
    ]
    muon = torch.optim.Muon(
        matrices, ppo.learning_rate, weight_decay=0, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw"
    )

    def step_matrices(*_: object) -> None:
        muon.step()
        muon.zero_grad()

    adam.register_step_pre_hook(step_matrices)
    for optimiser in (adam, muon):
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, ppo.final_learning_rate_share, config.update_count)
        runner.iteration_callbacks.append(lambda *_, schedule=schedule: schedule.step())


def build_surefoot_runner(seed: int) -> OnPolicyRunner:
    """The `anymal` preset's settings. rsl-rl-lib has no symmetric network, so it mirrors its data."""
    config = load_config("anymal")
    ppo = config.ppo
    algorithm = {
        "num_learning_epochs": ppo.epochs,
        "num_mini_batches": ppo.minibatches,
        "gamma": ppo.discount,
        "lam": ppo.gae_lambda,
        "clip_param": ppo.clip,
        "learning_rate": ppo.learning_rate,
        "schedule": "fixed",
        "entropy_coef": ppo.entropy_bonus,
        "use_clipped_value_loss": False,
        "symmetry_cfg": {"data_augmentation_func": _augment_with_mirror_images, "use_data_augmentation": True},
    }
    actor = {"hidden_dims": config.controller.hidden, "activation": "relu"}
    critic = actor | {"hidden_dims": ppo.critic_hidden}
    distribution = {"init_std": ppo.initial_deviation, "std_type": "log"}
    runner = _build_runner(
        RslRlEnvironment(config, 1 - ppo.discount, seed), ppo.horizon, actor, critic, distribution, algorithm
    )
    _initialise_orthogonal(runner.alg.actor.mlp, 0.01)
    _initialise_orthogonal(runner.alg.critic.mlp, 0.1)
    _add_muon(runner, config)
    return runner


def main(variant: str, seed: int, weights_path: str) -> None:
    def save_checkpoint(runner: OnPolicyRunner, iteration: int, *_: object) -> None:
        rollout_steps = runner.cfg["num_steps_per_env"] * runner.env.num_envs
        if (steps := (iteration + 1) * rollout_steps) % CHECKPOINT_STEPS < rollout_steps:
            np.savez(weights_path, *(tensor.detach().numpy() for tensor in runner.alg.actor.mlp.parameters()))
            print(steps, file=sys.__stdout__, flush=True)
            if not sys.stdin.readline():
                sys.exit()

    configure_jax()
    torch.manual_seed(seed)
    with contextlib.redirect_stdout(None):
        runner = {"common": build_common_runner, "own": build_surefoot_runner}[variant](seed)
        runner.iteration_callbacks.append(save_checkpoint)
        runner.learn(10**6)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])

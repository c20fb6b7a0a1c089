"""Stable-Baselines3's or SBX's learners at the thesis's settings, which are those libraries' defaults.

Started by sac.py. At each checkpoint it saves the actor, prints the step count, and waits for a line on stdin.
"""

import importlib
import sys
import time

import gymnasium
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

CHECKPOINT_STEPS = 2000
SEGWAY = "surefoot.gym:surefoot/segway-thesis-v0"


def get_actor_weights(library: str, model) -> list[np.ndarray]:
    """Return the weights, shape (outputs, inputs), and the biases of the layers that compute the mean action."""
    if library == "sbx":
        layers = model.policy.actor_state.params["params"]
        return [np.asarray(layers[f"Dense_{depth}"][name]).T for depth in range(3) for name in ("kernel", "bias")]
    return [tensor.detach().numpy() for part in (model.actor.latent_pi, model.actor.mu) for tensor in part.parameters()]


def train_with_checkpoints(library: str, seed: int, weights_path: str) -> None:
    class CheckpointCallback(BaseCallback):
        def _on_step(self) -> bool:
            if self.num_timesteps % CHECKPOINT_STEPS:
                return True
            np.savez(weights_path, *get_actor_weights(library, self.model))
            print(self.num_timesteps, flush=True)
            return bool(sys.stdin.readline())

    sac = importlib.import_module(library).SAC
    sac("MlpPolicy", gymnasium.make(SEGWAY), seed=seed, device="cpu").learn(2_000_000, callback=CheckpointCallback())


def measure_update_rate(library: str, steps: int) -> float:
    model = importlib.import_module(library).SAC("MlpPolicy", gymnasium.make(SEGWAY), seed=0, device="cpu")
    model.learn(300)
    started_s = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - started_s)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [library, "rate", steps]:
            print(measure_update_rate(library, int(steps)))
        case [library, seed, weights_path]:
            train_with_checkpoints(library, int(seed), weights_path)

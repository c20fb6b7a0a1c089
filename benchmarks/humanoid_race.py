"""Compares the cold `surefoot train` of Unitree G1 with rsl-rl-lib's PPO on EnvPool's G1 joystick task.

The peer has MuJoCo Playground's settings for rsl-rl-lib, and must reach Surefoot's targets for the tracking errors.
Its clock is its CPU time divided by the number of cores. That is never more than its wall-clock time, and other
processes do not add to it.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # a thread that spins would add to the peer's clock
import envpool
import numpy as np
import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

TASK = "G1JoystickFlatTerrain-v1"
CORE_COUNT = os.process_cpu_count()
WORLD_COUNT, HORIZON = 128, 24  # each world of EnvPool has its own copy of the meshes, so 512 need over 23 GB
CHECK_INTERVAL_S = 180
MAX_ERROR, MAX_FALL_FRACTION = 0.08, 0.05  # Surefoot's own limit on falls is 0.01
EPISODE_COUNT, START_STEP, STEPS_PER_STRIDE, STRIDE_COUNT = 40, 100, 36, 10
# The columns of `privileged_state`: the command, and the noise-free velocities of the pelvis.
COMMAND_COLUMNS, VELOCITY_COLUMNS = [9, 10, 11], [112, 113, 105]

NETWORK = {"class_name": "MLPModel", "hidden_dims": [512, 256, 128], "activation": "elu", "obs_normalization": True}
RUNNER_CONFIG = {
    "num_steps_per_env": HORIZON,
    "obs_groups": {"actor": ["state"], "critic": ["privileged_state"]},
    "actor": NETWORK | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 1.0}},
    "critic": dict(NETWORK),
    "algorithm": {
        "class_name": "PPO",
        "num_learning_epochs": 5,
        "num_mini_batches": 4,
        "learning_rate": 3e-4,
        "schedule": "fixed",
        "entropy_coef": 0.001,
        "gamma": 0.99,
        "lam": 0.95,
    },
}


class JoystickEnvironment(VecEnv):
    def __init__(self, world_count: int, seed: int, **task_settings: object) -> None:
        self._pool = envpool.make_gymnasium(
            TASK, num_envs=world_count, num_threads=CORE_COUNT, seed=seed, **task_settings
        )
        self.cfg, self.device = {}, "cpu"
        self.num_envs, (self.num_actions,) = world_count, self._pool.action_space.shape
        self.reset()

    def reset(self) -> None:
        self._observation, _ = self._pool.reset()

    def get_observations(self) -> TensorDict:
        groups = {name: torch.from_numpy(values).float() for name, values in self._observation.items()}
        return TensorDict(groups, batch_size=[self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict]:
        self._observation, reward, terminated, truncated, _ = self._pool.step(actions.double().numpy())
        has_ended = terminated | truncated
        # EnvPool would reset in the next step, and rsl-rl-lib expects the new episode's observation in this one.
        if has_ended.any():
            initial_observation, _ = self._pool.reset(np.flatnonzero(has_ended).astype(np.int32))
            for name, values in initial_observation.items():
                self._observation[name][has_ended] = values
        extras = {"time_outs": torch.from_numpy(truncated & ~terminated)}
        return self.get_observations(), torch.from_numpy(reward).float(), torch.from_numpy(has_ended), extras


def evaluate_peer(runner: OnPolicyRunner, environment: JoystickEnvironment) -> tuple[float, float, float]:
    """Return the fraction of falls, and the other episodes' errors in m/s and rad/s, averaged over whole strides."""
    environment.reset()
    has_fallen, errors = np.zeros(EPISODE_COUNT, bool), []
    runner.alg.actor.eval()  # which freezes its normalisation
    with torch.no_grad():
        for _ in range(START_STEP + STRIDE_COUNT * STEPS_PER_STRIDE):
            observation, _, has_ended, _ = environment.step(runner.alg.actor(environment.get_observations()))
            has_fallen |= has_ended.numpy()
            if has_fallen.all():
                return 1.0, np.nan, np.nan
            state = observation["privileged_state"].numpy()
            errors.append(state[:, VELOCITY_COLUMNS] - state[:, COMMAND_COLUMNS])
    stride_errors = np.reshape(errors[START_STEP:], (STRIDE_COUNT, STEPS_PER_STRIDE, -1, 3)).mean(axis=1)
    linear_m_s, yaw_rad_s = np.split(stride_errors[:, ~has_fallen], [2], axis=-1)
    return has_fallen.mean(), np.linalg.norm(linear_m_s, axis=-1).mean(), np.abs(yaw_rad_s).mean()


def time_peer(timeout_s: float) -> tuple[float, bool]:
    """Return the peer's training time at its first check that passes, or at its last check, and whether it passed."""
    torch.manual_seed(0)
    with contextlib.redirect_stdout(None):
        runner = OnPolicyRunner(JoystickEnvironment(WORLD_COUNT, seed=0), RUNNER_CONFIG)
    evaluation_environment = JoystickEnvironment(EPISODE_COUNT, seed=10**6, push_enable=False)
    elapsed_s, step_count = 0.0, 0
    while elapsed_s < timeout_s:
        check_time_s = min(elapsed_s + CHECK_INTERVAL_S, timeout_s)
        while elapsed_s < check_time_s:
            started_s = time.process_time()
            with contextlib.redirect_stdout(None):
                runner.learn(1)
            elapsed_s += (time.process_time() - started_s) / CORE_COUNT
            step_count += WORLD_COUNT * HORIZON
        fall_fraction, error_m_s, error_rad_s = evaluate_peer(runner, evaluation_environment)
        results = f"{fall_fraction:.0%} fall, errors {error_m_s:.3f} m/s and {error_rad_s:.3f} rad/s"
        print(f"  rsl-rl-lib {elapsed_s:5.0f} s {step_count:>11,} steps: {results}", flush=True)
        if fall_fraction <= MAX_FALL_FRACTION and max(error_m_s, error_rad_s) <= MAX_ERROR:
            return elapsed_s, True
    return elapsed_s, False


def time_surefoot(seed_count: int, directory: Path) -> tuple[float, bool]:
    """Return the median time of the whole cold command, and whether each run met the targets for falls and errors."""
    import surefoot

    from common import time_command
    from imported import find_robot_file

    config = surefoot.import_robot(find_robot_file("g1"), directory / "g1.toml").path
    times_s, all_passed = [], True
    for seed in range(seed_count):
        run = directory / str(seed)
        times_s.append(
            time_command("train", config, "--seed", seed, "--out", run, cache=directory / f"{seed}-jit").wall_s
        )
        figures = surefoot.evaluate(run, baselines=False).figures
        all_passed &= all(figures[key].passed for key in ("falls", "velocity_error", "yaw_rate_error"))
    return statistics.median(times_s), all_passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="of Surefoot; with 0, only the peer trains")
    parser.add_argument("--timeout-s", type=float, default=2700, help="the maximum training time of rsl-rl-lib")
    arguments = parser.parse_args()
    peer_result = time_peer(arguments.timeout_s)
    if arguments.seeds:
        from compare_training_time import print_ratio

        with tempfile.TemporaryDirectory() as scratch_directory:
            print_ratio("rsl-rl-lib", time_surefoot(arguments.seeds, Path(scratch_directory)), peer_result)


if __name__ == "__main__":
    main()

"""A learner and its environment, advanced one update at a time. The trainer reads and writes no files."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from surefoot.config.schema import Config
from surefoot.controller.controller import Actor, create_zero_actor
from surefoot.controller.networks.architecture import Architecture
from surefoot.core.environment_types import ScanEnvironment, Timestep
from surefoot.core.pytree import stack_trees
from surefoot.core.sharding import select_shard_count
from surefoot.errors import ConfigError, TrainingError
from surefoot.export.measurements import export_measurements
from surefoot.export.onnx_file import check_user_terms_exportable
from surefoot.learners.base import LearnerSpec
from surefoot.learners.imitation import run_warm_start
from surefoot.learners.rollout import build_learner, run_rollout
from surefoot.learners.settings import OffPolicySettings, PpoSettings, TeacherSettings
from surefoot.training.builders import build_controller, build_environment
from surefoot.training.policy_parameters import PolicyParameters, export_policy
from surefoot.training.rollout_summary import (
    RolloutSummary,
    compute_signal_range,
    merge_signal_ranges,
    summarise_rollout,
)
from surefoot.training.termination_check import TerminationMonitor

# Keys of a snapshot that are also read without a trainer. They are stored in checkpoints.
LEARNER_KEY = "learner"
SIGNAL_RANGE_KEY = "signal_range"

_MAX_OBSERVATION_MEMORY_GB = 16
_FLOAT32_GB = 4e-9
_MAX_OFF_POLICY_SCAN_STEPS = 16


def _check_memory_requirement(config: Config) -> None:
    """Raise `ConfigError` if keys that are each within their bounds multiply to an oversized observation buffer."""
    name, learner = config.training.learner, config.learner
    row_counts = {f"training.worlds or {name}.horizon": config.rollout_steps}
    if isinstance(learner, OffPolicySettings):  # a transition holds two observations
        capacity = min(learner.buffer_steps, config.training.steps + config.prefill_steps)
        row_counts[f"{name}.buffer_steps"] = 2 * capacity
        row_counts[f"{name}.batch_size or actor_interval"] = 2 * learner.batch_size * learner.actor_interval
    if config.teacher:
        row_counts["teacher.cloning_steps"] = 2 * config.teacher.cloning_steps
    observation_size = len(build_controller(config).observation_mirror)
    for keys, row_count in row_counts.items():
        size_gb = _FLOAT32_GB * observation_size * row_count
        if size_gb > _MAX_OBSERVATION_MEMORY_GB:
            raise ConfigError(
                f"The observations would take {size_gb:.0f} GB, and the limit is {_MAX_OBSERVATION_MEMORY_GB} GB. "
                f"Lower {keys}, or the observation size ({observation_size})."
            )


def find_scan_incompatibility(config: Config) -> str | None:
    """Return why a rollout of `config` cannot be one compiled scan, in which the policy is constant."""
    if not config.learner:
        return "the LQR is not trained"
    if config.teacher and config.teacher.decay_per_step:
        return "the teacher's actions are mixed in on the host"
    if isinstance(config.learner, OffPolicySettings) and config.learner.horizon > _MAX_OFF_POLICY_SCAN_STEPS:
        return f"{config.training.learner}.horizon is over {_MAX_OFF_POLICY_SCAN_STEPS} steps"
    return None


def select_trainer_shard_count(config: Config, max_shard_count: int | None = None) -> int:
    """Return the number of shards for `config`. Each must hold an equal number of the items of a PPO minibatch."""
    learner, world_count = config.learner, config.training.worlds
    if isinstance(learner, OffPolicySettings):
        return 1  # its updates are not sharded
    if not isinstance(learner, PpoSettings):
        return select_shard_count(world_count, max_shard_count)
    is_recurrent = Architecture(config.controller.hidden, config.controller.network).recurrent_state_size > 0
    item_count = world_count if is_recurrent else config.rollout_steps
    return select_shard_count(world_count, max_shard_count, item_count // learner.minibatches)


def _drop_observations(timestep: Timestep) -> Timestep:
    return timestep._replace(observation=None, privileged_observation=None)


def _label_values(group: str, names: Iterable[str], values: np.ndarray) -> dict[str, float]:
    return {f"{group}/{name}": value for name, value in zip(names, values.tolist(), strict=True)}


class Trainer:
    """Trains the policy that `config` describes. The other arguments are those of `build_environment`.

    Construction raises `ConfigError` if a user-defined term cannot be converted to ONNX, so that no training is lost.
    Each update seeds its own random generator, so a snapshot needs no generator state.
    """

    def __init__(self, config: Config, engine_name: str | None = None, max_shard_count: int | None = None) -> None:
        _check_memory_requirement(config)
        self.config = config
        self.engine_description = ""
        """The engine and the reason for its choice, for display."""
        shard_count = select_trainer_shard_count(config, max_shard_count)
        self.environment = build_environment(config, engine_name=engine_name, max_shard_count=shard_count)
        self.controller = self.environment.task.controller
        check_user_terms_exportable(self.controller)
        self.measurements_onnx = export_measurements(
            self.controller.robot, config.get_term_parameters("commands"), config.get_term_parameters("metrics")
        )
        """The content of measurements.onnx; None without user-defined commands and metrics."""
        self._teacher = config.teacher or TeacherSettings()
        rng = np.random.default_rng([config.seed, 0])
        learner_spec = LearnerSpec(
            mirrors=self.environment.mirrors,
            world_count=config.training.worlds,
            total_steps=config.total_steps,
            actor_architecture=self.controller.architecture,
            prefill_steps=config.prefill_steps,
            is_actor_cloned=self._teacher.cloning_steps > 0 or config.training.is_initialised_from("run"),
        )
        self.learner = build_learner(config.learner, learner_spec, rng) if config.learner else None
        self.update_count = 0
        self.diverged_count = 0
        self._timestep = self.environment.reset(rng)
        self._is_scan_compiled = False
        self._termination_monitor = TerminationMonitor(config.total_steps)
        all_worlds = np.ones(config.training.worlds, bool)
        self._signal_range = np.array(compute_signal_range(self._timestep.extras["signals"], all_worlds))

    @property
    def steps(self) -> int:
        """The number of control steps completed, over all worlds."""
        return self.update_count * self.config.rollout_steps

    @property
    def actor(self) -> Actor:
        """The current deterministic policy. It returns zeros for the LQR."""
        return self.learner.actor if self.learner else create_zero_actor(len(self.controller.action_mirror))

    def load_policy(self, policy: PolicyParameters) -> None:
        """Replace the learner's networks with those of `policy`, and extend the trained signal range to include its."""
        assert self.learner
        self.learner.load_parameters(policy.learned_parameters)
        self._signal_range = merge_signal_ranges(self._signal_range, policy.signal_range)

    def update(self) -> dict[str, float]:
        """Collect one rollout and learn from it. Return the metrics, or raise `TrainingError` if one is not finite."""
        timesteps, last_timestep, learner_statistics = self._run_rollout()
        previous_timestep = jax.device_get(_drop_observations(self._timestep)._replace(extras={}))
        summary = jax.device_get(summarise_rollout(timesteps, previous_timestep))
        self._record_summary(summary)
        metrics = self._compute_metrics(summary)
        for name, value in jax.device_get(learner_statistics).items():
            metrics[f"{self.config.training.learner}/{name}"] = float(value)
        self._check_finite(metrics)
        self._timestep = last_timestep
        self.update_count += 1
        return metrics

    def _run_rollout(self) -> tuple[Timestep, Timestep, Mapping[str, Any]]:
        """Return the stacked timesteps without their observations, the last timestep, and the learner's statistics."""
        environment, learner, timestep = self.environment, self.learner, self._timestep
        rng = np.random.default_rng([self.config.seed, self.update_count + 1])
        if learner and self.update_count == 0:
            timestep = run_warm_start(learner, environment, timestep, self._teacher, rng)
        if learner and isinstance(environment, ScanEnvironment) and not find_scan_incompatibility(self.config):
            if not self._is_scan_compiled:
                learner.compile_scanned_rollout(environment, timestep)
                self._is_scan_compiled = True
            rollout, statistics = learner.run_scanned_rollout(environment, timestep, rng)
            timesteps = environment.sharding.copy_to_host(_drop_observations(rollout.timesteps))
            return timesteps, rollout.last_timestep, statistics
        if learner:
            timesteps, statistics = run_rollout(
                learner, environment, timestep, rng, self.steps, self._teacher.decay_per_step
            )
        else:  # the LQR is simulated only to record the signal ranges for its controller file
            zero_action = np.zeros((environment.world_count, len(environment.mirrors.action)), np.float32)
            timesteps, statistics = [environment.step(zero_action, rng) for _ in range(self.config.horizon)], {}
        return stack_trees(list(map(_drop_observations, timesteps))), timesteps[-1], statistics

    def _record_summary(self, summary: RolloutSummary) -> None:
        self.diverged_count += int(summary.diverged_count)
        self._signal_range = merge_signal_ranges(self._signal_range, summary.signal_range)
        counts = dict(zip(self.environment.task.termination_names, summary.termination_counts.tolist(), strict=True))
        self._termination_monitor.check_rollout(int(summary.step_count), int(summary.terminal_count), counts)

    def _compute_metrics(self, summary: RolloutSummary) -> dict[str, float]:
        task, means = self.environment.task, summary.means
        steps_per_minute = 60 / self.config.controller.period_s
        metrics = {"reward": float(means["reward"]), "falls_per_minute": float(means["fell"]) * steps_per_minute}
        if self.config.episode.success_error:
            metrics["successes_per_minute"] = float(means["succeeded"]) * steps_per_minute
        if task.curriculum:
            metrics["terrain_level"] = float(means["level"])
        metrics["diverged_worlds"] = self.diverged_count
        metrics |= _label_values("error", self.controller.command_names, means["error"])
        return metrics | _label_values("reward", task.reward_weights, means["terms"])

    def _check_finite(self, metrics: dict[str, float]) -> None:
        term_names = self.environment.task.reward_weights
        non_finite_terms = [name for name in term_names if not np.isfinite(metrics[f"reward/{name}"])]
        # If every term is affected, or learning has begun, the cause is the policy and not a term.
        if self.update_count == 0 and 0 < len(non_finite_terms) < len(term_names):
            raise TrainingError(
                f"The reward term {non_finite_terms[0]} returned NaN or infinity. "
                "Check its square roots, logarithms and divisions."
            )
        if not np.isfinite(list(metrics.values())).all():
            raise TrainingError(
                f"Learning diverged after {self.steps} steps. "
                f"Lower {self.config.training.learner}.learning_rate or the reward weights."
            )

    def export_onnx(self) -> bytes:
        """Return the controller file of the current policy."""
        learned_parameters = self.learner.learned_parameters if self.learner else None
        policy = PolicyParameters(self.actor, learned_parameters, self._signal_range)
        return export_policy(self.config, policy, self.controller, self.controller)

    def get_snapshot(self) -> dict[str, Any]:
        """Return the complete training state, as a pytree of arrays."""
        return {
            "updates": np.int64(self.update_count),
            "diverged": np.int64(self.diverged_count),
            SIGNAL_RANGE_KEY: self._signal_range,
            LEARNER_KEY: self.learner.state if self.learner else None,
            "timestep": self._timestep._replace(extras={}),
            "environment": self.environment.get_snapshot(),
        }

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        """Restore the state that `get_snapshot` returned."""
        self.update_count = int(snapshot["updates"])
        self.diverged_count = int(snapshot["diverged"])
        self._signal_range = snapshot[SIGNAL_RANGE_KEY]
        self._timestep = snapshot["timestep"]
        if self.learner:
            self.learner.state = snapshot[LEARNER_KEY]
        self.environment.restore_snapshot(snapshot["environment"])

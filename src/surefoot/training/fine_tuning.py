"""Initialises a new run from the networks of an earlier run, and from the transitions in a robot's logs."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surefoot.config.applicability import ResolvedConfig, get_value
from surefoot.config.generated_files import CHECKSUMS_KEY
from surefoot.config.loader import ConfigSource, load_config, read_config_table, resolve_config
from surefoot.config.presets import presets
from surefoot.config.schema import Config
from surefoot.config.tables import Overrides, flatten_table
from surefoot.core.jax_config import use_cpu
from surefoot.errors import ConfigError, LogError
from surefoot.learners.off_policy import OffPolicyLearner
from surefoot.learners.settings import OffPolicySettings
from surefoot.training.checkpoint_restore import load_policy_parameters
from surefoot.training.log_transitions import read_log_transitions
from surefoot.training.run_directory import Run, RunLike, open_run
from surefoot.training.trainer import Trainer

# Fine-tuning defaults, relative to the parent run's values.
_STEPS_FACTOR = 0.3
_LEARNING_RATE_FACTOR = 0.3

type LogPaths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def _hash_log(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise LogError(f"Cannot read {path}: {error.strerror}.") from error


def _resolve_over_parent(parent: Run, source: ConfigSource | None) -> ConfigSource | ResolvedConfig:
    """Merge the file `source` into the parent's config, with fewer steps and a lower learning rate.

    A `source` that is a config, is a preset or names a preset is returned unchanged.
    """
    parent_config = parent.config
    if not parent_config.learner:
        raise ConfigError(f"{parent.path} is the LQR, which has no network to fine-tune.")
    if isinstance(source, Config) or source in presets():
        return source
    changes = read_config_table(Path(source)) if source else {}
    changes.pop(CHECKSUMS_KEY, None)
    if source and "preset" in changes:
        return source
    if changes.get("robot", parent_config.robot) != parent_config.robot:
        raise ConfigError(f"{source} is for {changes['robot']}, and {parent.path} for {parent_config.robot}.")
    min_steps = 2 * getattr(parent_config.learner, "warmup_steps", 1)
    defaults = {
        "training.steps": max(round(_STEPS_FACTOR * parent_config.training.steps), min_steps),
        f"{parent_config.training.learner}.learning_rate": _LEARNING_RATE_FACTOR * parent_config.learner.learning_rate,
    }
    if "fitted" in changes:  # the new section replaces the parent's, and is not merged with it
        parent_config = parent_config.model_copy(update={"fitted": None})
    return resolve_config(load_config(parent_config, defaults), changes)


def _check_supports_logs(config: Config) -> None:
    if not isinstance(config.learner, OffPolicySettings) or config.learner.privileged_critic:
        raise ConfigError("--log needs sac, droq or td3, with privileged_critic = false: a log has no true state.")
    if config.episode.corridor_m or config.episode.new_ground_only:
        raise ConfigError("--log cannot be used with episode.corridor_m or new_ground_only: a log has no heading.")


def _list_changed_network_settings(parent_config: Config, config: Config) -> list[str]:
    """Return `key=value`, with the parent's value, for each changed key that can affect the networks' shapes."""
    sections: dict[str, Any] = dict.fromkeys(("controller", "gait", "vision", "observations"), True)
    sections[parent_config.training.learner] = {"critic_hidden", "privileged_critic"}
    keys = flatten_table(parent_config.model_dump(include=sections)) | flatten_table(
        {"observations": config.observations}
    )
    return [
        f"{key}={json.dumps(get_value(parent_config, key))}"
        for key in keys
        if "." in key and get_value(parent_config, key) != get_value(config, key)
    ]


def _list_shapes(tree: Any) -> list[tuple[int, ...]]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


def _load_parent_policy(parent: Run, trainer: Trainer) -> None:
    config = trainer.config
    if (config.robot, config.training.learner) != (parent.config.robot, parent.config.training.learner):
        raise ConfigError(
            f"To start from {parent.path}, keep its robot ({parent.config.robot}) and its learner "
            f"({parent.config.training.learner})."
        )
    with use_cpu():
        policy = load_policy_parameters(parent)
    assert trainer.learner
    if _list_shapes(policy.learned_parameters) != _list_shapes(trainer.learner.learned_parameters):
        message = f"The networks of {parent.path} do not fit this config. Keep its inputs and its layers."
        if changed_settings := _list_changed_network_settings(parent.config, config):
            message += f" It had {', '.join(changed_settings)}."
        raise ConfigError(message)
    trainer.load_policy(policy)


class FineTuningSource:
    """What a new run starts from: an optional parent `run` (`--from`), and any `logs` (`--log`)."""

    def __init__(self, run: RunLike | None, logs: LogPaths) -> None:
        self._parent = None if run is None else open_run(run)
        self._log_paths = [Path(logs)] if isinstance(logs, str | os.PathLike) else list(map(Path, logs))

    def build_config(self, source: ConfigSource | None, overrides: Overrides) -> Config:
        """Return the new run's config, with the hashes of the parent and the logs in `training.started_from`."""
        base = _resolve_over_parent(self._parent, source) if self._parent else source
        if base is None:
            raise ConfigError(f"Name a preset ({', '.join(presets())}) or a TOML file, or give --resume or --from.")
        resolved = resolve_config(base, overrides)
        config = resolved.get_checked_config()
        source_hashes = [f"run {self._parent.load_controller().sha256}"] if self._parent else []
        source_hashes += [f"log {_hash_log(path)}" for path in self._log_paths]
        if config.training.started_from and not source_hashes:
            raise ConfigError(
                "This config began with --from or --log. Give them again, or delete training.started_from."
            )
        if self._log_paths:
            _check_supports_logs(config)
        if source_hashes:
            config = load_config(config, {"training.started_from": ", ".join(source_hashes)})
        if not self._parent:
            return config
        # Check again, because the parent's networks replace the initial values that some keys set.
        changes = {
            key: previous_value
            for key, previous_value in resolved.changes.items()
            if get_value(config, key) != get_value(self._parent.config, key)
        }
        return ResolvedConfig(config, changes).get_checked_config()

    def initialise_trainer(self, trainer: Trainer) -> None:
        """Load the parent's networks into `trainer`, and add the logs' transitions to its replay buffer."""
        if self._parent:
            _load_parent_policy(self._parent, trainer)
        for path in self._log_paths:
            assert isinstance(trainer.learner, OffPolicyLearner)
            for transitions, valid in read_log_transitions(trainer.config, path):
                trainer.learner.state.replay_buffer.add(transitions, valid)

"""Restores a trainer, or only the trained policy, from a run's latest checkpoint."""

import logging
from typing import Any

import jax
import numpy as np

from surefoot.controller.controller import Controller, create_zero_actor
from surefoot.core.environment_types import VectorMirrors
from surefoot.core.symmetry import Mirror
from surefoot.errors import RunDirectoryError
from surefoot.learners.base import Learner, LearnerSpec
from surefoot.learners.rollout import build_learner
from surefoot.training.builders import build_run_controller
from surefoot.training.checkpoints import check_array_type, load_checkpoint, read_checkpoint_arrays
from surefoot.training.integrity import check_terrain_unchanged
from surefoot.training.policy_parameters import PolicyParameters, export_policy
from surefoot.training.run_directory import Run
from surefoot.training.stored_keys import get_stored_key
from surefoot.training.trainer import LEARNER_KEY, SIGNAL_RANGE_KEY, Trainer

_logger = logging.getLogger(__name__)


def restore_latest_checkpoint(run: Run, trainer: Trainer) -> None:
    """Restore `trainer` from the latest readable checkpoint of `run`, if it has any.

    Training is deterministic, so falling back to an older checkpoint leads to the same result.
    """
    check_terrain_unchanged(run)
    error_messages = []
    for path in reversed(run.list_checkpoints()):
        try:
            trainer.restore_snapshot(load_checkpoint(path, run.config, trainer.get_snapshot()))
        except RunDirectoryError as error:
            error_messages.append(str(error))
        else:
            if error_messages:
                _logger.warning("%s Resuming from %s.", " ".join(error_messages), path.name)
            return
    if error_messages:
        raise RunDirectoryError(f"{' '.join(error_messages)} To restart, train its config.toml into a new directory.")


def _build_inference_learner(run: Run, controller: Controller) -> Learner:
    """Build a learner whose state has the structure of the run's. Only its actor also has the same shapes."""
    assert run.config.learner
    spec = LearnerSpec(
        mirrors=VectorMirrors(controller.observation_mirror, Mirror.from_signs(), controller.action_mirror),
        world_count=1,
        total_steps=run.config.total_steps,
        actor_architecture=controller.architecture,
    )
    return build_learner(run.config.learner, spec, np.random.default_rng(0))


def _read_policy_parameters(run: Run, controller: Controller) -> PolicyParameters:
    path = run.list_checkpoints()[-1]
    if not run.config.learner:
        signal_range = read_checkpoint_arrays(path, run.config, [SIGNAL_RANGE_KEY])[SIGNAL_RANGE_KEY]
        return PolicyParameters(create_zero_actor(len(controller.action_mirror)), None, signal_range)

    learner = _build_inference_learner(run, controller)
    initial_state, initial_actor = learner.state, learner.actor_network
    # With its stored key in place of each array, the learner's own accessors select the keys to read.
    key_tree: Any = jax.tree.map_with_path(
        lambda key_path, _: f"{LEARNER_KEY}/{get_stored_key(key_path)}", initial_state
    )
    learner.state = key_tree
    keys = [SIGNAL_RANGE_KEY, *jax.tree.leaves(learner.learned_parameters)]
    actor_keys = map(str, jax.tree.leaves(learner.actor_network))
    arrays = read_checkpoint_arrays(path, run.config, keys)
    for key, initial_array in zip(actor_keys, jax.tree.leaves(initial_actor), strict=True):
        check_array_type(path, key, arrays[key], initial_array)
    learner.state = jax.tree.map(arrays.get, key_tree, initial_state)
    return PolicyParameters(learner.actor, learner.learned_parameters, arrays[SIGNAL_RANGE_KEY])


def load_policy_parameters(run: Run) -> PolicyParameters:
    """Load the policy in the latest checkpoint of `run`, without an environment or the code of user-defined terms.

    An older checkpoint has other weights, so a corrupt latest one raises `RunDirectoryError`.
    """
    if not run.list_checkpoints():
        raise RunDirectoryError(f"{run.path} has no checkpoint to read the policy's weights from.")
    controller = build_run_controller(run)
    try:
        return _read_policy_parameters(run, controller)
    except RunDirectoryError as error:
        raise RunDirectoryError(
            f"{error} `surefoot train --resume {run.path}` recreates it from the previous one."
        ) from error


def export_run_onnx(run: Run, controller: Controller) -> bytes:
    """Return the ONNX file of the run's latest policy in `controller`, which `build_run_controller` builds."""
    policy = load_policy_parameters(run)
    return export_policy(run.config, policy, build_run_controller(run), controller)

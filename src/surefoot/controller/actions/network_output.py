"""Action terms that convert the network's output to motor targets, and keep those within their limits."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.actions.registry import action_term
from surefoot.controller.first_order_filter import apply_filter
from surefoot.controller.terms import ActionState, ActionTerm, HyperparameterValues, TermContext


@action_term(name="raw_action_limits", enabled_by="every controller")
class RawActionLimits(ActionTerm):
    """Clips the network's output, applies any `controller.action_filter_s`, and stores it as the last action."""

    def __init__(self, context: TermContext) -> None:
        self._action_space = context.action_space
        self.memory_sizes = {memory_keys.LAST_ACTION: len(context.action_space.mirror)}
        if context.settings.action_filter_s:
            self.hyperparameters = {"controller.action_filter_gain": context.settings.action_filter_gain}

    def apply(self, state: ActionState) -> None:
        """Replace the raw action with its clipped and filtered value."""
        state.raw_action = self._action_space.clip_raw_action(state.raw_action)
        if self.hyperparameters:
            gain = state.hyperparameters["controller.action_filter_gain"]
            state.raw_action = apply_filter(state.memory, memory_keys.LAST_ACTION, state.raw_action, gain)
        state.memory[memory_keys.LAST_ACTION] = state.raw_action


@action_term(name="incremental_action", enabled_by="controller.actions")
class IncrementalAction(ActionTerm):
    """Integrates the network's output into an offset from the nominal targets. Velocity targets stay absolute."""

    def __init__(self, context: TermContext) -> None:
        self._action_space = context.action_space
        self._offset_size = len(context.action_space.learned_motor_indices)
        self.memory_sizes = {memory_keys.ACTION_OFFSET: self._offset_size}
        self.hyperparameters = {"controller.increment": context.settings.increment}

    def apply(self, state: ActionState) -> None:
        """Replace the raw action with the equivalent absolute one."""
        increments, velocity_targets = (
            state.raw_action[:, : self._offset_size],
            state.raw_action[:, self._offset_size :],
        )
        offset = state.memory[memory_keys.ACTION_OFFSET] + state.hyperparameters["controller.increment"] * increments
        state.raw_action = self._action_space.clip_raw_action(jnp.concatenate([offset, velocity_targets], axis=1))
        state.memory[memory_keys.ACTION_OFFSET] = state.raw_action[:, : self._offset_size]


def to_incremental_action(
    context: TermContext, absolute_action: jax.Array, offset: jax.Array, hyperparameters: HyperparameterValues
) -> jax.Array:
    """Return the raw action with which `IncrementalAction` moves `offset` as near as it can to `absolute_action`."""
    zero_padding = np.eye(offset.shape[1], absolute_action.shape[1], dtype=np.float32)
    increments = (absolute_action - offset @ zero_padding) / hyperparameters["controller.increment"]
    return context.action_space.clip_raw_action(increments)


@action_term(name="action_scaling", enabled_by="every controller")
class ActionScaling(ActionTerm):
    """Converts the raw action to radians and newton metres."""

    def __init__(self, context: TermContext) -> None:
        self._action_space = context.action_space

    def apply(self, state: ActionState) -> None:
        """Add the scaled action to the nominal targets."""
        state.targets = state.targets + self._action_space.to_target_offsets(state.raw_action)


@action_term(name="target_limits", enabled_by="every controller")
class TargetLimits(ActionTerm):
    """Keeps position targets within the joint limits, and torque targets within the torque limits."""

    def __init__(self, context: TermContext) -> None:
        self._action_space = context.action_space

    def apply(self, state: ActionState) -> None:
        """Clip the targets."""
        state.targets = self._action_space.clip_targets(state.targets)


@action_term(name="previous_targets", enabled_by='an action term with the signal "previous_targets"')
class PreviousTargets(ActionTerm):
    """Stores the final targets for the action terms of the next period."""

    def __init__(self, context: TermContext) -> None:
        self._stance_targets = context.action_space.stance_targets
        self.memory_sizes = {memory_keys.PREVIOUS_TARGETS: len(context.robot.motors)}

    def apply(self, state: ActionState) -> None:
        """Store the targets relative to the stance, so that a zeroed memory represents the stance."""
        state.memory[memory_keys.PREVIOUS_TARGETS] = state.targets - self._stance_targets

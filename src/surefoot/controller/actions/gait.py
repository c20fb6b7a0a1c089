"""Action terms of a legged robot's gait: the rate limit on its command, and its nominal foot trajectory."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.actions.registry import action_term
from surefoot.controller.commands import CommandLayout
from surefoot.controller.gait import apply_trim
from surefoot.controller.terms import ActionState, ActionTerm, Memory, ObservationState, TermContext
from surefoot.core.arrays import to_float32

_MIN_YAW_AXIS_COSINE = 0.8


def apply_rate_limit(commands: CommandLayout, memory: Memory, command: jax.Array) -> jax.Array:
    """Return `command` with its velocity elements replaced by the rate-limited ones in `memory`."""
    limited = jnp.asarray(memory[memory_keys.RATE_LIMITED_COMMAND])
    if commands.names == commands.velocity_names:
        return limited
    replacements = {name: limited[:, index : index + 1] for index, name in enumerate(commands.velocity_names)}
    columns = [
        replacements[name] if name in replacements else commands.select_columns(command, name)
        for name in commands.names
    ]
    return jnp.concatenate(columns, axis=1)


@action_term(name="command_rate_limit", enabled_by="gait.ease_s")
class CommandRateLimit(ActionTerm):
    """Limits how fast the velocity commands change. A step in them would displace the feet that are on the ground.

    The limit is on the foot speed, so a change in yaw rate is converted to the resulting change in foot speed.
    """

    def __init__(self, context: TermContext) -> None:
        gait, self._commands = context.gait, context.commands
        assert gait
        self._foot_speed_per_command = gait.foot_speed_per_command
        self.memory_sizes = {memory_keys.RATE_LIMITED_COMMAND: len(self._commands.velocity_names)}
        max_change_m_s = gait.max_foot_speed_m_s * context.settings.period_s / gait.settings.ease_s
        self.hyperparameters = {"gait.max_speed_change_m_s": max_change_m_s}

    def update(self, state: ObservationState) -> None:
        """Move the rate-limited command towards the raw command by at most the maximum change per period."""
        requested = self._commands.select_columns(state.raw_command, *self._commands.velocity_names)
        change = requested - state.memory[memory_keys.RATE_LIMITED_COMMAND]
        change_m_s = change * self._foot_speed_per_command
        magnitude_m_s = jnp.sqrt(jnp.sum(change_m_s * change_m_s, axis=1, keepdims=True))
        max_change_m_s = state.hyperparameters["gait.max_speed_change_m_s"]
        deferred_fraction = 1 - max_change_m_s / jnp.maximum(magnitude_m_s, max_change_m_s)
        state.memory[memory_keys.RATE_LIMITED_COMMAND] = requested - change * deferred_fraction
        state.command = apply_rate_limit(self._commands, state.memory, state.raw_command)

    def apply(self, state: ActionState) -> None:
        """Pass the rate-limited command to the later stages."""
        state.command = apply_rate_limit(self._commands, state.memory, state.command)


@action_term(name="passive_stance", enabled_by="gait.passive_stance")
class PassiveStance(ActionTerm):
    """Scales outputs of the network by the gait's amplitude, so that their joints' PD loops alone hold a stance.

    With `gait.passive_stance` that is every output: on six feet, even a small one would lift a foot. Otherwise it is
    those of a biped's yaw joints, whose feedback would make the pelvis vibrate against a compliant waist.
    """

    def __init__(self, context: TermContext) -> None:
        assert context.gait
        robot, action_space, self._yaw_mask = context.robot, context.action_space, None
        if not context.gait.settings.passive_stance:
            yaw_joints = {
                joint
                for sole in robot.soles
                for joint, rotation in sole.rotation_per_rad.items()
                if abs(rotation[2]) > _MIN_YAW_AXIS_COSINE
            }
            is_yaw = [robot.joints[index] in yaw_joints for index in action_space.learned_motor_indices]
            self._yaw_mask = to_float32(np.resize(is_yaw, (1, len(action_space.mirror))))  # and any velocity targets

    def apply(self, state: ActionState) -> None:
        """Scale the raw action."""
        scale = state.memory[memory_keys.GAIT_AMPLITUDE]
        if self._yaw_mask is not None:
            scale = 1 - self._yaw_mask * (1 - scale)
        state.raw_action = scale * state.raw_action


@action_term(name="gait_feed_forward", enabled_by="gait.feed_forward")
class GaitFeedForward(ActionTerm):
    """Adds the nominal foot trajectory to the targets, so that the network learns only the corrections."""

    def __init__(self, context: TermContext) -> None:
        assert context.gait
        self._gait, self._commands = context.gait, context.commands
        self._holds_heading = bool(context.settings.heading_gain)
        self._yaw_rate_mask = to_float32([[name == "yaw_rate" for name in self._commands.velocity_names]])

    def apply(self, state: ActionState) -> None:
        """Add the joint offsets for the velocity command, including any heading correction."""
        memory = state.memory
        velocity_command = self._commands.select_columns(state.command, *self._commands.velocity_names)
        if self._gait.has_trim:
            velocity_command = apply_trim(velocity_command, memory[memory_keys.ERROR_INTEGRAL], state.hyperparameters)
        if self._holds_heading:
            velocity_command = velocity_command + memory[memory_keys.STEERING] * self._yaw_rate_mask
        state.targets = state.targets + self._gait.compute_target_offsets(
            memory[memory_keys.GAIT_PHASE], memory[memory_keys.GAIT_AMPLITUDE], velocity_command, state.hyperparameters
        )

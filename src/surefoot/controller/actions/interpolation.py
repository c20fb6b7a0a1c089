"""Motor targets for the ticks between two evaluations of the network."""

import jax
import jax.numpy as jnp

from surefoot.controller import memory_keys
from surefoot.controller.actions.registry import action_term
from surefoot.controller.terms import ActionState, ActionTerm, Memory, TermContext


@action_term(name="target_interpolation", enabled_by="controller.interpolate")
class TargetInterpolation(ActionTerm):
    """Counts the ticks of a control period, and holds or linearly interpolates the targets over them."""

    def __init__(self, context: TermContext) -> None:
        self._stance_targets = context.action_space.stance_targets
        motor_count = len(context.robot.motors)
        self.memory_sizes = {memory_keys.TICK: 1, memory_keys.TARGET: motor_count, memory_keys.LAST_TARGET: motor_count}

    def apply(self, state: ActionState) -> None:
        """Store the period's targets relative to the stance, so that zero-initialised memory means the stance."""
        state.memory[memory_keys.LAST_TARGET] = state.memory[memory_keys.TARGET]
        state.memory[memory_keys.TARGET] = state.targets - self._stance_targets


def compute_tick_targets(context: TermContext, memory: Memory) -> tuple[jax.Array, Memory]:
    """Return one tick's targets from the memory of `TargetInterpolation`, and the memory for the next tick."""
    tick_count = memory[memory_keys.TICK] + 1
    fraction = tick_count / context.ticks_per_period if context.settings.interpolate else 1.0
    start, end = memory[memory_keys.LAST_TARGET], memory[memory_keys.TARGET]
    targets = context.action_space.stance_targets + start + fraction * (end - start)
    return targets, memory | {memory_keys.TICK: jnp.where(tick_count < context.ticks_per_period, tick_count, 0.0)}

"""Estimates the joint velocities of motors that measure only their position."""

import jax.numpy as jnp

from surefoot.controller import memory_keys
from surefoot.controller.terms import ObservationState, Term, TermContext


class JointVelocityEstimate(Term):
    """Adds the signal `joint_velocity`: the change in `joint_position` over the last period, or 0 in the first."""

    def __init__(self, context: TermContext) -> None:
        self._period_s = context.settings.period_s
        self.memory_sizes = {memory_keys.LAST_JOINT_POSITION: len(context.signals.inputs["joint_position"])}

    def update(self, state: ObservationState) -> None:
        """Add the signal. Call it before any other term's update."""
        position_rad = state.signals["joint_position"]
        change_rad = position_rad - state.memory[memory_keys.LAST_JOINT_POSITION]
        state.signals["joint_velocity"] = jnp.where(state.has_started, change_rad / self._period_s, 0.0)
        state.memory[memory_keys.LAST_JOINT_POSITION] = position_rad

"""The closed-loop step: sense, act, delay, and step the physics.

The host environment, the JAX environment and evaluation all call `step_closed_loop`. Each supplies its own stages and
its own `State`, so a stage may be a host call or part of a traced program.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from surefoot.core.arrays import Array
from surefoot.physics.engine import ControlInput

type ControlFunction[State] = Callable[[State], tuple[State, ControlInput]]
"""The part of a tick that precedes the physics: a `ControlPipeline`, or a compiled function that contains one."""


@dataclass(frozen=True)
class ControlPipeline[State]:
    """The stages from the sensors to the motors. Each takes the state first, and returns the updated state first."""

    sense: Callable[[State], tuple[State, Any]]
    """Returns the sensor signals."""
    act: Callable[[State, Any], tuple[State, Array]]
    """Takes the signals, and returns the motor targets."""
    delay: Callable[[State, Array], tuple[State, ControlInput]]
    """Takes the motor targets, and returns the engine's input after the action latency."""

    def __call__(self, state: State) -> tuple[State, ControlInput]:
        """Run the stages in order."""
        state, signals = self.sense(state)
        state, action = self.act(state, signals)
        return self.delay(state, action)


def step_closed_loop[State](
    state: State,
    control: ControlFunction[State],
    step_physics: Callable[[State, ControlInput], State],
    *,
    tick_count: int = 1,
    intermediate_control: ControlFunction[State] | None = None,
    is_traced: bool = False,
) -> State:
    """Return the state after `tick_count` ticks, each of which computes a control input and steps the physics with it.

    Args:
        state: Any value that the stages accept. It must be a pytree if `is_traced` is set.
        control: Computes the control input of the first tick.
        step_physics: Advances the engine by one tick.
        tick_count: The number of ticks.
        intermediate_control: Computes the control input of the later ticks. By default it is `control`.
        is_traced: Whether to use JAX's control flow, so that `step_physics` is compiled once for all ticks.
    """
    compute_next_input = intermediate_control or control
    state, control_input = control(state)
    if not is_traced or tick_count == 1:
        for _ in range(tick_count - 1):
            state, control_input = compute_next_input(step_physics(state, control_input))
        return step_physics(state, control_input)

    def run_tick(tick_index: jax.Array, carry: tuple[State, ControlInput]) -> tuple[State, ControlInput]:
        carry = step_physics(*carry), carry[1]
        next_carry = compute_next_input(carry[0])
        return jax.lax.cond(tick_index < tick_count - 1, lambda: next_carry, lambda: carry)

    state, _ = jax.lax.fori_loop(0, tick_count, run_tick, (state, control_input))
    return state

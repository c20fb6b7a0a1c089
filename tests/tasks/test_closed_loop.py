"""The order of the stages in the closed-loop step, with Python's and with JAX's control flow."""

import jax
import jax.numpy as jnp
import pytest

from surefoot.tasks.closed_loop import ControlPipeline, step_closed_loop


def build_pipeline(gain):
    """Return a proportional controller with a delay of one tick. The state is (position, pending action)."""
    return ControlPipeline(
        sense=lambda state: (state, state[0]),
        act=lambda state, position: (state, -gain * position),
        delay=lambda state, action: ((state[0], action), state[1]),
    )


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(("tick_count", "expected_state"), [(1, (9, -4)), (2, (5, -2.25)), (3, (2.75, -1.25))])
def test_step_runs_first_control_once_and_physics_at_every_tick(tick_count, expected_state, is_traced):
    def step(state):
        return step_closed_loop(
            state,
            build_pipeline(gain=0.5),
            lambda state, velocity: (state[0] + velocity, state[1]),
            tick_count=tick_count,
            intermediate_control=build_pipeline(gain=0.25),
            is_traced=is_traced,
        )

    assert (jax.jit(step) if is_traced else step)((jnp.float32(8), jnp.float32(1))) == expected_state

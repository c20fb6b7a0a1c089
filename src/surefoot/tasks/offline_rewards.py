"""The training rewards of a recorded episode. Terms expect a batch of worlds, and here receive a batch of steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from surefoot.controller.controller import Controller
from surefoot.controller.terms import Memory
from surefoot.physics.engine import RobotState
from surefoot.tasks.factory import build_task_terms
from surefoot.tasks.settings import TaskSettings
from surefoot.tasks.step import MeasurementStep, Step
from surefoot.tasks.task import build_hyperparameters


class RecordedRewards(NamedTuple):
    """The rewards of an episode. Each array has shape (steps,)."""

    terms: dict[str, jax.Array]
    """The weighted value of each registered term, by name."""
    total: jax.Array
    """Their sum, after `episode.floor_reward`."""
    fell: jax.Array


def _compute_first_difference(series: jax.Array) -> jax.Array:
    """Return the first difference along the time axis, with zero at the first step."""
    return jnp.diff(series, axis=0, prepend=series[:1])


def compute_recorded_rewards(
    controller: Controller,
    settings: TaskSettings,
    command: jax.Array,
    action: jax.Array,
    robot_state: RobotState,
    memory: Memory,
    stop_on_touch: bool | None = None,
) -> RecordedRewards:
    """Evaluate the registered reward terms of `settings` on consecutive steps, the leading axis of every array.

    A recording has no resets, so the corridor, the success rule and `episode.new_ground_only` do not apply.

    Args:
        controller: The controller that ran.
        settings: The task. Terms that are not registered are skipped.
        command: The command at each step, before rate limiting.
        action: The motor targets.
        robot_state: The state that each action resulted in.
        memory: The controller's memory after it has observed that state.
        stop_on_touch: Overrides `episode.stop_on_touch` unless it is None.
    """
    overrides = {"corridor_m": 0.0, "success_error": 0.0, "new_ground_only": False}
    if stop_on_touch is not None:
        overrides["stop_on_touch"] = stop_on_touch
    settings = settings._replace(episode=settings.episode.model_copy(update=overrides))
    terms = build_task_terms(controller, settings, skip_unregistered=True)
    hyperparameters = build_hyperparameters(controller, terms)

    if controller.has_rate_limit:
        # `memory` is one observation later than the command that each action responded to.
        next_command = controller.get_rate_limited_command(memory, command)
        command = next_command - _compute_first_difference(next_command)
    robot = controller.robot
    first_state = jax.tree.map(lambda series: jnp.broadcast_to(series[:1], series.shape), robot_state)
    term_states = {name: term.create(MeasurementStep(robot, first_state)) for name, term in terms.states.items()}
    measurement = MeasurementStep(robot, robot_state)
    step = Step(
        robot,
        robot_state,
        controller=controller,
        memory=memory,
        command=command,
        error=terms.compute_command_errors(measurement, command, controller.command_names, hyperparameters),
        action=action,
        action_change=_compute_first_difference(action),
        raw_action_change=_compute_first_difference(controller.get_last_action(memory)),
        foot_velocity_m_s=_compute_first_difference(robot_state.foot_position_m) / controller.settings.period_s,
        fell=jnp.zeros(len(command), bool),
        succeeded=jnp.zeros(len(command), bool),
        term_states=term_states,
        previous_term_states=term_states,
        hyperparameters=hyperparameters,
    )
    step, _ = terms.compute_terminations(step)
    return RecordedRewards(*terms.compute_rewards(step), step.fell)

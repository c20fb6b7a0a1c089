"""Selects and orders the terms that a config names.

This is the only module that combines the general terms with those of `reproductions`.
"""

from collections.abc import Mapping
from dataclasses import replace

from surefoot.controller.controller import Controller
from surefoot.core.registry import Registry, TermParameters
from surefoot.physics.terrain_patches import TerrainPatches
from surefoot.sensors.hardware_model import HardwareModel
from surefoot.tasks.critic_observations import build_state_terms, build_terrain_terms, build_torque_margin_terms
from surefoot.tasks.curriculum import Curriculum
from surefoot.tasks.reproductions import anymal_report, sk8o_thesis
from surefoot.tasks.settings import EpisodeSettings, TaskSettings
from surefoot.tasks.task import Task
from surefoot.tasks.task_terms import RewardFilter, TaskTerms, Termination, clip_reward
from surefoot.tasks.terminations import configure_fall_terms
from surefoot.tasks.terms import (
    COMMAND_TERMS,
    EPISODE_FRAME,
    RESET_TERMS,
    REWARD_TERMS,
    SUCCESS_STATE,
    TERMINATION_TERMS,
    ConfiguredTerm,
    Term,
)


def _configure_terms[T: Term](
    registry: Registry[T], section: str, parameters: Mapping[str, TermParameters], skip_unregistered: bool
) -> dict[str, ConfiguredTerm]:
    return {
        name: registry[name].configure(f"{section}.{name}", values)
        for name, values in parameters.items()
        if not skip_unregistered or registry.find(name)
    }


def _configure_terminations(episode: EpisodeSettings, skip_unregistered: bool) -> dict[str, Termination]:
    """Return the terminations in order: built-in falls, the success rule, and then `episode.endings`."""
    terminations = {name: Termination(term) for name, term in configure_fall_terms(episode.stop_on_touch).items()}
    if episode.corridor_m:
        corridor = TERMINATION_TERMS["leave_corridor"].configure("corridor", {"half_width_m": episode.corridor_m})
        terminations["corridor"] = Termination(corridor)
    if episode.success_error:
        success = TERMINATION_TERMS["reach_steady_state"].configure("success", {"max_error": episode.success_error})
        terminations["success"] = Termination(success, is_success=True)
    endings = _configure_terms(TERMINATION_TERMS, "episode.endings", episode.ending_parameters, skip_unregistered)
    return terminations | {f"ending/{name}": Termination(term) for name, term in endings.items()}


def build_task_terms(
    controller: Controller, settings: TaskSettings, has_terrain: bool = False, skip_unregistered: bool = False
) -> TaskTerms:
    """Return the terms that `settings` select, with the state and the critic observations that they require.

    An unregistered name raises ConfigError, unless `skip_unregistered` is set.
    """
    robot, episode = controller.robot, settings.episode
    command_parameters = {name: settings.commands.term_parameters.get(name, {}) for name in controller.command_names}
    reward_parameters = {
        name: settings.reward_parameters.get(name, {}) for name, weight in settings.reward_weights.items() if weight
    }
    rewards = _configure_terms(REWARD_TERMS, "rewards", reward_parameters, skip_unregistered)
    reward_filters: list[RewardFilter] = []
    if episode.new_ground_only:
        reward_filters.append(anymal_report.clip_reward_without_progress)
    if episode.floor_reward:
        reward_filters.append(clip_reward)
    terms = TaskTerms(
        commands=_configure_terms(COMMAND_TERMS, "commands", command_parameters, skip_unregistered),
        rewards=rewards,
        reward_weights={name: settings.reward_weights[name] for name in rewards},
        reward_filters=reward_filters,
        terminations=_configure_terminations(episode, skip_unregistered),
        resets=_configure_terms(RESET_TERMS, "resets", settings.reset_parameters, skip_unregistered),
    )

    # Stored critic weights depend on this order.
    states, critic_observations = {}, build_state_terms(robot)
    if robot.morphology.balances_on_wheels and robot.morphology.is_rigid_body:
        critic_observations += build_torque_margin_terms(robot)
    if SUCCESS_STATE in terms.features:
        states[SUCCESS_STATE] = sk8o_thesis.build_success_state_term(controller.settings.period_s)
        critic_observations.append(sk8o_thesis.SUCCESS_CRITIC_TERM)
    if has_terrain:
        critic_observations += build_terrain_terms(robot)
    if EPISODE_FRAME in terms.features or episode.new_ground_only:
        states[EPISODE_FRAME] = anymal_report.EPISODE_FRAME_TERM
        critic_observations.append(anymal_report.EPISODE_FRAME_CRITIC_TERM)
    return replace(terms, states=states, critic_observations=critic_observations)


def build_task(
    controller: Controller,
    hardware_model: HardwareModel,
    settings: TaskSettings,
    curriculum: Curriculum | None = None,
    terrain_patches: TerrainPatches | None = None,
) -> Task:
    """Return the task that `settings` describe. `curriculum` and `terrain_patches` are None on flat ground."""
    terms = build_task_terms(controller, settings, has_terrain=curriculum is not None)
    return Task(controller, hardware_model, settings, terms, curriculum, terrain_patches)

"""The validation rules that involve more than one config section."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from surefoot.controller.gait import GAIT_NAMES
from surefoot.core.command_spec import BUILT_IN_COMMANDS
from surefoot.learners.settings import OffPolicySettings, PpoSettings
from surefoot.physics.settings import StartSettings
from surefoot.robots import Robot

if TYPE_CHECKING:
    from surefoot.config.schema import Config

MAX_ROLLOUT_STEPS = 2**22

_RECURRENT_NETWORKS = ("gru", "lstm")
_LEG_RANGE_TOLERANCE = 1e-3  # m or rad


def find_config_errors(config: Config) -> Iterator[str]:
    """Yield a message for each rule that `config` violates."""
    robot = config.robot_spec
    yield from _find_robot_errors(config, robot)
    yield from _find_controller_errors(config, robot)
    yield from _find_wheel_leg_errors(config, robot)
    yield from _find_training_errors(config)


def _find_robot_errors(config: Config, robot: Robot) -> Iterator[str]:
    controller = config.controller
    built_in_commands = tuple(name for name in config.commands.ranges if name in BUILT_IN_COMMANDS)
    if built_in_commands != robot.command_names:
        yield (
            f"[commands] has ranges for {', '.join(built_in_commands)}; "
            f"the built-in commands of {robot.name} are exactly: {', '.join(robot.command_names)}."
        )
    if not robot.morphology.balances_on_wheels:
        if config.lqr:
            yield "The LQR, alone or as residual or teacher, needs a balancing robot with wheels."
        if config.episode.success_error:
            yield "episode.success_error needs a balancing robot with wheels."
        if controller.observation != "measured":
            yield f'controller.observation = "{controller.observation}" needs a balancing robot with wheels.'
    if not robot.morphology.is_rigid_body and (controller.observation != "segway" or controller.base_velocity):
        yield 'The Segway model supports only controller.observation = "segway", without base_velocity.'
    if not robot.morphology.is_rigid_body and config.get_term_parameters("resets"):
        yield "[resets] needs a rigid-body robot. For the Segway model, set segway.start_deviation."
    if config.fitted:
        yield from config.fitted.find_validation_errors(robot.build_spec(), robot.joints)
    if config.physics:
        substep_count = controller.period_s / config.physics.timestep_s
        if abs(substep_count - round(substep_count)) > 1e-6:
            yield (
                f"physics.timestep_s ({config.physics.timestep_s}) must divide "
                f"controller.period_s ({controller.period_s})."
            )


def _find_controller_errors(config: Config, robot: Robot) -> Iterator[str]:
    controller, learner = config.controller, config.learner
    nyquist_hz = config.ticks_per_period / controller.period_s / 2
    if controller.filter_hz >= nyquist_hz:
        yield f"controller.filter_hz ({controller.filter_hz:g}) must be below half the physics rate, {nyquist_hz:g} Hz."
    if controller.interpolate and config.ticks_per_period == 1:
        yield "controller.interpolate would have no effect, as each period is one physics step."
    if config.gait and config.gait.name not in (gait_names := GAIT_NAMES[robot.morphology.name]):
        yield f'gait.name = "{config.gait.name}" is not valid for {robot.name}. Valid choices: {", ".join(gait_names)}.'
    if controller.heading_gain and not robot.morphology.has_gait:
        yield "controller.heading_gain needs a walking robot."
    has_position_actions = robot.leg_motor_indices and controller.hips == "position"
    if controller.velocity_targets and not has_position_actions:
        yield "controller.velocity_targets needs a network that commands position motors."
    is_recurrent = controller.network in _RECURRENT_NETWORKS
    if is_recurrent and learner:
        if not isinstance(learner, PpoSettings) or config.teacher:
            yield "A recurrent network trains on complete rollouts: use ppo or a2c, with no [teacher]."
        elif config.training.worlds % learner.minibatches:
            yield (
                f"For a recurrent network, minibatches ({learner.minibatches}) must divide "
                f"training.worlds ({config.training.worlds})."
            )
    if not learner and (config.active_vision or is_recurrent):
        yield "Vision and recurrent networks would have no effect, as the LQR has no network."
    if not learner and config.get_term_parameters("observations"):
        yield "[observations] would have no effect, as the LQR has no network."


def _find_wheel_leg_errors(config: Config, robot: Robot) -> Iterator[str]:
    controller, start = config.controller, config.start or StartSettings()
    if not robot.morphology.has_height_control:
        if controller.hips != "position" or start.leg_length_m or start.hip_rad:
            yield f"controller.hips, start.leg_length_m and start.hip_rad need wheel legs; {robot.name} has none."
        return
    legs = robot.wheel_legs
    assert legs
    if start.leg_length_m and start.hip_rad:
        yield "Set start.leg_length_m or start.hip_rad, not both."
    extension_range_rad = np.polyval(legs.extension_rad_from_length, legs.length_range_m)
    for key, bounds, (low, high) in (
        ("commands.height", config.commands.height, legs.length_range_m),
        ("start.leg_length_m", start.leg_length_m, legs.length_range_m),
        ("start.hip_rad", start.hip_rad, extension_range_rad),
    ):
        if bounds and (bounds[0] < low - _LEG_RANGE_TOLERANCE or bounds[1] > high + _LEG_RANGE_TOLERANCE):
            yield f"{key} = {list(bounds)} must lie within the legs' range, {low:.4f} to {high:.4f}."
    if controller.hips == "torque" and controller.observation == "segway":
        yield 'controller.hips = "torque" needs the hip angles as inputs: set controller.observation = "segway+".'
    if controller.hips == "torque" and not config.learner:
        yield 'The LQR holds the hips with the PD loop: set controller.hips = "pd".'


def _find_training_errors(config: Config) -> Iterator[str]:
    learner_name, learner, teacher = config.training.learner, config.learner, config.teacher
    if config.rollout_steps > MAX_ROLLOUT_STEPS:
        yield f"training.worlds × {learner_name}.horizon ({config.rollout_steps}) must be at most {MAX_ROLLOUT_STEPS}."
    if learner:
        step_count = config.training.steps + (teacher.prefill_steps if teacher else 0)
        for message in learner.find_validation_errors(config.training.worlds, step_count):
            yield f"{learner_name}.{message}"
    if teacher and not learner:
        yield "[teacher] would have no effect, as the LQR has no network."
    if teacher and (teacher.decay_per_step or teacher.prefill_steps) and not isinstance(learner, OffPolicySettings):
        yield f"teacher.decay_per_step and prefill_steps need sac, droq or td3; {learner_name} can use cloning_steps."
    if config.reward_weights.get("success") and not config.episode.success_error:
        yield "rewards.success would have no effect, as episode.success_error is 0."
    if config.reward_weights.get("fall") and config.episode.floor_reward:
        yield "rewards.fall would have no effect, as episode.floor_reward is true."

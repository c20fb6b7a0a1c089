"""Responses to command steps and to a push, each over a few randomised robots."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from surefoot.core.command_spec import FORWARD_VELOCITY, CommandSpec
from surefoot.evaluation.command_space import CommandSpace
from surefoot.evaluation.controller_under_test import ControllerUnderTest
from surefoot.evaluation.demo_episode import DEMO_PUSH_M_S
from surefoot.evaluation.perturbations import Perturbation
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.trajectories import Trajectories
from surefoot.runtime.signals import format_label

EPISODES_PER_RESPONSE = 6
STOP_RESPONSE_NAME = "Stop"

_PUSH_RESPONSE_NAME = f"Push of {DEMO_PUSH_M_S} m/s"
_STREAM_ID = 31
_STEP_TIME_S = 1.5
_DURATION_S = 4.0
_STEP_FRACTION = 0.8
"""The size of a step, as a fraction of the interval from the neutral value to the upper bound."""


class StepResponse(NamedTuple):
    """The time series of one step, by plot title."""

    time_s: np.ndarray
    states: dict[str, np.ndarray]
    """Shape (samples, episodes); NaN after a fall."""
    commands: dict[str, np.ndarray]
    """Shape (samples,), for the states that are commanded."""


def _format_title(spec: CommandSpec) -> str:
    return format_label(spec.name.replace("_", " "), spec.unit)


def _extract_response(controller_under_test: ControllerUnderTest, trajectories: Trajectories) -> StepResponse:
    robot, specs, time_s = controller_under_test.robot, controller_under_test.command_space.specs, trajectories.times_s
    states = {_format_title(spec): trajectories.get_true_value(spec.name) for spec in specs}
    commands = {_format_title(spec): trajectories.get_command(spec.name)[:, 0] for spec in specs}

    orientation = Rotation.from_quat(trajectories.qpos[..., 3:7], scalar_first=True)
    _, pitch_rad, roll_rad = np.moveaxis(orientation.as_euler("ZYX", suppress_warnings=True), -1, 0)
    base_states = {"pitch (rad)": pitch_rad, "pitch rate (rad/s)": np.gradient(pitch_rad, time_s, axis=0)}
    if robot.morphology.is_rigid_body:
        base_states |= {"roll (rad)": roll_rad, "base height (m)": trajectories.qpos[..., 2]}
    for index in robot.wheel_motor_indices:
        base_states[f"torque of {robot.joints[index]} (N m)"] = trajectories.torque_nm[..., index]
    if robot.morphology.has_gait:
        base_states["RMS torque of all motors (N m)"] = np.sqrt(np.mean(trajectories.torque_nm**2, axis=-1))
    for title, series in base_states.items():
        states.setdefault(title, series)  # a user command may have the same title

    states = {title: np.where(trajectories.fallen, np.nan, series) for title, series in states.items()}
    return StepResponse(time_s, states, commands)


def _list_command_steps(command_space: CommandSpace) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the initial and the final command of each response, by its name."""
    neutral_command = command_space.interpolate({})
    steps = {}
    for name in command_space.names:
        low, high = command_space.ranges[name]
        if low < high:
            final_command = command_space.interpolate({name: _STEP_FRACTION})
            steps[f"Step in {name.replace('_', ' ')}"] = neutral_command, final_command
    min_m_s, max_m_s = command_space.ranges["forward_velocity"]
    if min_m_s <= 0 < max_m_s:
        steps[STOP_RESPONSE_NAME] = command_space.interpolate({"forward_velocity": _STEP_FRACTION}), neutral_command
    steps[_PUSH_RESPONSE_NAME] = neutral_command, neutral_command
    return steps


def simulate_step_responses(controller_under_test: ControllerUnderTest, seed: int) -> dict[str, StepResponse]:
    """Return the responses to a step in each command element that has a range, to a stop, and to a forward push."""
    steps = _list_command_steps(controller_under_test.command_space)
    response_names = np.repeat(list(steps), EPISODES_PER_RESPONSE)
    initial_commands, final_commands = np.repeat(list(steps.values()), EPISODES_PER_RESPONSE, axis=0).swapaxes(0, 1)
    push_m_s = np.zeros((len(response_names), 2))
    push_m_s[response_names == _PUSH_RESPONSE_NAME, 0] = DEMO_PUSH_M_S
    scenario = Scenario(
        _STREAM_ID,
        initial_commands,
        final_commands,
        step_time_s=_STEP_TIME_S,
        duration_s=_DURATION_S,
        perturbation=Perturbation(push_m_s=push_m_s),
    )
    simulation = controller_under_test.build_simulation(len(response_names), controller_under_test.command_ranges)
    trajectories = simulation.run(scenario, seed)
    return {
        name: _extract_response(controller_under_test, trajectories.select_episodes(response_names == name))
        for name in steps
    }


def compute_stopping_distance(stop_response: StepResponse) -> tuple[float, float] | None:
    """Return the mean speed before the stop (m/s) and the maximum stopping distance (m); None if any robot fell."""
    speed_m_s = stop_response.states[_format_title(FORWARD_VELOCITY)]
    is_after_step = stop_response.time_s > _STEP_TIME_S
    sample_period_s = stop_response.time_s[0]
    distance_m = np.cumsum(speed_m_s[is_after_step], axis=0) * sample_period_s
    if np.isnan(distance_m).any():
        return None
    return float(speed_m_s[~is_after_step][-1].mean()), float(distance_m.max())

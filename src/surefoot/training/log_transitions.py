"""Converts a robot's log to transitions for an off-policy learner. Any controller may have recorded the log."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from surefoot.config.schema import Config
from surefoot.controller.controller import Controller, Memory
from surefoot.core.arrays import Array, to_float32
from surefoot.errors import LogError
from surefoot.export.onnx_file import build_metadata
from surefoot.learners.replay_buffer import Transitions
from surefoot.physics.engine import EngineSettings, RobotState
from surefoot.physics.initial_state import JointLayout
from surefoot.physics.registry import build_engine
from surefoot.robots import Robot
from surefoot.runtime.csv_log import read_log
from surefoot.runtime.log import Log
from surefoot.sensors.state_estimation import StateEstimator, extract_readings
from surefoot.tasks.offline_rewards import compute_recorded_rewards
from surefoot.training.builders import build_controller, load_rigid_body_config

_MAX_COMMAND_CHANGE = 0.2  # between consecutive ticks, in each command's unit
_MAX_RELATIVE_PERIOD_ERROR = 0.25
_MAX_RAW_ACTION = 1 + 1e-5
_MIN_INTERVAL_TICKS = 5
_MAX_BATCH_TICKS = 1024  # the number of worlds in the engine that computes the states

_TARGET_FIELDS = {"position": "position_rad", "velocity": "velocity_rad_s", "torque": "torque_nm"}


class _Ticks(NamedTuple):
    """The controller's inputs and outputs in a log. Arrays have shape (ticks, elements)."""

    signals: dict[str, Array]
    command: Array
    motor_targets: Array


def _estimate_robot_states(robot: Robot, readings: np.ndarray, targets: np.ndarray, period_s: float) -> RobotState:
    """Estimate the state at each tick, assuming flat ground and a constant heading along the x axis."""
    estimator, tick_count = StateEstimator(robot), len(readings)
    estimates = [estimator.estimate_state(row, on_ground=True) for row in readings]
    qpos, qvel = map(np.array, zip(*estimates, strict=True))
    qpos[:, :2] = period_s * np.cumsum(qvel[:, :2], axis=0)

    engine, layout = (
        build_engine(robot, min(tick_count, _MAX_BATCH_TICKS), EngineSettings()),
        JointLayout.from_robot(robot),
    )
    engine.reset(np.arange(engine.world_count), np.random.default_rng(0))
    batches = []
    for start in range(0, tick_count, engine.world_count):
        indices = np.minimum(start + np.arange(engine.world_count), tick_count - 1)  # pads the last batch
        engine.set_state(layout.to_initial_state(qpos[indices], qvel[indices]), targets[indices])
        batches.append(engine.read_state())
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:tick_count], *batches)


def _read_ticks(log: Log, controller: Controller) -> _Ticks:
    robot = controller.robot
    signals = {name: to_float32(log.get_columns(name, elements)) for name, elements in controller.inputs.items()}
    command = to_float32(log.get_columns("command", controller.command_names))
    kp = log.get_columns("kp", robot.joints)
    expected_kp = [motor.kp for motor in robot.motors]
    if not np.allclose(kp[:-1], expected_kp):
        raise LogError(f"{log.path} was recorded with other motor modes or gains; this config has kp = {expected_kp}.")
    targets = [log.get_columns(_TARGET_FIELDS[motor.mode], [motor.joint]) for motor in robot.motors]
    return _Ticks(signals, command, to_float32(np.hstack(targets)))


def _compute_transitions(config: Config, controller: Controller, ticks: _Ticks, states: RobotState) -> Transitions:
    """Replay `ticks` through the controller. `states` holds the outcome of each tick but the last."""

    def replay_tick(memory: Memory, tick: _Ticks) -> tuple[Memory, tuple[jax.Array, jax.Array, Memory]]:
        signals, command, motor_targets = jax.tree.map(lambda array: array[None], tick)
        observation, observed_memory = controller.compute_observation(memory, signals, command)
        raw_action = controller.infer_raw_action(observed_memory, motor_targets, command)
        _, next_memory = controller.compute_targets(observed_memory, raw_action, command)
        return next_memory, jax.tree.map(lambda array: array[0], (observation, raw_action, observed_memory))

    _, (observations, raw_actions, memories) = jax.lax.scan(replay_tick, controller.create_initial_memory(1), ticks)
    rewards = compute_recorded_rewards(
        controller,
        config.task_settings,
        ticks.command[:-1],
        ticks.motor_targets[:-1],
        states,
        jax.tree.map(lambda array: array[1:], memories),
        stop_on_touch=False,
    )
    return Transitions(observations[:-1], raw_actions[:-1], rewards.total, ~rewards.fell, observations[1:])


def _convert_interval(config: Config, controller: Controller, log: Log) -> tuple[Transitions, np.ndarray]:
    """Return the transitions of a `log` with no interruption, and the mask of those that are valid."""
    robot, period_s = controller.robot, config.controller.period_s
    ticks = _read_ticks(log, controller)
    states = _estimate_robot_states(robot, extract_readings(log, robot)[1:], ticks.motor_targets[:-1], period_s)
    transitions: Transitions = jax.device_get(jax.jit(partial(_compute_transitions, config, controller))(ticks, states))
    has_nominal_period = np.abs(np.diff(log.time_s) / period_s - 1) < _MAX_RELATIVE_PERIOD_ERROR
    has_smooth_command = np.abs(np.diff(ticks.command, axis=0)).max(axis=1) < _MAX_COMMAND_CHANGE
    has_feasible_action = np.abs(transitions.action).max(axis=1) <= _MAX_RAW_ACTION
    starts_upright = np.r_[True, transitions.is_nonterminal[:-1]]
    return transitions, has_nominal_period & has_smooth_command & has_feasible_action & starts_upright


def read_log_transitions(config: Config, path: Path) -> Iterator[tuple[Transitions, np.ndarray]]:
    """Yield the transitions of each running interval in the log `path`, with the mask of those that are valid.

    Rewards are computed on a state that is estimated from the sensor readings.
    """
    controller = build_controller(config, load_rigid_body_config(config).robot)
    if controller.ticks_per_period > 1:
        raise LogError("A controller with controller.filter_hz or controller.interpolate cannot learn from logs.")
    if config.get_term_parameters("actions"):
        raise LogError("A controller with [actions] cannot learn from logs, because its terms cannot be inverted.")
    log, valid_count = read_log(path, build_metadata(controller, {})), 0
    is_finite = np.isfinite(np.hstack(list(log.signals.values()))).all(axis=1)
    intervals = [] if log.metadata.get("on_stand") else log.find_intervals("running")
    for interval in intervals:
        # The reading that ended the interval is the outcome of its last action.
        has_final_reading = interval.stop < len(is_finite) and is_finite[interval.stop]
        stop = interval.stop + 1 if has_final_reading else interval.stop
        if stop - interval.start >= _MIN_INTERVAL_TICKS:
            transitions, valid = _convert_interval(config, controller, log.slice_ticks(slice(interval.start, stop)))
            valid_count += int(valid.sum())
            yield transitions, valid
    if not valid_count:
        raise LogError(
            f"{path} has no valid transition on the ground at controller.period_s = {config.controller.period_s:g}."
        )

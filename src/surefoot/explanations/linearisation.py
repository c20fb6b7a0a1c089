"""Linearises the closed loop of a nominal balancing robot and its controller file about their equilibrium."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefoot.controller import memory_keys
from surefoot.core.arrays import to_float32
from surefoot.evaluation.conditions import NOMINAL_CONDITIONS
from surefoot.evaluation.controller_under_test import ControllerUnderTest
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.simulation import ClosedLoopSimulation, Rollout
from surefoot.runtime.controller_file import CallableController

_SETTLING_TIME_S = 7.0
_AVERAGED_PERIOD_COUNT = 50
_DIFFERENCE_STEP = 2.0**-8  # large enough for central differences in float32
_INTEGRATOR_KEYS = (memory_keys.ERROR_INTEGRAL, memory_keys.LQR_ERROR_SUM)


class Plant(NamedTuple):
    """The model x ← a x + b u of one physics substep, where u holds the motor targets. The sensors read c x."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    segway_basis: np.ndarray
    """The change in x for one unit of forward velocity, pitch rate, yaw rate and pitch; shape (states, 4)."""
    base_velocity_rows: slice = slice(0)
    """The rows of x that hold the base's velocity. If there are any, x ends in their mean acceleration over a tick."""


@dataclass(frozen=True)
class LinearisedLoop:
    """A linear plant in feedback with a linear, periodic controller."""

    plant: Plant
    controller_jacobians: list[np.ndarray]
    """For each tick of a period, the Jacobian of (action, next memory) with respect to (readings, memory)."""
    substeps_per_tick: int
    tick_s: float
    wheel_motor_indices: list[int]
    integrator_mask: np.ndarray
    """True for each element of the controller's memory that integrates a tracking error."""

    @property
    def period_s(self) -> float:
        """The control period."""
        return self.tick_s * len(self.controller_jacobians)

    def _compute_action_weights(self, delay_s: float, buffer_length: int) -> np.ndarray:
        """Return the fraction of each substep in which each action applies, shape (substeps, buffer_length + 1).

        The actions are ordered from the newest to the oldest.
        """
        substep_count = self.substeps_per_tick
        # The end of each substep, in ticks since each action reached the motors.
        end_times = (np.arange(1, substep_count + 1) / substep_count - delay_s / self.tick_s)[:, None]
        end_times = end_times + np.arange(buffer_length + 1)
        return substep_count * (np.clip(end_times, 0, 1) - np.clip(end_times - 1 / substep_count, 0, 1))

    def compute_transition_matrix(self, gain_factor: float = 1.0, delay_s: float = 0.0) -> np.ndarray:
        """Return the matrix that advances the plant state, the memory and the delayed actions by one period.

        `gain_factor` multiplies the wheel torques, and `delay_s` is the latency of the actions.
        """
        a, b, c, _, velocity_rows = self.plant
        state_size, motor_count = b.shape
        memory_size = len(self.controller_jacobians[0]) - motor_count
        buffer_length = math.ceil(delay_s / self.tick_s - 1e-9)
        b = b * np.where(np.isin(range(motor_count), self.wheel_motor_indices), gain_factor, 1.0)
        action_weights = self._compute_action_weights(delay_s, buffer_length)

        # Simulating one period from the identity matrix gives the transition matrix.
        identity = np.eye(state_size + memory_size + buffer_length * motor_count)
        x, memory, action_buffer = np.split(identity, [state_size, state_size + memory_size])
        for jacobian in self.controller_jacobians:
            action, memory = np.split(jacobian @ np.vstack([c @ x, memory]), [motor_count])
            action_buffer, initial_velocity = np.vstack([action, action_buffer]), x[velocity_rows]
            for weights in action_weights:
                x = a @ x + b @ np.tensordot(weights, action_buffer.reshape(buffer_length + 1, motor_count, -1), 1)
            x[state_size - len(initial_velocity) :] = (x[velocity_rows] - initial_velocity) / self.tick_s
            action_buffer = action_buffer[:-motor_count]
        return np.vstack([x, memory, action_buffer])


def build_nominal_simulation(controller_under_test: ControllerUnderTest, episode_count: int) -> ClosedLoopSimulation:
    """Return a simulation of robots that start at rest, without randomisation, latency or noise."""
    neutral_values = zip(
        controller_under_test.controller.command_names, controller_under_test.neutral_command.tolist(), strict=True
    )
    command_ranges = {name: (value, value) for name, value in neutral_values}
    return controller_under_test.build_simulation(episode_count, command_ranges, conditions=NOMINAL_CONDITIONS)


def _compute_central_differences(outputs: np.ndarray) -> np.ndarray:
    """Return a Jacobian, given the outputs for a positive step in each input and then for a negative step in each."""
    positive, negative = np.split(outputs, 2)
    return np.asarray((positive - negative).T / (2 * _DIFFERENCE_STEP))


def _list_sensor_inputs(file: CallableController) -> list[str]:
    return [name for name in file.inputs if name != "command"]


def _linearise_plant(simulation: ClosedLoopSimulation, file: CallableController) -> Plant:
    """Linearise the dynamics and the sensors about the current state of the simulation's first world."""
    dynamics = simulation.engine.linearise_dynamics(0, _DIFFERENCE_STEP)
    if dynamics.perturbed_states is None:
        sensor_matrix = np.eye(len(dynamics.state_matrix))
    else:
        signals = simulation.read_noise_free_signals(dynamics.perturbed_states)
        sensor_matrix = _compute_central_differences(np.hstack([signals[name] for name in _list_sensor_inputs(file)]))
    return Plant(
        dynamics.state_matrix, dynamics.input_matrix, sensor_matrix, dynamics.segway_basis, dynamics.base_velocity_rows
    )


def _compute_controller_jacobian(file: CallableController, rollout: Rollout) -> np.ndarray:
    """Return the Jacobian of (action, next memory) with respect to (readings, memory) at the rollout's last call."""
    names = _list_sensor_inputs(file)
    blocks = [*(np.asarray(rollout.inputs[name]) for name in names), rollout.previous_memory]
    operating_point = np.hstack(blocks)
    steps = _DIFFERENCE_STEP * np.eye(operating_point.size)
    points = to_float32(operating_point + np.vstack([steps, -steps]))
    *readings, memory = np.split(points, np.cumsum([block.size for block in blocks])[:-1], axis=1)
    inputs = dict(zip(names, readings, strict=True))
    inputs["command"] = np.repeat(rollout.inputs["command"], len(points), axis=0)
    return _compute_central_differences(np.hstack(file(inputs, np.ascontiguousarray(memory))).astype(float))


def linearise_loop(controller_under_test: ControllerUnderTest) -> LinearisedLoop | None:
    """Let the nominal robot settle at the neutral command, and linearise there. Return None if it falls."""
    file, controller, robot = controller_under_test.file, controller_under_test.controller, controller_under_test.robot
    tick_count, command = controller.ticks_per_period, controller_under_test.neutral_command[None]
    simulation = build_nominal_simulation(controller_under_test, 1)
    rollout = Rollout(simulation, Scenario(0, command, command), 0)
    for _ in range(round(_SETTLING_TIME_S / file.period_s / tick_count) * tick_count):
        rollout.step()
    # The Jacobians are averaged, as a ReLU network is piecewise linear and may settle into a small limit cycle.
    sampled_jacobians = []
    for _ in range(_AVERAGED_PERIOD_COUNT * tick_count):
        rollout.step()
        sampled_jacobians.append(_compute_controller_jacobian(file, rollout))
    if rollout.record_sample().fallen[0]:
        return None

    jacobians = [np.mean(sampled_jacobians[tick::tick_count], axis=0) for tick in range(tick_count)]
    element_keys = np.repeat(list(controller.memory_sizes), list(controller.memory_sizes.values()))
    for jacobian in jacobians:
        # This flag is constant, but a finite difference across its clamp would give it a pole.
        jacobian[len(robot.motors) + np.flatnonzero(element_keys == memory_keys.STARTED)] = 0
    return LinearisedLoop(
        plant=_linearise_plant(simulation, file),
        controller_jacobians=jacobians,
        substeps_per_tick=round(file.period_s / simulation.engine.timestep_s),
        tick_s=file.period_s,
        wheel_motor_indices=list(robot.wheel_motor_indices),
        integrator_mask=np.isin(element_keys, _INTEGRATOR_KEYS),
    )

"""Converts the state of a simulation into one sample of `Trajectories`."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.evaluation.perturbations import resolve_ground
from surefoot.evaluation.scenarios import Recorder
from surefoot.evaluation.trajectories import Trajectories
from surefoot.export.measurements import MeasurementFile
from surefoot.physics.actuators import compute_available_torque_nm
from surefoot.physics.engine import RobotState
from surefoot.robots import Robot
from surefoot.runtime.controller_file import CallableController
from surefoot.sensors.terrain_sensor import attach_local_terrain
from surefoot.tasks.commands.built_in import measure_command_values
from surefoot.tasks.step import MeasurementStep
from surefoot.tasks.terminations import has_fallen
from surefoot.terrain.height_field import HeightField

_SATURATION_THRESHOLD = 0.98
"""A motor is saturated at this fraction of its available torque."""


class SampleInputs(NamedTuple):
    """The values at the end of a control period from which a sample is computed."""

    state: RobotState
    command: Array
    action: Array
    height_field: HeightField | None
    slope_rotation: Array | None
    previous_recorder_output: Any
    elapsed_s: float
    """The time since the previous sample."""


class SampleBuilder:
    """Computes the fields of `Trajectories` that need no engine. The arguments are as for `ClosedLoopSimulation`."""

    def __init__(
        self,
        robot: Robot,
        controller: CallableController,
        stop_on_touch: bool,
        measurement_file: MeasurementFile | None,
    ) -> None:
        self._robot = robot
        self._period_s = controller.period_s
        self._command_specs = tuple(controller.command_specs)
        self._stop_on_touch = stop_on_touch
        self._measurement_file = measurement_file
        self._compute_built_in_fields_jit = jax.jit(self._compute_built_in_fields, static_argnames="recorder")

    def build_sample(self, inputs: SampleInputs, recorder: Recorder | None) -> Trajectories:
        """Return a sample without a time axis. It includes the values of the command and metric terms."""
        sample: Trajectories
        sample, state = self._compute_built_in_fields_jit(inputs, recorder=recorder)
        command_values: dict[str, np.ndarray] = {}
        if self._measurement_file:
            command_values, metric_values = self._measurement_file.measure(state)
            sample = replace(sample, metric_values=metric_values)
        user_command_names = [spec.name for spec in self._command_specs[len(self._robot.command_specs) :]]
        if not user_command_names:
            return sample
        unmeasured = np.full(len(inputs.command), np.nan, np.float32)
        user_columns = [command_values.get(name, unmeasured) for name in user_command_names]
        return replace(sample, true_value=np.column_stack([sample.true_value, *user_columns]))

    def _compute_built_in_fields(
        self, inputs: SampleInputs, recorder: Recorder | None
    ) -> tuple[Trajectories, RobotState | None]:
        """Return the sample, and the state with its local terrain if the measurement file needs it."""
        robot = self._robot
        state, ground = resolve_ground(inputs.state, inputs.height_field, inputs.slope_rotation)
        state = attach_local_terrain(robot, state, ground)
        available_torque_nm = compute_available_torque_nm(
            robot.motors, state.joint_torque_nm, state.joint_velocity_rad_s, state.motor_strength
        )
        recorder_output = None
        if recorder:
            built_in_command = inputs.command[:, : len(robot.command_specs)]
            recorder_output = recorder.compute_output(
                inputs.previous_recorder_output, state, built_in_command, inputs.action, inputs.elapsed_s
            )
        sample = Trajectories(
            period_s=self._period_s,
            command_specs=self._command_specs,
            fallen=has_fallen(robot, state, self._stop_on_touch) | state.diverged,
            command=inputs.command,
            true_value=measure_command_values(robot, state),
            action=inputs.action,
            roll_rad=jnp.arcsin(jnp.clip(-state.gravity[:, 1], -1, 1)),
            foot_position_m=state.foot_position_m,
            foot_height_m=MeasurementStep(robot=robot, truth=state).foot_height_m,
            foot_contact=state.foot_contact,
            non_foot_contact=state.non_foot_contact,
            torque_nm=state.joint_torque_nm,
            power_w=state.joint_torque_nm * state.joint_velocity_rad_s,
            saturated=jnp.abs(state.joint_torque_nm) >= _SATURATION_THRESHOLD * available_torque_nm,
            recorder_output=recorder_output,
        )
        return sample, state if self._measurement_file else None

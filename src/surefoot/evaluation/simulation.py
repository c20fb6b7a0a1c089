"""Runs a controller file in closed loop with simulated robots. Nothing here depends on how it was trained."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import jax
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.core.pytree import stack_trees
from surefoot.errors import ControllerFileError
from surefoot.evaluation.command_space import CommandRanges
from surefoot.evaluation.compiled_hardware import CompiledHardwareModel, Signals
from surefoot.evaluation.conditions import RANDOMISED_CONDITIONS, Conditions
from surefoot.evaluation.perturbations import SensorDelayModel
from surefoot.evaluation.sample_builder import SampleBuilder, SampleInputs
from surefoot.evaluation.scenarios import Scenario, create_evaluation_rng
from surefoot.evaluation.trajectories import Trajectories
from surefoot.export.measurements import MeasurementFile
from surefoot.physics.engine import ControlInput, RobotState
from surefoot.physics.settings import PhysicsSettings, PushSettings, SegwaySettings
from surefoot.robots import Robot
from surefoot.runtime.controller_file import CallableController
from surefoot.sensors.factory import RigidBodySettings, build_simulation
from surefoot.sensors.hardware_model import HardwareState
from surefoot.sensors.terrain_sensor import TerrainSensor
from surefoot.tasks.closed_loop import ControlPipeline, step_closed_loop
from surefoot.terrain.layout import Terrain

SimulatorName = Literal["mujoco", "bullet"]
type SimulationFactory = Callable[..., ClosedLoopSimulation]
"""Takes the arguments of `ClosedLoopSimulation` from `episode_count` on."""

MAX_TIMESTEP_S = 0.002
_PUSH_DURATION_S = 0.02


def _check_interface(robot: Robot, controller: CallableController) -> None:
    """Raise ControllerFileError unless `controller` has the motors of `robot`, and starts with its commands."""
    actual_motors = [(motor["joint"], motor["mode"]) for motor in controller.metadata["motors"]]
    expected_motors = [(motor.joint, motor.mode) for motor in robot.motors]
    if actual_motors != expected_motors:
        raise ControllerFileError(f"The controller has the motors {actual_motors}; {robot.name} has {expected_motors}.")
    actual_commands = [spec.name for spec in controller.command_specs]
    expected_commands = [spec.name for spec in robot.command_specs]
    if actual_commands[: len(expected_commands)] != expected_commands:
        raise ControllerFileError(
            f"The controller has the commands {actual_commands}; {robot.name} has {expected_commands}."
        )


class ClosedLoopSimulation:
    """A controller with a batch of simulated robots, at a fine physics timestep and with all collisions enabled.

    Args:
        robot: The robot to simulate.
        controller: The controller, which is called once in each of its periods.
        episode_count: The number of robots.
        command_ranges: The trained ranges. That of the height determines the initial leg lengths.
        terrain: None for flat ground.
        stop_on_touch: Whether ground contact of any part but a foot is a fall. Otherwise only the base counts.
        conditions: The domain randomisation and the sensor noise.
        engine_name: By default, the engine of the robot's morphology.
        measurement_file: Computes the metric terms and the true values of user-defined commands, which are NaN
            without it.
    """

    def __init__(
        self,
        robot: Robot,
        controller: CallableController,
        episode_count: int,
        command_ranges: CommandRanges,
        terrain: Terrain | None = None,
        stop_on_touch: bool = True,
        conditions: Conditions = RANDOMISED_CONDITIONS,
        engine_name: str | None = None,
        measurement_file: MeasurementFile | None = None,
    ) -> None:
        _check_interface(robot, controller)
        self.robot = robot
        self.controller = controller
        self.ground = terrain.height_field if terrain else None
        self.terrain_sensor = TerrainSensor(controller.metadata, conditions.terrain_sensor_noise)
        model_settings = self._build_model_settings(conditions, command_ranges, terrain)
        self.engine, hardware_model = build_simulation(
            robot,
            controller.inputs,
            model_settings,
            PushSettings(rate_hz=0),
            controller.period_s,
            episode_count,
            engine_name=engine_name,
        )
        self.hardware = CompiledHardwareModel(hardware_model, self.engine.read_state())
        self.sample_builder = SampleBuilder(robot, controller, stop_on_touch, measurement_file)

    def _build_model_settings(
        self, conditions: Conditions, command_ranges: CommandRanges, terrain: Terrain | None
    ) -> RigidBodySettings | SegwaySettings:
        if not self.robot.morphology.is_rigid_body:
            return conditions.segway
        period_s = self.controller.period_s
        substep_count = math.ceil(period_s / MAX_TIMESTEP_S - 1e-9)
        drag_range_nm = tuple(bound * self.robot.scale.torque for bound in conditions.randomisation.rolling_drag_nm)
        return RigidBodySettings(
            PhysicsSettings(timestep_s=period_s / substep_count, collisions="all"),
            conditions.randomisation.model_copy(update={"rolling_drag_nm": drag_range_nm}),
            conditions.noise,
            conditions.start.model_copy(update={"leg_length_m": command_ranges.get("height")}),
            terrain,
            self.terrain_sensor if self.terrain_sensor.has_rays else None,
        )

    def read_noise_free_signals(self, state: RobotState) -> Signals:
        """Return the sensor signals for `state` on flat ground, with zero noise and each bias at its median."""
        return self.hardware.read_signals(self.hardware.create_initial_state(state, rng=None), state, rng=None)

    def run(self, scenario: Scenario, seed: int, on_step: Callable[[Rollout], None] | None = None) -> Trajectories:
        """Simulate `scenario`. `on_step` is called after each controller call and the physics step that follows it."""
        rollout, period_s = Rollout(self, scenario, seed), self.controller.period_s
        step_count = round(scenario.duration_s / period_s)
        steps_per_sample = max(1, round(scenario.sample_period_s / period_s))
        is_finished = np.zeros(self.engine.world_count, bool)
        samples = []
        for step_number in range(1, step_count + 1):
            rollout.step(world_indices=np.flatnonzero(~is_finished) if is_finished.any() else None)
            if on_step:
                on_step(rollout)
            if step_number % steps_per_sample:
                continue
            samples.append(rollout.record_sample())
            if scenario.is_finished:
                is_finished |= np.asarray(samples[-1].fallen) | scenario.is_finished(rollout.time_s, rollout.truth)
            if is_finished.all():
                break
        if scenario.pad_to_duration:
            samples += [samples[-1]] * (step_count // steps_per_sample - len(samples))
        trajectories = stack_trees(samples)
        return replace(
            trajectories, period_s=steps_per_sample * period_s, fallen=np.logical_or.accumulate(trajectories.fallen)
        )


class Rollout:
    """A scenario in progress. Creating one resets the simulation's engine, so only the newest one is valid.

    Attributes:
        truth: The current ground-truth state.
        inputs: The signals and the command of the last controller call.
        previous_memory: The controller's memory before that call.
        memory: The controller's memory after it.
        action: The result of that call.
        control_input: The engine's input in the last step, after the action latency.
    """

    inputs: Signals
    action: np.ndarray
    control_input: ControlInput

    def __init__(self, simulation: ClosedLoopSimulation, scenario: Scenario, seed: int) -> None:
        self._simulation = simulation
        self._scenario = scenario
        self._rng = create_evaluation_rng(seed, scenario.stream_id)
        self._step_count = 0
        self._last_sample_time_s = 0.0
        self._slope_rotation: np.ndarray | None = None
        self._remaining_push_steps = 0
        self._push_m_s2 = np.zeros(0)

        engine, perturbation = simulation.engine, scenario.perturbation
        engine.reset(np.arange(engine.world_count), self._rng, scenario.spawn_poses)
        perturbation.apply_to_engine(engine)
        self.truth = engine.read_state()
        self._recorder_output = None
        if scenario.recorder:
            self._recorder_output = jax.jit(scenario.recorder.create_initial_output)(self.truth)
        hardware_state = simulation.hardware.create_initial_state(self.truth, self._rng)
        self._hardware_state = perturbation.apply_sensor_biases(hardware_state)
        self.memory = self.previous_memory = simulation.controller.create_initial_memory(engine.world_count)
        self._delay_model: SensorDelayModel | None = None
        if perturbation.has_sensor_delay:
            latency_s = np.asarray(hardware_state.latency_s)
            self._delay_model = SensorDelayModel(perturbation, latency_s, simulation.controller.period_s)

    @property
    def time_s(self) -> float:
        """The simulated time since the reset."""
        return self._step_count * self._simulation.controller.period_s

    def push(self, push_m_s: np.ndarray) -> None:
        """Apply a horizontal impulse, divided by the mass, over the next 20 ms. World frame, shape (episodes, 2)."""
        period_s = self._simulation.controller.period_s
        self._remaining_push_steps = max(1, round(_PUSH_DURATION_S / period_s))
        self._push_m_s2 = to_float32(np.nan_to_num(push_m_s) / (self._remaining_push_steps * period_s))

    def step(
        self, world_indices: np.ndarray | None = None, transform_inputs: Callable[[Signals], Signals] | None = None
    ) -> None:
        """Call the controller once, and simulate one control period.

        Args:
            world_indices: If given, the engine may skip the other worlds.
            transform_inputs: Changes what the controller receives. `inputs` keeps the original values.
        """
        self._apply_scheduled_perturbations()
        control = ControlPipeline(
            sense=self._read_inputs, act=partial(self._call_controller, transform_inputs), delay=self._delay_action
        )
        self._hardware_state = step_closed_loop(
            self._hardware_state, control, partial(self._step_physics, world_indices)
        )
        self._step_count += 1

    def _apply_scheduled_perturbations(self) -> None:
        perturbation = self._scenario.perturbation
        if perturbation.slope_rad is not None:
            self._slope_rotation = perturbation.apply_slope(self._simulation.engine, self.time_s)
        push_step = round(self._scenario.step_time_s / self._simulation.controller.period_s)
        if perturbation.push_m_s is not None and self._step_count == push_step:
            self.push(perturbation.push_m_s)

    def _read_inputs(self, hardware_state: HardwareState) -> tuple[HardwareState, Signals]:
        simulation, scenario = self._simulation, self._scenario
        command = scenario.get_command(self.time_s)
        if scenario.steer_command:
            command = scenario.steer_command(command, self.truth)
        signals = simulation.hardware.read_signals(
            hardware_state, self.truth, self._rng, simulation.ground, self._slope_rotation
        )
        if self._delay_model:
            signals, latency_s = self._delay_model.delay_signals(signals, self._rng)
            hardware_state = hardware_state._replace(latency_s=latency_s)
        return hardware_state, signals | {"command": command}

    def _call_controller(
        self, transform_inputs: Callable[[Signals], Signals] | None, hardware_state: HardwareState, inputs: Signals
    ) -> tuple[HardwareState, Array]:
        self.inputs, self.previous_memory = inputs, self.memory
        if transform_inputs:
            inputs = transform_inputs(inputs)
        self.action, self.memory = self._simulation.controller(inputs, self.memory)
        return hardware_state, self.action

    def _delay_action(self, hardware_state: HardwareState, action: Array) -> tuple[HardwareState, ControlInput]:
        hardware_state, self.control_input = self._simulation.hardware.send_action(hardware_state, action)
        if self._remaining_push_steps:
            self.control_input = self.control_input._replace(push_m_s2=self._push_m_s2)
            self._remaining_push_steps -= 1
        return hardware_state, self.control_input

    def _step_physics(
        self, world_indices: np.ndarray | None, hardware_state: HardwareState, control_input: ControlInput
    ) -> HardwareState:
        engine = self._simulation.engine
        engine.step(control_input, self._rng, world_indices)
        state = engine.read_state()
        self.truth = state._replace(diverged=state.diverged | self.truth.diverged)
        return hardware_state

    def record_sample(self) -> Trajectories:
        """Return the measurements after the last step, without a time axis."""
        simulation, engine = self._simulation, self._simulation.engine
        inputs = SampleInputs(
            state=self.truth,
            command=self.inputs["command"],
            action=self.action,
            height_field=simulation.ground,
            slope_rotation=self._slope_rotation,
            previous_recorder_output=self._recorder_output,
            elapsed_s=self.time_s - self._last_sample_time_s,
        )
        sample = simulation.sample_builder.build_sample(inputs, self._scenario.recorder)
        self._last_sample_time_s, self._recorder_output = self.time_s, sample.recorder_output
        self_contact = engine.has_self_contact() if "self_contact" in engine.capabilities else None
        return replace(sample, qpos=to_float32(engine.qpos).copy(), self_contact=self_contact)

    def _copy(self) -> Rollout:
        """Return a copy with its own generator and delay model, which are the only members that change in place."""
        rollout = copy.copy(self)
        rollout._rng, rollout._delay_model = copy.deepcopy((self._rng, self._delay_model))
        return rollout

    def save_snapshot(self) -> Callable[[], Rollout]:
        """Return a function that restores the current state, and returns a rollout with the same future noise."""
        engine = self._simulation.engine
        engine_snapshot, saved_rollout = copy.deepcopy(engine.get_snapshot()), self._copy()

        def restore_snapshot() -> Rollout:
            engine.restore_snapshot(engine_snapshot)
            return saved_rollout._copy()

        return restore_snapshot

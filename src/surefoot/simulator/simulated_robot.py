"""One simulated robot behind the runtime's hardware interface."""

import copy
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.random import RandomSampler, count_random_columns
from surefoot.errors import HardwareError
from surefoot.evaluation.conditions import NOISE, TERRAIN_SENSOR_NOISE
from surefoot.physics.engine import ControlInput, RobotState
from surefoot.physics.engines.fixed_base_engine import FixedBaseEngine, compute_position_target
from surefoot.physics.settings import NO_RANDOMISATION, NoiseSettings, PhysicsSettings
from surefoot.robots import Robot
from surefoot.runtime.hardware import MotorCommand, Readings
from surefoot.runtime.log import MOTOR_FIELDS
from surefoot.sensors.proprioception import RobotSensors
from surefoot.sensors.terrain_sensor import TerrainSensor
from surefoot.simulator.manipulation import Manipulation, Manipulator

TIMESTEP_S = 0.001

_MAX_STEP_DURATION_S = 0.02
# After this long without a motor command that applies torque, the operator puts a released robot back in its stance.
_IDLE_TIMEOUT_S = 3.0
_ARMED_TOLERANCE_RAD = 0.05
_BASE_SIGNALS = ("angular_velocity", "gravity", "orientation", "acceleration", "linear_velocity")
_METADATA_KEY_BY_TERRAIN_SIGNAL = {"height_scan": "scan_points", "ray_fraction": "rays"}


@dataclass
class _SimulationState:
    """Everything that changes over time, apart from the engine and the operator."""

    rng: np.random.Generator
    position_targets_rad: np.ndarray
    """(1, motors): of the active command."""
    time_s: float = 0.0
    step_count: int = 0
    command_expiry_s: float = math.inf
    last_torque_command_s: float = math.inf
    stance_target_error_rad: float = math.inf
    """The largest difference between the active command's position targets and the stance."""
    pending_commands: deque[tuple[float, MotorCommand]] = field(default_factory=deque)
    """The commands that the latency still delays, each with its arrival time."""

    @property
    def physics_time_s(self) -> float:
        """The time of the engine's state, which is less than one timestep before `time_s`."""
        return self.step_count * TIMESTEP_S


class SimulationSnapshot(NamedTuple):
    """An independent copy of the complete state of a `SimulatedRobot`."""

    engine: dict[str, np.ndarray]
    state: _SimulationState
    manipulation: Manipulation


def _build_sensors(robot: Robot, metadata: Mapping[str, Any], noise: NoiseSettings) -> RobotSensors:
    terrain_signals = [name for name, key in _METADATA_KEY_BY_TERRAIN_SIGNAL.items() if key in metadata]
    signals = dict.fromkeys((*_BASE_SIGNALS, *terrain_signals), ()) | {"joint_position": robot.joints}
    if not robot.has_servos:
        signals["joint_velocity"] = robot.joints
    return RobotSensors(robot, signals, NO_RANDOMISATION, noise, TerrainSensor(metadata, TERRAIN_SENSOR_NOISE))


def _convert_to_servo_command(robot: Robot, command: MotorCommand) -> MotorCommand:
    """Return `command` with the servos' own gains and limits, and no velocity or torque. A kp of 0 is retained."""
    kp, kd = np.transpose([(motor.kp, motor.kd) for motor in robot.motors])
    zeros = np.zeros(len(robot.motors))
    return command._replace(
        velocity_rad_s=zeros, torque_nm=zeros, kp=(command.kp > 0) * kp, kd=kd, limit_nm=robot.limit_nm
    )


class SimulatedRobot:
    """Implements the runtime's `Hardware` protocol. Simulated time advances only in `sleep`.

    The dynamics, the latency and the encoder offsets are the robot's nominal or identified ones, without
    randomisation. A balancing robot is held upright until its controller starts.

    Args:
        robot: The robot to simulate.
        metadata: A controller file's metadata, which defines any height scan or rays.
        seed: Seeds the sensor noise.
        noise: The sensor noise. The default is that of evaluation.
    """

    def __init__(
        self, robot: Robot, metadata: Mapping[str, Any] | None = None, seed: int = 0, noise: NoiseSettings = NOISE
    ) -> None:
        self._robot, self.joints = robot, robot.joints
        self._engine = FixedBaseEngine(robot, 1, PhysicsSettings(timestep_s=TIMESTEP_S, collisions="all"))
        self._manipulator = Manipulator(robot, self._engine)
        self._state = _SimulationState(np.random.default_rng(seed), np.zeros((1, len(robot.motors))))
        self._zero_torque_command = MotorCommand._make([*np.zeros((len(MOTOR_FIELDS), len(robot.motors))), math.inf])
        self._apply_command(self._zero_torque_command)

        sensors = _build_sensors(robot, metadata or {}, noise)
        # Samples of 0.5 give the centre of each range.
        biases = sensors.sample_biases(
            RandomSampler(jnp.full((1, count_random_columns(sensors.sample_biases, 1)), 0.5))
        )

        def read_signals(sampler: RandomSampler, state: RobotState) -> dict[str, jax.Array]:
            return sensors.read_signals(biases, state, sampler)

        self._noise_column_count = count_random_columns(read_signals, 1, self.true_state)
        self._read_signals = jax.jit(lambda random_block, state: read_signals(RandomSampler(random_block), state))
        self.read()  # compiles, so that the first reading of a control loop is not late

    def get_time_s(self) -> float:
        """Return the simulated time. Pass this method as a runtime's `clock`."""
        return self._state.time_s

    @property
    def true_state(self) -> RobotState:
        """The ground-truth state, with one world."""
        return self._engine.read_state()

    def read(self) -> Readings:
        """Return noisy sensor readings, and their "time" in s."""
        random_block = self._state.rng.random((1, self._noise_column_count), np.float32)
        signals = self._read_signals(random_block, self.true_state)
        return {name: np.asarray(values)[0] for name, values in signals.items()} | {"time": self._state.physics_time_s}

    def write(self, command: MotorCommand) -> None:
        """Queue `command` for the robot's latency. Raises HardwareError if one of its arrays is not finite."""
        for name in MOTOR_FIELDS:
            if not np.isfinite(values := getattr(command, name)).all():
                raise HardwareError(f"The motor command's {name} is not finite: {values}.")
        latency_s = self._robot.identified_parameters.latency_s
        if latency_s is None:
            latency_s = self._robot.motor_delay_s
        self._state.pending_commands.append((self._state.time_s + latency_s, command))

    def start_operator_action(self, action: str, joint: str = "") -> None:
        """Start an action of the simulated operator, or raise HardwareError for an unknown `action` or `joint`.

        "lift" raises the robot from its current pose, and "let go" releases it. Every other action first suspends
        the robot in its stance: "level", "stand" and "upside down" hold it there, "nose down", "left down" and
        "turn left" rotate it, "move" moves `joint` through its range, and "pose" puts the joints at their upper limits.
        """
        self._manipulator.start_action(action, joint, self._state.physics_time_s)

    def sleep(self, duration_s: float) -> None:
        """Advance the simulation by `duration_s`. Pass this method as a runtime's `sleep`."""
        state = self._state
        state.time_s += duration_s
        final_step_count = math.floor(state.time_s / TIMESTEP_S + 1e-6)
        while state.step_count < final_step_count:
            self._process_due_events()
            step_count = min(final_step_count - state.step_count, self._count_steps_to_next_event())
            motor_targets = np.repeat(state.position_targets_rad[:, None], step_count, axis=1)
            self._engine.step(ControlInput(motor_targets, push_m_s2=np.zeros((1, 2))), state.rng)
            state.step_count += step_count
            self._manipulator.update_motion(state.physics_time_s)

    def _process_due_events(self) -> None:
        """Handle command arrivals, command expiry and the idle timeout."""
        state, now_s = self._state, self._state.physics_time_s
        due_s = now_s + TIMESTEP_S / 2
        while state.pending_commands and state.pending_commands[0][0] < due_s:
            self._apply_command(state.pending_commands.popleft()[1])
        if state.command_expiry_s < due_s:
            self._apply_command(self._zero_torque_command)
        if self._manipulator.is_released and now_s > state.last_torque_command_s + _IDLE_TIMEOUT_S:
            self._manipulator.restore_stance(now_s)
            state.last_torque_command_s = math.inf

    def _count_steps_to_next_event(self) -> int:
        state, now_s = self._state, self._state.physics_time_s
        if self._manipulator.is_moving_base(now_s):
            return 1
        next_arrival_s = state.pending_commands[0][0] if state.pending_commands else math.inf
        next_event_s = min(state.command_expiry_s, next_arrival_s, now_s + _MAX_STEP_DURATION_S)
        return max(round((next_event_s - now_s) / TIMESTEP_S), 1)

    def _apply_command(self, command: MotorCommand) -> None:
        robot, state = self._robot, self._state
        if robot.has_servos:
            command = _convert_to_servo_command(robot, command)
        arrays = {name: getattr(command, name)[None] for name in MOTOR_FIELDS}
        arrays["position_rad"] = arrays["position_rad"] - np.array(robot.encoder_offset_rad)
        self._engine.set_motor_gains(arrays["kp"], arrays["kd"], np.minimum(arrays["limit_nm"], robot.limit_nm))
        state.position_targets_rad = compute_position_target(arrays)
        state.command_expiry_s = state.physics_time_s + command.valid_s
        if command.kp.any() or command.torque_nm.any():
            state.last_torque_command_s = state.physics_time_s
        if self._detect_controller_start(command) and self._manipulator.is_holding_upright:
            self.start_operator_action("let go")

    def _detect_controller_start(self, command: MotorCommand) -> bool:
        """Return whether `command` drives a wheel, or is a biped's first to leave the stance that arming reached."""
        robot, state = self._robot, self._state
        if robot.morphology.balances_on_wheels:
            return bool(command.torque_nm[list(robot.wheel_motor_indices)].any())
        previous_error_rad = state.stance_target_error_rad
        error_rad = float(np.abs(command.position_rad - robot.stance_rad).max())
        state.stance_target_error_rad = error_rad if command.kp.all() else math.inf
        return previous_error_rad < min(state.stance_target_error_rad, _ARMED_TOLERANCE_RAD) and command.kp.all().item()

    def get_snapshot(self) -> SimulationSnapshot:
        """Return a copy of the complete state."""
        snapshot = SimulationSnapshot(self._engine.get_snapshot(), self._state, self._manipulator.manipulation)
        return copy.deepcopy(snapshot)

    def restore_snapshot(self, snapshot: SimulationSnapshot) -> None:
        """Continue from `snapshot`, which may come from another instance for the same robot, and may be reused."""
        engine_snapshot, self._state, self._manipulator.manipulation = copy.deepcopy(snapshot)
        self._engine.restore_snapshot(engine_snapshot)

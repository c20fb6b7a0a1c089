"""The safety state machine, which turns readings into motor commands.

export/templates/surefoot.c.jinja is the same state machine in C.
"""

import math
from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from surefoot.errors import HardwareError
from surefoot.runtime.commands import CommandFilter
from surefoot.runtime.controller_file import CallableController
from surefoot.runtime.detectors import LiftDetector, StandstillDetector
from surefoot.runtime.guards import Fault, Guards, to_microseconds
from surefoot.runtime.hardware import MotorCommand
from surefoot.runtime.limit_monitor import LimitMonitor
from surefoot.runtime.motors import MotorGroup
from surefoot.runtime.reading_buffer import ReadingBuffer
from surefoot.runtime.sensor_monitor import SensorMonitor

# After any other fault, the readings or the robot's pose are unsuitable for the fallback controller too.
_FALLBACK_FAULTS = (Fault.STOP, Fault.DEADLINE, Fault.ACTION)
# After these faults the velocity readings may be wrong, so they must not reduce the damping gain.
_SENSOR_FAULTS = (
    Fault.NOT_FINITE,
    Fault.STALE,
    Fault.JOINT_RANGE,
    Fault.MALFORMED,
    Fault.FROZEN,
    Fault.MISMATCH,
    Fault.OUT_OF_RANGE,
)


class State(StrEnum):
    """The state of the runtime. The values are written to logs."""

    OFF = "off"
    """The motors have not been armed, and apply no torque."""
    ARMING = "arming"
    """The legs move to the stance. A balancing robot then waits until it is upright."""
    RUNNING = "running"
    """The controller drives the motors."""
    FALLBACK = "fallback"
    """The fallback controller brings the robot to a standstill."""
    DAMPING = "damping"
    """The motors only resist motion."""


class ControllerRunner:
    """A controller with its memory, connected to the `readings` and to the hardware's motors.

    `command_names` are the elements of the command that `compute_motor_command` receives, once every `period_s`.
    """

    def __init__(
        self,
        file: CallableController,
        motors: MotorGroup,
        readings: ReadingBuffer,
        command_names: list[str],
        period_s: float,
    ) -> None:
        self.file = file
        self.motors = motors
        self.decimation = round(file.period_s / period_s)
        """The number of ticks for which each action is held."""
        if abs(file.period_s / period_s - self.decimation) > 1e-6:
            raise HardwareError(f"The fallback has a period of {file.period_s} s; expected a multiple of {period_s} s.")
        if not set(file.inputs["command"]) <= set(command_names):
            raise HardwareError(
                f"The fallback has the commands {file.inputs['command']}; expected a subset of {command_names}."
            )
        self._reading_values = readings.values
        self._reading_indices = {
            name: np.array([[readings.names.index(f"{name}.{element}") for element in elements]])
            for name, elements in file.inputs.items()
            if name != "command"
        }
        self._command_indices = np.array([[command_names.index(name) for name in file.inputs["command"]]], int)
        self.reset()
        self.compute_motor_command(np.zeros(len(command_names), np.float32))  # a warm-up, as the first call is slow

    def reset(self) -> None:
        """Clear the controller's memory."""
        self._memory = self.file.create_initial_memory()
        self._tick_count = 0

    def compute_motor_command(self, command: np.ndarray) -> MotorCommand | None:
        """Advance by one tick. Return the motor command, or None if the controller's action is not finite."""
        if self._tick_count % self.decimation == 0:
            inputs = {name: self._reading_values[indices] for name, indices in self._reading_indices.items()}
            inputs["command"] = command[self._command_indices]
            actions, self._memory = self.file(inputs, self._memory)
            action = actions[0]
            is_finite = math.isfinite(sum(action.tolist()))  # faster than np.isfinite on a small array
            self._motor_command = self.motors.convert_action(action) if is_finite else None
        self._tick_count += 1
        return self._motor_command


class Supervisor:
    """Checks the guards and selects the motor command at each tick. It does no I/O: the caller fills `readings`.

    Times are integer microseconds, so that Python and C reach each timeout in the same tick. The arguments are those
    of `Runtime`; `files` is the controller, then the fallback if there is one.
    """

    MIN_STANDSTILL_US = 300_000
    """How long the speeds must stay low, so that the turning point of an oscillation is not taken as a standstill."""

    def __init__(
        self,
        files: Sequence[CallableController],
        joints: Sequence[str],
        guards: Guards,
        torque_share: float = 1.0,
        on_stand: bool = False,
    ) -> None:
        metadata, morphology, period_s = files[0].metadata, files[0].morphology, files[0].period_s
        self._guards = guards
        self._on_stand = on_stand
        self._must_arm_upright = morphology.requires_balance and not on_stand
        self._stale_us = to_microseconds(guards.stale_s)
        self.deadline_us = to_microseconds(period_s + guards.late_s)

        valid_s = guards.compute_command_validity_s(period_s)
        motor_groups = [MotorGroup(file.metadata, joints, valid_s, torque_share) for file in files]
        self.motors = motor_groups[0]
        self.readings = ReadingBuffer([file.inputs for file in files], joints, self.motors.are_servos)
        self.command_filter = CommandFilter(files[0], guards)
        self.limit_monitor = LimitMonitor(metadata, morphology, self.readings, self.motors, guards, on_stand)
        self.sensor_monitor = SensorMonitor(
            metadata, morphology, self.readings, self.motors, guards, self.limit_monitor.runaway_m_s, on_stand
        )
        self.lift_detector = LiftDetector(metadata, self.readings, guards, on_stand)
        self.standstill_detector = StandstillDetector(self.readings, self.motors, period_s)
        self.controllers = [
            ControllerRunner(file, motors, self.readings, self.command_filter.names, period_s)
            for file, motors in zip(files, motor_groups, strict=True)
        ]

        self.state = State.OFF
        self.fault: Fault | None = None
        self.command = self.command_filter.neutral_command
        """The controller's command input at the latest step."""
        self.motor_command = self.motors.off_command
        """The output of the latest step."""
        self.is_within_bounds = True
        """The result of `LimitMonitor.is_within_bounds` at the latest step."""
        self._has_stepped = False
        # The time at which each event last occurred.
        self._step_time_us = 0
        self._reading_time_us = 0
        self._arm_time_us = 0
        self._motion_time_us = 0
        self._standstill_time_us = 0
        self._upright_since_us: int | None = None

    def arm(self, now_us: int) -> None:
        """Start arming from the current readings, or resume from the fallback. In other states, do nothing."""
        if self.state == State.FALLBACK:  # the fallback is balancing the robot, so there is no need to arm again
            self.fault = None
            self._start_controller()
        elif self.state in (State.OFF, State.DAMPING):
            self.state, self.fault = State.ARMING, None
            self._arming_start_rad = self.readings.signals["joint_position"].astype(float)
            self._step_time_us = self._arm_time_us = now_us
            self._upright_since_us = None
            self.sensor_monitor.reset()

    def handle_fault(self, fault: Fault, now_us: int) -> None:
        """Change to the next safe state: the fallback if `fault` allows it, or else damping. OFF stays OFF."""
        if self.state == State.RUNNING and fault in _FALLBACK_FAULTS and len(self.controllers) > 1:
            self.state, self.fault = State.FALLBACK, fault
            self._standstill_time_us = self._motion_time_us = now_us
            self.controllers[1].reset()
            self.standstill_detector.reset()
            self.command_filter.force_timeout(now_us)
        elif self.state == State.OFF:
            self.fault = fault
        elif self.state != State.DAMPING:
            self.state, self.fault = State.DAMPING, fault

    def step(self, now_us: int, is_new_reading: bool) -> MotorCommand:
        """Check `readings`, update the state, and return the motor command for this tick."""
        is_new_reading = is_new_reading or not self._has_stepped
        if is_new_reading:
            if self.motors.are_servos:
                self.readings.estimate_velocities(now_us - self._reading_time_us if self._has_stepped else 0)
            self._reading_time_us, self._has_stepped = now_us, True
        self.is_within_bounds = self.limit_monitor.is_within_bounds()
        self.command, has_command_timed_out = self.command_filter.get_command(now_us)
        is_active = self.state not in (State.OFF, State.DAMPING)
        if is_active and (fault := self._find_fault(now_us, is_new_reading, has_command_timed_out)):
            self.handle_fault(fault, now_us)
        self._step_time_us = now_us
        return self.set_motor_command(self._compute_motor_command(now_us))

    def get_damping_command(self) -> MotorCommand:
        """Return the damping command for the current fault."""
        return self.motors.fixed_damping_command if self.fault in _SENSOR_FAULTS else self.motors.damping_command

    def set_motor_command(self, command: MotorCommand) -> MotorCommand:
        """Limit the torque of `command` at the current readings, store it as `motor_command`, and return it."""
        signals = self.readings.signals
        self.motor_command = self.motors.limit_torque(command, signals["joint_position"], signals["joint_velocity"])
        return self.motor_command

    def _start_controller(self) -> None:
        self.state = State.RUNNING
        self.lift_detector.reset()
        self.controllers[0].reset()

    def _find_fault(self, now_us: int, is_new_reading: bool, has_command_timed_out: bool) -> Fault | None:
        is_arming = self.state == State.ARMING
        if now_us - self._reading_time_us > self._stale_us:
            return Fault.STALE
        if not self.is_within_bounds and (fault := self.limit_monitor.find_fault(is_arming)):
            return fault
        if fault := self.sensor_monitor.update(now_us, self.motor_command, is_new_reading, not is_arming):
            return fault
        if not is_arming and self.lift_detector.update(self.motor_command):
            return Fault.LIFTED
        if now_us - self._step_time_us > self.deadline_us:
            return Fault.DEADLINE
        if has_command_timed_out and self.state == State.RUNNING and not self.command_filter.is_neutral_trained:
            return Fault.COMMAND_LOST
        if self.state == State.FALLBACK:
            if not self.standstill_detector.update():
                self._motion_time_us = now_us
            if now_us - self._motion_time_us >= self.MIN_STANDSTILL_US:
                self._standstill_time_us = now_us
            if now_us - self._standstill_time_us > to_microseconds(self._guards.fallback_timeout_s):
                return Fault.FALLBACK_TIMEOUT
        return None

    def _compute_motor_command(self, now_us: int) -> MotorCommand:
        # Each stage may change the state, in which case a later stage provides this tick's command.
        if self.state == State.ARMING and (motor_command := self._update_arming(now_us)):
            return motor_command
        if self.state == State.RUNNING:
            if motor_command := self.controllers[0].compute_motor_command(self.command):
                return motor_command
            self.handle_fault(Fault.ACTION, now_us)
        if self.state == State.FALLBACK:
            if motor_command := self.controllers[1].compute_motor_command(self.command):
                return motor_command
            self.handle_fault(Fault.ACTION, now_us)
        return self.motors.off_command if self.state == State.OFF else self.get_damping_command()

    def _update_arming(self, now_us: int) -> MotorCommand | None:
        """Return the command that moves the legs to the stance, or None once arming has succeeded or failed."""
        guards, motors, signals = self._guards, self.motors, self.readings.signals
        if -signals["gravity"][2] < math.cos(guards.upright_rad):
            self._upright_since_us = None
        elif self._upright_since_us is None:
            self._upright_since_us = now_us
        upright_since_us = self._upright_since_us
        is_upright = upright_since_us is not None and now_us - upright_since_us >= to_microseconds(guards.upright_s)

        fraction = min((now_us - self._arm_time_us) / to_microseconds(guards.easing_s), 1.0)
        if fraction < 1 or (self._must_arm_upright and not is_upright):
            smoothstep = fraction**2 * (3 - 2 * fraction)
            end_rad = motors.stance_rad if self._on_stand else motors.stance_target_rad
            return motors.create_hold_command(self._arming_start_rad + smoothstep * (end_rad - self._arming_start_rad))

        stance_error_rad = np.abs(signals["joint_position"] - motors.stance_rad)[~motors.is_wheel]
        if np.any(stance_error_rad > guards.off_stance_rad):
            self.handle_fault(Fault.JOINT_RANGE, now_us)
        else:
            self._start_controller()
        return None

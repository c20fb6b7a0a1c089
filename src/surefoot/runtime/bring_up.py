"""An interactive check of a robot's wiring and calibration, to run before any controller drives it."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from surefoot.errors import HardwareError
from surefoot.runtime.calibration import Calibrated
from surefoot.runtime.control_loop import ControllerSource, Runtime, open_controller
from surefoot.runtime.guards import Guards
from surefoot.runtime.hardware import Hardware, MotorCommand, copy_signals, wait_for_first_reading
from surefoot.runtime.motors import MotorGroup
from surefoot.runtime.reading_buffer import ReadingBuffer
from surefoot.runtime.supervisor import State

_PERIOD_S = 0.01
_READING_TIMEOUT_S = 0.05
_STATIC_DURATION_S = 0.5
_MOTION_DURATION_S = 3.0
_AVERAGED_SAMPLE_COUNT = 10

_MIN_GRAVITY_CHANGE = 0.15
_MAX_IMU_OFFSET_RAD = 0.08
_MAX_RELATIVE_INTEGRATION_ERROR = 0.4
_QUARTER_TURN_RATIO_RANGE = (0.6, 1.5)

_MAX_END_STOP_SPAN_RAD = math.pi  # A joint with a wider range is not moved to its end stops.
_MIN_JOINT_TRAVEL_RAD = 0.1
# The first tolerance of each pair applies where the operator has an exact reference, such as an end stop.
_MAX_LOG_GEAR_ERROR_EXACT, _MAX_LOG_GEAR_ERROR_ESTIMATED = 0.2, 0.45
_MAX_ZERO_ERROR_AT_STOP_RAD, _MAX_ZERO_ERROR_AT_STANCE_RAD = 0.05, 0.2

_TORQUE_FRACTION = 0.3
_LEG_STEP_RAD, _LEG_STEP_DURATION_S = 0.15, 0.6
_WHEEL_PULSE_DURATION_S = 0.1
_MAX_TRACKING_ERROR_RAD = 0.35


class OperatorInstruction(NamedTuple):
    """One step for the operator. `text` is shown to a person; `action` and `joint` drive a simulated operator."""

    text: str
    action: str
    joint: str = ""


class _TrackingError(Exception):
    """A joint diverged from its position target. The message is the joint's name."""


def compute_manual_travel(range_rad: np.ndarray, is_wheel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each joint has usable end stops, and the angle in radians by which the operator moves it.

    `range_rad` holds the joint limits, shape (2, joints). The angle is the span between the end stops, one
    revolution for a wheel, and 45° for any other joint.
    """
    span_rad = range_rad[1] - range_rad[0]
    has_end_stops = span_rad < _MAX_END_STOP_SPAN_RAD
    return has_end_stops, np.select([has_end_stops, is_wheel], [span_rad, math.tau], math.tau / 8)


def wait_for_enter(prompt: str) -> None:
    """Print `prompt`, and wait for a line of input. Raise HardwareError if standard input is closed."""
    try:
        input(prompt)
    except (EOFError, RuntimeError) as error:  # RuntimeError is raised for a closed file descriptor
        raise HardwareError("Standard input is closed. Run this at a terminal.") from error


def _print_instruction_and_wait(instruction: OperatorInstruction) -> None:
    wait_for_enter(f"\n{instruction.text}\nPress Enter. ")


def _generate_axis_aligned_rotations() -> Iterator[np.ndarray]:
    """Yield the 24 rotation matrices that map coordinate axes to coordinate axes."""
    for rows, signs in itertools.product(itertools.permutations(np.eye(3)), itertools.product((1, -1), repeat=3)):
        matrix = np.array(rows) * np.array(signs)[:, None]
        if np.linalg.det(matrix) > 0:
            yield matrix


def _format_axes(rotation: np.ndarray) -> str:
    """Return the value of `imu.axes` that is nearest to `rotation`, in TOML syntax."""
    axes = []
    for row in rotation:
        index = np.abs(row).argmax()
        sign = "-" if row[index] < 0 else ""
        axes.append(f'"{sign}{"xyz"[index]}"')
    return f"[{', '.join(axes)}]"


def _integrate_signal(recording: dict[str, np.ndarray], name: str) -> np.ndarray:
    """Return the time integral of each element of the signal `name`."""
    return np.asarray(np.diff(recording["time"]) @ recording[name][1:])


def _average_final_samples(samples: np.ndarray) -> np.ndarray:
    return np.asarray(samples[-_AVERAGED_SAMPLE_COUNT:].mean(axis=0))


class _BringUpProcedure:
    """The steps of `bring_up`. Each `check_*` method yields a message for each error that it finds."""

    def __init__(
        self,
        controller: ControllerSource,
        hardware: Hardware,
        instruct_operator: Callable[[OperatorInstruction], None],
        clock: Callable[[], float],
        sleep: Callable[[float], None],
    ) -> None:
        self._controller = open_controller(controller)
        self._hardware = hardware
        self._instruct_operator = instruct_operator
        self._clock = clock
        self._sleep = sleep
        self._joints = list(hardware.joints)
        valid_s = Guards().compute_command_validity_s(_PERIOD_S)
        self._motors = MotorGroup(self._controller.metadata, self._joints, valid_s, _TORQUE_FRACTION)
        self._signal_sizes = ReadingBuffer(
            [self._controller.inputs], self._joints, self._motors.are_servos
        ).measured_sizes
        self._timestamp = None
        wait_for_first_reading(hardware, self._signal_sizes)

    def _show_instruction(self, text: str, action: str, joint: str = "") -> None:
        self._instruct_operator(OperatorInstruction(text, action, joint))

    def _record_signals(
        self, duration_s: float, get_command: Callable[[float], MotorCommand] | None = None
    ) -> dict[str, np.ndarray]:
        """Return each signal, shape (samples, elements), and the sample times under "time".

        `get_command` maps the elapsed fraction of `duration_s` to a motor command. Without it the motors are off.
        """
        tick_count = round(duration_s / _PERIOD_S)
        last_reading_s = self._clock()
        rows: list[dict[str, Any]] = []
        for tick in range(tick_count):
            readings = self._hardware.read()
            if readings and readings["time"] != self._timestamp:
                signals = {name: np.zeros(size) for name, size in self._signal_sizes.items()}
                self._timestamp = copy_signals(readings, signals)
                if not all(np.isfinite(values).all() for values in signals.values()):
                    raise HardwareError(f"The hardware's readings are not finite: {signals}.")
                last_reading_s = self._clock()
                rows.append(signals | {"time": last_reading_s})
            if self._clock() - last_reading_s > _READING_TIMEOUT_S:
                raise HardwareError(f"The hardware returned no new reading within {_READING_TIMEOUT_S} s.")
            if get_command and rows:
                self._write_checked_command(get_command((tick + 1) / tick_count), rows[-1])
            else:
                self._hardware.write(self._motors.off_command)
            self._sleep(_PERIOD_S)
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def _write_checked_command(self, command: MotorCommand, signals: dict[str, np.ndarray]) -> None:
        """Send `command` with its torque limited. Raise _TrackingError if a joint is far from its target."""
        error_rad = np.abs(command.position_rad - signals["joint_position"]) * (command.kp > 0)
        if error_rad.max() > _MAX_TRACKING_ERROR_RAD:
            raise _TrackingError(self._joints[error_rad.argmax()])
        velocity_rad_s = signals.get("joint_velocity", np.zeros(len(self._joints)))
        self._hardware.write(self._motors.limit_torque(command, signals["joint_position"], velocity_rad_s))

    def check_imu(self) -> Iterator[str]:
        """Check the gyro against gravity, and the IMU's mounting, while the operator tilts and turns the body."""
        self._show_instruction("The motors stay off until the last step. Hold the body level and still.", "level")
        level_gravity = self._record_signals(_STATIC_DURATION_S)["gravity"].mean(axis=0)
        gravity_changes = []
        for action, pose in (("nose down", "its nose down"), ("left down", "its left side down")):
            self._show_instruction(
                f"Hold it level. After Enter, tilt {pose} by about 30°, and keep it there for 3 s.", action
            )
            recording = self._record_signals(_MOTION_DURATION_S)
            gravity_change = _average_final_samples(recording["gravity"]) - level_gravity
            if np.linalg.norm(gravity_change) < _MIN_GRAVITY_CHANGE:
                yield f"gravity changed too little with {pose}. Tilt it further, or check the IMU."
                return
            gravity_changes.append(gravity_change)
            actual_rad = _integrate_signal(recording, "angular_velocity")
            expected_rad = np.cross(gravity_change, level_gravity)
            max_error_rad = _MAX_RELATIVE_INTEGRATION_ERROR * np.linalg.norm(expected_rad)
            if np.linalg.norm(actual_rad - expected_rad) > max_error_rad:
                yield (
                    f"With {pose}, angular_velocity integrated to {actual_rad.round(2)} rad, but gravity rotated by "
                    f"{expected_rad.round(2)} rad. Both must use the same axes and signs, with the gyro in rad/s."
                )

        self._show_instruction("Hold it level. After Enter, turn it left by a quarter turn within 3 s.", "turn left")
        yaw_rad = _integrate_signal(self._record_signals(_MOTION_DURATION_S), "angular_velocity") @ -level_gravity
        min_ratio, max_ratio = _QUARTER_TURN_RATIO_RANGE
        if not min_ratio < yaw_rad / (math.pi / 2) < max_ratio:
            yield f"A quarter turn to the left integrated to {yaw_rad:.2f} rad. Check the gyro's vertical axis."
        yield from self._check_imu_mounting(level_gravity, gravity_changes)

    def _check_imu_mounting(self, level_gravity: np.ndarray, gravity_changes: list[np.ndarray]) -> Iterator[str]:
        """Compare the measured forward, left and up directions with the axes of the body frame."""
        directions = np.array([*gravity_changes, -level_gravity])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        rotation = max(_generate_axis_aligned_rotations(), key=lambda matrix: float(np.sum(matrix * directions)))
        # This sum is 3 for a perfect fit, and about 1 if the directions are left-handed.
        if np.sum(rotation * directions) < 2:
            yield "gravity is in a left-handed frame. It must point down: (0, 0, −1) when level."
        elif not np.allclose(rotation, np.eye(3)):
            if isinstance(self._hardware, Calibrated):
                rotation = rotation @ self._hardware.calibration.imu.rotation_imu_to_body
            yield f"The IMU is rotated. In the calibration, set imu.axes = {_format_axes(rotation)}."
        elif np.linalg.norm(level_gravity[:2]) > _MAX_IMU_OFFSET_RAD:
            yield (
                f"When level, the IMU reads {-level_gravity[1]:.2f} rad of roll and {level_gravity[0]:.2f} rad of "
                "pitch. Add these to imu.trim_rad."
            )

    def check_encoders(self) -> Iterator[str]:
        """Check each encoder's wiring, sign, gear and velocity while the operator moves its joint."""
        has_end_stops, expected_rad = compute_manual_travel(self._motors.range_rad, self._motors.is_wheel)
        for index, joint in enumerate(self._joints):
            direction = self._controller.metadata.get("positive", {}).get(joint, "in its positive direction")
            extent = f"by {math.degrees(expected_rad[index]):.0f}°"
            if has_end_stops[index]:
                extent = "from one end stop to the other"
            text = f"Get ready to move {joint} {extent}, {direction}. After Enter, do it within 3 s."
            self._show_instruction(text, "move", joint)
            recording = self._record_signals(_MOTION_DURATION_S)

            travel_rad = recording["joint_position"][-1] - recording["joint_position"][0]
            moved_index = int(np.abs(travel_rad).argmax())
            travel_ratio = travel_rad[index] / expected_rad[index]
            is_travel_exact = has_end_stops[index] or self._motors.is_wheel[index]
            max_log_ratio = _MAX_LOG_GEAR_ERROR_EXACT if is_travel_exact else _MAX_LOG_GEAR_ERROR_ESTIMATED
            if abs(travel_rad[moved_index]) < _MIN_JOINT_TRAVEL_RAD:
                yield f"No encoder moved with {joint}. Check its wiring and its gear."
            elif moved_index != index:
                other_joint = self._joints[moved_index]
                yield f"Moving {joint} changed the reading of {other_joint}. Correct `motor` in the calibration."
            elif travel_rad[index] < 0:
                yield f"{joint} counts backwards. Invert its sign in the calibration."
            elif abs(math.log(travel_ratio)) > max_log_ratio:
                yield f"{joint} read {travel_ratio:.2f} times the expected travel. Multiply its gear by that factor."
            elif not self._motors.are_servos:
                integrated_rad = _integrate_signal(recording, "joint_velocity")[index]
                if abs(integrated_rad / travel_rad[index] - 1) > _MAX_RELATIVE_INTEGRATION_ERROR:
                    yield (
                        f"The velocity of {joint} integrated to {integrated_rad:.2f} rad, but its position changed by "
                        f"{travel_rad[index]:.2f} rad. Report them in rad/s and rad."
                    )

    def check_zero_offsets(self) -> Iterator[str]:
        """Check each leg joint's `zero_rad` while the operator holds it at its upper end stop or in the stance."""
        motors = self._motors
        if motors.is_wheel.all():
            return
        has_end_stops, _ = compute_manual_travel(motors.range_rad, motors.is_wheel)
        expected_rad = np.where(has_end_stops, motors.range_rad[1], motors.stance_rad)
        lines = ["Hold or support the legs in this pose:"]
        for index in np.flatnonzero(~motors.is_wheel):
            pose = "against the end stop that you moved it to" if has_end_stops[index] else "as in the stance"
            lines.append(f"  {self._joints[index]} {pose}, at {math.degrees(expected_rad[index]):.0f}°")
        self._show_instruction("\n".join(lines), "pose")
        error_rad = _average_final_samples(self._record_signals(_STATIC_DURATION_S)["joint_position"]) - expected_rad
        max_error_rad = np.where(has_end_stops, _MAX_ZERO_ERROR_AT_STOP_RAD, _MAX_ZERO_ERROR_AT_STANCE_RAD)
        for index in np.flatnonzero(~motors.is_wheel & (np.abs(error_rad) > max_error_rad)):
            yield f"The zero of {self._joints[index]} is wrong. Add {-error_rad[index]:.3f} to its zero_rad."

    def check_control_loop(self) -> Iterator[str]:
        """Run the controller with zero torque, to detect late ticks and stale readings."""
        text = "Mount the robot level on a stand, with legs and wheels free. The controller runs with zero torque."
        self._show_instruction(text, "stand")
        guards = Guards(off_stance_rad=math.tau, beyond_training_rad=math.tau)  # unpowered legs cannot hold a pose
        with Runtime(
            self._controller,
            self._hardware,
            guards=guards,
            log=None,
            torque_share=0,
            on_stand=True,
            clock=self._clock,
            sleep=self._sleep,
        ) as runtime:
            runtime.run(guards.easing_s + _MOTION_DURATION_S, lambda: {}, until_damped=True)
            if runtime.state != State.RUNNING:
                yield f"With the motors off, a guard tripped: {runtime.fault}."

    def check_motor_directions(self) -> Iterator[str]:
        """Drive each motor in both directions at reduced torque, and check that its encoder follows."""
        text = f"Stand clear. Each motor now moves a little, with {_TORQUE_FRACTION:.0%} of its torque."
        self._show_instruction(text, "stand")
        motors = self._motors
        start_rad = self._record_signals(_STATIC_DURATION_S)["joint_position"][-1]
        try:
            self._record_signals(
                _MOTION_DURATION_S,
                lambda fraction: motors.create_hold_command(start_rad + fraction * (motors.stance_rad - start_rad)),
            )
            for index, joint in enumerate(self._joints):
                measure_response = self._measure_wheel_pulse if motors.is_wheel[index] else self._measure_leg_step
                response_rad = measure_response(index, 1) - measure_response(index, -1)
                if response_rad < -_LEG_STEP_RAD / 2:
                    yield f"The motor of {joint} turns against its encoder. Invert its direction in its driver."
                elif response_rad < _LEG_STEP_RAD / 2:
                    yield f"The motor of {joint} did not move it. Check its power, and which encoder it is paired with."
        except _TrackingError as error:
            yield f"{error} diverged from its target. If its motor turns against its encoder, invert it in its driver."
        finally:
            self._hardware.write(motors.off_command)  # damping would accelerate a reversed motor

    def _measure_leg_step(self, index: int, sign: int) -> float:
        """Move a leg joint's target from the stance by a small step, and return its final position in radians."""
        motors = self._motors
        step_rad = sign * _LEG_STEP_RAD * np.eye(len(self._joints))[index]
        recording = self._record_signals(
            _LEG_STEP_DURATION_S,
            lambda fraction: motors.create_hold_command(motors.stance_rad + min(2 * fraction, 1) * step_rad),
        )
        return float(recording["joint_position"][-1, index])

    def _measure_wheel_pulse(self, index: int, sign: int) -> float:
        """Apply a torque pulse to a wheel, and return its velocity change times the pulse's duration, in radians."""
        motors = self._motors
        torque_nm = sign * motors.limit_nm / 2 * np.eye(len(self._joints))[index]
        pulse = motors.create_hold_command(motors.stance_rad)._replace(torque_nm=torque_nm, limit_nm=motors.limit_nm)
        velocity_rad_s = self._record_signals(_WHEEL_PULSE_DURATION_S, lambda _: pulse)["joint_velocity"][:, index]
        return float(_WHEEL_PULSE_DURATION_S * (velocity_rad_s[-1] - velocity_rad_s[0]))


def bring_up(
    controller: ControllerSource,
    hardware: Hardware,
    instruct_operator: Callable[[OperatorInstruction], None] = _print_instruction_and_wait,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> list[str]:
    """Check the IMU, encoders and motors with an operator's help. No torque is applied until the sensors pass.

    Args:
        controller: A controller file or its path. It gives the joints, their limits and the stance.
        hardware: The robot.
        instruct_operator: Shows an instruction, and returns when the operator is ready. The default uses the terminal.
        clock: Returns a monotonic time in seconds.
        sleep: Waits for a duration in seconds.

    Returns:
        A message for each error, with its remedy. The list is empty if all checks pass.
    """
    procedure = _BringUpProcedure(controller, hardware, instruct_operator, clock, sleep)
    errors = list(procedure.check_imu())
    encoder_errors = list(procedure.check_encoders())
    errors += encoder_errors
    if not encoder_errors:
        errors += procedure.check_zero_offsets()
    if not errors:
        errors += procedure.check_control_loop()
    if not errors:
        errors += procedure.check_motor_directions()
    return errors

"""Runs the supervisor on hardware at the controller's rate, logs each tick, and damps the motors on exit."""

import contextlib
import logging
import math
import os
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, Self

from surefoot.errors import ConfigError, HardwareError
from surefoot.runtime.controller_file import CallableController, ControllerFile
from surefoot.runtime.guards import Fault, Guards, to_microseconds
from surefoot.runtime.hardware import Hardware, copy_signals, wait_for_first_reading
from surefoot.runtime.mcap_log import McapRecorder, TickRecord
from surefoot.runtime.supervisor import State, Supervisor
from surefoot.runtime.termination import exit_on_termination_signals

ControllerSource = str | os.PathLike[str] | CallableController
"""A controller, or the path of a controller file."""

_EXIT_DAMPING_S = 1.0

_logger = logging.getLogger(__name__)


def open_controller(source: ControllerSource) -> CallableController:
    """Return the controller of `source`. Raise HardwareError if it is for a reduced model, and not for a robot."""
    controller = ControllerFile(source) if isinstance(source, str | os.PathLike) else source
    if not controller.morphology.is_rigid_body:
        raise HardwareError(
            f"The controller is for the reduced model '{controller.morphology.name}', which has no hardware. "
            "Export its run with --robot sk8o."
        )
    return controller


class Runtime:
    """The control loop of a robot. Use it in a `with` block.

    On any exit from the block, the motors are damped for one second, and then their last command expires. `command`,
    `arm` and `stop` may be called from any thread.

    Args:
        controller: A controller file, or its path.
        hardware: The robot. If its joints or signals do not match the controller's, HardwareError is raised before
            any motor command is sent.
        fallback: A controller that takes over after a stop, a missed deadline or an action that is not finite.
        guards: The thresholds of the safety checks. None selects the defaults.
        log: A directory for MCAP logs, the path of a new .mcap file, or None to disable logging.
        torque_share: The fraction of each motor's torque limit that commands may request, from 0 to 1.
        on_stand: Whether the base is fixed to a test stand. If so, base rotation is a fault, and tilt and lift are not.
        clock: Returns a monotonic time in seconds.
        sleep: Waits for a duration in seconds.
    """

    def __init__(
        self,
        controller: ControllerSource,
        hardware: Hardware,
        *,
        fallback: ControllerSource | None = None,
        guards: Guards | None = None,
        log: str | os.PathLike[str] | None = "flights",
        torque_share: float = 1.0,
        on_stand: bool = False,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        if not 0 <= torque_share <= 1:
            raise ConfigError(f"torque_share = {torque_share}: expected a value from 0 to 1.")
        self._files = [open_controller(source) for source in (controller, fallback) if source is not None]
        self._hardware = hardware
        self._log_destination = log
        self._torque_share = torque_share
        self._on_stand = on_stand
        self._clock = clock
        self._sleep = sleep
        self._supervisor = Supervisor(self._files, list(hardware.joints), guards or Guards(), torque_share, on_stand)
        self._readings = self._supervisor.readings
        first_readings = wait_for_first_reading(hardware, self._readings.measured_sizes)
        self._timestamp = copy_signals(first_readings, self._readings.measured_signals)
        if "load" not in self._files[0].metadata and not on_stand:
            _logger.warning(
                "The controller file has no `load` metadata, so lift detection is off. `surefoot export` adds it."
            )

        self.period_s = self._files[0].period_s
        """The time between ticks."""
        self.uncovered: Counter[str] = Counter()
        """For each reading, such as "gravity.x", the number of ticks at which it was outside the trained range."""
        self.recorder: McapRecorder | None = None
        """The writer of the log, from the start of the `with` block."""
        self._requests: deque[Literal["arm", "stop"]] = deque()
        self._exit_stack: contextlib.ExitStack | None = None
        self._is_exiting = False
        self._is_read_pending = False
        self._tick_count = 0

    @property
    def state(self) -> State:
        """The state after the latest tick."""
        return self._supervisor.state

    @property
    def fault(self) -> Fault | None:
        """The fault that caused the current safe state, or None."""
        return self._supervisor.fault

    def command(self, /, **values: float) -> None:
        """Set the command by element name, such as `forward_velocity=0.5`. The fallback ignores commands.

        Values are clamped to the trained range. Unless the call is repeated within `Guards.command_timeout_s`, each
        element ramps to its neutral value or is held, as its `CommandSpec` states. Likewise, an omitted element is set
        to its neutral value or keeps its previous one. Raises ConfigError for an unknown name.
        """
        command_filter = self._supervisor.command_filter
        command_filter.validate_names(values)
        if self.state != State.FALLBACK:
            command_filter.set_command(values, to_microseconds(self._clock()))

    def arm(self) -> None:
        """From the next tick, move the legs to the stance, and then start the controller with its memory cleared."""
        self._requests.append("arm")

    def stop(self) -> None:
        """At the next tick, switch to the fallback. If there is none, or it is already active, damp the motors."""
        self._requests.append("stop")

    def __enter__(self) -> Self:
        """Install the signal handlers, and open the log."""
        with contextlib.ExitStack() as stack:
            self._is_in_main_thread = threading.current_thread() is threading.main_thread()
            if self._is_in_main_thread:
                stack.enter_context(exit_on_termination_signals())
            self._message_executor = stack.enter_context(ThreadPoolExecutor(1))
            self._message_executor.submit(lambda: None)  # starts the thread now, and not during a tick
            if self._log_destination:
                self.recorder = McapRecorder(
                    self._log_destination,
                    self._files,
                    self._readings.elements,
                    self._supervisor.command_filter.names,
                    self._on_stand,
                    self._torque_share,
                )
                stack.callback(self.recorder.close)
            stack.callback(self._damp_on_exit)
            self._exit_stack = stack.pop_all()
            self._is_exiting = False
        return self

    def __exit__(self, *_: object) -> None:
        """Damp the motors for one second, close the log, and restore the signal handlers."""
        assert self._exit_stack
        try:
            self._exit_stack.close()
        finally:
            self._exit_stack = None

    def run(
        self,
        duration_s: float = math.inf,
        commands: Callable[[], Mapping[str, float] | None] | None = None,
        until_damped: bool = False,
    ) -> None:
        """Call `tick` at the controller's rate for `duration_s`.

        A robot that has never been armed or stopped is armed first. After a stop or a fault, call `arm`.

        Args:
            duration_s: The time for which to run.
            commands: Called before each tick. It returns the arguments of `command`, or None for no new command.
            until_damped: Whether to return early once the state is DAMPING.
        """
        # The deque is copied because another thread may append to it during the search.
        if self.state == State.OFF and not self.fault and duration_s > 0 and "stop" not in self._requests.copy():
            self._requests.appendleft("arm")
        start_s = next_tick_s = self._clock()
        while next_tick_s - start_s < duration_s:
            if commands and (values := commands()) is not None:
                self.command(**values)
            self.tick()
            if until_damped and self.state == State.DAMPING:
                return
            now_s = self._clock()
            next_tick_s += self.period_s * max(1, math.ceil((now_s - next_tick_s) / self.period_s))
            self._sleep(next_tick_s - now_s)

    def tick(self) -> None:
        """Read the sensors, check the guards, send a motor command and log it. On any exception, damp the motors."""
        if not self._exit_stack:
            raise ConfigError("Use Runtime in a `with` block, which damps the motors on exit.")
        try:
            if not (self._is_in_main_thread or self._is_exiting or threading.main_thread().is_alive()):
                sys.exit()  # Ctrl-C interrupts only the main thread
            self._run_tick()
        except BaseException:
            self._write_damping_command()
            self._record_tick(self._clock(), [])
            raise

    def _run_tick(self) -> None:
        supervisor, now_s = self._supervisor, self._clock()
        now_us, previous_state = to_microseconds(now_s), supervisor.state
        is_new_reading, read_error = self._read_hardware()
        while self._requests:
            if self._requests.popleft() == "stop":
                supervisor.handle_fault(Fault.STOP, now_us)
            elif not self._is_exiting:
                supervisor.arm(now_us)
        if read_error and supervisor.state != State.OFF:
            supervisor.handle_fault(Fault.MALFORMED, now_us)
        self._hardware.write(supervisor.step(now_us, is_new_reading))

        uncovered_names = []
        if not supervisor.is_within_bounds and supervisor.state == State.RUNNING:
            uncovered_names = supervisor.limit_monitor.find_uncovered_elements()
            self._count_uncovered_elements(uncovered_names)
        self._record_tick(now_s, uncovered_names)
        if supervisor.state != previous_state:
            self._log_state_change(detail=read_error or supervisor.sensor_monitor.faulty_signal)

    def _read_hardware(self) -> tuple[bool, str]:
        """Copy the readings to the buffer. Return whether they are new, and an error message if they are malformed."""
        if self._is_exiting and self._is_read_pending:  # the last read never returned, so the next may block too
            return False, ""
        self._is_read_pending = True
        try:
            readings = self._hardware.read()
        except Exception:  # unlike SystemExit and KeyboardInterrupt, this did not interrupt a blocked call
            self._is_read_pending = False
            raise
        self._is_read_pending = False
        if readings is None:
            return False, ""
        try:
            timestamp = copy_signals(readings, self._readings.measured_signals)
        except HardwareError as error:
            return False, str(error)
        if timestamp == self._timestamp or not math.isfinite(timestamp):
            return False, ""
        self._timestamp = timestamp
        return True, ""

    def _count_uncovered_elements(self, names: list[str]) -> None:
        if new_names := [name for name in names if name not in self.uncovered]:
            self._log_async(logging.WARNING, f"Outside the range seen in training: {', '.join(new_names)}.")
        self.uncovered.update(names)

    def _record_tick(self, now_s: float, uncovered_names: list[str]) -> None:
        if self.recorder:
            supervisor = self._supervisor
            tick = TickRecord(
                now_s,
                self._tick_count,
                supervisor.state,
                supervisor.fault,
                self._timestamp,
                self._readings.values.copy(),
                supervisor.command,
                supervisor.motor_command,
                uncovered_names,
            )
            self.recorder.add_tick(tick)
        self._tick_count += 1

    def _log_state_change(self, detail: str) -> None:
        if not self.fault:
            self._log_async(logging.INFO, self.state)
        elif detail:
            self._log_async(logging.WARNING, f"{self.state}: {self.fault} ({detail})")
        else:
            self._log_async(logging.WARNING, f"{self.state}: {self.fault}")

    def _log_async(self, level: int, message: str) -> None:
        """Log `message` from another thread, because writing to a terminal can block."""
        with contextlib.suppress(RuntimeError):  # raised once the interpreter is shutting down
            self._message_executor.submit(_logger.log, level, "%s", message)

    def _write_damping_command(self) -> None:
        if self.state != State.OFF:
            self._supervisor.handle_fault(Fault.EXIT, 0)
            command = self._supervisor.set_motor_command(self._supervisor.get_damping_command())
            with contextlib.suppress(Exception):  # the hardware itself may have failed
                self._hardware.write(command)

    def _damp_on_exit(self) -> None:
        self._is_exiting = True
        if self.state == State.OFF:
            return
        self._write_damping_command()
        for _ in range(round(_EXIT_DAMPING_S / self.period_s)):
            with contextlib.suppress(Exception):
                self.tick()
            self._sleep(self.period_s)

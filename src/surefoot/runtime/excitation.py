"""Excites the joints of a robot on a test stand, to record a log for `surefoot identify`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from surefoot.core.command_spec import CommandSpec
from surefoot.errors import ConfigError, HardwareError
from surefoot.runtime.control_loop import ControllerSource, Runtime, open_controller
from surefoot.runtime.controller_file import CallableController
from surefoot.runtime.guards import Guards
from surefoot.runtime.hardware import Hardware
from surefoot.runtime.motors import MotorGroup
from surefoot.runtime.supervisor import State

_PERIOD_S = 0.02
_FADE_IN_S = 1.0
_MAX_TORQUE_FRACTION = 0.5
_WHEEL_TORQUE_FRACTION = 0.25
_MAX_LEG_AMPLITUDE_RAD = 0.3
_JOINT_RANGE_FRACTION = 0.7
# Low frequencies with large amplitudes identify springs and gravity. High ones identify inertia, damping and latency.
_FREQUENCIES_HZ = np.array([0.13, 0.47, 1.3, 3.1])
_RELATIVE_AMPLITUDES = np.array([0.55, 0.25, 0.13, 0.07])
_FREQUENCY_SCALE_RANGE = (0.75, 1.25)


class ExcitationController:
    """An open-loop `CallableController` that gives each motor of `file` a different sum of sines.

    The signal is a position target for a leg joint, and a torque for a wheel. The memory is the elapsed time.
    """

    def __init__(self, file: CallableController) -> None:
        joints = [motor["joint"] for motor in file.metadata["motors"]]
        motors = MotorGroup(file.metadata, joints, valid_s=0.0)
        motor_entries = [
            entry | {"mode": "torque" if is_wheel else "position", "kp": kp, "kd": kd}
            for entry, is_wheel, kp, kd in zip(
                file.metadata["motors"], motors.is_wheel, motors.hold_kp, motors.hold_kd, strict=True
            )
        ]
        self.period_s = _PERIOD_S
        self.morphology = file.morphology
        self.command_specs: tuple[CommandSpec, ...] = ()
        self.inputs: dict[str, list[str]] = {"command": []}
        self.metadata = file.metadata | {
            "period": self.period_s,
            "inputs": self.inputs,
            "commands": [],
            "ranges": {"command": {}},
            "motors": motor_entries,
        }

        distance_to_limit_rad = np.abs(motors.range_rad - motors.stance_rad).min(axis=0)
        leg_amplitude_rad = np.minimum(_JOINT_RANGE_FRACTION * distance_to_limit_rad, _MAX_LEG_AMPLITUDE_RAD)
        max_amplitudes_rad = file.metadata.get("max_excitation", {})
        leg_amplitude_rad = np.minimum(leg_amplitude_rad, [max_amplitudes_rad.get(joint, np.inf) for joint in joints])
        self._amplitudes = np.where(motors.is_wheel, _WHEEL_TORQUE_FRACTION * motors.limit_nm, leg_amplitude_rad)
        self._offsets = np.where(motors.is_wheel, 0.0, motors.stance_rad)
        scales = np.random.default_rng(0).uniform(*_FREQUENCY_SCALE_RANGE, (len(joints), len(_FREQUENCIES_HZ)))
        self._frequencies_hz = _FREQUENCIES_HZ * scales

    def create_initial_memory(self, batch: int = 1) -> np.ndarray:
        """Return an elapsed time of zero, shape (batch, 1)."""
        return np.zeros((batch, 1))

    def __call__(self, inputs: Mapping[str, ArrayLike], memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the action at the time in `memory`, and the time of the next call. `inputs` is ignored."""
        waveforms = np.sin(2 * np.pi * self._frequencies_hz * memory[..., None]) @ _RELATIVE_AMPLITUDES
        envelope = np.minimum(memory / _FADE_IN_S, 1)
        return self._offsets + envelope * self._amplitudes * waveforms, memory + _PERIOD_S


def excite(
    controller: ControllerSource,
    hardware: Hardware,
    duration_s: float = 30.0,
    log: str | os.PathLike[str] = "flights",
    torque_share: float = 1.0,
    **options: Any,
) -> Path:
    """Move every motor of a robot that is fixed to a stand, upright or inverted, and return the path of the log.

    Raises HardwareError if a guard ends the motion early.

    Args:
        controller: A controller file or its path. Only its motors, their limits and the stance are used.
        hardware: The robot.
        duration_s: The duration of the motion, after arming.
        log: A directory for MCAP logs, or the path of a new .mcap file.
        torque_share: The fraction of each motor's torque limit to use. It is capped at 0.5.
        **options: Further arguments of `Runtime`.
    """
    if not duration_s > 0:
        raise ConfigError(f"duration_s = {duration_s}: expected a value greater than 0.")
    excitation = ExcitationController(open_controller(controller))
    torque_share = min(torque_share, _MAX_TORQUE_FRACTION)
    arming_s = (options.get("guards") or Guards()).easing_s
    with Runtime(excitation, hardware, log=log, torque_share=torque_share, on_stand=True, **options) as runtime:
        runtime.run(arming_s + duration_s, until_damped=True)
        state, fault = runtime.state, runtime.fault
    assert runtime.recorder
    if state != State.RUNNING:
        raise HardwareError(f"The excitation ended with the fault '{fault}'. Its log is {runtime.recorder.path}.")
    return runtime.recorder.path

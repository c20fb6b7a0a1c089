"""Counts false trips of the runtime's default guards. Prints a line of JSON for each run and encoder model.

Each simulated robot stands and then follows random commands. A controller for the Segway model runs on SK8O.
A balancing robot is also stopped and re-armed once a minute. After a true fall, which is counted, the robot is
reset upright and re-armed.
"""

import argparse
import json
from collections.abc import Iterator

import numpy as np

import surefoot
from surefoot.evaluation.conditions import NOISE
from surefoot.evaluation.controller_under_test import ControllerUnderTest, load_deployable_controller
from surefoot.export.fallback import export_fallback
from surefoot.runtime import ControllerFile, MotorCommand, Runtime, State
from surefoot.runtime.hardware import Readings
from surefoot.simulator.simulated_robot import SimulatedRobot

ARMING_S, CYCLE_S, STANDING_FRACTION, FALLBACK_S = 2.1, 60.0, 1 / 3, 5.5
RECOVERY_S = 3.5  # until the simulated operator has stood the robot up
ENCODER_RESOLUTION_RAD, MIN_SPEED_RAD_S, VELOCITY_FILTER_GAIN = 2 * np.pi / 2**12, 0.1, 0.5


class CoarseEncoders:
    """Noise-free 12-bit encoders with one count of hysteresis. Velocities are filtered, and have a dead band."""

    def __init__(self, robot: SimulatedRobot) -> None:
        self._robot, self.joints = robot, robot.joints
        self._position_rad, self._velocity_rad_s = np.zeros((2, len(self.joints)))

    def read(self) -> Readings:
        readings = dict(self._robot.read())
        has_moved = np.abs(readings["joint_position"] - self._position_rad) > ENCODER_RESOLUTION_RAD
        self._position_rad[has_moved] = (
            ENCODER_RESOLUTION_RAD * np.round(readings["joint_position"] / ENCODER_RESOLUTION_RAD)[has_moved]
        )
        self._velocity_rad_s += VELOCITY_FILTER_GAIN * (readings["joint_velocity"] - self._velocity_rad_s)
        velocity_rad_s = np.where(np.abs(self._velocity_rad_s) < MIN_SPEED_RAD_S, 0, self._velocity_rad_s)
        return readings | {"joint_position": self._position_rad.copy(), "joint_velocity": velocity_rad_s}

    def write(self, command: MotorCommand) -> None:
        self._robot.write(command)


def sample_commands(
    controller: ControllerUnderTest, cycle_s: float, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield one cycle's commands and durations: standing, then steps across the trained ranges, ends included."""
    yield controller.neutral_command, STANDING_FRACTION * cycle_s
    remaining_s, (low, high) = (1 - STANDING_FRACTION) * cycle_s, controller.command_bounds
    while remaining_s > 0:
        duration_s = min(rng.uniform(0.5, 4), remaining_s)
        yield low + (high - low) * np.clip(rng.uniform(-0.15, 1.15, len(low)), 0, 1), duration_s
        remaining_s -= duration_s


def simulate_driving(
    controller: ControllerUnderTest, fallback: ControllerFile | None, encoders: str, minutes: float, seed: int
) -> dict:
    """Return the simulated time, the stop count, the fall counts, and the first fault with any other cause."""
    noise_free = NOISE.model_copy(update={"joint_position_rad": 0.0, "joint_velocity_rad_s": 0.0})
    robot = SimulatedRobot(
        controller.robot, controller.file.metadata, seed, NOISE if encoders == "noisy" else noise_free
    )
    hardware, rng = robot if encoders == "noisy" else CoarseEncoders(robot), np.random.default_rng(seed)
    timing = {"clock": robot.get_time_s, "sleep": robot.sleep}
    stop_count = fall_count = fallback_fall_count = 0
    with Runtime(controller.file, hardware, fallback=fallback, log=None, **timing) as runtime:

        def recover_from_true_fall() -> bool:
            has_fallen = -robot.true_state.gravity[0, 2] < np.cos(0.9 * controller.robot.max_tilt_rad)
            if runtime.fault != "tilt" or not has_fallen:
                return False
            runtime.run(RECOVERY_S)
            runtime.arm()
            runtime.run(ARMING_S)
            return True

        runtime.run(ARMING_S)
        for start_s in np.arange(0, 60 * minutes, CYCLE_S):
            for values, duration_s in sample_commands(controller, min(CYCLE_S, 60 * minutes - start_s), rng):
                if runtime.state == State.RUNNING:
                    runtime.run(
                        duration_s, dict(zip(controller.file.inputs["command"], values, strict=True)).copy, True
                    )
                fall_count += recover_from_true_fall()
            if fallback and runtime.state == State.RUNNING:
                runtime.stop()
                runtime.run(FALLBACK_S, until_damped=True)
                stop_count += 1
                fallback_fall_count += recover_from_true_fall()
                if runtime.state == State.FALLBACK:
                    runtime.arm()
                    runtime.run(runtime.period_s)
        elapsed_minutes = round((robot.get_time_s() - ARMING_S) / 60, 1)
        return {
            "minutes": elapsed_minutes,
            "stops": stop_count,
            "falls": fall_count,
            "fallback_falls": fallback_fall_count,
            "fault": runtime.fault,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--minutes", type=float, default=30, help="simulated duration, excluding the stops")
    parser.add_argument("--encoders", nargs="+", choices=["noisy", "coarse"], default=["noisy", "coarse"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for run in map(surefoot.Run, arguments.runs):
        controller = load_deployable_controller(
            run, "sk8o" if not run.config.robot_spec.morphology.is_rigid_body else None
        )
        fallback = ControllerFile(content) if (content := export_fallback(controller)) else None
        for encoders in arguments.encoders:
            result = simulate_driving(controller, fallback, encoders, arguments.minutes, arguments.seed)
            print(json.dumps({"run": str(run.path), "encoders": encoders} | result), flush=True)


if __name__ == "__main__":
    main()

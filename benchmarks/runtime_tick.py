"""Measures the runtime's tick duration, and its loop rate against a robot in another process. Used by commands.py."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import surefoot
from surefoot.robots import SK8O
from surefoot.runtime import Runtime, SimulatedHardware, State, read_flight_log
from surefoot.simulator.simulated_robot import SimulatedRobot

PERIOD_S = 0.002


class ReplayHardware:
    """A hardware stub that replays a log's readings, so that only the runtime is timed."""

    def __init__(self, path: Path) -> None:
        log = read_flight_log(path)
        self.joints, ticks = log.joints, np.flatnonzero(log.state != "damping")
        readings = [{name: series[tick] for name, series in log.signals.items()} | {"time": tick} for tick in ticks]
        self._readings, self.time_s = iter([readings[0], *readings]), 0.0  # the runtime reads once before it starts

    def read(self) -> dict | None:
        return next(self._readings, None)

    def write(self, command: object) -> None:
        pass


def format_percentiles(values_s: np.ndarray) -> str:
    median, p99, maximum = 1e6 * np.percentile(values_s, [50, 99, 100])
    return f"median {median:.0f} µs, 99th percentile {p99:.0f} µs, maximum {maximum:.0f} µs"


def measure_tick_time(controller_path: Path, scratch_directory: Path) -> None:
    robot, command = SimulatedRobot(SK8O), {"forward_velocity": 0.5, "yaw_rate": 0.5}
    with Runtime(
        controller_path, robot, log=scratch_directory / "flight.mcap", clock=robot.get_time_s, sleep=robot.sleep
    ) as runtime:
        runtime.run(62, lambda: command)
    for title, pause_s in (("back to back", 0.0), ("every 2 ms", PERIOD_S)):
        hardware, durations_s = ReplayHardware(scratch_directory / "flight.mcap"), []
        with Runtime(
            controller_path, hardware, log=scratch_directory, clock=lambda replay=hardware: replay.time_s
        ) as runtime:
            runtime.arm()
            for tick in range(3100):
                hardware.time_s = tick * runtime.period_s
                runtime.command(**command)
                start_s = time.perf_counter()
                runtime.tick()
                durations_s.append(time.perf_counter() - start_s)
                if pause_s:
                    time.sleep(pause_s)
            assert runtime.state == State.RUNNING, runtime.fault
        print(f"A tick, {title}: {format_percentiles(np.array(durations_s[110:]))}", flush=True)


def measure_loop_rate(scratch_directory: Path, duration_s: float) -> None:
    lqr = surefoot.train(
        "sk8o-lqr", {"controller.period_s": PERIOD_S, "physics.timestep_s": PERIOD_S}, out=scratch_directory / "lqr"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "surefoot", "simulate", "sk8o", "--port", "0"], stdout=subprocess.PIPE
    ) as robot:
        try:
            hardware = SimulatedHardware(int(re.search(rb"port (\d+)", robot.stdout.readline())[1]))
            with Runtime(lqr.controller_path, hardware, log=scratch_directory / "500hz.mcap") as runtime:
                runtime.run(duration_s + 2, lambda: {"forward_velocity": 0.3, "yaw_rate": 0.5})
                print(f"After {duration_s:g} s at 500 Hz: state {runtime.state}, fault {runtime.fault}.")
        finally:
            robot.terminate()
    log = read_flight_log(scratch_directory / "500hz.mcap")
    intervals_s = np.diff(log.time_s[log.state == "running"])
    print(f"{1 / intervals_s.mean():.1f} Hz; jitter: {format_percentiles(np.abs(intervals_s - PERIOD_S))}")

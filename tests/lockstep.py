"""Runs the Python runtime and the exported C on the same readings, and compares them at every tick."""

import contextlib
from dataclasses import replace

import numpy as np

from surefoot.controller.controller import create_zero_actor
from surefoot.evaluation.conditions import NOISE
from surefoot.evaluation.controller_under_test import build_untrained_controller
from surefoot.export.fallback import export_fallback
from surefoot.export.onnx_file import export_onnx
from surefoot.runtime import ControllerFile, Runtime
from surefoot.simulator.simulated_robot import SimulatedRobot

from c_controller import CompiledController
from fault_cases import TURNING
from helpers import FaultInjectingHardware

SENSOR_FAULTS = ("not finite", "stale", "joint range", "sensor frozen", "sensor mismatch", "sensor out of range")
NOISE_FREE_ENCODERS = NOISE.model_copy(update={"joint_position_rad": 0.0, "joint_velocity_rad_s": 0.0})
WARM_UP_S = 3.5  # 2 s of arming, then 1.5 s of driving


def export_untrained(config, **options):
    """Return a `ControllerUnderTest` whose network outputs zeros, which leaves an LQR or a gait's feed-forward."""
    untrained = build_untrained_controller(config)
    actor = create_zero_actor(len(untrained.controller.action_mirror))
    content = export_onnx(untrained.controller, actor, {"command": untrained.command_ranges}, **options)
    return replace(untrained, file=ControllerFile(content))


class MemorySyncingControllerFile(ControllerFile):
    """Copies its `memory` to the C controller at each call, since action feedback amplifies rounding errors."""

    def __init__(self, compiled):
        super().__init__(compiled.file.content)
        self.compiled = compiled
        self.is_memory_corrupt = False
        self.latest_command = None

    def __call__(self, inputs, memory):
        self.latest_command = dict(zip(self.inputs["command"], inputs["command"][0].tolist(), strict=True))
        self.compiled.step_memory[:] = np.nan if self.is_memory_corrupt else memory[0]
        return super().__call__(inputs, self.compiled.step_memory[None].copy())


class PlaybackRobot(SimulatedRobot):
    """A simulated robot that can replay recorded readings, so that test cases need not simulate their common start."""

    playback = None
    """An iterator of readings. While it is set, the simulation is paused and only the clock advances."""
    _playback_time_s = 0.0

    def restore_snapshot(self, snapshot):
        super().restore_snapshot(snapshot)
        self.playback, self._playback_time_s = None, 0.0

    def get_time_s(self):
        return super().get_time_s() + self._playback_time_s

    def read(self):
        return next(self.playback) if self.playback else super().read()

    def sleep(self, duration_s):
        if self.playback:
            self._playback_time_s += duration_s
        else:
            super().sleep(duration_s)


class Testbed:
    """The objects for one `ControllerUnderTest` that are slow to build: its C library, fallback and simulators."""

    __test__ = False

    def __init__(self, controller):
        self.robot_spec = controller.robot
        self.compiled = CompiledController(controller)
        self.file = MemorySyncingControllerFile(self.compiled)
        fallback_content = export_fallback(controller)
        self.fallback = ControllerFile(fallback_content) if fallback_content else None
        self._simulators = {
            has_encoder_noise: PlaybackRobot(controller.robot, self.file.metadata, noise=noise)
            for has_encoder_noise, noise in ((True, NOISE), (False, NOISE_FREE_ENCODERS))
        }
        self._initial_snapshot = self._simulators[True].get_snapshot()
        self._warm_up_cache = {}

    @contextlib.contextmanager
    def start(self, has_encoder_noise=True, torque_share=1.0, log=None):
        """Yield an armed `Lockstep`."""
        self.file.is_memory_corrupt = False
        hardware = FaultInjectingHardware(self._simulators[has_encoder_noise])
        hardware.robot.restore_snapshot(self._initial_snapshot)
        with Runtime(
            self.file,
            hardware,
            fallback=self.fallback,
            log=log,
            torque_share=torque_share,
            clock=hardware.robot.get_time_s,
            sleep=lambda _: None,  # the damping on exit is not simulated
        ) as runtime:
            self.compiled.call_function("init")
            assert self.compiled.set_torque_share(torque_share)
            lockstep = Lockstep(self, runtime, hardware, torque_share)
            lockstep.arm()
            yield lockstep
            hardware.read = lambda: None

    @contextlib.contextmanager
    def start_driving(self, has_encoder_noise=True, command=TURNING):
        """Yield a `Lockstep` that has followed `command`, which is (forward velocity, yaw rate), for 1.5 s."""
        with self.start(has_encoder_noise) as lockstep:
            lockstep.command = dict(zip(("forward_velocity", "yaw_rate"), command, strict=True))
            cache_key = (has_encoder_noise, command)
            if cache_key in self._warm_up_cache:
                readings, snapshot = self._warm_up_cache[cache_key]
                lockstep.robot.playback = iter(readings)
                lockstep.run(WARM_UP_S)
                lockstep.robot.restore_snapshot(snapshot)
            else:
                lockstep.run(WARM_UP_S)
                self._warm_up_cache[cache_key] = lockstep.reading_history.copy(), lockstep.robot.get_snapshot()
            assert lockstep.runtime.state == "running", lockstep.runtime.fault
            yield lockstep


class Lockstep:
    """Steps the Python and C runtimes together. The simulated robot follows the Python runtime's motor commands."""

    def __init__(self, testbed, runtime, hardware, torque_share):
        self.testbed = testbed
        self.runtime = runtime
        self.hardware = hardware
        self.robot = hardware.robot
        self.command = None
        """The command, by element name, that is sent before each tick. None sends no command."""
        self.corrupt_readings = lambda readings: readings
        self.reading_history = []
        self._limit_nm = torque_share * testbed.robot_spec.limit_nm
        is_wheel = np.isin(range(len(self._limit_nm)), testbed.robot_spec.wheel_motor_indices)
        self._expected_damping_kd = self._limit_nm / np.where(is_wheel, 50, 8)
        hardware.corrupt_readings = self._capture_readings

    def _capture_readings(self, readings):
        self.readings = self.corrupt_readings(readings)
        self.reading_history.append(self.readings)
        return self.readings

    def arm(self):
        self.runtime.arm()
        self.testbed.compiled.call_function("arm")

    def stop(self):
        self.runtime.stop()
        self.testbed.compiled.call_function("stop")

    def tick(self):
        """Run one tick, and assert that both implementations agree and stay within the torque limits."""
        compiled, runtime = self.testbed.compiled, self.runtime
        if self.command is not None:
            runtime.command(**self.command)
            compiled.set_command(self.command)
        runtime.tick()
        time_s = self.robot.get_time_s()
        state, fault, motors = compiled.step(self.readings, time_s)
        assert (state, fault) == (runtime.state, runtime.fault), f"at {time_s:.2f} s"
        expected_motors = np.array(self.hardware.written_commands[-1][:6])
        assert np.abs(motors - expected_motors).max() < 1e-3, f"at {time_s:.2f} s: {motors} and {expected_motors}"
        if fault in SENSOR_FAULTS:
            np.testing.assert_allclose(motors[4], self._expected_damping_kd, rtol=1e-6)
        elif not self.testbed.robot_spec.has_servos:
            self._assert_torque_within_limit(motors)
        self.robot.sleep(runtime.period_s)

    def _assert_torque_within_limit(self, motors):
        position_rad, velocity_rad_s, torque_nm, kp, kd, _ = motors
        with np.errstate(invalid="ignore"):
            static_nm = kp * (position_rad - self.readings["joint_position"]) + torque_nm
            total_nm = static_nm + kd * (velocity_rad_s - self.readings["joint_velocity"])
        assert not (np.isfinite(total_nm) & (np.abs([static_nm, total_nm]) > self._limit_nm + 1e-3)).any()

    def run(self, duration_s, until_state=None):
        """Tick for `duration_s`. Return the time from the first tick to the first in `until_state`, or infinity."""
        for index in range(round(duration_s / self.runtime.period_s)):
            self.tick()
            if self.runtime.state == until_state:
                return index * self.runtime.period_s
        return np.inf

"""Constants and functions that several test files share."""

import subprocess
import sys
import time

import numpy as np

from surefoot.evaluation import conditions
from surefoot.physics.engine import ControlInput
from surefoot.physics.engines.mujoco_engine import MujocoEngine
from surefoot.physics.settings import PhysicsSettings, RandomisationSettings, StartSettings
from surefoot.robots import SK8O
from surefoot.robots.identified_parameters import IdentifiedParameters
from surefoot.robots.kinematics import compute_pose_qpos
from surefoot.robots.variants import apply_identified_parameters
from surefoot.runtime import Runtime
from surefoot.simulator.simulated_robot import SimulatedRobot

TINY_OVERRIDES = ["training.worlds=16", "training.steps=2560", "training.checkpoint_steps=1024"]
TINY_SWEEP = """
config = "segway"
minimise = "whole_episode_error"
set.training = { worlds = 16, steps = 1280 }
set.sac = { warmup_steps = 64, learning_rate = 1e-4 }
set.controller.residual = true
evaluation = { episodes = 4, checks = 2, most_falls = 100 }
"""
FULLY_TRAINED_PRESETS = ["anymal", "segway", "sk8o"]
COMMAND = [sys.executable, "-m", "surefoot"]

NOMINAL_RANDOMISATION = conditions.NOMINAL_CONDITIONS.randomisation.model_dump()


def run_command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def wait_until(condition, timeout_s=240, poll_interval_s=0.05):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(poll_interval_s)
    return result


def build_nominal_engine(robot, world_count=1, collisions="all", pose=None, **randomisation):
    """Return an engine at rest in `pose`, with no randomisation other than that given."""
    engine = MujocoEngine(
        robot,
        PhysicsSettings(timestep_s=0.002, collisions=collisions),
        RandomisationSettings(**NOMINAL_RANDOMISATION | randomisation),
        StartSettings(),
        world_count,
    )
    engine.reset(np.arange(world_count), np.random.default_rng(0))
    engine.batch.qpos, engine.batch.qvel = compute_pose_qpos(engine.model, pose or robot.stance), 0
    return engine


def step_with_targets(engine, targets, substep_count):
    substep_targets = np.broadcast_to(targets, (engine.world_count, substep_count, len(targets)))
    engine.step(ControlInput(substep_targets, np.zeros((engine.world_count, 2))), None)
    return engine.read_state()


class FaultInjectingHardware:
    """A simulated robot that passes its readings through `corrupt_readings`, and records the commands written to it."""

    def __init__(self, robot, **identified_parameters):
        """`robot` is a `Robot`, or a `SimulatedRobot` to reuse."""
        self.robot = (
            robot
            if isinstance(robot, SimulatedRobot)
            else SimulatedRobot(apply_identified_parameters(robot, IdentifiedParameters(**identified_parameters)))
        )
        self.joints, self.corrupt_readings, self.written_commands = self.robot.joints, lambda readings: readings, []
        self.timing = {"clock": self.robot.get_time_s, "sleep": self.robot.sleep}

    def read(self):
        return self.corrupt_readings({name: np.array(values) for name, values in self.robot.read().items()})

    def write(self, command):
        self.written_commands.append(command)
        self.robot.write(command)


CHANGED_PARAMETERS = {"latency_s": 0.015, "mass_kg": {"base": 3.5}, "spring_nm_rad": {"knee_left": 0.4}}


def record_log(run, path, duration_s, on_tick=lambda robot: None, **identified_parameters):
    hardware = FaultInjectingHardware(SK8O, **identified_parameters)

    def get_command():
        on_tick(hardware.robot)
        sines = np.sin(np.array([1.1, 0.7, 1.6]) * hardware.robot.get_time_s())
        return dict(zip(SK8O.command_names, sines * [0.5, 1, 0.07] + [0, 0, 0.24], strict=True))

    with Runtime(run.controller_path, hardware, log=path, **hardware.timing) as runtime:
        runtime.run(2 + duration_s, get_command)
    return path

"""One simulated robot, commanded by the keys and sliders of the page."""

from collections.abc import Mapping
from typing import Annotated, Any

import jax
import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from surefoot.evaluation.controller_under_test import ControllerUnderTest
from surefoot.evaluation.demo_episode import generate_demo_terrain
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.simulation import Rollout
from surefoot.report.scenes import Scene, build_gauges
from surefoot.terrain.settings import TerrainSettings

_FRAME_PERIOD_S = 0.02
_KEY_RAMP_S = 0.6
"""The time in which a held key moves its command element from neutral to a bound."""
_RESET_DELAY_S = 1.5
"""The time from a fall to the automatic reset."""

_PushComponent = Annotated[float, Field(ge=-10, le=10)]


class TeleopInput(BaseModel):
    """The message that the page sends whenever a key, a slider or a selection changes."""

    controller: str
    terrain: str
    key_inputs: dict[str, Annotated[float, Field(ge=-1, le=1)]] = {}
    """By command name: 1 to move the element to its upper bound, and -1 to its lower bound."""
    slider_values: dict[str, FiniteFloat] = {}
    """By command name, in the element's unit."""
    push_m_s: tuple[_PushComponent, _PushComponent] | None = None
    """Forward and to the left."""
    reset: bool = False


class TeleopSession:
    """Simulates one robot frame by frame, on flat ground or on one tile of the first type in `terrain_settings`.

    Attributes:
        frame_s: The simulated time of one frame.
        description: The scene and the gauges, which the page needs before the first frame.
    """

    def __init__(
        self, controller_under_test: ControllerUnderTest, terrain_settings: TerrainSettings | None, seed: int
    ) -> None:
        robot, period_s = controller_under_test.robot, controller_under_test.file.period_s
        self._command_space = controller_under_test.command_space
        self._seed = seed
        terrain = None
        self._spawn_poses: np.ndarray | None = None
        if terrain_settings:
            terrain, self._spawn_poses = generate_demo_terrain(terrain_settings, terrain_settings.kinds[0], robot, seed)
        self._simulation = controller_under_test.build_simulation(
            1, controller_under_test.command_ranges, terrain=terrain, stop_on_touch=terrain is None
        )
        self._scene = Scene(robot, terrain)
        self._compute_hit_points_m = jax.jit(self._simulation.terrain_sensor.compute_hit_points_m)
        self._steps_per_frame = max(1, round(_FRAME_PERIOD_S / period_s))
        self.frame_s = self._steps_per_frame * period_s
        self.description = {
            "scene": self._scene.description,
            "gauges": build_gauges(self._command_space.specs, self._command_space.ranges),
        }
        self.reset()

    def reset(self) -> None:
        """Start a new episode at the neutral command, with newly sampled robot parameters."""
        self._seed += 1
        self._time_since_fall_s = 0.0
        self._command_fractions = dict.fromkeys(self._command_space.names, 0.0)
        self._command = self._command_space.interpolate(self._command_fractions)[None]
        scenario = Scenario(
            0, self._command, self._command, spawn_poses=self._spawn_poses, command_schedule=lambda _: self._command
        )
        self._rollout = Rollout(self._simulation, scenario, self._seed)

    def push(self, forward_m_s: float, left_m_s: float) -> None:
        """Apply an impulse, divided by the robot's mass, in the heading frame."""
        cos_yaw, sin_yaw = np.asarray(self._rollout.truth.heading_vector)[0]
        heading_to_world = np.array([[cos_yaw, -sin_yaw], [sin_yaw, cos_yaw]])
        self._rollout.push((heading_to_world @ [forward_m_s, left_m_s])[None])

    def _update_command(self, key_inputs: Mapping[str, float], slider_values: Mapping[str, float]) -> None:
        max_change = self.frame_s / _KEY_RAMP_S
        for spec in self._command_space.specs:
            fraction = self._command_fractions[spec.name]
            target = key_inputs.get(spec.name, 0.0)
            if not target and spec.on_timeout == "hold":
                target = fraction
            self._command_fractions[spec.name] += min(max(target - fraction, -max_change), max_change)
        command = self._command_space.interpolate(self._command_fractions)
        values = {name: value for name, value in slider_values.items() if name in self._command_space.names}
        self._command = self._command_space.clip(self._command_space.replace_elements(command, values))[None]

    def advance(
        self, key_inputs: Mapping[str, float], slider_values: Mapping[str, float] | None = None
    ) -> dict[str, Any]:
        """Simulate one frame, and return the message for the page. The arguments are those of `TeleopInput`.

        When its key is released, a command element returns to neutral or is held, according to its `on_timeout`.
        """
        if self._time_since_fall_s > _RESET_DELAY_S:
            self.reset()
        self._update_command(key_inputs, slider_values or {})
        rollout = self._rollout
        for _ in range(self._steps_per_frame):
            sensed_state = rollout.truth
            rollout.step()
        sample = rollout.record_sample()
        if self._time_since_fall_s or sample.fallen[0]:
            self._time_since_fall_s += self.frame_s
        hit_points_m = np.asarray(self._compute_hit_points_m(sensed_state, rollout.inputs), float)[0]
        return {
            "time_s": rollout.time_s,
            "poses": self._scene.compute_body_poses(sample.qpos[0]).round(4).ravel().tolist(),
            "command": self._command[0].tolist(),
            "true_value": np.nan_to_num(sample.true_value)[0].tolist(),  # JSON has no NaN
            "hit_points": hit_points_m[np.isfinite(hit_points_m).all(axis=1)].round(3).tolist(),
            "fallen": self._time_since_fall_s > 0,
        }

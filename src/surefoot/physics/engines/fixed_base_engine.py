"""A MuJoCo engine whose motors take the runtime's PD commands, and whose base can be fixed in space."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, override

import mujoco
import numpy as np

from surefoot.physics.actuators import KD, KP
from surefoot.physics.engines.model_fields import scale_motor_fields
from surefoot.physics.engines.mujoco_engine import MujocoEngine
from surefoot.physics.initial_state import InitialState
from surefoot.physics.parameters import DynamicsParameters
from surefoot.physics.settings import NO_RANDOMISATION, PhysicsSettings, StartSettings
from surefoot.robots import Robot

# A pure torque command becomes a distant position target with this gain, in N m/rad. The gain also acts as a spring on
# the joint angle, which is unbounded for a wheel, so it must be very small. MuJoCo rejects targets above 1e10, which
# corresponds to 1000 N m.
_MIN_KP = 1e-7


def compute_position_target(command: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the position target in rad that produces the same torque as `command`, a `MotorCommand`'s arrays."""
    kp, kd = command["kp"], command["kd"]
    torque_offset_nm = kp * command["position_rad"] + kd * command["velocity_rad_s"] + command["torque_nm"]
    return np.asarray(torque_offset_nm / np.maximum(kp, _MIN_KP))


def _build_spec_with_fixture(robot: Robot) -> mujoco.MjSpec:
    """Return the robot's model with a mocap body, and an inactive weld between that body and the base."""
    spec = robot.build_spec()
    fixture, base = spec.worldbody.add_body(name="surefoot base fixture", mocap=True), spec.worldbody.first_body()
    weld = spec.add_equality(
        type=mujoco.mjtEq.mjEQ_WELD, objtype=mujoco.mjtObj.mjOBJ_BODY, name1=fixture.name, name2=base.name
    )
    weld.data[:10] = [0, 0, 0, 0, 0, 0, 1, 0, 0, 0]  # the two frames coincide
    weld.solref, weld.solimp, weld.active = (0.004, 1), (0.9999, 0.9999, 0.001, 0.5, 2), False
    return spec


class FixedBaseEngine(MujocoEngine):
    """Simulates the nominal robot, for hardware simulation and for identification. It starts already reset.

    Every motor is position-controlled: use `set_motor_gains` and `compute_position_target`.
    The body parameters have one extra column at the end, for the massless fixture.
    """

    parameter_names: ClassVar[frozenset[str]] = MujocoEngine.parameter_names - {"kp_scale", "kd_scale"}

    def __init__(
        self, robot: Robot, world_count: int, physics: PhysicsSettings, solver_tolerance: float | None = None
    ) -> None:
        motors = tuple(replace(motor, mode="position", kp=1.0) for motor in robot.motors)
        super().__init__(
            replace(robot, build_spec=lambda: _build_spec_with_fixture(robot), motors=motors),
            physics,
            NO_RANDOMISATION.apply_robot_ranges(robot),
            StartSettings(tilt_rad=0.0, speed=0.0),
            world_count,
        )
        self.reset(np.arange(world_count), np.random.default_rng(0))
        if solver_tolerance is not None:
            self.batch.expand("opt.tolerance")[:] = solver_tolerance
        self._motor_strength = np.tile(robot.motor_strength, (world_count, 1))
        self._kp, self._kd = (self.model.actuator_gainprm[: len(motors), column] for column in (KP, KD))
        self._limit_nm = robot.limit_nm

    def set_motor_gains(self, kp: np.ndarray, kd: np.ndarray, limit_nm: np.ndarray) -> None:
        """Set the commanded PD gains and torque limits, each (worlds, motors). The motor strength scales them."""
        self._kp, self._kd, self._limit_nm = np.maximum(kp, _MIN_KP), kd, limit_nm
        self._write_motor_fields()

    def _write_motor_fields(self) -> None:
        motor_count = len(self._robot.motors)
        gain_parameters = self.fields["actuator_gainprm"][:, :motor_count]
        gain_parameters[:] = self.model.actuator_gainprm[:motor_count]
        gain_parameters[..., KP], gain_parameters[..., KD] = self._kp, self._kd
        self.fields["actuator_forcerange"][:, :motor_count] = self._limit_nm[..., None] * np.array([-1, 1])
        scale_motor_fields(self.fields, self._motor_strength)

    @override
    def get_parameters(self) -> DynamicsParameters:
        return (
            super().get_parameters()._replace(motor_strength=self._motor_strength.copy(), kp_scale=None, kd_scale=None)
        )

    @override
    def set_parameters(self, parameters: DynamicsParameters) -> None:
        # The strength cannot be inferred from the torque limit here, because commands change that limit.
        if parameters.motor_strength is not None:
            self._motor_strength[:] = parameters.motor_strength
            self._write_motor_fields()
        super().set_parameters(parameters._replace(motor_strength=None))

    def set_base_constraint(self, is_fixed: np.ndarray | bool, position_m: np.ndarray, orientation: np.ndarray) -> None:
        """Weld the base to this world-frame pose where `is_fixed`, and release it elsewhere."""
        self.batch.bind("eq_active")[:, -1] = is_fixed
        self.batch.bind("mocap_pos")[:, 0] = position_m
        self.batch.bind("mocap_quat")[:, 0] = orientation

    def copy_state(self) -> InitialState:
        """Return the current state in double precision, in the form that `set_state` takes."""
        return self._layout.to_initial_state(self.outputs.qpos.copy(), self.outputs.qvel.copy())

    def simulate_trajectories(
        self, state: InitialState, is_fixed: np.ndarray, motor_targets: np.ndarray
    ) -> InitialState:
        """Simulate from `state`, with a result that does not depend on earlier steps.

        Args:
            state: The initial state of each world.
            is_fixed: Whether each world's base is welded to its initial pose.
            motor_targets: Position targets in rad, shape (worlds, substeps, motors).

        Returns:
            The state after each substep, with arrays of shape (worlds, substeps, n).
        """
        self.batch.reset(stage=mujoco.mjtStage.mjSTAGE_NONE)
        self.outputs.qpos[:], self.outputs.qvel[:] = self._layout.to_coordinates(state)
        self.set_base_constraint(is_fixed, state.position_m, state.orientation)
        controls = self._build_controls(motor_targets)
        recorded = self.batch.rollout(controls.shape[1], controls, record=("qpos", "qvel"))
        return self._layout.to_initial_state(recorded["qpos"], recorded["qvel"])

"""Integrates the equations of motion of a wheeled inverted pendulum (the Segway model) in JAX."""

import math
from typing import ClassVar, Self, override

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.physics.engine import Capability, ControlInput, Engine, EngineSettings, LinearisedDynamics, RobotState
from surefoot.physics.initial_state import InitialStateTransform
from surefoot.physics.parameters import DynamicsParameters
from surefoot.physics.settings import SegwaySettings
from surefoot.robots import Robot
from surefoot.robots.segway_dynamics import SegwayParameters, compute_state_derivative, discretise_dynamics

# The period for which `segway.process_noise` is specified.
_NOISE_PERIOD_S = 0.001
# A larger element of the state counts as divergence.
_MAX_STATE_MAGNITUDE = 1e3
# Truncation, in standard deviations. The first keeps masses and lengths positive.
_MAX_PARAMETER_Z_SCORE = 4.0
_MAX_INITIAL_STATE_Z_SCORES = np.array([np.inf, 2, np.inf, 2])

# The columns of a world's row: (forward speed, pitch rate, yaw rate, pitch), then (x, y), yaw and the wheel torques.
_STATE, _POSITION, _YAW, _TORQUE, _COLUMN_COUNT = slice(0, 4), slice(4, 6), 6, slice(7, 9), 9
_PENDULUM_MASS_COLUMN = SegwayParameters._fields.index("pendulum_mass_kg")


def _sample_truncated_normal(
    rng: np.random.Generator, shape: tuple[int, int], max_magnitude: np.ndarray | float
) -> np.ndarray:
    """Return standard normal samples within ±`max_magnitude`, by rejection sampling."""
    samples = rng.standard_normal(shape)
    while (is_outside := np.abs(samples) > max_magnitude).any():
        samples[is_outside] = rng.standard_normal(is_outside.sum())
    return samples


class SegwayEngine(Engine):
    """Steps Segway models. In `DynamicsParameters`, the only body is the pendulum."""

    name: ClassVar[str] = "segway"
    capabilities: ClassVar[frozenset[Capability]] = frozenset({"snapshots", "linearisation"})
    parameter_names: ClassVar[frozenset[str]] = frozenset({"body_mass_kg", "motor_strength"})

    def __init__(self, robot: Robot, settings: SegwaySettings, period_s: float, world_count: int) -> None:
        assert robot.segway
        self.world_count, self._nominal, self._settings = world_count, robot.segway, settings
        self._robot = robot
        self.substep_count = math.ceil(period_s / settings.timestep_s - 1e-9)
        self.timestep_s = period_s / self.substep_count
        self._rows = np.zeros((world_count, _COLUMN_COUNT), np.float32)
        self._parameters = np.tile(to_float32(robot.segway), (world_count, 1))
        # For linear dynamics: the next state from the state, the two torques and the push.
        self._transition_matrices = np.zeros((world_count, 4, 7), np.float32)
        self.motor_strength = np.ones((world_count, 2), np.float32)
        self.hyperparameters = jax.device_put(
            Hyperparameters.from_values({"segway.process_noise": settings.process_noise})
        )
        self._compiled_integrate = jax.jit(self.integrate_period)

    @classmethod
    @override
    def from_settings(cls, robot: Robot, world_count: int, settings: EngineSettings) -> Self:
        return cls(robot, settings.segway, settings.period_s, world_count)

    @override
    def reset(
        self,
        world_indices: np.ndarray,
        rng: np.random.Generator,
        spawn_poses: np.ndarray | None = None,
        transform: InitialStateTransform | None = None,
    ) -> None:
        if transform:
            raise self._build_unsupported_error("reset terms")
        settings, reset_count = self._settings, len(world_indices)
        z_scores = _sample_truncated_normal(rng, (reset_count, len(self._nominal)), _MAX_PARAMETER_Z_SCORE)
        self._write_model_parameters(world_indices, np.array(self._nominal) * (1 + settings.model_spread * z_scores))
        self.motor_strength[world_indices] = 1
        z_scores = _sample_truncated_normal(rng, (reset_count, 4), _MAX_INITIAL_STATE_Z_SCORES)
        self._rows[world_indices] = 0
        self._rows[world_indices, _STATE] = settings.start_deviation * z_scores

    def _write_model_parameters(self, world_indices: np.ndarray, parameters: np.ndarray) -> None:
        self._parameters[world_indices] = parameters
        if self._settings.dynamics == "linear":
            model = SegwayParameters(*parameters.T)
            self._transition_matrices[world_indices] = discretise_dynamics(model, self.timestep_s)

    @override
    def get_parameters(self) -> DynamicsParameters:
        return DynamicsParameters(
            body_mass_kg=self._parameters[:, [_PENDULUM_MASS_COLUMN]], motor_strength=self.motor_strength.copy()
        )

    @override
    def set_parameters(self, parameters: DynamicsParameters) -> None:
        super().set_parameters(parameters)
        if parameters.body_mass_kg is not None:
            model_parameters = self._parameters.astype(float)
            model_parameters[:, [_PENDULUM_MASS_COLUMN]] = parameters.body_mass_kg
            self._write_model_parameters(np.arange(self.world_count), model_parameters)
        if parameters.motor_strength is not None:
            self.motor_strength[:] = parameters.motor_strength

    @override
    def step(
        self, control_input: ControlInput, rng: np.random.Generator, world_indices: np.ndarray | None = None
    ) -> None:
        noise = rng.standard_normal((self.substep_count, self.world_count, 4), np.float32)
        self._rows[:] = self._compiled_integrate(
            self._rows,
            self._parameters,
            self._transition_matrices,
            control_input,
            noise,
            self.motor_strength,
            self.hyperparameters,
        )

    def integrate_period(
        self,
        rows: jax.Array,
        parameters: jax.Array,
        transition_matrices: jax.Array,
        control_input: ControlInput,
        noise: jax.Array,
        motor_strength: jax.Array,
        hyperparameters: Hyperparameters,
    ) -> jax.Array:
        """Return `rows` after one control period. `noise` is standard normal, shape (substeps, worlds, 4)."""
        torques_nm = control_input.motor_targets * motor_strength[:, None]
        model, timestep_s, yaw_rad = SegwayParameters(*parameters.T), self.timestep_s, rows[:, _YAW]
        heading_vector = jnp.stack([jnp.cos(yaw_rad), jnp.sin(yaw_rad)], axis=1)
        mass_kg = self._nominal.pendulum_mass_kg + 2 * self._nominal.wheel_mass_kg
        push_n = mass_kg * jnp.sum(control_input.push_m_s2 * heading_vector, axis=1)
        # Increments of a Wiener process, so the variance per second does not depend on the timestep.
        noise_std = hyperparameters["segway.process_noise"][None, None]
        disturbances = noise * noise_std * math.sqrt(_NOISE_PERIOD_S * timestep_s)

        def run_substep(state: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            torque_nm, disturbance = inputs
            if self._settings.dynamics == "linear":
                state_and_inputs = jnp.concatenate([state, torque_nm, push_n[:, None]], axis=1)
                return jnp.sum(transition_matrices * state_and_inputs[:, None], axis=2) + disturbance, None
            midpoint = state + timestep_s / 2 * compute_state_derivative(model, state, torque_nm, push_n)
            return state + timestep_s * compute_state_derivative(model, midpoint, torque_nm, push_n) + disturbance, None

        state, _ = jax.lax.scan(run_substep, rows[:, _STATE], (torques_nm.swapaxes(0, 1), disturbances))
        state_integral = (state + rows[:, _STATE]) / 2 * timestep_s * self.substep_count
        position_m = rows[:, _POSITION] + state_integral[:, :1] * heading_vector
        yaw_rad = yaw_rad + state_integral[:, 2]
        return jnp.concatenate([state, position_m, yaw_rad[:, None], torques_nm[:, -1]], axis=1)

    @property
    @override
    def qpos(self) -> np.ndarray:
        state = self.read_state()
        return np.hstack([state.position_m, state.orientation, state.joint_position_rad])

    @override
    def read_packed_state(self) -> np.ndarray:
        return np.hstack([self._rows, self.motor_strength])

    @override
    def unpack_state(self, packed_state: Array) -> RobotState:
        xp, rows = packed_state.__array_namespace__(), packed_state[:, :_COLUMN_COUNT]
        diverged = ~(xp.abs(rows[:, _STATE]) < _MAX_STATE_MAGNITUDE).all(axis=1)
        rows = xp.where(diverged[:, None], 0, rows)
        speed_m_s, pitch_rate_rad_s, yaw_rate_rad_s, pitch_rad = rows[:, _STATE].T
        pitch_rad = xp.clip(pitch_rad, -np.pi / 2, np.pi / 2)  # the pendulum then lies on the ground
        yaw_rad = rows[:, _YAW]
        half_angles_rad = xp.stack([pitch_rad, yaw_rad]) / 2
        (cos_pitch, cos_yaw), (sin_pitch, sin_yaw) = xp.cos(half_angles_rad), xp.sin(half_angles_rad)
        orientation = xp.column_stack(
            [cos_yaw * cos_pitch, -sin_yaw * sin_pitch, cos_yaw * sin_pitch, sin_yaw * cos_pitch]
        )
        zeros, radius_m = xp.zeros_like(speed_m_s), xp.full_like(speed_m_s, self._nominal.wheel_radius_m)
        position_m = xp.column_stack([rows[:, _POSITION], radius_m])
        left = xp.column_stack([-xp.sin(yaw_rad), xp.cos(yaw_rad), zeros])
        wheel_y_m = to_float32([[self._nominal.track_m / 2, -self._nominal.track_m / 2]])
        wheel_speed_m_s = speed_m_s[:, None] - wheel_y_m * yaw_rate_rad_s[:, None]
        wheel_ones = xp.ones((len(rows), 2), np.float32)
        return RobotState(
            position_m=position_m,
            orientation=orientation,
            world_velocity_m_s=xp.column_stack([speed_m_s * left[:, 1], -speed_m_s * left[:, 0], zeros]),
            world_acceleration_m_s2=None,
            body_angular_velocity_rad_s=xp.column_stack(
                [-yaw_rate_rad_s * xp.sin(pitch_rad), pitch_rate_rad_s, yaw_rate_rad_s * xp.cos(pitch_rad)]
            ),
            joint_position_rad=0 * wheel_ones,  # the model does not integrate the wheel angles
            joint_velocity_rad_s=wheel_speed_m_s / radius_m[:, None] - pitch_rate_rad_s[:, None],
            joint_torque_nm=rows[:, _TORQUE],
            foot_position_m=position_m[:, None] + wheel_y_m[..., None] * left[:, None],
            foot_offset_m=(wheel_ones * wheel_y_m)[..., None] * to_float32([[[0, 1, 0]]]),
            foot_contact=wheel_ones > 0,
            non_foot_contact=zeros > 0,
            base_contact=zeros > 0,
            motor_strength=packed_state[:, _COLUMN_COUNT:],
            rolling_drag_nm=0 * wheel_ones,
            diverged=diverged,
        )

    @override
    def get_snapshot(self) -> dict[str, np.ndarray]:
        return {"rows": self._rows, "parameters": self._parameters, "matrices": self._transition_matrices}

    @override
    def restore_snapshot(self, snapshot: dict[str, np.ndarray]) -> None:
        for name, values in self.get_snapshot().items():
            values[...] = snapshot[name]

    @override
    def linearise_dynamics(self, world_index: int, perturbation: float) -> LinearisedDynamics:
        """Return the nominal model, linearised about its upright equilibrium."""
        state_matrix, input_matrix, _ = np.split(discretise_dynamics(self._nominal, self.timestep_s), [4, 6], axis=1)
        return LinearisedDynamics(state_matrix, input_matrix, segway_basis=np.eye(4))

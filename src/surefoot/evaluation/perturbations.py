"""Disturbances, faults and parameter changes that a scenario applies on top of the domain randomisation."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.core.constants import GRAVITY_M_S2
from surefoot.core.quaternion import multiply_quaternions, rotate_vector
from surefoot.physics.engine import Engine, RobotState
from surefoot.physics.parameters import DynamicsParameters
from surefoot.sensors.hardware_model import HardwareState
from surefoot.terrain.height_field import HeightField, InclinedPlane

_SLOPE_RAMP_S = 2.0
_MAX_READING_AGE_S = 1.0


def _fill_missing(values: np.ndarray | None, default: Array) -> np.ndarray:
    """Return `values` with `default` in place of each NaN, or `default` if `values` is None."""
    if values is None:
        return np.asarray(default)
    return to_float32(np.where(np.isnan(values), default, values))


class Perturbation(NamedTuple):
    """Each field has shape (episodes, n). A field that is None, or an element that is NaN, has no effect."""

    push_m_s: np.ndarray | None = None
    """A horizontal impulse divided by the mass, in the world frame."""
    latency_s: np.ndarray | None = None
    jitter_s: np.ndarray | None = None
    """The upper bound of a uniform additional delay of each reading."""
    drop_probability: np.ndarray | None = None
    """The probability that a reading is lost, and the previous one is reused."""
    payload_kg: np.ndarray | None = None
    """Added at the base's centre of mass. The base's inertia grows in proportion."""
    centre_of_mass_m: np.ndarray | None = None
    """The (x, y) shift of the base's centre of mass, in the body frame."""
    tilt_bias_rad: np.ndarray | None = None
    """The (roll, pitch) error of the measured attitude."""
    gyro_bias_rad_s: np.ndarray | None = None
    slope_rad: np.ndarray | None = None
    """The (x, y) rotation vector of the ground in the world frame, which ramps up over the first two seconds."""
    friction: np.ndarray | None = None
    motor_strength: np.ndarray | None = None
    spring_scale: np.ndarray | None = None
    """A factor on the stiffness of the robot's first joint spring."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self], episode_counts: Sequence[int]) -> Self:
        """Return one perturbation for the episodes of all `parts`, in order."""
        fields = {}
        for name in cls._fields:
            arrays = [getattr(part, name) for part in parts]
            widths = [array.shape[1] for array in arrays if array is not None]
            if widths:
                fields[name] = np.vstack(
                    [
                        np.full((count, max(widths)), np.nan) if array is None else array
                        for array, count in zip(arrays, episode_counts, strict=True)
                    ]
                )
        return cls(**fields)

    @property
    def has_sensor_delay(self) -> bool:
        """Whether it needs a `SensorDelayModel`."""
        return any(values is not None for values in (self.latency_s, self.jitter_s, self.drop_probability))

    def apply_to_engine(self, engine: Engine) -> None:
        """Change the dynamics parameters after a reset. Raises NotImplementedError if `engine` lacks one of them."""
        current = engine.get_parameters()
        changes = {}
        if self.payload_kg is not None:
            mass_kg = changes["body_mass_kg"] = current.get_required("body_mass_kg")
            mass_ratio = 1 + _fill_missing(self.payload_kg, 0.0) / mass_kg[:, :1]
            mass_kg[:, :1] *= mass_ratio
            if (inertia_kg_m2 := current.body_inertia_kg_m2) is not None:
                inertia_kg_m2[:, 0] *= mass_ratio
                changes["body_inertia_kg_m2"] = inertia_kg_m2
        if self.centre_of_mass_m is not None:
            centres_m = changes["body_centre_of_mass_m"] = current.get_required("body_centre_of_mass_m")
            centres_m[:, 0, :2] += _fill_missing(self.centre_of_mass_m, 0.0)
        if self.friction is not None:
            changes["foot_friction"] = _fill_missing(self.friction, current.get_required("foot_friction"))
        if self.motor_strength is not None:
            changes["motor_strength"] = _fill_missing(self.motor_strength, current.get_required("motor_strength"))
        if self.spring_scale is not None:
            stiffness_nm_rad = changes["joint_stiffness_nm_rad"] = current.get_required("joint_stiffness_nm_rad")
            first_spring = np.flatnonzero(stiffness_nm_rad.any(axis=0))[:1]
            stiffness_nm_rad[:, first_spring] *= _fill_missing(self.spring_scale, 1.0)
        if changes:
            engine.set_parameters(DynamicsParameters(**changes))

    def apply_sensor_biases(self, state: HardwareState) -> HardwareState:
        """Return `state` with the attitude and gyro biases. Raises NotImplementedError if there is no gyro."""
        biases = {name: np.array(bias) for name, bias in state.biases.items()}
        if self.tilt_bias_rad is not None:
            if "tilt_rad" in biases:
                biases["tilt_rad"][:, :2] = _fill_missing(self.tilt_bias_rad, biases["tilt_rad"][:, :2])
            else:  # the Segway model measures its state, whose last element is the pitch
                biases["state"][:, 3:] = _fill_missing(self.tilt_bias_rad[:, 1:], biases["state"][:, 3:])
        if self.gyro_bias_rad_s is not None:
            if "gyro_rad_s" not in biases:
                raise NotImplementedError("Cannot apply gyro_bias_rad_s: the sensor model has no gyro.")
            biases["gyro_rad_s"] = _fill_missing(self.gyro_bias_rad_s, biases["gyro_rad_s"])
        return state._replace(biases=jax.device_put(biases))

    def apply_slope(self, engine: Engine, time_s: float) -> np.ndarray:
        """Simulate the slope at `time_s` by rotating gravity, while the engine's ground stays horizontal.

        Returns the quaternions for `resolve_ground`, shape (episodes, 4).
        """
        rotation_vector_rad = _fill_missing(self.slope_rad, 0.0) * min(time_s / _SLOPE_RAMP_S, 1.0)
        angle_rad = np.linalg.norm(rotation_vector_rad, axis=1, keepdims=True)
        axis = rotation_vector_rad / np.maximum(angle_rad, 1e-9)
        gravity_direction = np.hstack([np.sin(angle_rad) * axis[:, ::-1] * [1, -1], -np.cos(angle_rad)])
        engine.set_parameters(DynamicsParameters(gravity_m_s2=GRAVITY_M_S2 * gravity_direction))
        return to_float32(np.hstack([np.cos(angle_rad / 2), np.sin(angle_rad / 2) * axis, np.zeros_like(angle_rad)]))


def resolve_ground(
    state: RobotState, height_field: HeightField | None, rotation: jax.Array | None
) -> tuple[RobotState, HeightField | InclinedPlane | None]:
    """Return the state and the ground in a frame whose z axis opposes gravity.

    With the `rotation` that `Perturbation.apply_slope` returns, the ground is an inclined plane. Without one, `state`
    and `height_field` are already in that frame.
    """
    if rotation is None:
        return state, height_field
    normal = rotate_vector(rotation, jnp.array([[0.0, 0.0, 1.0]]))
    rotated_state = state._replace(
        position_m=rotate_vector(rotation, state.position_m),
        orientation=multiply_quaternions(rotation, state.orientation),
        world_velocity_m_s=rotate_vector(rotation, state.world_velocity_m_s),
        world_acceleration_m_s2=rotate_vector(rotation, state.world_acceleration_m_s2),
        foot_position_m=rotate_vector(rotation[:, None], state.foot_position_m),
    )
    return rotated_state, InclinedPlane(-normal[:, :2] / normal[:, 2:])


class SensorDelayModel:
    """Latency, jitter and lost readings, for delays that may exceed the control period.

    The whole periods of a latency delay the readings, and the remainder delays the action. An episode without a
    latency or jitter perturbation keeps its `sampled_latency_s`, which delays only the action.
    """

    def __init__(self, perturbation: Perturbation, sampled_latency_s: Array, period_s: float) -> None:
        self._period_s = period_s
        self._latency_s = _fill_missing(perturbation.latency_s, sampled_latency_s)
        self._jitter_s = _fill_missing(perturbation.jitter_s, 0.0)
        self._drop_probability = _fill_missing(perturbation.drop_probability, 0.0)
        self._is_perturbed = (self._latency_s != sampled_latency_s) | (self._jitter_s > 0)
        self._buffer_length = round(_MAX_READING_AGE_S / period_s) + 1
        self._ring_buffers: dict[str, np.ndarray] = {}
        self._call_count = 0
        self._age_periods = np.zeros(self._latency_s.shape, int)

    def delay_signals(self, signals: Mapping[str, Array], rng: np.random.Generator) -> tuple[dict[str, Array], Array]:
        """Store the current `signals`. Return the readings that arrive now, and the latency of the resulting action."""
        jitter_samples, drop_samples = rng.random((2, *self._age_periods.shape))
        latency_s = self._latency_s + jitter_samples * self._jitter_s
        delay_periods = np.where(self._is_perturbed, (latency_s // self._period_s).astype(int), 0)
        # A reading is never older than the one that was used in the previous call.
        max_age_periods = np.minimum(self._age_periods + 1, min(self._call_count, self._buffer_length - 1))
        is_dropped = drop_samples < self._drop_probability
        self._age_periods = np.where(is_dropped, max_age_periods, np.minimum(delay_periods, max_age_periods))

        write_index = self._call_count % self._buffer_length
        read_indices = (self._call_count - self._age_periods[:, 0]) % self._buffer_length
        delayed_signals = {}
        for name, reading in signals.items():
            if name not in self._ring_buffers:
                self._ring_buffers[name] = np.empty((self._buffer_length, *reading.shape), np.float32)
            self._ring_buffers[name][write_index] = reading
            delayed_signals[name] = self._ring_buffers[name][read_indices, np.arange(len(read_indices))]
        self._call_count += 1
        return delayed_signals, to_float32(latency_s - delay_periods * self._period_s)

"""The interface between batched physics and the rest of Surefoot. The first axis of every array is the world."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.core.quaternion import compute_heading_vector, rotate_vector, to_heading_frame
from surefoot.errors import ConfigError
from surefoot.physics.initial_state import InitialState, InitialStateTransform
from surefoot.physics.parameters import DynamicsParameters
from surefoot.physics.settings import (
    NO_RANDOMISATION,
    PhysicsSettings,
    RandomisationSettings,
    SegwaySettings,
    StartSettings,
)
from surefoot.physics.terrain_patches import PatchGeometry, TerrainPatches
from surefoot.robots import Robot
from surefoot.terrain.layout import Terrain

type Capability = Literal[
    "reset_terms", "set_state", "snapshots", "contact_forces", "self_contact", "linearisation", "pure_functions"
]
"""The optional parts of the `Engine` protocol."""


class UnsupportedModelError(ConfigError):
    """An engine cannot simulate part of the robot or the task. The message is a noun phrase that names that part."""


class ControlInput(NamedTuple):
    """The inputs to the simulation for one control period."""

    motor_targets: Array
    """(worlds, substeps, motors): in rad, rad/s or N m, by each motor's mode."""
    push_m_s2: Array
    """(worlds, 2): the horizontal force on the base divided by the robot's nominal mass, world frame."""
    terrain_patches: PatchGeometry | None = None
    """The ground near each foot, if the engine was built on `TerrainPatches`."""


class LocalTerrain(NamedTuple):
    """The terrain under a robot."""

    height_under_base_m: Array
    """(worlds,): of a plane that is fitted to the ground around the base."""
    normal: Array
    """(worlds, 3): of that plane, world frame."""
    height_under_feet_m: Array
    """(worlds, feet)"""
    obstacle_height_m: Array
    """(worlds, feet): the maximum height of the ground near each foot, relative to the ground under it."""


class RobotState(NamedTuple):
    """The ground-truth state after a control period. Torques, feet and contacts lag the rest by one substep."""

    position_m: Array
    """(worlds, 3): of the base, world frame."""
    orientation: Array
    """(worlds, 4): body-to-world quaternion (w, x, y, z)."""
    world_velocity_m_s: Array
    """(worlds, 3)"""
    world_acceleration_m_s2: Array
    """(worlds, 3): the mean over the period. None for the Segway model."""
    body_angular_velocity_rad_s: Array
    """(worlds, 3)"""
    joint_position_rad: Array
    """(worlds, motors), in the order of `Robot.joints`."""
    joint_velocity_rad_s: Array
    """(worlds, motors)"""
    joint_torque_nm: Array
    """(worlds, motors)"""
    foot_position_m: Array
    """(worlds, feet, 3): centres, world frame."""
    foot_offset_m: Array
    """(worlds, feet, 3): centres, body frame."""
    foot_contact: Array
    """(worlds, feet): whether each foot touches the ground."""
    non_foot_contact: Array
    """(worlds,): whether any other geom touches the ground."""
    base_contact: Array
    """(worlds,): whether the base touches the ground."""
    motor_strength: Array
    """(worlds, motors): the ratio of delivered to commanded torque."""
    rolling_drag_nm: Array
    """(worlds, wheels)"""
    diverged: Array
    """(worlds,): whether the simulation failed. The other fields then hold the stance, and the world needs a reset."""
    local_terrain: LocalTerrain | None = None
    """Set by `attach_local_terrain`, never by an engine. None on flat ground."""

    @property
    def base_height_m(self) -> Array:
        """(worlds,): the height of the base above the ground."""
        if self.local_terrain:
            return self.position_m[:, 2] - self.local_terrain.height_under_base_m
        return self.position_m[:, 2]

    @property
    def foot_centre_height_m(self) -> Array:
        """(worlds, feet): the height of each foot's centre above the ground."""
        if self.local_terrain:
            return self.foot_position_m[..., 2] - self.local_terrain.height_under_feet_m
        return self.foot_position_m[..., 2]

    @property
    def negative_normal_body(self) -> Array:
        """(worlds, 3): the negated terrain normal, body frame."""
        return self.to_body_frame(-self.local_terrain.normal) if self.local_terrain else self.gravity

    @property
    def heading_vector(self) -> Array:
        """(worlds, 2): the horizontal unit vector along the base's x axis, world frame."""
        return compute_heading_vector(self.orientation)

    def to_body_frame(self, vector: Array) -> Array:
        """Rotate `vector`, shape (worlds, 3), from the world frame into the base's frame."""
        return rotate_vector(self.orientation * to_float32([[1, -1, -1, -1]]), vector)

    @property
    def gravity(self) -> Array:
        """(worlds, 3): projected gravity, the unit vector that points down, body frame."""
        return self.to_body_frame(jnp.array([[0.0, 0.0, -1.0]]))

    @property
    def body_velocity_m_s(self) -> Array:
        """(worlds, 3): the base's linear velocity, body frame."""
        return self.to_body_frame(self.world_velocity_m_s)

    @property
    def heading_velocity_m_s(self) -> Array:
        """(worlds, 3): forward, sideways and vertical velocity, in the horizontal frame that yaws with the base."""
        horizontal_m_s = to_heading_frame(self.heading_vector, self.world_velocity_m_s)
        return jnp.concatenate([horizontal_m_s, self.world_velocity_m_s[:, 2:]], axis=1)

    @property
    def yaw_rate_rad_s(self) -> Array:
        """(worlds,): the angular velocity about the vertical."""
        return -jnp.sum(self.gravity * self.body_angular_velocity_rad_s, axis=1)


class LinearisedDynamics(NamedTuple):
    """The model x ← A x + B u of one physics substep of a balancing robot, where u holds the motor targets."""

    state_matrix: np.ndarray
    input_matrix: np.ndarray
    segway_basis: np.ndarray
    """(states, 4): the change in x for a unit of forward speed, pitch rate, yaw rate and pitch."""
    base_velocity_rows: slice = slice(0)
    """The rows of x that hold the base's linear velocity. If there are any, x ends in their mean acceleration."""
    perturbed_states: RobotState | None = None
    """For central differences of the sensors: x plus the perturbation along each axis, then x minus it, as worlds.

    None if the sensors measure x itself.
    """


class EngineSettings(NamedTuple):
    """The arguments of an engine. Rigid-body engines use the first four, and the Segway engine the last two."""

    physics: PhysicsSettings = PhysicsSettings()
    randomisation: RandomisationSettings = NO_RANDOMISATION
    start: StartSettings = StartSettings()
    ground: Terrain | TerrainPatches | None = None
    """None for flat ground."""
    segway: SegwaySettings = SegwaySettings()
    period_s: float = 0.02
    """The duration of one `Engine.step`."""


class PureEngine(Protocol):
    """An engine's step as pure functions, for use inside compiled code. The physics state is an opaque pytree."""

    world_axis: ClassVar[int]
    """The axis of the worlds in each array of a physics state."""
    compiler_options: ClassVar[dict[str, Any]]
    """The XLA options that code which contains `step_physics_state` needs."""

    @property
    def noise_column_count(self) -> int:
        """The number of standard normal numbers that a step takes for each world."""

    def get_physics_state(self) -> Any:
        """Return a copy of the engine's worlds on JAX's default device."""

    def set_physics_state(self, state: Any) -> None:
        """Copy `state` into the engine, so that its snapshot describes `state`."""

    def step_physics_state(self, state: Any, control_input: ControlInput, noise: Array) -> Any:
        """Return `state` after one control period. `noise` has shape (worlds, `noise_column_count`)."""

    def sample_reset_pool(
        self, rng: np.random.Generator, world_count: int, transform: InitialStateTransform | None
    ) -> Any:
        """Return a physics state of randomised worlds at the origin. It runs on the host, and changes no world."""

    def reset_physics_state(self, state: Any, needs_reset: Array, initial_state: Any, spawn_poses: Array | None) -> Any:
        """Return `state` with each world that `needs_reset` replaced by that of `initial_state`, at its spawn pose."""

    def read_physics_state(self, state: Any) -> RobotState:
        """Return the robots' state in `state`."""


class Engine(Protocol):
    """Simulates randomised copies of one robot. All randomness comes from the generator that is passed in.

    An engine subclasses this protocol. An optional method names its capability, and raises NotImplementedError
    in an engine whose `capabilities` lack it.
    """

    name: ClassVar[str]
    """The engine's key in the registry."""
    capabilities: ClassVar[frozenset[Capability]]
    parameter_names: ClassVar[frozenset[str]]
    """The fields of `DynamicsParameters` that can be read and set."""
    world_count: int
    timestep_s: float
    """The duration of one substep."""
    integration_time_s: float = 0.0
    """The total wall-clock time that `step` has spent in the integrator, or 0 if the engine does not measure it."""

    @classmethod
    @abstractmethod
    def from_settings(cls, robot: Robot, world_count: int, settings: EngineSettings) -> Self:
        """Return an engine with `world_count` copies of `robot`. Reset it before the first step."""

    @property
    @abstractmethod
    def qpos(self) -> np.ndarray:
        """(worlds, nq): the generalised positions of the robot's model, for rendering."""

    @abstractmethod
    def reset(
        self,
        world_indices: np.ndarray,
        rng: np.random.Generator,
        spawn_poses: np.ndarray | None = None,
        transform: InitialStateTransform | None = None,
    ) -> None:
        """Sample new parameters and initial states for `world_indices`.

        Args:
            world_indices: The worlds to reset.
            rng: The source of all samples.
            spawn_poses: (x, y, z, yaw) for each of those worlds. The default is the origin.
            transform: Changes the sampled states ("reset_terms"). It receives one float32 row for each world of the
                engine, of which only `world_indices` are used. An invalid result raises ConfigError.
        """

    @abstractmethod
    def step(
        self, control_input: ControlInput, rng: np.random.Generator, world_indices: np.ndarray | None = None
    ) -> None:
        """Advance by one control period. If `world_indices` is given, the engine may skip the other worlds."""

    @abstractmethod
    def read_packed_state(self) -> np.ndarray:
        """Return the robots' state in one array, which a compiled function accepts faster than many."""

    @abstractmethod
    def unpack_state(self, packed_state: Array) -> RobotState:
        """Convert the result of `read_packed_state`. This function can be traced."""

    def read_state(self) -> RobotState:
        """Return the robots' state in NumPy arrays."""
        return self.unpack_state(self.read_packed_state())

    def get_parameters(self) -> DynamicsParameters:
        """Return a copy of the parameters in `parameter_names`."""
        return DynamicsParameters()

    def set_parameters(self, parameters: DynamicsParameters) -> None:
        """Set the fields that are not None until the next reset. Raises NotImplementedError for an unsupported one."""
        if unsupported := [name for name in parameters.specified_names if name not in self.parameter_names]:
            raise self._build_unsupported_error(f"changes to {', '.join(unsupported)}")

    def set_state(self, state: InitialState, motor_targets: np.ndarray | None = None) -> None:
        """Put every world in exactly `state`, in the world frame ("set_state").

        `motor_targets`, shape (worlds, motors), determine the joint torques that `read_state` then returns.
        """
        raise self._build_unsupported_error("setting the state")

    def get_snapshot(self) -> dict[str, Any]:
        """Return the complete state under its checkpoint keys ("snapshots"). The arrays are not copies."""
        raise self._build_unsupported_error("snapshots")

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        """Continue from a result of `get_snapshot` ("snapshots")."""
        raise self._build_unsupported_error("snapshots")

    def get_contact_forces(self, world_index: int) -> np.ndarray:
        """Return the normal force on each foot in N, shape (feet,) ("contact_forces")."""
        raise self._build_unsupported_error("contact forces")

    def find_lowest_body_name(self, world_index: int) -> str:
        """Return the body whose geoms, feet excluded, are nearest to the flat ground ("contact_forces")."""
        raise self._build_unsupported_error("distances to the ground")

    def has_self_contact(self) -> np.ndarray:
        """Return whether two parts of the robot touch, shape (worlds,) ("self_contact").

        Tracking starts at the first call, so the result is valid from the step after it.
        """
        raise self._build_unsupported_error("self-contact detection")

    def linearise_dynamics(self, world_index: int, perturbation: float) -> LinearisedDynamics:
        """Linearise a balancing robot about its current state ("linearisation").

        `perturbation` is the step size of the result's `perturbed_states`.
        """
        raise self._build_unsupported_error("linearisation")

    def as_pure_engine(self) -> PureEngine:
        """Return the pure functions that step this engine's worlds ("pure_functions")."""
        raise self._build_unsupported_error("stepping inside compiled code")

    def _build_unsupported_error(self, feature: str) -> NotImplementedError:
        return NotImplementedError(f"The {self.name} engine does not support {feature}.")

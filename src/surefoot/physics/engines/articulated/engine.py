"""The "jax" engine: `Engine` and `PureEngine` over the articulated dynamics."""

import functools
from typing import Any, ClassVar, Self, override

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, as_index, to_float32
from surefoot.core.pytree import KEEP_BARRIERS, PytreeFlattener
from surefoot.physics.engine import (
    Capability,
    ControlInput,
    Engine,
    EngineSettings,
    PureEngine,
    RobotState,
    UnsupportedModelError,
)
from surefoot.physics.engines.articulated.algebra import ZERO_VECTOR, add
from surefoot.physics.engines.articulated.collision import FLAT_GROUND, select_ground
from surefoot.physics.engines.articulated.integrator import StepInputs, step_dynamics
from surefoot.physics.engines.articulated.model_builder import build_articulated_model
from surefoot.physics.engines.articulated.reference_pose import ReferencePose
from surefoot.physics.engines.articulated.resets import StateFactory, move_to_spawn_poses
from surefoot.physics.engines.articulated.state import PhysicsState
from surefoot.physics.engines.state_reader import MAX_SPEED
from surefoot.physics.initial_state import InitialState, InitialStateTransform
from surefoot.physics.parameters import DynamicsParameters
from surefoot.physics.scene import build_scene
from surefoot.physics.terrain_patches import TerrainPatches
from surefoot.robots import Robot


def _select_worlds[Tree](mask: Array, if_true: Tree, if_false: Tree) -> Tree:
    """Select along the last axis, by a `mask` of shape (worlds,)."""
    return jax.tree.map(
        lambda first, second: jnp.where(mask.reshape((1,) * (second.ndim - 1) + (-1,)), first, second),
        if_true,
        if_false,
    )


class ArticulatedEngine(Engine):
    """Simulates a robot's contacts with the ground, without self-collision. Raises UnsupportedModelError otherwise."""

    name: ClassVar[str] = "jax"
    capabilities: ClassVar[frozenset[Capability]] = frozenset(
        {"reset_terms", "set_state", "snapshots", "pure_functions"}
    )
    parameter_names: ClassVar[frozenset[str]] = frozenset()
    world_axis: ClassVar[int] = -1
    compiler_options: ClassVar[dict[str, Any]] = KEEP_BARRIERS

    def __init__(self, robot: Robot, world_count: int, settings: EngineSettings) -> None:
        if settings.physics.collisions == "all":
            raise UnsupportedModelError('the self-collision of physics.collisions = "all"')
        if settings.ground and not isinstance(settings.ground, TerrainPatches):
            raise UnsupportedModelError("a terrain file")
        pose = ReferencePose(robot, build_scene(robot, settings.physics).compile())
        self.model = build_articulated_model(robot, pose)
        has_boxes = isinstance(settings.ground, TerrainPatches) and settings.ground.boxes_per_foot > 0
        self.world_count, self.timestep_s = world_count, self.model.timestep_s
        self._process_noise_std = settings.physics.process_noise
        self.noise_column_count = 6 if self._process_noise_std else 0
        self._factory = StateFactory(robot, self.model, pose, settings, has_boxes)
        self._stance_state = self._factory.create_stance_state()
        self._state = jax.tree.map(lambda leaf: leaf.repeat(world_count, axis=-1), self._stance_state)
        self._compiled_read = jax.jit(self.read_physics_state)
        self._flattener = PytreeFlattener(self._state)

    @classmethod
    @override
    def from_settings(cls, robot: Robot, world_count: int, settings: EngineSettings) -> Self:
        return cls(robot, world_count, settings)

    @override
    def as_pure_engine(self) -> PureEngine:
        return self

    def get_physics_state(self) -> PhysicsState:
        """Return the engine's worlds."""
        return self._state

    def set_physics_state(self, state: PhysicsState) -> None:
        """Replace the engine's worlds."""
        self._state = state

    def sample_reset_pool(
        self, rng: np.random.Generator, world_count: int, transform: InitialStateTransform | None
    ) -> PhysicsState:
        """Return newly randomised worlds at the origin, in NumPy arrays."""
        return self._factory.sample_state(rng, world_count, transform)

    def reset_physics_state(
        self, state: PhysicsState, needs_reset: Array, initial_state: PhysicsState, spawn_poses: Array | None
    ) -> PhysicsState:
        """Return `state` with each world that `needs_reset` replaced by that of `initial_state`, at its spawn pose."""
        if spawn_poses is not None:
            initial_state = move_to_spawn_poses(initial_state, spawn_poses)
        return _select_worlds(needs_reset, initial_state, state)

    def step_physics_state(self, state: PhysicsState, control_input: ControlInput, noise: Array) -> PhysicsState:
        """Return `state` after one control period. `noise` gives any process noise, a force and then a torque."""
        model, patches = self.model, control_input.terrain_patches
        force_n = [*(model.total_mass_kg * control_input.push_m_s2.T[:, None]), 0.0]
        torque_nm = ZERO_VECTOR
        if self._process_noise_std:
            wrench = list(self._process_noise_std * noise.T[:, None])
            force_n, torque_nm = add(force_n, wrench[:3]), wrench[3:]
        grounds = [select_ground(patches, group.foot_indices) if patches else FLAT_GROUND for group in model.groups]
        motor_by_row = {row: motor_index for motor_index, row in enumerate(model.motor_rows.tolist())}
        motor_indices = [motor_by_row.get(row, 0) for row in range(len(model.joint_order))]
        substep_targets = jnp.moveaxis(control_input.motor_targets, 0, -1)[:, as_index(motor_indices)]

        def run_substep(carry: tuple, joint_targets: jax.Array) -> tuple[tuple, None]:
            motion, contact_impulse, _ = carry
            inputs = StepInputs(joint_targets, force_n, torque_nm, grounds)
            return step_dynamics(model, motion, contact_impulse, state.parameters, inputs), None

        initial_carry = (state.motion, state.contact_impulse, state.outputs)
        (motion, contact_impulse, outputs), _ = jax.lax.scan(run_substep, initial_carry, substep_targets)
        velocity_change_m_s = motion.world_velocity_m_s - state.motion.world_velocity_m_s
        acceleration_m_s2 = velocity_change_m_s / (len(substep_targets) * self.timestep_s)
        return PhysicsState(motion, contact_impulse, outputs, acceleration_m_s2, state.parameters)

    def read_physics_state(self, state: PhysicsState) -> RobotState:
        """Return the robots' state. That of a diverged world is replaced by the stance."""
        speeds = (
            state.motion.world_velocity_m_s,
            state.motion.body_angular_velocity_rad_s,
            state.motion.joint_velocity_rad_s,
        )
        diverged = ~jnp.all(jnp.abs(jnp.concatenate(speeds)) < MAX_SPEED, axis=0)
        motion, _, outputs, acceleration_m_s2 = _select_worlds(diverged, self._stance_state[:4], state[:4])

        def select_motors(values: Array, welded_values: np.ndarray | float) -> Array:
            return self.model.append_welded_rows(values, welded_values)[as_index(self.model.motor_rows.tolist())].T

        return RobotState(
            position_m=motion.position_m.T,
            orientation=motion.orientation.T,
            world_velocity_m_s=motion.world_velocity_m_s.T,
            world_acceleration_m_s2=acceleration_m_s2.T,
            body_angular_velocity_rad_s=motion.body_angular_velocity_rad_s.T,
            joint_position_rad=select_motors(motion.joint_position_rad, self.model.welded_angle_rad),
            joint_velocity_rad_s=select_motors(motion.joint_velocity_rad_s, 0.0),
            joint_torque_nm=select_motors(outputs.joint_torque_nm, 0.0),
            foot_position_m=outputs.foot_position_m.T,
            foot_offset_m=outputs.foot_offset_m.T,
            foot_contact=outputs.foot_contact.T,
            non_foot_contact=outputs.non_foot_contact,
            base_contact=outputs.base_contact,
            motor_strength=select_motors(state.parameters.motor_strength, 1.0),
            rolling_drag_nm=state.parameters.rolling_drag_nm[self.model.wheel_rows].T,
            diverged=diverged,
        )

    @functools.cached_property
    def _compiled_step(self) -> jax.stages.Wrapped:
        return jax.jit(self.step_physics_state, compiler_options=KEEP_BARRIERS)

    @property
    @override
    def qpos(self) -> np.ndarray:
        return self._factory.to_coordinates(jax.device_get(self._state.motion))[0]

    @override
    def reset(
        self,
        world_indices: np.ndarray,
        rng: np.random.Generator,
        spawn_poses: np.ndarray | None = None,
        transform: InitialStateTransform | None = None,
    ) -> None:
        initial = jax.tree.map(
            lambda leaf: leaf[..., world_indices], self.sample_reset_pool(rng, self.world_count, transform)
        )
        if spawn_poses is not None:
            initial = move_to_spawn_poses(initial, to_float32(spawn_poses))
        self._state = jax.tree.map(np.array, self._state)
        for leaf, initial_leaf in zip(jax.tree.leaves(self._state), jax.tree.leaves(initial), strict=True):
            leaf[..., world_indices] = initial_leaf

    @override
    def step(
        self, control_input: ControlInput, rng: np.random.Generator, world_indices: np.ndarray | None = None
    ) -> None:
        noise = rng.standard_normal((self.world_count, self.noise_column_count), np.float32)
        self._state = self._compiled_step(self._state, control_input, noise)

    @override
    def read_packed_state(self) -> np.ndarray:
        return self._flattener.flatten(jax.device_get(self._state))

    @override
    def unpack_state(self, packed_state: Array) -> RobotState:
        return self.read_physics_state(self._flattener.unflatten(packed_state))

    @override
    def read_state(self) -> RobotState:
        return jax.device_get(self._compiled_read(self._state))

    @override
    def set_state(self, state: InitialState, motor_targets: np.ndarray | None = None) -> None:
        self._state = self._factory.create_state(state, self._state.parameters)

    def replace_parameters(self, parameters: DynamicsParameters) -> None:
        """Set all parameters but gravity. They are merged by link, so `set_parameters` cannot change only some."""
        self._state = self._state._replace(parameters=self._factory.parameter_converter.convert_parameters(parameters))

    @property
    def qvel(self) -> np.ndarray:
        """(worlds, nv): the generalised velocities of the robot's model."""
        return self._factory.to_coordinates(jax.device_get(self._state.motion))[1]

    @override
    def get_snapshot(self) -> dict[str, Any]:
        return {"articulated": jax.device_get(self._state)}

    @override
    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        self._state = snapshot["articulated"]

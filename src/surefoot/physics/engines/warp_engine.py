"""The "warp" engine: steps MuJoCo's scene, with all its collisions, in MJX's Warp back end."""

import contextlib
import functools
import io
from typing import Any, ClassVar, NamedTuple, override

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import SimulationError

from surefoot.core.arrays import Array
from surefoot.core.pytree import select_by_mask
from surefoot.core.quaternion import rotate_vector
from surefoot.errors import DeviceError, format_missing_extra
from surefoot.physics.actuators import apply_backlash
from surefoot.physics.engine import Capability, ControlInput, PureEngine, RobotState
from surefoot.physics.engines.mujoco_engine import MujocoEngine
from surefoot.physics.engines.state_reader import MujocoOutputs
from surefoot.physics.initial_state import InitialStateTransform, apply_spawn_poses
from surefoot.physics.scene import BASE_BODY_ID, WORLD_BODY_ID
from surefoot.physics.sensor_layout import SensorData

with contextlib.redirect_stdout(io.StringIO()):  # the import prints a notice if Warp is not installed
    from mujoco import mjx
    from mujoco.mjx import warp as mjx_warp

# MJX has no `set_const`, so the constants that depend on the masses are computed on the CPU.
_DERIVED_FIELDS = ("body_invweight0", "dof_invweight0", "body_subtreemass")
# Each world stops iterating when it has converged.
_MAX_SOLVER_ITERATIONS, _MAX_LINE_SEARCH_ITERATIONS = 20, 20
_MAX_CONTACTS_PER_GEOM, _MAX_HEIGHT_FIELD_CONTACTS_PER_GEOM, _MAX_CONTACTS_PER_WORLD = 4, 8, 64
_SENSOR_TYPE_MASKS = ("sensor_plain_types", "sensor_maybe_plain_types")


class PhysicsState(NamedTuple):
    """The complete state of the worlds, in float32 device arrays."""

    fields: dict[str, Array]
    """The model fields that differ between worlds."""
    outputs: MujocoOutputs
    warm_start: Array
    """The constraint solver's initial acceleration."""


@jax.jit
def _select_rows(state: PhysicsState, rows: Array) -> PhysicsState:
    return jax.tree.map(lambda leaf: leaf[rows], state)


class WarpEngine(MujocoEngine):
    """Implements `PureEngine`. MuJoCo on the CPU samples the resets, and holds the state between pure steps."""

    name: ClassVar[str] = "warp"
    capabilities: ClassVar[frozenset[Capability]] = frozenset({*MujocoEngine.capabilities, "pure_functions"})
    parameter_names: ClassVar[frozenset[str]] = MujocoEngine.parameter_names - {"gravity_m_s2"}
    world_axis: ClassVar[int] = 0
    compiler_options: ClassVar[dict[str, Any]] = {}
    _initial_worlds: PhysicsState | None = None

    def __init__(self, *arguments: Any) -> None:
        if not mjx_warp.mujoco_warp:
            raise DeviceError(format_missing_extra("Runs on the Warp engine", "warp"))
        super().__init__(*arguments)
        mjx_warp.warp.config.log_level = mjx_warp.warp.LOG_WARNING
        model = self._scene.compile()
        model.opt.solver, model.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-5
        model.opt.iterations, model.opt.ls_iterations = _MAX_SOLVER_ITERATIONS, _MAX_LINE_SEARCH_ITERATIONS
        model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)  # Warp rejects this flag
        robot_geom_count = int((model.geom_bodyid != WORLD_BODY_ID).sum())
        contacts_per_geom = _MAX_HEIGHT_FIELD_CONTACTS_PER_GEOM if model.nhfield else _MAX_CONTACTS_PER_GEOM
        max_contact_count = min(robot_geom_count * contacts_per_geom, _MAX_CONTACTS_PER_WORLD)
        max_constraint_count = int(model.geom_condim.max()) * max_contact_count + 6 * model.neq + 2 * model.nv
        try:
            warp_model = mjx.put_model(model, impl="warp")
            self._warp_data = mjx.make_data(
                model, impl="warp", naconmax=max_contact_count * self.world_count, njmax=max_constraint_count
            )
        except NotImplementedError as error:
            raise DeviceError(f'Warp cannot simulate this scene: {error} Set physics.engine = "mujoco".') from error
        # With a contact sensor these masks overflow JAX's int32, so they are passed as floats. Warp converts them back.
        masks = {f"_impl.{name}": float(getattr(warp_model._impl, name)) for name in _SENSOR_TYPE_MASKS}
        self._warp_model = warp_model.tree_replace(masks | {"opt._impl.warn_overflow": 0})
        overflow = mjx_warp.mjwp_types.OverflowType
        self._buffer_overflow_mask = int(overflow.ALL & ~(overflow.ITERATIONS | overflow.LS_ITERATIONS))

    @override
    def as_pure_engine(self) -> PureEngine:
        return self

    def get_physics_state(self) -> PhysicsState:
        """Return a copy of the worlds on JAX's default device."""
        fields = self.fields | {name: self.batch.expanded(name) for name in _DERIVED_FIELDS}
        state = PhysicsState(fields, self.outputs, self.batch.bind("qacc_warmstart"))
        device_state: PhysicsState = jax.device_put(jax.tree.map(lambda leaf: np.array(leaf, np.float32), state))
        return device_state

    def set_physics_state(self, state: PhysicsState) -> None:
        """Copy the parts of `state` that a snapshot holds to the CPU."""
        state = jax.device_get(state)
        for name, values in self.fields.items():
            values[...] = state.fields[name]
        self.batch.qpos, self.batch.qvel = state.outputs.qpos, state.outputs.qvel
        self.batch.qacc_warmstart = state.warm_start

    def read_physics_state(self, state: PhysicsState) -> RobotState:
        """Return the robots' state. A world with a non-finite position has diverged."""
        has_failed = ~jnp.isfinite(state.outputs.qpos).all(axis=1)
        return self.unpack_state(self.state_reader.pack_state(state.outputs, state.fields, has_failed))

    @property
    def noise_column_count(self) -> int:
        """The size of a wrench, if there is process noise."""
        return 6 if self._process_noise_std else 0

    @override
    def reset(
        self,
        world_indices: np.ndarray,
        rng: np.random.Generator,
        spawn_poses: np.ndarray | None = None,
        transform: InitialStateTransform | None = None,
    ) -> None:
        if self._initial_worlds is None:
            super().reset(np.arange(self.world_count), rng.spawn(1)[0], transform=transform)
            self._initial_worlds = self.get_physics_state()
        super().reset(world_indices, rng, spawn_poses, transform)

    def sample_reset_pool(
        self, rng: np.random.Generator, world_count: int, transform: InitialStateTransform | None
    ) -> PhysicsState:
        """Return random rows of the worlds that the first reset sampled, as MuJoCo's resets on the host are slow."""
        return _select_rows(self._initial_worlds, rng.integers(self.world_count, size=world_count))

    def reset_physics_state(
        self, state: PhysicsState, needs_reset: Array, initial_state: PhysicsState, spawn_poses: Array | None
    ) -> PhysicsState:
        """Return `state` with each world that `needs_reset` replaced by that of `initial_state`, at its spawn pose."""
        initial = initial_state
        if spawn_poses is not None:
            qpos = apply_spawn_poses(initial.outputs.qpos, spawn_poses)
            sensors = SensorData.from_array(initial.outputs.sensordata)
            foot_position_m = qpos[:, None, :3] + rotate_vector(qpos[:, None, 3:7], sensors.foot_offset_m)
            sensordata = sensors._replace(foot_position_m=foot_position_m).to_array()
            initial = initial._replace(outputs=initial.outputs._replace(qpos=qpos, sensordata=sensordata))
        return select_by_mask(needs_reset, initial, state)

    def step_physics_state(self, state: PhysicsState, control_input: ControlInput, noise: Array) -> PhysicsState:
        """Return `state` after one control period."""
        wrench = jnp.zeros((len(control_input.push_m_s2), 6))
        if self._process_noise_std:
            wrench = self._process_noise_std * noise
        wrench = wrench.at[:, :2].add(control_input.push_m_s2 * self.model.body_subtreemass[BASE_BODY_ID])
        strength = self.field_converter.compute_motor_strength(state.fields)
        target_scale = jnp.where(self._robot.is_torque_controlled, strength, 1.0)
        patch_fields = control_input.terrain_patches.to_model_fields() if control_input.terrain_patches else {}
        next_state: PhysicsState = jax.vmap(self._step_world)(
            state, control_input.motor_targets * target_scale[:, None], wrench, patch_fields
        )
        period_s = control_input.motor_targets.shape[1] * self.timestep_s
        acceleration_m_s2 = (next_state.outputs.qvel[:, :3] - state.outputs.qvel[:, :3]) / period_s
        return next_state._replace(outputs=next_state.outputs._replace(acceleration_m_s2=acceleration_m_s2))

    @functools.cached_property
    def _compiled_step(self) -> Any:
        return jax.jit(self.step_physics_state)

    @override
    def step(
        self, control_input: ControlInput, rng: np.random.Generator, world_indices: np.ndarray | None = None
    ) -> None:
        """Run one pure step, with a transfer to the device and back. Training calls the pure functions directly."""
        noise = rng.standard_normal((self.world_count, self.noise_column_count))
        state = self._compiled_step(self.get_physics_state(), control_input, noise)
        self.set_physics_state(state)
        self.outputs.acceleration_m_s2[:] = state.outputs.acceleration_m_s2
        # MuJoCo recomputes the torques and sensors, because the batch's outputs are read-only.
        self._move_patches(control_input)
        self.batch.ctrl[:] = self._build_controls(control_input.motor_targets)[:, -1]
        with contextlib.suppress(SimulationError):
            self.batch.forward()

    def _step_world(
        self, state: PhysicsState, motor_targets: jax.Array, base_wrench: jax.Array, patch_fields: dict[str, jax.Array]
    ) -> PhysicsState:
        """Advance a single world by one substep for each row of `motor_targets`."""

        def apply_patches(values: jax.Array, field_name: str) -> jax.Array:
            if field_name not in patch_fields:
                return values
            return values.at[: len(patch_fields[field_name])].set(patch_fields[field_name])

        geom_size = apply_patches(self._warp_model.geom_size, "geom_size")
        model = self._warp_model.replace(**state.fields, geom_size=geom_size)
        initial_data = self._warp_data.tree_replace(
            {
                "xfrc_applied": self._warp_data.xfrc_applied.at[BASE_BODY_ID].set(base_wrench),
                # Warp reads the pose of a static geom from the data, never from the model.
                "geom_xpos": apply_patches(self._warp_data.geom_xpos, "geom_pos"),
                "_impl.geom_xquat": apply_patches(self._warp_data._impl.geom_xquat, "geom_quat"),
            }
        )

        def run_substep(state: PhysicsState, target: jax.Array) -> tuple[PhysicsState, None]:
            target = apply_backlash(target, state.outputs.qpos[self._motor_qpos_indices], self._robot.backlash_rad)
            data: Any = initial_data.replace(
                qpos=state.outputs.qpos,
                qvel=state.outputs.qvel,
                qacc_warmstart=state.warm_start,
                ctrl=initial_data.ctrl.at[: len(target)].set(target),
            )
            data = mjx.step(model, data)
            # A full buffer drops contacts, so the world is marked as diverged.
            qpos = jnp.where(data._impl.overflow & self._buffer_overflow_mask, jnp.nan, data.qpos)
            outputs = state.outputs._replace(
                qpos=qpos, qvel=data.qvel, actuator_force=data.actuator_force, sensordata=data.sensordata
            )
            return state._replace(outputs=outputs, warm_start=data.qacc_warmstart), None

        return jax.lax.scan(run_substep, state, motor_targets)[0]

"""The default rigid-body engine: MuJoCo on the CPU, with the worlds divided among threads."""

import contextlib
import time
from typing import ClassVar, Self, override

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from surefoot.core.arrays import Array
from surefoot.core.cpu_count import count_allowed_cores
from surefoot.physics.actuators import apply_backlash
from surefoot.physics.engine import Capability, ControlInput, Engine, EngineSettings, LinearisedDynamics, RobotState
from surefoot.physics.engines.model_fields import RANDOMISED_FIELDS, ModelFieldConverter
from surefoot.physics.engines.mujoco_linearisation import (
    compute_segway_basis,
    compute_transition_matrices,
    perturb_outputs,
)
from surefoot.physics.engines.reset_buffer import ResetBuffer
from surefoot.physics.engines.state_reader import MujocoOutputs, StateReader
from surefoot.physics.initial_state import (
    InitialState,
    InitialStateTransform,
    JointLayout,
    apply_spawn_poses,
    transform_initial_state,
)
from surefoot.physics.parameters import DynamicsParameters
from surefoot.physics.scene import BASE_BODY_ID, build_scene
from surefoot.physics.sensor_layout import SensorData
from surefoot.physics.settings import PhysicsSettings, RandomisationSettings, StartSettings
from surefoot.physics.terrain_patches import PATCH_MODEL_FIELDS, TerrainPatches
from surefoot.robots import Robot
from surefoot.terrain.layout import Terrain

_RESETS_PER_BLOCK = 12
# After a change to one of these, MuJoCo must recompute its derived constants.
_INERTIAL_PARAMETERS = frozenset({"body_mass_kg", "body_inertia_kg_m2", "body_centre_of_mass_m"})


def disable_mujoco_logging() -> None:
    """Stop MuJoCo from writing warnings to the console and to a log file, for the whole process.

    The engine reports a world with a warning as diverged.
    """
    log_config = mujoco.MjLogConfig.get()
    log_config.logto_console = log_config.logto_file = False
    log_config.set()


class MujocoEngine(Engine):
    """Steps worlds with `mujoco.batch`. Results do not depend on the number of threads.

    Attributes that `Engine` does not declare are for the other engines in this package.
    """

    name: ClassVar[str] = "mujoco"
    capabilities: ClassVar[frozenset[Capability]] = frozenset(
        {"reset_terms", "set_state", "snapshots", "contact_forces", "self_contact", "linearisation"}
    )
    parameter_names: ClassVar[frozenset[str]] = frozenset(DynamicsParameters._fields)

    def __init__(
        self,
        robot: Robot,
        physics: PhysicsSettings,
        randomisation: RandomisationSettings,
        start: StartSettings,
        world_count: int,
        ground: Terrain | TerrainPatches | None = None,
    ) -> None:
        disable_mujoco_logging()
        self._robot, self.world_count = robot, world_count
        self.timestep_s, self._process_noise_std = physics.timestep_s, physics.process_noise
        self._scene = build_scene(robot, physics, ground)
        model = self.model = self._scene.compile()
        self.batch = Batch(model, world_count, min(count_allowed_cores(), world_count))

        self.fields = {name: self.batch.expand(name) for name in RANDOMISED_FIELDS}
        """Writable per-world model fields."""
        patch_field_names = PATCH_MODEL_FIELDS if isinstance(ground, TerrainPatches) else ()
        self._patch_fields = {name: self.batch.expand(name) for name in patch_field_names}
        self._gravity_m_s2: np.ndarray | None = None  # per-world only after it is first set
        self._default_state = self.batch.state[0].copy()
        self._base_wrench = self.batch.bind("xfrc_applied")[:, BASE_BODY_ID]
        self.outputs = MujocoOutputs(
            qpos=self.batch.bind("qpos"),
            qvel=self.batch.bind("qvel"),
            actuator_force=self.batch.bind("actuator_force"),
            sensordata=self.batch.bind("sensordata"),
            acceleration_m_s2=np.zeros((world_count, 3)),
        )
        self._sensors = SensorData.from_array(self.outputs.sensordata)

        self.state_reader, self.field_converter = StateReader(robot, model), ModelFieldConverter(robot, model)
        self._layout, self._reset_buffer = JointLayout(robot, model), ResetBuffer(robot, model, randomisation, start)
        self.foot_geom_ids = np.array([model.geom(foot.geom).id for foot in robot.feet])
        self._foot_radius_m = np.array([foot.radius_m for foot in robot.feet])
        self._torque_motor_indices = np.flatnonzero(robot.is_torque_controlled).tolist()
        self._backlash_rad = robot.backlash_rad if robot.backlash_rad.any() else None
        self._motor_qpos_indices = np.array([model.joint(joint).qposadr[0] for joint in robot.joints])

    @classmethod
    @override
    def from_settings(cls, robot: Robot, world_count: int, settings: EngineSettings) -> Self:
        return cls(robot, settings.physics, settings.randomisation, settings.start, world_count, settings.ground)

    @property
    @override
    def qpos(self) -> np.ndarray:
        qpos: np.ndarray = self.outputs.qpos
        return qpos

    @override
    def reset(
        self,
        world_indices: np.ndarray,
        rng: np.random.Generator,
        spawn_poses: np.ndarray | None = None,
        transform: InitialStateTransform | None = None,
    ) -> None:
        block_size = min(_RESETS_PER_BLOCK * len(world_indices), self.world_count // 4)
        fields, qpos, qvel = self._reset_buffer.take_samples(rng, len(world_indices), block_size)
        clearance_m = 0.0
        if transform:
            sampled = self._layout.to_initial_state(qpos, qvel)
            transformed = transform_initial_state(sampled, transform, world_indices, self.world_count)
            clearance_m = np.maximum(transformed.position_m[:, 2] - sampled.position_m[:, 2], 0)
            qpos, qvel = self._layout.to_coordinates(self._layout.validate_transformed_state(sampled, transformed))

        for name, values in fields.items():
            self.fields[name][world_indices] = values
        if self._gravity_m_s2 is not None:
            self._gravity_m_s2[world_indices] = self.model.opt.gravity
        self._update_derived_constants(world_indices)

        # Writing the state directly is much faster than `batch.reset`.
        self.batch.state[world_indices], self.batch.warning[world_indices] = self._default_state, 0
        self.outputs.qpos[world_indices], self.outputs.qvel[world_indices] = qpos, qvel
        self.outputs.acceleration_m_s2[world_indices] = 0
        self._set_foot_clearance(world_indices, clearance_m)
        if spawn_poses is not None:
            self.outputs.qpos[world_indices] = apply_spawn_poses(self.outputs.qpos[world_indices], spawn_poses)
        self.batch.forward(world_indices)

    def _set_foot_clearance(self, world_indices: np.ndarray, clearance_m: np.ndarray | float) -> None:
        """Move each robot vertically until its lowest foot is `clearance_m` above z = 0.

        A drop of even 1 cm makes a balancing robot bounce and spin its wheels.
        """
        self.batch.forward(world_indices, stage=mujoco.mjtStage.mjSTAGE_POS)
        sole_height_m = self._sensors.foot_position_m[world_indices, :, 2] - self._foot_radius_m
        self.outputs.qpos[world_indices, 2] -= sole_height_m.min(axis=1) - clearance_m

    def _update_derived_constants(self, world_indices: np.ndarray) -> None:
        # `set_const` also computes bounding volumes. Those of the default patches enclose every later patch.
        for name, values in self._patch_fields.items():
            values[world_indices] = getattr(self.model, name)
        self.batch.set_const(world_indices)

    def _build_controls(self, motor_targets: Array) -> np.ndarray:
        """Return MuJoCo's `ctrl` for targets of shape (worlds, substeps, motors)."""
        world_count, substep_count, motor_count = motor_targets.shape
        controls = np.zeros((world_count, substep_count, self.model.nu))
        controls[..., :motor_count] = motor_targets
        if torque_motors := self._torque_motor_indices:
            # A position motor's strength is in its gains. A torque motor has no gain, so its target is scaled.
            strength = self.field_converter.compute_motor_strength(self.fields)
            controls[..., torque_motors] *= strength[:, None, torque_motors]
        return controls

    def _move_patches(self, control_input: ControlInput) -> None:
        if control_input.terrain_patches:
            for name, values in control_input.terrain_patches.to_model_fields().items():
                self._patch_fields[name][:, : values.shape[1]] = values

    def _integrate(self, controls: np.ndarray, world_indices: np.ndarray | None) -> None:
        with contextlib.suppress(SimulationError):  # `read_packed_state` reports the worlds that failed
            self.batch.rollout(controls.shape[1], controls, record=(), ids=world_indices)

    def _integrate_with_backlash(
        self, controls: np.ndarray, world_indices: np.ndarray | None, backlash_rad: np.ndarray
    ) -> None:
        """Integrate one substep at a time, as MuJoCo's motor has no dead zone."""
        rows, motor_count = slice(None) if world_indices is None else world_indices, len(backlash_rad)
        for substep_controls in controls.swapaxes(0, 1).copy():
            angle_rad = self.outputs.qpos[rows][:, self._motor_qpos_indices]
            targets_rad = substep_controls[:, :motor_count]
            targets_rad[:] = apply_backlash(targets_rad, angle_rad, backlash_rad)
            self._integrate(substep_controls[:, None], world_indices)

    @override
    def step(
        self, control_input: ControlInput, rng: np.random.Generator, world_indices: np.ndarray | None = None
    ) -> None:
        controls = self._build_controls(control_input.motor_targets)
        substep_count = controls.shape[1]
        self._base_wrench[:] = (
            rng.normal(0, self._process_noise_std, (self.world_count, 6)) if self._process_noise_std else 0
        )
        self._base_wrench[:, :2] += np.asarray(control_input.push_m_s2) * self.model.body_subtreemass[BASE_BODY_ID]
        self._move_patches(control_input)
        if world_indices is not None:
            controls = controls[world_indices]

        velocity_m_s = self.outputs.qvel[:, :3]
        previous_velocity_m_s = velocity_m_s.copy()
        start_s = time.perf_counter()
        if self._backlash_rad is None:
            self._integrate(controls, world_indices)
        else:
            self._integrate_with_backlash(controls, world_indices, self._backlash_rad)
        self.integration_time_s += time.perf_counter() - start_s
        self.outputs.acceleration_m_s2[:] = (velocity_m_s - previous_velocity_m_s) / (substep_count * self.timestep_s)

    @override
    def read_packed_state(self) -> np.ndarray:
        has_failed = self.batch.status != 0
        if self.batch.warning.any():
            has_failed |= self.batch.warning[..., 1].any(axis=1)
        packed_state: np.ndarray = self.state_reader.pack_state(self.outputs, self.fields, has_failed)
        return packed_state

    @override
    def unpack_state(self, packed_state: Array) -> RobotState:
        return self.state_reader.unpack_state(packed_state)

    @override
    def get_parameters(self) -> DynamicsParameters:
        gravity_m_s2 = self.model.opt.gravity if self._gravity_m_s2 is None else self._gravity_m_s2
        return self.field_converter.read_parameters(self.fields)._replace(
            gravity_m_s2=np.broadcast_to(gravity_m_s2, (self.world_count, 3)).copy()
        )

    @override
    def set_parameters(self, parameters: DynamicsParameters) -> None:
        super().set_parameters(parameters)
        self.field_converter.write_parameters(self.fields, parameters)
        if parameters.gravity_m_s2 is not None:
            gravity_m_s2 = self._gravity_m_s2 = self.batch.expand("opt.gravity")
            gravity_m_s2[:] = parameters.gravity_m_s2
        if not _INERTIAL_PARAMETERS.isdisjoint(parameters.specified_names):
            self._update_derived_constants(np.arange(self.world_count))

    @override
    def set_state(self, state: InitialState, motor_targets: np.ndarray | None = None) -> None:
        self.outputs.qpos[:], self.outputs.qvel[:] = self._layout.to_coordinates(state)
        if motor_targets is not None:
            self.batch.ctrl[:] = self._build_controls(motor_targets[:, None])[:, 0]
        self.batch.forward()

    @override
    def get_snapshot(self) -> dict[str, np.ndarray]:
        self._reset_buffer.clear()
        return {"state": self.batch.state, "warning": self.batch.warning, **self.fields}

    @override
    def restore_snapshot(self, snapshot: dict[str, np.ndarray]) -> None:
        for name, values in self.get_snapshot().items():
            values[...] = snapshot[name]
        self._update_derived_constants(np.arange(self.world_count))

    @override
    def get_contact_forces(self, world_index: int) -> np.ndarray:
        model, data = self.batch.get_model(world_index), self.batch.get_data(world_index)
        mujoco.mj_forward(model, data)
        wrenches = np.zeros((data.ncon, 6))
        for contact_index, wrench in enumerate(wrenches):
            mujoco.mj_contactForce(model, data, contact_index, wrench)
        involves_foot = (data.contact.geom == self.foot_geom_ids[:, None, None]).any(axis=2)
        return np.asarray(involves_foot @ wrenches[:, 0])

    @override
    def find_lowest_body_name(self, world_index: int) -> str:
        model, data = self.batch.get_model(world_index), self.batch.get_data(world_index)
        mujoco.mj_kinematics(model, data)
        ground_id = model.geom("ground").id
        geom_ids = np.setdiff1d(np.flatnonzero(model.geom_bodyid), self.foot_geom_ids)
        distances_m = [mujoco.mj_geomDistance(model, data, ground_id, geom_id, 1.0, None) for geom_id in geom_ids]
        return str(model.body(model.geom_bodyid[geom_ids[np.argmin(distances_m)]]).name)

    @override
    def has_self_contact(self) -> np.ndarray:
        return np.asarray(self.batch.bind("ncon").ravel() > self._sensors.total_contact_count)

    @override
    def linearise_dynamics(self, world_index: int, perturbation: float) -> LinearisedDynamics:
        model, data = self.batch.get_model(world_index), self.batch.get_data(world_index)
        state_matrix, input_matrix = compute_transition_matrices(model, data, len(self._robot.motors))
        mujoco.mj_forward(model, data)
        outputs = perturb_outputs(model, MujocoOutputs._make(rows[world_index] for rows in self.outputs), perturbation)
        source_rows = np.full(len(outputs.qpos), world_index)
        fields = {name: values[source_rows] for name, values in self.fields.items()}
        packed_states = self.state_reader.pack_state(outputs, fields, np.zeros(len(source_rows), bool))
        return LinearisedDynamics(
            state_matrix,
            input_matrix,
            segway_basis=compute_segway_basis(self._robot, model, data),
            base_velocity_rows=slice(model.nv, model.nv + 3),
            perturbed_states=self.unpack_state(packed_states),
        )

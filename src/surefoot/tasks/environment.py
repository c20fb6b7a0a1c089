"""The batched environment for an engine that the host steps, between compiled calls of the task."""

from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from surefoot.core.arrays import Array
from surefoot.core.environment_types import Timestep, VectorMirrors
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.pytree import PytreeFlattener
from surefoot.core.random import RandomSampler, count_random_columns
from surefoot.physics.engine import ControlInput, Engine
from surefoot.physics.initial_state import InitialStateTransform
from surefoot.tasks.closed_loop import step_closed_loop
from surefoot.tasks.curriculum import CurriculumState, TerrainData
from surefoot.tasks.resets import CompiledResetTerms
from surefoot.tasks.task import Task, TaskState
from surefoot.tasks.terms import ACTION_CHANGE


class StepColumnCounts(NamedTuple):
    """The number of random columns that `Task.start_step`, `continue_step` and `finish_step` consume."""

    start: int
    continuation: int
    finish: int


class Environment:
    """Runs `task` in all worlds of `engine`, and resets each world when its episode ends.

    All randomness comes from the generator passed to `reset` and `step`. `terrain_data` is None on flat ground.

    Each array that enters or leaves a compiled call costs microseconds. The task's state therefore crosses that
    boundary as one flat vector, and the engine's state as one packed array.
    """

    _host_compiler_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, task: Task, engine: Engine, terrain_data: TerrainData | None = None) -> None:
        self.task, self.engine, self.terrain_data = task, engine, terrain_data
        self.world_count = engine.world_count
        self.mirrors = VectorMirrors(
            task.controller.observation_mirror, task.privileged_mirror, task.controller.action_mirror
        )
        self.hyperparameters: Hyperparameters = jax.device_put(task.hyperparameters)
        """Assigning the result of `replace_values` takes effect at the next step, without recompilation."""
        self._start_step = jax.jit(self._start_flat_step)
        self._continue_step = jax.jit(self._continue_flat_step)
        self._finish_step = jax.jit(self._finish_flat_step, compiler_options=self._host_compiler_options)
        self._reset_terms = CompiledResetTerms(task.terms.resets.values()) if task.terms.resets else None
        empty_state = task.create_empty_state(engine.read_state(), terrain_data)
        self._flattener = PytreeFlattener(empty_state)
        self.state = empty_state

        # Reading these fields from the flat state saves the compiled step two outputs.
        indices = _get_flat_indices(empty_state)
        self._needs_reset_indices = indices.needs_reset
        self._spawn_pose_indices = indices.curriculum_state.spawn_pose if indices.curriculum_state else None

    @property
    def state(self) -> TaskState:
        """The task's state, as NumPy arrays."""
        return self._flattener.unflatten(np.asarray(self._flat_state))

    @state.setter
    def state(self, state: TaskState) -> None:
        self._flat_state = self._flattener.flatten(jax.device_get(state))

    @cached_property
    def random_column_counts(self) -> StepColumnCounts:
        """The width of the random block for each part of a step."""
        task, state, robot_state = self.task, self.state, self.engine.read_state()

        def count_columns(method: Any, argument: Any) -> int:
            def call_method(sampler: RandomSampler, state: TaskState, argument: Any, *shared_arguments: Any) -> Any:
                return method(state, argument, sampler, *shared_arguments)

            shared_arguments = self.terrain_data, self.hyperparameters
            return count_random_columns(call_method, self.world_count, state, argument, *shared_arguments)

        has_later_ticks = task.controller.ticks_per_period > 1
        return StepColumnCounts(
            start=count_columns(task.start_step, np.zeros((self.world_count, len(self.mirrors.action)), np.float32)),
            continuation=count_columns(task.continue_step, robot_state) if has_later_ticks else 0,
            finish=count_columns(task.finish_step, robot_state),
        )

    def reset(self, rng: np.random.Generator, staggered: bool = True) -> Timestep:
        """Start an episode in every world, and return the first observations.

        With `staggered`, these episodes get random time limits, so that later resets are spread over time.
        """
        needs_reset = np.ones(self.world_count, bool)
        self.state = self.state._replace(needs_reset=needs_reset, curriculum_state=self._sample_curriculum_state(rng))
        timestep = self._reset_and_finish_step(rng)
        if staggered and self.world_count > 1:
            step_count = rng.integers(self.task.max_episode_steps, size=self.world_count, dtype=np.int32)
            self.state = self.state._replace(step_count=step_count)
        return timestep

    def step(self, raw_action: ArrayLike, rng: np.random.Generator) -> Timestep:
        """Apply the network's outputs, shape (worlds, outputs), for one control period."""
        column_counts = self.random_column_counts

        def start_step(flat_state: Array) -> tuple[Array, ControlInput]:
            random_block = self._sample_random_block(column_counts.start, rng)
            return self._start_step(flat_state, raw_action, random_block, self.terrain_data, self.hyperparameters)

        def continue_step(flat_state: Array) -> tuple[Array, ControlInput]:
            random_block = self._sample_random_block(column_counts.continuation, rng)
            packed_state = self.engine.read_packed_state()
            return self._continue_step(flat_state, packed_state, random_block, self.terrain_data, self.hyperparameters)

        def step_physics(flat_state: Array, control_input: ControlInput) -> Array:
            self.engine.step(control_input, rng)
            return flat_state

        self._flat_state = step_closed_loop(
            self._flat_state,
            start_step,
            step_physics,
            tick_count=self.task.controller.ticks_per_period,
            intermediate_control=continue_step,
        )
        return self._reset_and_finish_step(rng)

    def get_snapshot(self) -> dict[str, Any]:
        """Return the complete state of the task and the physics, as a pytree of arrays."""
        state = self.state
        # No later step reads `action_change`. The checkpoint format has that key only if a term declares the feature.
        if ACTION_CHANGE not in self.task.terms.features:
            state = state._replace(action_change=None)
        return {"task": state, "physics": self.engine.get_snapshot()}

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        """Restore the state that `snapshot` holds."""
        state: TaskState = snapshot["task"]
        if state.action_change is None:
            state = state._replace(action_change=np.zeros_like(state.action))
        self.state = state
        self.engine.restore_snapshot(snapshot["physics"])

    def _sample_random_block(self, column_count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.random((self.world_count, column_count), np.float32)

    def _sample_curriculum_state(self, rng: np.random.Generator) -> CurriculumState | None:
        if not self.terrain_data:
            return None
        column_count = count_random_columns(self.task.create_curriculum_state, self.world_count, self.terrain_data)
        return self._create_curriculum_state(self._sample_random_block(column_count, rng), self.terrain_data)

    @cached_property
    def _create_curriculum_state(self) -> Any:
        return jax.jit(
            lambda block, terrain_data: self.task.create_curriculum_state(RandomSampler(block), terrain_data)
        )

    def _get_reset_transform(self, rng: np.random.Generator) -> InitialStateTransform | None:
        return partial(self._reset_terms, rng=rng, hyperparameters=self.hyperparameters) if self._reset_terms else None

    def _reset_and_finish_step(self, rng: np.random.Generator) -> Timestep:
        flat_state = np.asarray(self._flat_state)
        world_indices = flat_state[self._needs_reset_indices].nonzero()[0]
        if len(world_indices):
            pose_indices = self._spawn_pose_indices
            spawn_poses = None if pose_indices is None else flat_state[pose_indices[world_indices]]
            self.engine.reset(world_indices, rng, spawn_poses, self._get_reset_transform(rng))
        random_block = self._sample_random_block(self.random_column_counts.finish, rng)
        timestep: Timestep
        self._flat_state, timestep = self._finish_step(
            self._flat_state, self.engine.read_packed_state(), random_block, self.terrain_data, self.hyperparameters
        )
        return timestep

    def _start_flat_step(
        self, flat_state: Array, raw_action: Array, random_block: Array, *shared_arguments: Any
    ) -> tuple[Array, ControlInput]:
        state, sampler = self._flattener.unflatten(flat_state), RandomSampler(random_block)
        state, control_input = self.task.start_step(state, raw_action, sampler, *shared_arguments)
        return self._flattener.flatten(state), control_input

    def _continue_flat_step(
        self, flat_state: Array, packed_state: Array, random_block: Array, *shared_arguments: Any
    ) -> tuple[Array, ControlInput]:
        state, sampler = self._flattener.unflatten(flat_state), RandomSampler(random_block)
        robot_state = self.engine.unpack_state(packed_state)
        state, control_input = self.task.continue_step(state, robot_state, sampler, *shared_arguments)
        return self._flattener.flatten(state), control_input

    def _finish_flat_step(
        self, flat_state: Array, packed_state: Array, random_block: Array, *shared_arguments: Any
    ) -> tuple[Array, Timestep]:
        state, sampler = self._flattener.unflatten(flat_state), RandomSampler(random_block)
        robot_state = self.engine.unpack_state(packed_state)
        state, timestep = self.task.finish_step(state, robot_state, sampler, *shared_arguments)
        return self._flattener.flatten(state), timestep


def _get_flat_indices(state: TaskState) -> TaskState:
    """Return a state whose elements are their own indices in the flat vector."""
    template = jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.intp), state)
    element_count = sum(leaf.size for leaf in jax.tree.leaves(template))
    return PytreeFlattener(template).unflatten(np.arange(element_count))

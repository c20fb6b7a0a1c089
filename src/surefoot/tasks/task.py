"""The command-following task, as pure functions on either side of the physics.

A control step is `start_step`, physics, `continue_step` and physics for each further tick, and `finish_step`.

A world whose episode has ended spends the next step on its reset: its action is ignored and its reward is zero. The
last observation of an episode therefore reaches the learner like any other.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller.controller import Controller
from surefoot.controller.terms import Memory
from surefoot.core.arrays import Array
from surefoot.core.command_spec import FORWARD_VELOCITY, SIDEWAYS_VELOCITY
from surefoot.core.environment_types import Timestep
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.pytree import select_by_mask
from surefoot.core.random import RandomSampler, count_random_columns
from surefoot.core.symmetry import Mirror
from surefoot.physics.engine import ControlInput, RobotState
from surefoot.physics.terrain_patches import TerrainPatches
from surefoot.sensors.hardware_model import HardwareModel, HardwareState
from surefoot.sensors.proprioception import Signals
from surefoot.sensors.terrain_sensor import attach_local_terrain
from surefoot.tasks.closed_loop import ControlPipeline
from surefoot.tasks.commands.sampling import CommandSampler
from surefoot.tasks.critic_observations import compute_critic_observation
from surefoot.tasks.curriculum import Curriculum, CurriculumState, TerrainData
from surefoot.tasks.extras import PackedExtras
from surefoot.tasks.settings import TaskSettings
from surefoot.tasks.step import MeasurementStep, Step
from surefoot.tasks.task_terms import TaskTerms


class TaskState(NamedTuple):
    """The state of all worlds apart from the physics. Each array has a leading world axis."""

    hardware: HardwareState
    memory: Memory
    command: Array
    """Before rate limiting."""
    action: Array
    """The motor targets of the latest step."""
    action_change: Array
    raw_action_change: Array
    was_pushed: Array
    """Whether a push was applied during the latest step."""
    foot_position_m: Array
    """At the end of the latest step."""
    step_count: Array
    """Steps since the start of the episode."""
    needs_reset: Array
    """Whether the episode has ended, so that a reset replaces the result of the next physics step."""
    term_states: dict[str, Any]
    """The value of each `StateTerm`, by name."""
    curriculum_state: CurriculumState | None


class _Observations(NamedTuple):
    signals: Signals
    actor_observation: jax.Array
    teacher_action: jax.Array | None


def build_hyperparameters(
    controller: Controller, terms: TaskTerms, other_values: Mapping[str, Any] | None = None
) -> Hyperparameters:
    """Return the hyperparameters of `controller` and of `terms`, and `other_values`, in one vector."""
    values = {**controller.hyperparameters, **terms.hyperparameter_values, **(other_values or {})}
    return Hyperparameters.from_values(values)


class Task:
    """Evaluates `terms` in order around a controller and its simulated hardware. `build_task` constructs it.

    The step methods share their last three parameters. `sampler` supplies all random numbers, `terrain_data` is None
    on flat ground, and `hyperparameters` has the layout of the attribute of that name.
    """

    def __init__(
        self,
        controller: Controller,
        hardware: HardwareModel,
        settings: TaskSettings,
        terms: TaskTerms,
        curriculum: Curriculum | None = None,
        terrain_patches: TerrainPatches | None = None,
    ) -> None:
        self.controller, self.robot, self.hardware = controller, controller.robot, hardware
        self.terms, self.curriculum, self._terrain_patches = terms, curriculum, terrain_patches
        self._period_s = controller.settings.period_s
        self.command_sampler = CommandSampler(settings.commands, controller.command_names, self._period_s)
        self.max_episode_steps = max(1, round(settings.episode.duration_s / self._period_s))
        self.reward_weights = terms.reward_weights
        """The nonzero weights. Their names are the columns of the extra "terms"."""
        self.termination_names = (*terms.terminations, "divergence")
        """The columns of the extra "terminations"."""
        self.privileged_mirror = Mirror.concatenate([term.mirror for term in terms.critic_observations])
        other_values = {
            **hardware.hyperparameter_values,
            **self.command_sampler.hyperparameter_values,
            "episode.max_steps": self.max_episode_steps,
        }
        self.hyperparameters = build_hyperparameters(controller, terms, other_values)

    def create_empty_state(self, robot_state: RobotState, terrain_data: TerrainData | None) -> TaskState:
        """Return a NumPy state in which every world needs a reset."""
        world_count = len(robot_state.position_m)

        def create_episode_states(sampler: RandomSampler, robot_state: RobotState) -> tuple[Any, ...]:
            measurement = MeasurementStep(self.robot, robot_state)
            return (
                self.hardware.create_initial_state(robot_state, sampler),
                {name: term.create(measurement) for name, term in self.terms.states.items()},
                self.create_curriculum_state(sampler, terrain_data),
            )

        column_count = count_random_columns(create_episode_states, world_count, robot_state)
        shapes = jax.eval_shape(
            lambda block, robot_state: create_episode_states(RandomSampler(block), robot_state),
            np.zeros((world_count, column_count), np.float32),
            robot_state,
        )
        hardware, term_states, curriculum_state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        action = np.zeros((world_count, len(self.robot.motors)), np.float32)
        return TaskState(
            hardware=hardware,
            memory=self.controller.create_initial_memory(world_count),
            command=np.zeros((world_count, len(self.controller.command_names)), np.float32),
            action=action,
            action_change=action,
            raw_action_change=np.zeros((world_count, len(self.controller.action_mirror)), np.float32),
            was_pushed=np.zeros(world_count, bool),
            foot_position_m=robot_state.foot_position_m,
            step_count=np.zeros(world_count, np.int32),
            needs_reset=np.ones(world_count, bool),
            term_states=term_states,
            curriculum_state=curriculum_state,
        )

    def create_curriculum_state(
        self, sampler: RandomSampler, terrain_data: TerrainData | None
    ) -> CurriculumState | None:
        """Return each world's first terrain level and spawn pose, or None on flat ground."""
        if not (self.curriculum and terrain_data):
            return None
        return self.curriculum.create_initial_state(terrain_data, sampler)

    def start_step(
        self,
        state: TaskState,
        raw_action: jax.Array,
        sampler: RandomSampler,
        terrain_data: TerrainData | None,
        hyperparameters: Hyperparameters,
    ) -> tuple[TaskState, ControlInput]:
        """Apply the network's output `raw_action`, and return the control input of the step's first tick."""
        controller = self.controller

        def skip_sensing(state: TaskState) -> tuple[TaskState, None]:
            # `finish_step` has already read this tick's signals, and `raw_action` is the learner's response to them.
            return state, None

        def act(state: TaskState, _: None) -> tuple[TaskState, Array]:
            action, memory = controller.compute_targets(state.memory, raw_action, state.command, hyperparameters)
            state = state._replace(
                memory=memory,
                action=action,
                action_change=(state.step_count > 0)[:, None] * (action - state.action),
                raw_action_change=controller.get_last_action(memory) - controller.get_last_action(state.memory),
                was_pushed=jnp.zeros_like(state.was_pushed),
            )
            return self._compute_tick_targets(state)

        def delay(state: TaskState, action: Array) -> tuple[TaskState, ControlInput]:
            return self._send_action(state, action, state.foot_position_m, sampler, terrain_data, hyperparameters)

        return ControlPipeline(skip_sensing, act, delay)(state)

    def continue_step(
        self,
        state: TaskState,
        robot_state: RobotState,
        sampler: RandomSampler,
        terrain_data: TerrainData | None,
        hyperparameters: Hyperparameters,
    ) -> tuple[TaskState, ControlInput]:
        """Return the control input of a later tick, at which the controller only filters and interpolates."""

        def sense(state: TaskState) -> tuple[TaskState, Signals]:
            return state, self._read_signals(state, robot_state, sampler, terrain_data, hyperparameters)

        def act(state: TaskState, signals: Signals) -> tuple[TaskState, Array]:
            _, memory = self.controller.filter_signals(state.memory, signals, hyperparameters)
            return self._compute_tick_targets(state._replace(memory=memory))

        def delay(state: TaskState, action: Array) -> tuple[TaskState, ControlInput]:
            return self._send_action(state, action, robot_state.foot_position_m, sampler, terrain_data, hyperparameters)

        return ControlPipeline(sense, act, delay)(state)

    def finish_step(
        self,
        previous: TaskState,
        robot_state: RobotState,
        sampler: RandomSampler,
        terrain_data: TerrainData | None,
        hyperparameters: Hyperparameters,
    ) -> tuple[TaskState, Timestep]:
        """Return the next state and the step's outcome. The engine has already reset the worlds that needed it."""
        robot_state = attach_local_terrain(self.robot, robot_state, terrain_data.ground if terrain_data else None)
        is_active = ~previous.needs_reset & ~robot_state.diverged

        state = self.reset_ended_episodes(previous, robot_state, sampler, hyperparameters)
        state, is_resampled = self.resample_commands(state, sampler, hyperparameters)
        state, observations = self.compute_observations(state, robot_state, sampler, terrain_data, hyperparameters)
        step = self._build_step(previous, state, robot_state, hyperparameters)
        step, termination_masks = self.terms.compute_terminations(step, is_active)
        rewards = self.terms.compute_rewards(step)

        terminated = step.fell | step.succeeded
        truncated = ~terminated & self._is_truncated(state, robot_state, hyperparameters)
        state = state._replace(needs_reset=terminated | truncated, foot_position_m=robot_state.foot_position_m)
        state = self.update_curriculum(state, step, is_active, sampler, terrain_data)

        extras = {
            "terms": jnp.stack(list(rewards.terms.values()), axis=1),
            "error": jnp.stack(list(step.error.values()), axis=1),
            "fell": step.fell,
            "succeeded": step.succeeded,
            "diverged": robot_state.diverged,
            "terminations": jnp.stack([*termination_masks.values(), robot_state.diverged], axis=1),
            "signals": jnp.concatenate(list(observations.signals.values()), axis=1),
        }
        if state.curriculum_state:
            extras["level"] = state.curriculum_state.level
        # A push or a new command is independent of the action, and would add variance to its advantage.
        is_disturbed = is_resampled | state.was_pushed
        return state, Timestep(
            observation=observations.actor_observation,
            privileged_observation=compute_critic_observation(self.terms.critic_observations, step, state.hardware),
            reward=jnp.where(is_active, rewards.total, 0.0),
            terminated=terminated,
            truncated=truncated,
            valid=is_active & (terminated | ~is_disturbed),
            teacher_action=observations.teacher_action,
            extras=PackedExtras.from_arrays(extras),
        )

    def reset_ended_episodes(
        self, state: TaskState, robot_state: RobotState, sampler: RandomSampler, hyperparameters: Hyperparameters
    ) -> TaskState:
        """Start a new episode where `needs_reset` is set, and advance the step count and term states elsewhere."""
        needs_reset, measurement = state.needs_reset, MeasurementStep(self.robot, robot_state)
        initial_hardware = self.hardware.create_initial_state(robot_state, sampler, hyperparameters)
        initial_memory = self.controller.create_initial_memory(len(needs_reset))
        term_states = {
            name: select_by_mask(
                needs_reset, term.create(measurement), term.update(state.term_states[name], measurement)
            )
            for name, term in self.terms.states.items()
        }
        return state._replace(
            hardware=select_by_mask(needs_reset, initial_hardware, state.hardware),
            memory=select_by_mask(needs_reset, initial_memory, state.memory),
            step_count=jnp.where(needs_reset, 0, state.step_count + 1),
            term_states=term_states,
        )

    def resample_commands(
        self, state: TaskState, sampler: RandomSampler, hyperparameters: Hyperparameters
    ) -> tuple[TaskState, jax.Array]:
        """Sample a command for each new episode and for a random subset of all worlds. Also return that subset."""
        is_resampled = self.command_sampler.sample_resample_mask(sampler, hyperparameters)
        new_command = self.command_sampler.sample_command(sampler, hyperparameters)
        command = select_by_mask(state.needs_reset | is_resampled, new_command, state.command)
        return state._replace(command=command), is_resampled

    def compute_observations(
        self,
        state: TaskState,
        robot_state: RobotState,
        sampler: RandomSampler,
        terrain_data: TerrainData | None,
        hyperparameters: Hyperparameters,
    ) -> tuple[TaskState, _Observations]:
        """Read the sensors, and pass the signals through the controller as far as the network's input."""
        controller = self.controller
        signals = self._read_signals(state, robot_state, sampler, terrain_data, hyperparameters)
        filtered_signals, memory = controller.filter_signals(state.memory, signals, hyperparameters)
        observation, memory = controller.compute_observation(memory, filtered_signals, state.command, hyperparameters)
        teacher_action = None
        if controller.has_teacher:
            teacher_action = controller.compute_teacher_action(memory, filtered_signals, hyperparameters)
        return state._replace(memory=memory), _Observations(signals, observation, teacher_action)

    def update_curriculum(
        self,
        state: TaskState,
        step: Step,
        is_active: jax.Array,
        sampler: RandomSampler,
        terrain_data: TerrainData | None,
    ) -> TaskState:
        """Accumulate the step's progress, and choose the next level and spawn pose where `needs_reset` is set."""
        if not (self.curriculum and terrain_data and state.curriculum_state):
            return state
        names = [spec.name for spec in (FORWARD_VELOCITY, SIDEWAYS_VELOCITY) if spec.name in step.error]
        commanded_m_s = is_active[:, None] * jnp.stack([step.get_command(name) for name in names], axis=1)
        actual_m_s = commanded_m_s - jnp.stack([step.error[name] for name in names], axis=1)
        curriculum_state = self.curriculum.update_state(
            state.curriculum_state,
            terrain_data,
            self._period_s * jnp.sum(commanded_m_s * commanded_m_s, axis=1),
            self._period_s * jnp.sum(commanded_m_s * actual_m_s, axis=1),
            step.fell,
            state.needs_reset,
            sampler,
        )
        return state._replace(curriculum_state=curriculum_state)

    def _read_signals(
        self,
        state: TaskState,
        robot_state: RobotState,
        sampler: RandomSampler,
        terrain_data: TerrainData | None,
        hyperparameters: Hyperparameters,
    ) -> Signals:
        ground = terrain_data.ground if terrain_data else None
        return self.hardware.sensors.read_signals(state.hardware.biases, robot_state, sampler, ground, hyperparameters)

    def _compute_tick_targets(self, state: TaskState) -> tuple[TaskState, Array]:
        if self.controller.ticks_per_period == 1:
            return state, state.action
        action, memory = self.controller.interpolate_targets(state.memory)
        return state._replace(memory=memory), action

    def _send_action(
        self,
        state: TaskState,
        action: Array,
        foot_position_m: Array,
        sampler: RandomSampler,
        terrain_data: TerrainData | None,
        hyperparameters: Hyperparameters,
    ) -> tuple[TaskState, ControlInput]:
        """Delay `action`, sample a push, and place any terrain patches under `foot_position_m`."""
        hardware, control_input = self.hardware.send_action(state.hardware, action, sampler, hyperparameters)
        if self._terrain_patches and terrain_data:
            geometry = self._terrain_patches.compute_geometry(terrain_data.ground, foot_position_m)
            control_input = control_input._replace(terrain_patches=geometry)
        was_pushed = state.was_pushed | jnp.any(control_input.push_m_s2 != 0, axis=1)
        return state._replace(hardware=hardware, was_pushed=was_pushed), control_input

    def _build_step(
        self, previous: TaskState, state: TaskState, robot_state: RobotState, hyperparameters: Hyperparameters
    ) -> Step:
        """Return the argument of the termination and reward terms, with no termination set yet."""
        controller = self.controller
        # The action responded to the previous command, not to one that has just been sampled.
        command = controller.get_rate_limited_command(previous.memory, previous.command)
        measurement = MeasurementStep(self.robot, robot_state)
        return Step(
            self.robot,
            robot_state,
            controller=controller,
            memory=state.memory,
            command=command,
            error=self.terms.compute_command_errors(measurement, command, controller.command_names, hyperparameters),
            action=state.action,
            action_change=state.action_change,
            raw_action_change=state.raw_action_change,
            foot_velocity_m_s=(robot_state.foot_position_m - previous.foot_position_m) / self._period_s,
            fell=jnp.zeros_like(state.needs_reset),
            succeeded=jnp.zeros_like(state.needs_reset),
            term_states=state.term_states,
            previous_term_states=previous.term_states,
            hyperparameters=hyperparameters,
        )

    def _is_truncated(self, state: TaskState, robot_state: RobotState, hyperparameters: Hyperparameters) -> jax.Array:
        """Return where the episode has reached its time limit, has diverged or has left its terrain tile."""
        is_truncated = robot_state.diverged | (state.step_count >= hyperparameters["episode.max_steps"])
        if self.curriculum and state.curriculum_state:
            is_truncated |= self.curriculum.has_left_tile(state.curriculum_state, robot_state)
        return is_truncated

"""The controller: `compute_observation`, the network, and then `compute_targets`, once in each control period.

A controller that filters or interpolates is called several times in a period. At each of those ticks it runs
`filter_signals` and `interpolate_targets`. An LQR is a residual controller whose network always returns zero.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.action_space import ActionSpace
from surefoot.controller.actions.gait import apply_rate_limit
from surefoot.controller.actions.interpolation import compute_tick_targets
from surefoot.controller.actions.network_output import to_incremental_action
from surefoot.controller.actions.registry import FunctionAction
from surefoot.controller.assembly import assemble_terms, build_signal_set
from surefoot.controller.commands import CommandLayout, CommandRanges
from surefoot.controller.gait import Gait, is_moving
from surefoot.controller.networks.architecture import Architecture
from surefoot.controller.observations.registry import FunctionObservation
from surefoot.controller.ray_layout import RayLayout
from surefoot.controller.settings import ControllerSettings, GaitSettings
from surefoot.controller.signals import Signals
from surefoot.controller.teacher import compute_teacher_torque_nm
from surefoot.controller.term_function import TermFunction
from surefoot.controller.terms import ActionState, HyperparameterValues, Memory, ObservationState, TermContext
from surefoot.controller.user_terms import NO_USER_TERMS, UserTerms
from surefoot.core.arrays import Array
from surefoot.core.symmetry import Mirror
from surefoot.errors import ConfigError
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_stance_geometry
from surefoot.robots.variants import apply_gains, apply_hip_mode
from surefoot.sensors.settings import VisionSettings

Actor = Callable[[jax.Array], jax.Array]
"""A network with its weights. It maps observations to raw actions; any recurrent state is appended to both."""


class Controller:
    """A controller for one robot, without the weights of its network.

    Its methods are pure. Those that take `hyperparameters` read the names in `self.hyperparameters` from it, and by
    default use those values as constants.

    Args:
        robot: The robot, before `settings` change its gains and its hip mode.
        settings: The controller's section of the config.
        gait: The gait of a legged robot, if it has a gait clock.
        lqr_gain: K, shape (2, 6), for a residual controller or for a teacher.
        hips_to_pd: Whether the PD loop holds the hips of a network that was trained to command them.
        vision: The height scan and the rays, if it has any.
        ticks_per_period: The number of calls in each control period.
        command_ranges: The trained (low, high) of each command, which sets the gait's rate limit.
        user_terms: User-defined commands, observations and actions.
        bumpless_transfer: Whether an LQR initialises its state to take over a moving robot without a torque step.
    """

    def __init__(
        self,
        robot: Robot,
        settings: ControllerSettings,
        gait: GaitSettings | None = None,
        lqr_gain: np.ndarray | None = None,
        hips_to_pd: bool = False,
        vision: VisionSettings | None = None,
        ticks_per_period: int = 1,
        *,
        command_ranges: CommandRanges | None = None,
        user_terms: UserTerms = NO_USER_TERMS,
        bumpless_transfer: bool = False,
    ) -> None:
        self.settings, self.unmodified_robot, self.user_terms = settings, robot, user_terms
        self.ticks_per_period, self.tick_s = ticks_per_period, settings.period_s / ticks_per_period
        robot = apply_gains(robot, settings.kp, settings.kd)
        training_robot = apply_hip_mode(robot, settings.hips)
        robot = self.robot = robot if hips_to_pd else training_robot
        geometry = compute_stance_geometry(robot)
        self.joint_range_rad = geometry.joint_range_rad
        self.gait = Gait(robot, gait, geometry, command_ranges or {}) if gait else None
        self.ray_layout = RayLayout(vision, robot) if vision else None
        self.has_teacher = lqr_gain is not None
        self.has_rate_limit = gait is not None and gait.ease_s > 0

        context = self._context = TermContext(
            robot=robot,
            settings=settings,
            ticks_per_period=ticks_per_period,
            commands=CommandLayout([*robot.command_specs, *user_terms.command_specs]),
            signals=build_signal_set(robot, settings, user_terms, self.ray_layout),
            action_space=ActionSpace(robot, training_robot, settings, self.joint_range_rad, hips_to_pd),
            gait=self.gait,
            ray_layout=self.ray_layout,
            lqr_gain=lqr_gain,
        )
        self.inputs = context.signals.inputs
        """The element names of each sensor signal that it reads."""
        self.command_specs, self.command_names = context.commands.specs, context.commands.names
        self.motion_command_indices = context.commands.get_indices(context.commands.velocity_names)
        """The columns of the commands that move the robot over the ground."""
        self.integrated_commands = context.integrated_commands
        self.learned_motor_indices = context.action_space.learned_motor_indices
        self.action_mirror = context.action_space.mirror

        image_shape = None
        if self.ray_layout and self.ray_layout.settings.encoder == "cnn":
            image_shape = self.ray_layout.image_shape
        self.architecture = Architecture(settings.hidden, settings.network, image_shape)
        terms = assemble_terms(context, user_terms, self.architecture.recurrent_state_size, bumpless_transfer)
        self._terms = terms
        self.observation_mirror = Mirror.concatenate([term.mirror for term in terms.observations])
        self.observation_sizes, self.memory_sizes = terms.observation_sizes, terms.memory_sizes
        self.hyperparameters = {name: value for term in terms.updates for name, value in term.hyperparameters.items()}

    @property
    def user_functions(self) -> list[TermFunction]:
        """The functions of the observation and action terms that the config lists."""
        terms = [*self._terms.user_observations.values(), *self._terms.user_actions.values()]
        return [term.function for term in terms if isinstance(term, FunctionObservation | FunctionAction)]

    @property
    def user_term_metadata(self) -> dict[str, Any]:
        """What `UserTerms.from_metadata` needs from the controller file to rebuild this controller's layout."""
        return self.user_terms.build_metadata(self._terms.user_observations, self._terms.user_actions)

    def _resolve_hyperparameters(self, hyperparameters: HyperparameterValues | None) -> HyperparameterValues:
        return self.hyperparameters if hyperparameters is None else hyperparameters

    def create_initial_memory(self, batch_size: int) -> Memory:
        """Return the memory at the start of an episode, which is all zeros."""
        return {name: np.zeros((batch_size, size), np.float32) for name, size in self.memory_sizes.items()}

    def unpack_memory(self, packed_memory: Array) -> Memory:
        """Split the `memory` tensor of a controller file into its entries."""
        memory, start = {}, 0
        for name, size in self.memory_sizes.items():
            memory[name] = packed_memory[:, start : start + size]
            start += size
        return memory

    def filter_signals(
        self, memory: Memory, signals: Signals, hyperparameters: HyperparameterValues | None = None
    ) -> tuple[Signals, Memory]:
        """Return the signals after any low-pass filter, and the updated memory."""
        if self._terms.low_pass_filter is None:
            return signals, memory
        return self._terms.low_pass_filter.filter_signals(
            memory, signals, self._resolve_hyperparameters(hyperparameters)
        )

    def compute_observation(
        self, memory: Memory, signals: Signals, command: jax.Array, hyperparameters: HyperparameterValues | None = None
    ) -> tuple[jax.Array, Memory]:
        """Return the network's input for the filtered `signals`, and the updated memory."""
        state = ObservationState(
            signals=self._context.signals.derive_signals(signals),
            raw_command=command,
            command=command,
            memory=memory | {memory_keys.STARTED: jnp.maximum(memory[memory_keys.STARTED], 1.0)},
            has_started=memory[memory_keys.STARTED] > 0,
            hyperparameters=self._resolve_hyperparameters(hyperparameters),
        )
        for term in self._terms.updates:
            term.update(state)
        blocks = [term.compute_observation(state) for term in self._terms.observations]
        return jnp.concatenate(blocks, axis=1), state.memory

    def compute_targets(
        self,
        memory: Memory,
        raw_action: jax.Array,
        command: jax.Array,
        hyperparameters: HyperparameterValues | None = None,
    ) -> tuple[jax.Array, Memory]:
        """Return the motor targets for the network's output, in rad or N m, and the updated memory.

        `memory` is the one that `compute_observation` returned, and `raw_action` may include exploration noise.
        """
        state = ActionState(
            raw_action=raw_action,
            targets=self._context.action_space.stance_targets,
            command=command,
            memory=dict(memory),
            hyperparameters=self._resolve_hyperparameters(hyperparameters),
        )
        for term in self._terms.actions:
            term.apply(state)
        return state.targets, state.memory

    def interpolate_targets(self, memory: Memory) -> tuple[jax.Array, Memory]:
        """Return this tick's motor targets and the updated memory. `ticks_per_period` must be above 1."""
        return compute_tick_targets(self._context, memory)

    def __call__(self, actor: Actor, memory: Memory, signals: Signals, command: jax.Array) -> tuple[jax.Array, Memory]:
        """Run one tick, and return the motor targets and the next memory."""
        signals, memory = self.filter_signals(memory, signals)
        observation, next_memory = self.compute_observation(memory, signals, command)
        if self.architecture.recurrent_state_size:
            outputs = actor(jnp.concatenate([observation, memory[memory_keys.RECURRENT_STATE]], axis=1))
            raw_action = outputs[:, : len(self.action_mirror)]
            next_memory[memory_keys.RECURRENT_STATE] = outputs[:, len(self.action_mirror) :]
        else:
            raw_action = actor(observation)
        targets, next_memory = self.compute_targets(next_memory, raw_action, command)
        if self.ticks_per_period == 1:
            return targets, next_memory
        # The graph has no branches, so the network runs at every tick, and its result is used only at the first.
        is_first_tick = memory[memory_keys.TICK] < 0.5
        return self.interpolate_targets(
            {name: jnp.where(is_first_tick, next_memory[name], memory[name]) for name in memory}
        )

    def call_packed(self, actor: Actor, inputs: Signals, packed_memory: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Run one tick as the controller file does: with `command` among the inputs, and the memory as one tensor."""
        signals = {name: inputs[name] for name in self.inputs}
        targets, memory = self(actor, self.unpack_memory(packed_memory), signals, inputs["command"])
        return targets, jnp.concatenate([memory[name] for name in self.memory_sizes], axis=1)

    def compute_teacher_action(
        self, memory: Memory, signals: Signals, hyperparameters: HyperparameterValues | None = None
    ) -> jax.Array:
        """Return the raw action that imitates the LQR and the hip PD loop, given the memory after the observation."""
        context = self._context
        raw_action = context.action_space.to_raw_action(compute_teacher_torque_nm(context, memory, signals))
        if self.settings.actions == "absolute":
            return raw_action
        offset = memory[memory_keys.ACTION_OFFSET]
        return to_incremental_action(context, raw_action, offset, self._resolve_hyperparameters(hyperparameters))

    def infer_raw_action(self, memory: Memory, targets: jax.Array, command: jax.Array) -> jax.Array:
        """Return the raw action for which `compute_targets` best approximates `targets`.

        Raises ConfigError if there are user-defined action terms, which have no known inverse.
        """
        if self.user_terms.actions:
            names = ", ".join(f"actions.{name}" for name in self.user_terms.actions)
            raise ConfigError(f"The network's output cannot be inferred from logged motor targets with {names}.")
        nominal_targets, _ = self.compute_targets(memory, jnp.zeros_like(self.get_last_action(memory)), command)
        raw_action = self._context.action_space.to_raw_action(
            (targets - nominal_targets) / self.settings.action_filter_gain
        )
        if self.settings.actions == "absolute":
            return raw_action
        zero_offset = jnp.zeros_like(memory[memory_keys.ACTION_OFFSET])  # the nominal targets include the offset
        return to_incremental_action(self._context, raw_action, zero_offset, self.hyperparameters)

    def get_rate_limited_command(self, memory: Memory, command: jax.Array) -> jax.Array:
        """Return the command that the controller follows, as of the last `compute_observation`."""
        if self.has_rate_limit:
            return apply_rate_limit(self._context.commands, memory, command)
        return jnp.asarray(command)

    def is_moving(self, command: jax.Array) -> jax.Array:
        """Return whether the velocity elements of `command` request motion, shape (batch, 1)."""
        commands = self._context.commands
        return is_moving(commands.select_columns(command, *commands.velocity_names))

    def get_last_action(self, memory: Memory) -> Array:
        """Return the network's latest output, after clipping and any filter."""
        return memory[memory_keys.LAST_ACTION]

    def replace_last_action(self, memory: Memory, raw_action: Array) -> Memory:
        """Return a copy of `memory` whose last action is `raw_action`."""
        return memory | {memory_keys.LAST_ACTION: raw_action}

    def get_error_integral(self, memory: Memory) -> Array:
        """Return the normalised integral of the error in each of `integrated_commands`, from -1 to 1."""
        return memory[memory_keys.ERROR_INTEGRAL]

    def get_odometry_error(self, memory: Memory) -> Array:
        """Return the filtered error of each velocity command that `gait.odometry` estimates, shape (batch, 3)."""
        return memory[memory_keys.ODOMETRY_ERROR]

    def get_gait_amplitude(self, memory: Memory) -> Array:
        """Return the gait's amplitude, from 0 when standing to 1 when walking; shape (batch, 1)."""
        return memory[memory_keys.GAIT_AMPLITUDE]

    def compute_swing_profile(self, memory: Memory, hyperparameters: HyperparameterValues | None = None) -> jax.Array:
        """Return each foot's nominal height as a fraction of the gait's swing height, shape (batch, feet)."""
        assert self.gait
        phase, amplitude = memory[memory_keys.GAIT_PHASE], memory[memory_keys.GAIT_AMPLITUDE]
        return self.gait.compute_swing_profile(phase, amplitude, self._resolve_hyperparameters(hyperparameters))


def create_zero_actor(output_size: int) -> Actor:
    """Return an actor whose outputs are all zero, for a controller that is only its LQR."""
    return lambda observation: observation[:, :1] * np.zeros((1, output_size), np.float32)

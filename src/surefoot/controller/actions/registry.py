"""Registration of action terms."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, overload

import jax
import jax.numpy as jnp

from surefoot.controller import memory_keys
from surefoot.controller.signals import Signals, build_joint_mirror
from surefoot.controller.term_definition import TermDefinition, validate_signal_names
from surefoot.controller.term_function import TermFunction
from surefoot.controller.terms import ActionState, ActionTerm, ObservationState, TermContext
from surefoot.core.registry import Registry, get_term_parameters

ACTION_TERMS = Registry[TermDefinition[ActionTerm]]("action term")

PREVIOUS_TARGETS_SIGNAL = "previous_targets"
"""The signal, for action terms only, that holds the motor targets of the previous control period."""


class FunctionAction(ActionTerm):
    """A stage that is a function of the motor targets, the signals and the command.

    Training explores between the observation and the action, so the signals are passed from one to the other in memory.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., jax.Array],
        signal_names: Sequence[str],
        context: TermContext,
        /,
        **parameters: Any,
    ) -> None:
        def call_with_targets(signals: Signals) -> jax.Array:
            return function(signals.pop("targets"), signals, **parameters)

        commands, motor_mirror = context.commands, build_joint_mirror(context.robot, context.robot.joints)
        sensor_mirrors = {key: mirror for key, mirror in context.signals.mirrors.items() if key in signal_names}
        self._memory_keys = {key: f"{name}_{key}_reading" for key in sensor_mirrors}
        self.memory_sizes = {self._memory_keys[key]: len(mirror) for key, mirror in sensor_mirrors.items()}
        self._stance_targets = context.action_space.stance_targets
        self._reads_previous_targets = PREVIOUS_TARGETS_SIGNAL in signal_names

        input_mirrors = sensor_mirrors | {"targets": motor_mirror, "command": commands.build_mirror(commands.names)}
        if self._reads_previous_targets:
            input_mirrors[PREVIOUS_TARGETS_SIGNAL] = motor_mirror
        self.function = TermFunction(
            label=f"action term {name}",
            function=call_with_targets,
            input_mirrors=input_mirrors,
            commands=commands,
            output_size=len(motor_mirror),
        )

    def update(self, state: ObservationState) -> None:
        """Store the signals that the function reads."""
        for signal_name, key in self._memory_keys.items():
            state.memory[key] = state.signals[signal_name]

    def apply(self, state: ActionState) -> None:
        """Replace the targets with the function's result."""
        inputs = {signal_name: state.memory[key] for signal_name, key in self._memory_keys.items()}
        inputs |= {"targets": state.targets, "command": state.command}
        if self._reads_previous_targets:
            inputs[PREVIOUS_TARGETS_SIGNAL] = self._stance_targets + state.memory[memory_keys.PREVIOUS_TARGETS]
        state.targets = self.function({name: jnp.asarray(values) for name, values in inputs.items()})


@overload
def action_term[Implementation: Callable[..., Any]](implementation: Implementation, /) -> Implementation: ...
@overload
def action_term[Implementation: Callable[..., Any]](
    *, name: str | None = None, signals: Sequence[str] = (), enabled_by: str | None = None
) -> Callable[[Implementation], Implementation]: ...
def action_term(
    implementation: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    signals: Sequence[str] = (),
    enabled_by: str | None = None,
) -> Any:
    """Register a stage on the motor targets, which a config enables with `actions.NAME = true`.

    The function takes `(targets, signals)` and returns new targets. They have shape (worlds, motors), in rad for
    position motors and in N m for torque motors. It runs once in each control period, after the network's output is
    added to the nominal targets, and before they are clipped to the joint and torque limits. It must use `jax.numpy`,
    as it is traced into the controller file. `signals` also holds the command: all of it as "command", and each
    element as "command.NAME". The function's keyword-only arguments are its parameters, which a config sets with
    `actions.NAME = {parameter = value}`.

    Args:
        implementation: The function. Built-in terms are subclasses of `ActionTerm`.
        name: Its name in a config. The default is the function's name.
        signals: The inputs of the controller file that it reads, such as "joint_position". The name
            "previous_targets" gives the final targets of the previous period, which start at the stance.
        enabled_by: For a built-in term that a config cannot list by name: the setting that controls it.
    """

    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        term_name = name or getattr(implementation, "__name__", "")
        signal_names = validate_signal_names(f"action term {term_name}", signals)
        create = implementation
        if not inspect.isclass(implementation):
            create = partial(FunctionAction, term_name, implementation, signal_names)
        definition = TermDefinition[ActionTerm](
            create=create,
            description=inspect.getdoc(implementation) or "",
            signals=signal_names,
            parameters=get_term_parameters(implementation),
            enabled_by=enabled_by,
        )
        ACTION_TERMS.register(term_name, definition, implementation.__module__)
        return implementation

    return register if implementation is None else register(implementation)

"""Registration of observation terms."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, overload

import jax

from surefoot.controller.observations.mirror_inference import check_mirror, infer_mirror
from surefoot.controller.term_definition import TermDefinition, validate_signal_names
from surefoot.controller.term_function import TermFunction
from surefoot.controller.terms import ObservationState, ObservationTerm, TermContext
from surefoot.core.registry import Registry, get_term_parameters
from surefoot.core.symmetry import Mirror
from surefoot.errors import ConfigError

OBSERVATION_TERMS = Registry[TermDefinition[ObservationTerm]]("observation term")


class FunctionObservation(ObservationTerm):
    """An observation that is a stateless function of the signals and the command."""

    def __init__(self, function: TermFunction, mirror: Mirror) -> None:
        self.function, self.mirror = function, mirror

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Call the function with the rate-limited command."""
        return self.function(state.signals | {"command": state.command})


def _create_function_observation(
    name: str,
    function: Callable[..., jax.Array],
    mirror_signs: Sequence[int] | None,
    mirror_like: str | None,
    context: TermContext,
    /,
    **parameters: Any,
) -> FunctionObservation:
    commands = context.commands
    term_function = TermFunction(
        label=f"observation term {name}",
        function=partial(function, **parameters),
        input_mirrors=context.signals.mirrors | {"command": commands.build_mirror(commands.names)},
        commands=commands,
        output_size=None,
    )
    if mirror_like is not None:
        mirror = term_function.input_mirrors[mirror_like]
    elif mirror_signs is not None:
        mirror = Mirror.from_signs(*mirror_signs)
        check_mirror(replace(term_function, output_size=len(mirror)), mirror)
    else:
        mirror = infer_mirror(term_function)
    return FunctionObservation(replace(term_function, output_size=len(mirror)), mirror)


def _validate_mirror_arguments(
    name: str, signals: Sequence[str], mirror_signs: Sequence[int] | None, mirror_like: str | None
) -> None:
    if mirror_signs is not None and mirror_like is not None:
        raise ConfigError(f"The observation term {name} has both mirror_signs and mirror_like; expected at most one.")
    if mirror_like is not None and mirror_like not in signals:
        raise ConfigError(
            f"The observation term {name} has mirror_like={mirror_like!r}; expected one of its signals {list(signals)}."
        )
    if mirror_signs is None:
        return
    is_sequence = isinstance(mirror_signs, Sequence) and len(mirror_signs) > 0
    if not is_sequence or any(sign not in (1, -1) for sign in mirror_signs):
        raise ConfigError(
            f"The observation term {name} has mirror_signs={mirror_signs!r}; expected a list with 1 or -1 for each "
            "column."
        )


@overload
def observation_term[Implementation: Callable[..., Any]](implementation: Implementation, /) -> Implementation: ...
@overload
def observation_term[Implementation: Callable[..., Any]](
    *,
    name: str | None = None,
    signals: Sequence[str] = (),
    mirror_signs: Sequence[int] | None = None,
    mirror_like: str | None = None,
    enabled_by: str | None = None,
) -> Callable[[Implementation], Implementation]: ...
def observation_term(
    implementation: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    signals: Sequence[str] = (),
    mirror_signs: Sequence[int] | None = None,
    mirror_like: str | None = None,
    enabled_by: str | None = None,
) -> Any:
    """Register an input of the network, which a config enables with `observations.NAME = true`.

    The function takes a mapping of signals, each of shape (worlds, n), and returns an array of shape (worlds, n) with
    values of about unit magnitude. It must use `jax.numpy`, as it is traced into the controller file. The mapping
    also holds the rate-limited command: all of it as "command", and each element as "command.NAME". The function's
    keyword-only arguments are its parameters, which a config sets with `observations.NAME = {parameter = value}`.

    Args:
        implementation: The function. Built-in terms that have memory are subclasses of `ObservationTerm`.
        name: Its name in a config. The default is the function's name.
        signals: The inputs of the controller file that it reads, such as "gravity" or "acceleration".
        mirror_signs: For each column, 1 if it keeps its sign when left and right are swapped, and -1 if it changes.
            By default the reflection is inferred by calling the function on mirrored inputs.
        mirror_like: In place of `mirror_signs`: a signal whose columns are reflected as the result's are.
        enabled_by: For a built-in term that a config cannot list by name: the setting that controls it.
    """

    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        term_name = name or getattr(implementation, "__name__", "")
        signal_names = validate_signal_names(f"observation term {term_name}", signals)
        _validate_mirror_arguments(term_name, signal_names, mirror_signs, mirror_like)
        create = implementation
        if not inspect.isclass(implementation):
            create = partial(_create_function_observation, term_name, implementation, mirror_signs, mirror_like)
        definition = TermDefinition[ObservationTerm](
            create=create,
            description=inspect.getdoc(implementation) or "",
            signals=signal_names,
            parameters=get_term_parameters(implementation),
            enabled_by=enabled_by,
        )
        OBSERVATION_TERMS.register(term_name, definition, implementation.__module__)
        return implementation

    return register if implementation is None else register(implementation)

"""The registries of task terms, and the decorators that add to them. Built-in and user-defined terms use the same ones.

A term is a function that JAX traces. Its keyword-only arguments are its parameters, which a config may set. A float
that the config sets arrives as a traced scalar, so that changing it causes no recompilation.
"""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import jax
import jax.numpy as jnp

from surefoot.core.command_spec import CommandSpec, TimeoutBehaviour
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.morphology import Morphology
from surefoot.core.registry import Registry, TermParameters, get_term_parameters, validate_term_parameters
from surefoot.core.settings import Requires
from surefoot.errors import ConfigError, format_unknown_name
from surefoot.tasks.rewards.kernel import reward_command_tracking
from surefoot.tasks.settings import CommandSettings
from surefoot.tasks.step import MeasurementStep, Step

type TermFunction = Callable[..., Any]
type Requirements = str | Requires | Iterable[str | Requires]

# Features that a term can require. A config that uses the term without one of these three is invalid.
GAIT_CLOCK = "gait_clock"
BALANCE = "balance"
RIGID_BODY = "rigid_body"
# The task adds these to its checkpointed state when a term requires them.
ACTION_CHANGE = "action_change"
EPISODE_FRAME = "episode_frame"
SUCCESS_STATE = "success_state"

_FEATURES = (GAIT_CLOCK, BALANCE, RIGID_BODY, ACTION_CHANGE, EPISODE_FRAME, SUCCESS_STATE)


@dataclass(frozen=True, kw_only=True)
class Term:
    """A registered function, with its declarations."""

    name: str
    function: TermFunction
    module: str
    """The module that registered the term."""
    description: str | None
    """The comment that `surefoot show` prints."""
    parameter_defaults: TermParameters
    features: frozenset[str] = frozenset()
    """The features without which the term cannot be computed."""
    requires: tuple[Requires, ...] = ()
    """The conditions without which the term has no effect."""

    def find_missing_feature(self, morphology: Morphology, has_gait_clock: bool) -> str | None:
        """Return a description of the first required feature that is unavailable, or None."""
        if GAIT_CLOCK in self.features and not has_gait_clock:
            return "a walking robot, with a gait clock"
        if BALANCE in self.features and not morphology.balances_on_wheels:
            return "a balancing robot with wheels"
        if RIGID_BODY in self.features and not morphology.is_rigid_body:
            return "a rigid-body robot"
        return None

    def configure(self, config_key: str, parameters: TermParameters) -> ConfiguredTerm:
        """Bind the `parameters` that the config gives under `config_key`. Raises ConfigError if one is invalid."""
        validated = validate_term_parameters(config_key, parameters, self.parameter_defaults)
        return ConfiguredTerm(self, config_key, {name: validated[name] for name in parameters})


@dataclass(frozen=True, kw_only=True)
class CommandTerm(Term):
    """A term that measures the true value of the command `spec`."""

    spec: CommandSpec


@dataclass(frozen=True, kw_only=True)
class MetricTerm(Term):
    """A term whose mean is reported by evaluation."""

    unit: str
    label: str


def _is_float_parameter(value: object) -> bool:
    elements = value if isinstance(value, tuple) else (value,)
    return bool(elements) and all(isinstance(element, float) for element in elements)


@dataclass(frozen=True)
class ConfiguredTerm:
    """A term with the parameters that a config sets under `config_key`. The others keep their defaults."""

    term: Term
    config_key: str
    parameters: TermParameters

    @property
    def hyperparameter_values(self) -> dict[str, Any]:
        """The floats and tuples of floats among `parameters`, keyed by `config_key.parameter`."""
        return {
            f"{self.config_key}.{name}": value for name, value in self.parameters.items() if _is_float_parameter(value)
        }

    def get_parameters(self, hyperparameters: Hyperparameters | None) -> dict[str, Any]:
        """Return the function's keyword arguments, with the floats read from `hyperparameters` unless that is None."""
        parameters = dict(self.parameters)
        for name, value in self.parameters.items():
            if hyperparameters is not None and _is_float_parameter(value):
                traced_value = hyperparameters[f"{self.config_key}.{name}"]
                parameters[name] = tuple(traced_value) if isinstance(value, tuple) else traced_value
        return parameters

    def __call__(self, step: MeasurementStep, hyperparameters: Hyperparameters | None = None) -> jax.Array:
        """Evaluate a term that maps a step to shape (worlds,). Raises ConfigError for any other shape."""
        try:
            values = jnp.asarray(self.term.function(step, **self.get_parameters(hyperparameters)))
        except AttributeError as error:
            if error.obj is not step or isinstance(step, Step):
                raise
            raise ConfigError(
                f"{self.config_key} reads step.{error.name}. A command or metric term can read only step.truth, "
                "step.robot, step.scale and step.foot_height_m."
            ) from error
        if values.shape != step.truth.position_m.shape[:1]:
            raise ConfigError(f"{self.config_key}: the term returned the shape {values.shape}; expected (worlds,).")
        return values


COMMAND_TERMS = Registry[CommandTerm]("command term")
REWARD_TERMS = Registry[Term]("reward term")
TERMINATION_TERMS = Registry[Term]("ending")
RESET_TERMS = Registry[Term]("reset term")
METRIC_TERMS = Registry[MetricTerm]("metric")


def _get_term_fields(function: TermFunction, name: str | None, requires: Requirements) -> dict[str, Any]:
    """Return the fields of `Term` for a decorated function."""
    if not callable(function):
        raise ConfigError(f"Expected a function to decorate, got {function!r}. Pass options by keyword, as name=...")
    requirements = [requires] if isinstance(requires, str | Requires) else list(requires)
    features = [entry for entry in requirements if not isinstance(entry, Requires)]
    for feature in features:
        if feature not in _FEATURES:
            raise ConfigError(f"requires: {format_unknown_name('feature', feature, _FEATURES)}")
    return {
        "name": name or getattr(function, "__name__", ""),
        "function": function,
        "module": function.__module__,
        "description": inspect.cleandoc(function.__doc__) if function.__doc__ else None,
        "parameter_defaults": get_term_parameters(function),
        "features": frozenset(features),
        "requires": tuple(entry for entry in requirements if isinstance(entry, Requires)),
    }


def _build_decorator(
    registry: Registry[Term], function: TermFunction | None, name: str | None, requires: Requirements
) -> Any:
    """Register `function` and return it. If it is None, return a decorator that does so."""

    def register_term(function: TermFunction) -> TermFunction:
        term = Term(**_get_term_fields(function, name, requires))
        registry.register(term.name, term, term.module)
        return function

    return register_term if function is None else register_term(function)


@overload
def reward_term[F: TermFunction](function: F, /) -> F: ...
@overload
def reward_term[F: TermFunction](*, name: str | None = None, requires: Requirements = ()) -> Callable[[F], F]: ...
def reward_term(
    function: TermFunction | None = None, /, *, name: str | None = None, requires: Requirements = ()
) -> Any:
    """Register `function(step, *, parameters) -> (worlds,)` as a reward, for `rewards.NAME` in a config.

    Weights are positive, so a penalty returns negative values. `step` is a `surefoot.Step`.

    Args:
        function: The term, if the decorator is used without arguments.
        name: The config key. By default it is the function's name.
        requires: What the term needs, from "gait_clock", "balance" and "rigid_body". A config without it is rejected.
    """
    return _build_decorator(REWARD_TERMS, function, name, requires)


@overload
def ending[F: TermFunction](function: F, /) -> F: ...
@overload
def ending[F: TermFunction](*, name: str | None = None, requires: Requirements = ()) -> Callable[[F], F]: ...
def ending(function: TermFunction | None = None, /, *, name: str | None = None, requires: Requirements = ()) -> Any:
    """Register `function(step, *, parameters) -> (worlds,)` as a termination, for `episode.endings` in a config.

    Where it returns true, the episode ends and counts as a fall. The arguments are those of `reward_term`.
    """
    return _build_decorator(TERMINATION_TERMS, function, name, requires)


@overload
def reset_term[F: TermFunction](function: F, /) -> F: ...
@overload
def reset_term[F: TermFunction](*, name: str | None = None, requires: Requirements = ()) -> Callable[[F], F]: ...
def reset_term(function: TermFunction | None = None, /, *, name: str | None = None, requires: Requirements = ()) -> Any:
    """Register `function(state, sampler, *, parameters) -> state` as a reset term, for `resets.NAME` in a config.

    It changes the `InitialState` of training episodes, and takes its random numbers from the `RandomSampler`. The
    arguments are those of `reward_term`.
    """
    return _build_decorator(RESET_TERMS, function, name, requires)


@overload
def metric[F: TermFunction](function: F, /) -> F: ...
@overload
def metric[F: TermFunction](
    *, name: str | None = None, unit: str = "", label: str | None = None, requires: Requirements = ()
) -> Callable[[F], F]: ...
def metric(
    function: TermFunction | None = None,
    /,
    *,
    name: str | None = None,
    unit: str = "",
    label: str | None = None,
    requires: Requirements = (),
) -> Any:
    """Register `function(step, *, parameters) -> (worlds,)` as a metric, for `metrics.NAME` in a config.

    Evaluation reports its mean. The function can read `step.truth`, `step.robot`, `step.scale` and
    `step.foot_height_m`.

    Args:
        function: The term, if the decorator is used without arguments.
        name: The config key. By default it is the function's name.
        unit: The unit that the scorecard prints.
        label: The text that the scorecard prints. By default it is derived from the name.
        requires: As for `reward_term`.
    """

    def register_term(function: TermFunction) -> TermFunction:
        fields = _get_term_fields(function, name, requires)
        term = MetricTerm(**fields, unit=unit, label=label or fields["name"].replace("_", " ").capitalize())
        METRIC_TERMS.register(term.name, term, term.module)
        return function

    return register_term if function is None else register_term(function)


def _validate_command_spec(spec: CommandSpec, module: str) -> None:
    if spec.name in CommandSettings.model_fields and not module.startswith("surefoot."):
        raise ConfigError(
            f"The command name {spec.name} conflicts with the setting commands.{spec.name}. Choose another name."
        )
    if spec.mirror_sign not in (1, -1):
        raise ConfigError(f"Command {spec.name}: mirror_sign = {spec.mirror_sign!r}; expected 1 or -1.")
    if spec.on_timeout not in ("neutral", "hold"):
        raise ConfigError(f"Command {spec.name}: on_timeout = {spec.on_timeout!r}; expected 'neutral' or 'hold'.")
    if spec.neutral_value is not None and not math.isfinite(spec.neutral_value):
        raise ConfigError(
            f"Command {spec.name}: neutral_value = {spec.neutral_value}; expected a finite number or None."
        )


def _has_command_range(command_name: str, context: Any) -> bool:
    return command_name in context.commands.ranges


def _register_tracking_reward(command: CommandTerm) -> None:
    """Register the reward `track_NAME` for `command`, unless one with that name exists."""
    name = f"track_{command.name}"
    if name in list(REWARD_TERMS):
        return
    # Partials of module-level functions can be pickled, for the workers of a sweep.
    function = partial(reward_command_tracking, command.name)
    needs_command = Requires(
        partial(_has_command_range, command.name),
        f"commands.{command.name} is not set",
        f"Set commands.{command.name} = [low, high]",
    )
    term = Term(
        name=name,
        function=function,
        module=command.module,
        description=f"Reward tracking of the {command.name} command. `width` is the kernel's width, in its unit.",
        parameter_defaults=get_term_parameters(function),
        requires=(needs_command,),
    )
    REWARD_TERMS.register(name, term, term.module)


@overload
def command_term[F: TermFunction](function: F, /) -> F: ...
@overload
def command_term[F: TermFunction](
    *,
    name: str | None = None,
    unit: str = "",
    mirror_sign: int = 1,
    neutral_value: float | None = 0.0,
    on_timeout: TimeoutBehaviour = "neutral",
    tracking_reward: bool = True,
    requires: Requirements = (),
) -> Callable[[F], F]: ...
def command_term(
    function: TermFunction | None = None,
    /,
    *,
    name: str | None = None,
    unit: str = "",
    mirror_sign: int = 1,
    neutral_value: float | None = 0.0,
    on_timeout: TimeoutBehaviour = "neutral",
    tracking_reward: bool = True,
    requires: Requirements = (),
) -> Any:
    """Register a command, for `commands.NAME = [low, high]` in a config.

    `function(step, *, parameters) -> (worlds,)` measures the true value of the commanded quantity. It can read
    `step.truth`, `step.robot`, `step.scale` and `step.foot_height_m`.

    Args:
        function: The term, if the decorator is used without arguments.
        name: The config key. By default it is the function's name.
        unit: The unit of the command and of the true value.
        mirror_sign: 1 if swapping left and right leaves the quantity unchanged, and -1 if that negates it.
        neutral_value: The command for a robot at rest. None selects the middle of the trained range.
        on_timeout: Whether the runtime ramps to "neutral" or "hold"s the command when its source is lost.
        tracking_reward: Whether to also register the reward `track_NAME`, whose parameter is `width`.
        requires: As for `reward_term`.
    """

    def register_term(function: TermFunction) -> TermFunction:
        fields = _get_term_fields(function, name, requires)
        spec = CommandSpec(
            name=fields["name"],
            unit=unit,
            mirror_sign=mirror_sign,
            neutral_value=None if neutral_value is None else float(neutral_value),
            on_timeout=on_timeout,
        )
        term = CommandTerm(**fields, spec=spec)
        _validate_command_spec(spec, term.module)
        COMMAND_TERMS.register(term.name, term, term.module)
        if tracking_reward:
            _register_tracking_reward(term)
        return function

    return register_term if function is None else register_term(function)

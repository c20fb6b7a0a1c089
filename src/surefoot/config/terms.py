"""Connects a config's term entries to the term registries: names, parameters, requirements and descriptions."""

from collections.abc import Collection
from typing import Any, NamedTuple, cast

from surefoot.config.schema import Config
from surefoot.config.term_entries import (
    SHORTHAND_KEYS,
    TERM_SECTIONS,
    TermKind,
    get_entry_parameters,
    get_shorthand_value,
)
from surefoot.controller.actions.registry import ACTION_TERMS
from surefoot.controller.observations.registry import OBSERVATION_TERMS
from surefoot.controller.user_terms import validate_user_terms
from surefoot.core.morphology import Morphology
from surefoot.core.registry import Registry, validate_term_parameters
from surefoot.core.settings import Requires
from surefoot.errors import ConfigError, format_unknown_name
from surefoot.tasks.settings import CommandSettings
from surefoot.tasks.terms import COMMAND_TERMS, GAIT_CLOCK, METRIC_TERMS, RESET_TERMS, REWARD_TERMS, TERMINATION_TERMS

TERM_REGISTRIES: dict[TermKind, Registry[Any]] = {
    "observations": OBSERVATION_TERMS,
    "actions": ACTION_TERMS,
    "commands": COMMAND_TERMS,
    "rewards": REWARD_TERMS,
    "endings": TERMINATION_TERMS,
    "resets": RESET_TERMS,
    "metrics": METRIC_TERMS,
}

_CONTROLLER_TERM_KINDS = ("observations", "actions")
_DISABLED_VALUES = {"rewards": 0.0, "commands": None}  # `False` in every other section


def get_term_conditions(kind: TermKind, name: str) -> list[Requires]:
    """Return the conditions without which the term has no effect. An unregistered term has none."""
    term = TERM_REGISTRIES[kind].find(name)
    return list(term.requires) if term else []


def get_term_description(kind: TermKind, name: str) -> str | None:
    """Return the term's docstring, or None if the term is not registered."""
    term = TERM_REGISTRIES[kind].find(name)
    return term.description if term else None


def get_parameter_defaults(kind: TermKind, name: str) -> dict[str, Any]:
    """Return the default of each parameter of the term. An unregistered term has none."""
    term = TERM_REGISTRIES[kind].find(name)
    if term is None:
        return {}
    return dict(term.parameters if kind in _CONTROLLER_TERM_KINDS else term.parameter_defaults)


def requires_gait_clock(reward_name: str) -> bool:
    """Return whether the reward term is registered and reads the gait clock."""
    term = REWARD_TERMS.find(reward_name)
    return term is not None and GAIT_CLOCK in term.features


def list_term_names(config: Config, kind: TermKind) -> Collection[str]:
    """Return the names of the terms of `kind` that `config` mentions, whether they are enabled or not."""
    return config.get_term_parameters(kind) if kind == "endings" else config.get_term_entries(kind)


def select_registered_terms(config: Config, kind: TermKind) -> dict[str, dict[str, Any]]:
    """Return the parameters that `config` sets for each term of `kind` that is enabled and registered."""
    enabled_terms = config.get_term_parameters(kind)
    return {name: parameters for name, parameters in enabled_terms.items() if TERM_REGISTRIES[kind].find(name)}


def format_unknown_command_key(name: str) -> str:
    """Return the error message for `commands.NAME`, where `name` is neither a setting nor a registered command."""
    keys = [f"commands.{choice}" for choice in dict.fromkeys([*CommandSettings.model_fields, *COMMAND_TERMS])]
    return f"{format_unknown_name('key', f'commands.{name}', keys)} A user-defined command must be registered first."


def _get_section_key(kind: TermKind) -> str:
    return "episode.endings" if kind == "endings" else kind


def _check_term_names(config: Config, kind: TermKind, exempt_names: Collection[str]) -> None:
    registry = TERM_REGISTRIES[kind]
    for name in list_term_names(config, kind):
        if name in exempt_names or registry.find(name):
            continue
        if kind == "commands":
            raise ConfigError(format_unknown_command_key(name))
        raise ConfigError(f"{_get_section_key(kind)}: {registry.format_unknown_name(name)}")


def _validate_task_terms(config: Config, kind: TermKind, morphology: Morphology) -> None:
    for name, parameters in select_registered_terms(config, kind).items():
        key, term = f"{_get_section_key(kind)}.{name}", TERM_REGISTRIES[kind][name]
        validate_term_parameters(key, parameters, term.parameter_defaults)
        if missing_feature := term.find_missing_feature(morphology, config.active_gait is not None):
            raise ConfigError(f"{key} needs {missing_feature}.")


def require_registered_terms(config: Config, previous_config: Config | None = None) -> None:
    """Raise `ConfigError` unless each term of `config` is registered, has valid parameters and suits the robot.

    The terms of `previous_config` need not be registered, so that a finished run can be used without their code.
    """
    morphology = config.robot_spec.morphology
    for kind in TERM_REGISTRIES:
        _check_term_names(config, kind, list_term_names(previous_config, kind) if previous_config else ())
        if kind not in _CONTROLLER_TERM_KINDS:
            _validate_task_terms(config, kind, morphology)
    validate_user_terms(select_registered_terms(config, "observations"), select_registered_terms(config, "actions"))


class TermKey(NamedTuple):
    """A dotted key that addresses a term, as in `rewards.lean`, or one of its parameters."""

    kind: TermKind
    name: str
    parameter: str
    """Empty for the term's weight, range or on/off value."""

    def get_value(self, config: Config) -> Any:
        """Return the key's value in `config`, or its default if `config` does not set it."""
        entry = config.get_term_entries(self.kind).get(self.name)
        if entry is None:
            return self.get_default()
        if self.parameter:
            return get_entry_parameters(self.kind, entry).get(self.parameter, self.get_default())
        return get_shorthand_value(self.kind, entry)

    def get_default(self) -> Any:
        """Return the parameter's default, or else the value that disables the term."""
        if self.parameter:
            return get_parameter_defaults(self.kind, self.name).get(self.parameter)
        return _DISABLED_VALUES.get(self.kind, False)

    def get_conditions(self, config: Config) -> list[Requires]:
        """Return the conditions without which the key has no effect. Disabling a term has none."""
        if self.name in config.get_term_parameters(self.kind):
            return get_term_conditions(self.kind, self.name)
        if self.parameter:
            return [Requires(lambda _: False, f"{self.kind}.{self.name} is disabled", "Enable it")]
        return []


def parse_term_key(key: str) -> TermKey | None:
    """Split a dotted `key` that addresses a term; return None for any other key."""
    section, _, remainder = key.partition(".")
    name, _, parameter = remainder.partition(".")
    if section not in TERM_SECTIONS or not name or (section == "commands" and name in CommandSettings.model_fields):
        return None
    return TermKey(cast("TermKind", section), name, "" if parameter == SHORTHAND_KEYS.get(section) else parameter)

"""The registry entry of an observation term or an action term."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from surefoot.core.settings import Requires
from surefoot.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class TermDefinition[TermType]:
    """What is known about a term before it is created for a robot."""

    create: Callable[..., TermType]
    """Takes a `TermContext`, and the term's parameters as keywords."""
    description: str
    signals: tuple[str, ...] = ()
    """The signals that the controller must provide."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The default value of each parameter."""
    enabled_by: str | None = None
    """For a built-in term that a config cannot list by name: the setting that controls it."""
    requires: tuple[Requires, ...] = ()
    """Conditions on the config without which the term has no effect."""


def validate_signal_names(term_label: str, signals: Sequence[str]) -> tuple[str, ...]:
    """Return a decorator's `signals` argument as a tuple without duplicates, or raise ConfigError."""
    if isinstance(signals, str) or not all(isinstance(name, str) for name in signals):
        raise ConfigError(f"The {term_label} has signals={signals!r}; expected a list of signal names.")
    return tuple(dict.fromkeys(signals))

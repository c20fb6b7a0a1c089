"""Registries of terms. A config holds a term's name and never its code, so a user's terms must be registered first."""

import functools
import inspect
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any

from surefoot.errors import ConfigError, format_unknown_name

PLUGIN_GROUP = "surefoot.tasks"
"""The entry point group in which an installed package names a module that registers terms."""

type TermParameters = Mapping[str, Any]


@functools.cache
def load_plugins() -> None:
    """Import each module in the entry point group, once per process."""
    for plugin in entry_points(group=PLUGIN_GROUP):
        try:
            plugin.load()
        except Exception as error:  # a failing plugin must not break tasks that do not use its terms
            logging.getLogger(__name__).warning("The terms of %s could not be loaded: %r", plugin.value, error)


class Registry[Term]:
    """The terms of one type, by name, in the order of registration. `term_type` names the type in error messages."""

    def __init__(self, term_type: str) -> None:
        self.term_type = term_type
        self._terms: dict[str, Term] = {}
        self._modules: dict[str, str] = {}

    def register(self, name: str, term: Term, module: str) -> None:
        """Add `term`, which `module` defines. The same module may replace it, as when a notebook cell runs again."""
        if not (name.isascii() and name.isidentifier()):
            raise ConfigError(
                f"The {self.term_type} name {name!r} is not an ASCII identifier. Define it with `def`, or pass name=."
            )
        if self._modules.get(name, module) != module:
            raise ConfigError(
                f"The {self.term_type} {name} conflicts with {self._modules[name]}'s. Choose another name."
            )
        self._terms[name], self._modules[name] = term, module

    def unregister(self, name: str) -> None:
        """Remove the term `name`."""
        del self._terms[name], self._modules[name]

    def find(self, name: str) -> Term | None:
        """Return the term `name`, or None. Plugins are loaded only if it is not registered yet."""
        if name not in self._terms:
            load_plugins()
        return self._terms.get(name)

    def __getitem__(self, name: str) -> Term:
        """Return the term `name`, or raise ConfigError with the valid choices."""
        term = self.find(name)
        if term is None:
            raise ConfigError(self.format_unknown_name(name))
        return term

    def __iter__(self) -> Iterator[str]:
        return iter(self._terms)

    def format_unknown_name(self, name: str) -> str:
        """Return the error message for a `name` that is not registered."""
        return f"{format_unknown_name(self.term_type, name, self._terms)} A user-defined one must be registered first."

    def get_module(self, name: str) -> str:
        """Return the name of the module that registered the term `name`."""
        return self._modules[name]

    def is_built_in(self, name: str) -> bool:
        """Return whether Surefoot itself defines the term `name`."""
        return self._modules.get(name, "").startswith("surefoot.")

    def get_user_terms(self, names: Iterable[str]) -> dict[str, Term]:
        """Return the registered terms among `names` that are not built in."""
        terms = {name: self.find(name) for name in names if not self.is_built_in(name)}
        return {name: term for name, term in terms.items() if term is not None}


def get_term_parameters(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the default of each parameter of a term. Its parameters are its keyword-only arguments."""
    defaults = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not inspect.Parameter.KEYWORD_ONLY:
            continue
        if parameter.default is inspect.Parameter.empty:
            raise ConfigError(f"The parameter {name} of {function.__name__} needs a default value.")
        defaults[name] = parameter.default
    return defaults


def _convert_parameter(value: Any, default: Any) -> Any:
    """Return `value` in the type of `default`, or raise TypeError."""
    if isinstance(default, tuple | list):
        if not isinstance(value, tuple | list) or len(value) != len(default):
            raise TypeError
        return tuple(map(_convert_parameter, value, default, strict=True))
    if type(default) is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if type(default) is float or type(value) is not type(default):
        raise TypeError
    return value


def validate_term_parameters(config_key: str, values: TermParameters, defaults: TermParameters) -> dict[str, Any]:
    """Return `defaults` updated with `values`, which the config gives under `config_key`.

    Raises ConfigError for an unknown parameter, and for a value whose type or length differs from its default's.
    """
    parameters = dict(defaults)
    for name, value in values.items():
        if not defaults:
            raise ConfigError(f"{config_key}.{name}: this term takes no parameters.")
        if name not in defaults:
            raise ConfigError(f"{config_key}: {format_unknown_name('parameter', name, defaults)}")
        try:
            parameters[name] = _convert_parameter(value, defaults[name])
        except TypeError:
            raise ConfigError(
                f"{config_key}.{name} = {value!r}: expected a value like its default, {defaults[name]!r}."
            ) from None
    return parameters

"""The commands, observations and actions that a config adds to a controller by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from surefoot.controller.actions.registry import ACTION_TERMS
from surefoot.controller.observations.registry import OBSERVATION_TERMS
from surefoot.controller.term_definition import TermDefinition
from surefoot.controller.terms import ActionState, ActionTerm, ObservationState, ObservationTerm, TermContext
from surefoot.core.command_spec import BUILT_IN_COMMANDS, CommandSpec
from surefoot.core.registry import Registry, TermParameters, validate_term_parameters
from surefoot.core.symmetry import Mirror
from surefoot.errors import ConfigError


def _bind_parameters[TermType](
    registry: Registry[TermDefinition[TermType]], section_name: str, parameters_by_term: Mapping[str, TermParameters]
) -> dict[str, TermDefinition[TermType]]:
    """Return the definitions of the named terms, with the config's values in place of the default parameters."""
    definitions = {}
    for name, values in parameters_by_term.items():
        definition, config_key = registry[name], f"{section_name}.{name}"
        if definition.enabled_by:
            raise ConfigError(f"{config_key} cannot be set, as this term is enabled by {definition.enabled_by}.")
        parameters = validate_term_parameters(config_key, values, definition.parameters)
        definitions[name] = replace(definition, parameters=parameters)
    return definitions


class _StoredTerm(ObservationTerm, ActionTerm):
    """A term that is known only from the metadata of a controller file. It has a layout, but cannot be evaluated."""

    def __init__(self, term_type: str, entry: Mapping[str, Any], context: TermContext) -> None:
        self._label = f"{term_type} {entry['name']}"
        self.memory_sizes = entry["memory"]
        self.mirror = Mirror(
            np.array(entry.get("mirror_indices", ()), int), np.array(entry.get("mirror_signs", ()), np.float32)
        )

    def _reject_evaluation(self) -> NoReturn:
        raise ConfigError(f"This operation needs the code of the {self._label}. Import the module that registers it.")

    def compute_observation(self, state: ObservationState) -> NoReturn:
        self._reject_evaluation()

    def apply(self, state: ActionState) -> NoReturn:
        self._reject_evaluation()


def _read_definitions(term_type: str, entries: Sequence[Mapping[str, Any]]) -> dict[str, TermDefinition[Any]]:
    return {
        entry["name"]: TermDefinition(
            create=partial(_StoredTerm, term_type, entry), description="", signals=tuple(entry["signals"])
        )
        for entry in entries
    }


@dataclass(frozen=True)
class UserTerms:
    """The terms that a config adds to those that the controller's settings enable."""

    command_specs: Sequence[CommandSpec] = ()
    """The commands that follow the robot's built-in ones."""
    observations: Mapping[str, TermDefinition[ObservationTerm]] = field(default_factory=dict)
    actions: Mapping[str, TermDefinition[ActionTerm]] = field(default_factory=dict)

    @classmethod
    def from_config(
        cls,
        command_specs: Sequence[CommandSpec],
        observations: Mapping[str, TermParameters],
        actions: Mapping[str, TermParameters],
    ) -> Self:
        """Look up the registered terms, given the parameters of each by name.

        Raises ConfigError for a term that is not registered, and for an invalid parameter.
        """
        return cls(
            tuple(command_specs),
            _bind_parameters(OBSERVATION_TERMS, "observations", observations),
            _bind_parameters(ACTION_TERMS, "actions", actions),
        )

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """Read the terms of a controller file, without their code.

        A controller with the result has the file's inputs, observation layout and memory layout. It raises ConfigError
        if it has to evaluate one of these terms.
        """
        command_specs = map(CommandSpec.from_metadata, metadata.get("commands", ()))
        entries = metadata.get("user_terms", {})
        return cls(
            tuple(spec for spec in command_specs if spec.name not in BUILT_IN_COMMANDS),
            _read_definitions(OBSERVATION_TERMS.term_type, entries.get("observations", ())),
            _read_definitions(ACTION_TERMS.term_type, entries.get("actions", ())),
        )

    def build_metadata(
        self, observation_terms: Mapping[str, ObservationTerm], action_terms: Mapping[str, ActionTerm]
    ) -> dict[str, Any]:
        """Return the `user_terms` entry of a controller file's metadata, given the terms created from these."""
        observations = [
            {
                "name": name,
                "signals": list(self.observations[name].signals),
                "memory": dict(term.memory_sizes),
                "mirror_indices": term.mirror.source.tolist(),
                "mirror_signs": term.mirror.sign.astype(int).tolist(),
            }
            for name, term in observation_terms.items()
        ]
        actions = [
            {"name": name, "signals": list(self.actions[name].signals), "memory": dict(term.memory_sizes)}
            for name, term in action_terms.items()
        ]
        return {"observations": observations, "actions": actions}


NO_USER_TERMS = UserTerms()


def validate_user_terms(observations: Mapping[str, TermParameters], actions: Mapping[str, TermParameters]) -> None:
    """Raise ConfigError for a term that is not registered, and for an invalid parameter."""
    UserTerms.from_config((), observations, actions)

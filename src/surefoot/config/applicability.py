"""Finds the keys that a user changed and that have no effect, by the conditions that settings and terms declare."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from surefoot.config.schema import Config
from surefoot.config.tables import Table, flatten_table, to_builtin
from surefoot.config.terms import get_term_conditions, parse_term_key, select_registered_terms
from surefoot.controller.assembly import build_signal_set
from surefoot.controller.user_terms import UserTerms
from surefoot.core.settings import Requires, Settings
from surefoot.errors import ConfigError
from surefoot.physics.scene import build_scene
from surefoot.physics.settings import Collisions, PhysicsSettings
from surefoot.robots import Robot
from surefoot.robots.variants import apply_gains, apply_hip_mode, apply_identified_parameters

Changes = dict[str, Any]
"""The previous value of each changed key, by dotted key."""

# A key in one of these sections adds the section to a config that lacks it, even at the key's default value.
_OPTIONAL_SECTIONS = ("terrain", "vision")


class ConfigContext:
    """The argument of a `Requires` predicate: every attribute of a config, and values derived from its robot.

    `has_external_policy` is true for a Gymnasium environment, whose network is the caller's.
    """

    def __init__(self, config: Config, previous_values: Changes, has_external_policy: bool = False) -> None:
        self.config = config
        self.previous_values = previous_values
        self.trains_network = has_external_policy or config.learner is not None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.config, name)

    @cached_property
    def robot(self) -> Robot:
        """The robot with its identified parameters, the controller's gains and the hip mode applied."""
        config, controller = self.config, self.config.controller
        robot = apply_gains(apply_identified_parameters(config.robot_spec, config.fitted), controller.kp, controller.kd)
        return apply_hip_mode(robot, controller.hips)

    @cached_property
    def signals(self) -> Collection[str]:
        """The names of the sensor signals that the controller reads."""
        observations = select_registered_terms(self.config, "observations")
        actions = select_registered_terms(self.config, "actions")
        user_terms = UserTerms.from_config((), observations, actions)
        return build_signal_set(self.robot, self.config.controller, user_terms).inputs.keys()

    @cached_property
    def has_body_shapes(self) -> bool:
        """Whether the training scene has a collision shape other than the feet."""
        assert self.config.physics
        foot_shape_count = len(self.robot.feet)
        return self.count_shapes(self.config.physics.collisions) > foot_shape_count

    @property
    def hidden_layer_count(self) -> int:
        """The number of hidden layers in the deeper of the actor and the critic."""
        critic_hidden = self.config.learner.critic_hidden if self.config.learner else ()
        return max(len(self.config.controller.hidden), len(critic_hidden))

    def count_shapes(self, collisions: Collisions) -> int:
        """Return the number of the robot's collision shapes with this value of `physics.collisions`."""
        scene = build_scene(self.robot, PhysicsSettings(collisions=collisions))
        return len(scene.worldbody.first_body().find_all("geom"))

    def has_joint_parameter(self, attribute: str) -> bool:
        """Return whether `attribute` of MuJoCo's joint specification is nonzero for any joint."""
        return any(np.any(getattr(joint, attribute)) for joint in self.robot.build_spec().joints)


def _find_settings_field(config: Config, key: str) -> tuple[Settings | None, str]:
    """Return the model that holds the field `key` and the field's name. The model is None if its section is absent."""
    section_name, *names = key.split(".")
    if not names:
        return config, key
    section = getattr(config, section_name)
    return section if isinstance(section, Settings) else None, names[0]


def get_value(config: Config, key: str) -> Any:
    """Return the value of the dotted `key`, with a list in place of a tuple. An absent reward weight is 0."""
    if term_key := parse_term_key(key):
        return to_builtin(term_key.get_value(config))
    settings, name = _find_settings_field(config, key)
    return to_builtin(getattr(settings, name, None))


def get_default(config: Config, key: str) -> Any:
    """Return the default of the dotted `key` in the schema or in its term's signature, or None if it has none."""
    if term_key := parse_term_key(key):
        return to_builtin(term_key.get_default())
    settings, name = _find_settings_field(config, key)
    field_info = type(settings).model_fields.get(name) if settings else None
    return None if field_info is None or field_info.is_required() else to_builtin(field_info.get_default())


def _is_required(config: Config, key: str) -> bool:
    settings, name = _find_settings_field(config, key)
    field_info = type(settings).model_fields.get(name) if settings else None
    return field_info is not None and field_info.is_required()


def get_conditions(config: Config, key: str) -> list[Requires]:
    """Return the conditions that the dotted `key`, its section or its term declares. An absent section has none."""
    if term_key := parse_term_key(key):
        return term_key.get_conditions(config)
    settings, name = _find_settings_field(config, key)
    if settings is None or settings is config:
        return []
    fields = Config.model_fields[key.partition(".")[0]], type(settings).model_fields[name]
    conditions = [entry for field_info in fields for entry in field_info.metadata if isinstance(entry, Requires)]
    if key == "episode.endings":
        for ending_name in config.get_term_parameters("endings"):
            conditions += get_term_conditions("endings", ending_name)
    return conditions


def find_unmet_condition(context: ConfigContext, key: str) -> Requires | None:
    """Return the first condition of `key` that does not hold in `context`."""
    conditions = get_conditions(context.config, key)
    return next((condition for condition in conditions if not condition.predicate(context)), None)


def find_changes(config: Config, base: Table, stated_keys: Iterable[str]) -> Changes:
    """Return those of `stated_keys` whose value in `config` differs from that in `base`, or else from the default."""
    base_values, changes = flatten_table(base), {}
    for key in stated_keys:
        section_name, previous_value = key.partition(".")[0], base_values.get(key, get_default(config, key))
        adds_section = section_name in _OPTIONAL_SECTIONS and section_name not in base
        if adds_section or get_value(config, key) != previous_value:
            changes[key] = previous_value
    return changes


def explain_ignored_keys(config: Config, changes: Changes, has_external_policy: bool = False) -> dict[str, str]:
    """Return the error message for each key of `changes` that has no effect in `config`."""
    context, messages = ConfigContext(config, changes, has_external_policy), {}
    for key in changes:
        if condition := find_unmet_condition(context, key):
            remedy = condition.remedy or f"Remove {key}"
            if condition.remedy and not _is_required(config, key):
                remedy += f", or remove {key}"
            reason = f"{condition.cause}. {remedy}.".replace("{robot}", config.robot)
            messages[key] = f"{key} = {json.dumps(get_value(config, key))} would have no effect, as {reason}"
    return messages


def reject_keys(messages: Mapping[str, str]) -> None:
    """Raise `ConfigError` with the message of each key, unless `messages` is empty."""
    if messages:
        raise ConfigError("\n".join(messages.values()))


@dataclass(frozen=True)
class ResolvedConfig:
    """A valid config, with the record of which keys the user changed."""

    config: Config
    overridden: Changes = field(default_factory=dict)
    """The keys that the latest overrides changed."""
    pending_changes: Changes = field(default_factory=dict)
    """The changed keys that had no effect before the latest overrides. They are checked again after them."""
    stated_keys: frozenset[str] = frozenset()
    """The keys that the user wrote, changed or not. The dependent defaults of later overrides do not replace them."""

    @property
    def changes(self) -> Changes:
        """The keys that must have an effect in `config`."""
        return self.pending_changes | self.overridden

    def get_checked_config(self, has_external_policy: bool = False) -> Config:
        """Return the config, or raise `ConfigError` if a changed key has no effect in it."""
        reject_keys(explain_ignored_keys(self.config, self.changes, has_external_policy))
        return self.config

    def find_ignored_changes(self) -> Changes:
        """Return the changes that have no effect in `config`."""
        return {key: self.changes[key] for key in explain_ignored_keys(self.config, self.changes)}

"""Determines which optional config sections apply to a robot's morphology and to a learner."""

from collections.abc import Callable
from typing import Any, NamedTuple

from surefoot.config.tables import Table
from surefoot.core.morphology import Morphology
from surefoot.learners.settings import LEARNER_SETTINGS
from surefoot.robots import ROBOTS
from surefoot.robots.imported.morphologies import resolve_model_morphology

DEFAULT_LEARNER = "ppo"
LQR_LEARNER = "lqr"
"""The value of `training.learner` with which the LQR drives the robot and no network is trained."""


class _SectionRule(NamedTuple):
    applies_to: Callable[[Morphology], bool]
    cause: str
    """Why the section has no effect for another morphology. `{robot}` stands for the robot's name."""
    has_defaults: bool = True
    """Whether a config that omits the section gets it with its default values, wherever it applies."""


_RIGID_BODY_RULE = _SectionRule(lambda morphology: morphology.is_rigid_body, "the Segway model uses [segway] instead")
_TERRAIN_RULE = _RIGID_BODY_RULE._replace(cause="the Segway model supports only flat ground", has_defaults=False)
_SECTION_RULES = {
    "physics": _RIGID_BODY_RULE,
    "start": _RIGID_BODY_RULE,
    "randomisation": _RIGID_BODY_RULE,
    "noise": _RIGID_BODY_RULE,
    "segway": _SectionRule(lambda morphology: not morphology.is_rigid_body, "{robot} is a rigid-body robot"),
    "fitted": _RIGID_BODY_RULE._replace(cause="it describes a rigid-body robot", has_defaults=False),
    "gait": _SectionRule(lambda morphology: morphology.has_gait, "{robot} has no gait"),
    "terrain": _TERRAIN_RULE,
    "vision": _TERRAIN_RULE,
}


class SectionUsage(NamedTuple):
    """The optional sections that a config must have, and those that it must not have."""

    required: list[str]
    unused: dict[str, str]
    """By section: the reason that it would have no effect."""


def _get_setting(table: Table, section: str, key: str) -> Any:
    """Return `section.key`, where the section is a table, a validated model or absent."""
    values = table.get(section)
    return values.get(key) if isinstance(values, dict) else getattr(values, key, None)


def _find_morphology(table: Table) -> Morphology | None:
    if _get_setting(table, "model", "feet") is not None:
        return resolve_model_morphology(dict(table["model"]))
    robot = ROBOTS.get(str(table.get("robot")))
    return robot.morphology if robot else None


def get_section_usage(table: Table) -> SectionUsage:
    """Classify the optional sections for an unvalidated `table`. An unknown robot or learner gives an empty result."""
    usage, morphology = SectionUsage([], {}), _find_morphology(table)
    learner = _get_setting(table, "training", "learner") or DEFAULT_LEARNER
    if morphology is None or learner not in (LQR_LEARNER, *LEARNER_SETTINGS):
        return usage
    for section in LEARNER_SETTINGS:
        if section == learner:
            usage.required.append(section)
        else:
            usage.unused[section] = f'training.learner is "{learner}"'
    for section, rule in _SECTION_RULES.items():
        if not rule.applies_to(morphology):
            usage.unused[section] = rule.cause.format(robot=table.get("robot"))
        elif rule.has_defaults:
            usage.required.append(section)
    if learner == LQR_LEARNER or _get_setting(table, "controller", "residual") or table.get("teacher") is not None:
        usage.required.append("lqr")
    else:
        usage.unused["lqr"] = "no learner, residual or teacher uses it"
    return usage

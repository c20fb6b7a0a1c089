"""The table of morphologies that an imported robot can have. A new type of robot needs one row here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import mujoco

from surefoot.core.morphology import (
    BIPED,
    HEXAPOD,
    POINT_FOOT_BIPED,
    QUADRUPED,
    WHEELED_BIPED,
    WHEELED_PENDULUM,
    WHEELED_QUADRUPED,
    Morphology,
)
from surefoot.robots.anymal import ANYMAL
from surefoot.robots.biped import GENERIC_BIPED
from surefoot.robots.imported.analysis import (
    AnalysisInput,
    AnalysisResult,
    analyse_balancing_robot,
    analyse_biped,
    analyse_statically_stable_robot,
)
from surefoot.robots.imported.motors import WheelMode
from surefoot.robots.sk8o import SK8O
from surefoot.robots.spec import Robot


@dataclass(frozen=True, kw_only=True)
class MorphologyRules:
    """How to validate and build an imported robot of one morphology."""

    morphology: Morphology
    reference_robot: Robot
    """The built-in robot whose presets are scaled to the imported one."""
    foot_count: int
    foot_geom_type: mujoco.mjtGeom
    foot_description: str
    """What `model.feet` must name, for error messages."""
    max_tilt_rad: float
    analyse: Callable[[AnalysisInput], AnalysisResult]
    wheel_mode: WheelMode = "torque"


_QUADRUPED_RULES = MorphologyRules(
    morphology=QUADRUPED,
    reference_robot=ANYMAL,
    foot_count=4,
    foot_geom_type=mujoco.mjtGeom.mjGEOM_SPHERE,
    foot_description="four spheres",
    max_tilt_rad=0.8,
    analyse=analyse_statically_stable_robot,
)
_BIPED_RULES = MorphologyRules(
    morphology=BIPED,
    reference_robot=GENERIC_BIPED,
    foot_count=2,
    foot_geom_type=mujoco.mjtGeom.mjGEOM_BOX,
    foot_description="two boxes",
    max_tilt_rad=0.8,
    analyse=analyse_biped,
)
_WHEELED_BIPED_RULES = MorphologyRules(
    morphology=WHEELED_BIPED,
    reference_robot=SK8O,
    foot_count=2,
    foot_geom_type=mujoco.mjtGeom.mjGEOM_ELLIPSOID,
    foot_description="two wheels",
    max_tilt_rad=1.0,
    analyse=analyse_balancing_robot,
)
_RULES = (
    _QUADRUPED_RULES,
    replace(_QUADRUPED_RULES, morphology=HEXAPOD, foot_count=6, foot_description="six spheres"),
    replace(
        _QUADRUPED_RULES,
        morphology=WHEELED_QUADRUPED,
        foot_geom_type=mujoco.mjtGeom.mjGEOM_ELLIPSOID,
        foot_description="four wheels",
        wheel_mode="velocity",
    ),
    _BIPED_RULES,
    replace(
        _BIPED_RULES,
        morphology=POINT_FOOT_BIPED,
        foot_geom_type=mujoco.mjtGeom.mjGEOM_SPHERE,
        foot_description="two spheres",
    ),
    _WHEELED_BIPED_RULES,
    replace(_WHEELED_BIPED_RULES, morphology=WHEELED_PENDULUM),
)
MORPHOLOGY_RULES = {rules.morphology.name: rules for rules in _RULES}
"""Keyed by the values of `model.morphology`."""

# For configs without `model.morphology`. Keys are (length of `model.feet`, whether `model.leg_length_m` is set).
_INFERRED_MORPHOLOGIES = {
    (4, False): QUADRUPED,
    (4, True): QUADRUPED,
    (2, True): WHEELED_BIPED,
    (2, False): WHEELED_PENDULUM,
}


def resolve_model_morphology(model_table: Mapping[str, object]) -> Morphology:
    """Return the morphology that a `[model]` table states, or infer it if the table has no `morphology` key.

    The table need not be validated. An invalid one gives `QUADRUPED`, and `build_imported_robot` reports the error.
    """
    name = model_table.get("morphology")
    if isinstance(name, str) and name in MORPHOLOGY_RULES:
        return MORPHOLOGY_RULES[name].morphology
    feet = model_table.get("feet")
    foot_count = len(feet) if isinstance(feet, list | tuple) else 0
    has_leg_length_range = model_table.get("leg_length_m") is not None
    return _INFERRED_MORPHOLOGIES.get((foot_count, has_leg_length_range), QUADRUPED)


def get_reference_robot(morphology: Morphology) -> Robot:
    """Return the built-in robot whose presets are scaled to an imported robot of `morphology`."""
    return MORPHOLOGY_RULES[morphology.name].reference_robot

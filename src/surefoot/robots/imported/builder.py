"""Builds the `Robot` that a config's `[model]` and `[motors]` sections describe."""

import re
from functools import lru_cache, partial

import mujoco

from surefoot.errors import format_unknown_name
from surefoot.robots.built_in import RESERVED_ROBOT_NAMES
from surefoot.robots.imported.analysis import AnalysisInput
from surefoot.robots.imported.model import build_spec, load_model_file, validate_names
from surefoot.robots.imported.morphologies import MORPHOLOGY_RULES, MorphologyRules, resolve_model_morphology
from surefoot.robots.imported.motors import build_motors, solve_stance_configuration
from surefoot.robots.imported.settings import ModelSettings, MotorSettings
from surefoot.robots.linkage import Linkage
from surefoot.robots.spec import Robot

ROBOT_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
"""A robot's name is used in directory names."""


def _get_morphology_rules(settings: ModelSettings) -> MorphologyRules:
    if settings.morphology is not None and settings.morphology not in MORPHOLOGY_RULES:
        raise ValueError(
            f"model.morphology: {format_unknown_name('morphology', settings.morphology, MORPHOLOGY_RULES)}"
        )
    morphology = resolve_model_morphology(dict(settings))
    if morphology.balances_on_wheels and morphology.has_height_control != bool(settings.leg_length_m):
        requirement = "requires" if morphology.has_height_control else "does not take"
        raise ValueError(f'model.morphology = "{morphology.name}" {requirement} model.leg_length_m.')
    return MORPHOLOGY_RULES[morphology.name]


def _validate_feet(model: mujoco.MjModel, settings: ModelSettings, rules: MorphologyRules) -> None:
    geom_types = [mujoco.mjtGeom(model.geom(name).type[0]) for name in settings.feet]
    has_duplicates = len(set(settings.feet)) < len(settings.feet)
    if has_duplicates or geom_types != [rules.foot_geom_type] * rules.foot_count:
        if settings.morphology:
            expected = f'{rules.foot_description} for model.morphology = "{settings.morphology}"'
        else:
            expected = "four spheres or two wheels, as model.morphology is not set"
        raise ValueError(f"model.feet = {list(settings.feet)}: expected {expected}.")
    if len(settings.foot_radius_m) not in (1, rules.foot_count):
        raise ValueError(
            f"model.foot_radius_m has {len(settings.foot_radius_m)} values; expected 1 or {rules.foot_count}."
        )


def _get_wheel_joints(model: mujoco.MjModel, settings: ModelSettings, rules: MorphologyRules) -> list[str]:
    if not rules.morphology.wheel_count:
        return []
    return [model.joint(model.body_jntadr[model.geom(name).bodyid[0]]).name for name in settings.feet]


@lru_cache(maxsize=16)
def build_imported_robot(name: str, model_settings: ModelSettings, motor_settings: MotorSettings) -> Robot:
    """Return the robot that the settings describe, or raise ValueError with the key that is invalid."""
    if name in RESERVED_ROBOT_NAMES or not ROBOT_NAME_PATTERN.fullmatch(name):
        raise ValueError(
            f"robot = '{name}': with a [model] section, expected a name of your own that no built-in robot has, "
            "in letters, digits, '-' and '_'."
        )
    rules = _get_morphology_rules(model_settings)
    file_model = load_model_file(model_settings)
    validate_names(file_model, model_settings, motor_settings)
    _validate_feet(file_model, model_settings, rules)

    model = build_spec(model_settings).compile()
    motors = build_motors(model, motor_settings, _get_wheel_joints(model, model_settings, rules), rules.wheel_mode)
    linkage = Linkage(model)
    analysis = rules.analyse(
        AnalysisInput(
            settings=model_settings,
            motors=motors,
            linkage=linkage,
            configuration=solve_stance_configuration(linkage, motor_settings),
            reference_robot=rules.reference_robot,
        )
    )
    return Robot(
        name=name,
        morphology=rules.morphology,
        build_spec=partial(build_spec, model_settings),
        motors=motors,
        feet=analysis.feet,
        stance=analysis.stance,
        initial_poses=analysis.initial_poses,
        max_tilt_rad=rules.max_tilt_rad,
        wheel_legs=analysis.wheel_legs,
        segway=analysis.segway,
        scale=analysis.scale,
        has_servos=motor_settings.type == "servo",
        motor_delay_s=motor_settings.delay_s,
    )

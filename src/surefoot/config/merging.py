"""Builds the table of a preset, and merges a user's changes into it or into another config's table."""

from collections.abc import Collection

from surefoot.config.dependent_defaults import apply_gait_defaults, find_nearest_preset
from surefoot.config.preset_scaling import scale_preset
from surefoot.config.presets import get_preset_path, presets
from surefoot.config.schema import Config, RobotConfig
from surefoot.config.sections import SectionUsage, get_section_usage
from surefoot.config.tables import Table, flatten_table, merge_tables, remove_keys
from surefoot.config.terms import requires_gait_clock
from surefoot.config.validation import validate_table
from surefoot.controller.gait import GAIT_NAMES
from surefoot.controller.settings import GaitSettings
from surefoot.core.file_io import read_toml
from surefoot.core.migrations import is_legacy_gait_frequency
from surefoot.errors import ConfigError
from surefoot.learners.settings import LEARNER_SETTINGS
from surefoot.robots import Robot
from surefoot.robots.imported.morphologies import get_reference_robot


def overlay_table(base: Table, changes: Table) -> Config:
    """Merge `changes` into `base` and validate the result. The parts of `base` that `changes` exclude are removed."""
    base = _remove_unused_sections(base, get_section_usage(merge_tables(base, changes)))
    return validate_table(Config, _merge_superseding(base, changes))


def build_preset_table(name: str, changes: Table) -> Table:
    """Return the table of the preset `name` for the gait in `changes`, scaled to any robot that `changes` imports."""
    gait_name = get_gait_name(changes)
    table = _read_preset(name, "trot" if gait_name == "tripod" else gait_name)  # a tripod gait has a trot's settings
    if "model" not in changes:
        return table
    robot = _build_robot_spec(changes)
    reference_robot = get_reference_robot(robot.morphology)
    # This precedes the scaling, which applies to the gait's frequency.
    if "gait" in table and gait_name in GAIT_NAMES.get(reference_robot.morphology.name, ()):
        table = _merge_superseding(table, {"gait": {"name": gait_name}})
    preset, reference_name = validate_table(Config, table), reference_robot.name
    if preset.robot != reference_name:
        raise ConfigError(
            f"The preset {name} is for robots like {preset.robot}. For {robot.name}, use a preset of {reference_name}."
        )
    return scale_preset(preset.model_dump(exclude_none=True), robot)


def get_gait_name(table: Table) -> str | None:
    """Return `gait.name`, or None if `table` does not set it."""
    gait = table.get("gait")
    return str(gait["name"]) if isinstance(gait, dict) and "name" in gait else None


def _select_robot_keys(table: Table) -> Table:
    return {key: table[key] for key in RobotConfig.model_fields if key in table}


def _build_robot_spec(table: Table) -> Robot:
    return validate_table(RobotConfig, _select_robot_keys(table)).robot_spec


def _read_preset(name: str, gait_name: str | None = None) -> Table:
    """Read a preset and its parents, with their `[for_gait]` values for `gait_name`, or else for the preset's gait."""
    table = read_toml(get_preset_path(name))
    gait_name = gait_name or get_gait_name(table)
    gait_values = table.pop("for_gait", {}).get(gait_name, {})
    table = merge_tables(table, gait_values)
    if "preset" not in table:
        return table
    parent = _read_preset(table.pop("preset"), gait_name)
    return _merge_superseding(parent, table)


def _remove_unused_sections(base: Table, usage: SectionUsage) -> Table:
    """Return `base` without `usage.unused`. A new learner inherits the keys that it shares with the previous one."""
    table = {key: value for key, value in base.items() if key not in usage.unused}
    old_learner = next((name for name in LEARNER_SETTINGS if name in base and name in usage.unused), None)
    new_learner = next((name for name in LEARNER_SETTINGS if name in usage.required), None)
    if old_learner and new_learner:
        old_fields, new_fields = LEARNER_SETTINGS[old_learner].model_fields, LEARNER_SETTINGS[new_learner].model_fields
        # A default that differs defines the new learner, such as DroQ's 20 updates per step, so it is not replaced.
        table[new_learner] = {
            key: value
            for key, value in base[old_learner].items()
            if key in new_fields and key in old_fields and new_fields[key].default == old_fields[key].default
        }
    return table


def _merge_superseding(base: Table, changes: Table) -> Table:
    """Merge `changes` into `base`, after removing the keys of `base` that a new terrain or gait supersedes."""
    superseded_keys, gait_name = [], get_gait_name(changes)
    if isinstance(changes.get("terrain"), dict) and {"file", "kinds"} & changes["terrain"].keys():
        superseded_keys += ["terrain.file", "terrain.kinds"]
    if gait_name is not None and (gait_name == "walk") != (get_gait_name(base) == "walk"):
        superseded_keys += ["gait.frequency_hz", "gait.duty_factor"]  # a walk has its own default timing
    if gait_name == "none":
        superseded_keys += [f"rewards.{name}" for name in base.get("rewards", ()) if requires_gait_clock(name)]
    return merge_tables(remove_keys(base, superseded_keys), changes)


def change_gait(table: Table, old_name: str, new_name: str, fixed_keys: Collection[str] = ()) -> Table:
    """Return the complete config `table` with the defaults of the gait `new_name` wherever it has those of `old_name`.

    `fixed_keys` other than `gait.name` keep their values.
    """
    morphology = _build_robot_spec(table).morphology
    if old_name == new_name or not morphology.has_gait:
        return table

    def build_defaults(preset: str, gait_name: str) -> Table:
        changes = _select_robot_keys(table) | {"gait": {"name": gait_name}}
        return overlay_table(build_preset_table(preset, changes), changes).model_dump(exclude_none=True)

    candidates = [name for name in presets() if _read_preset(name)["robot"] == get_reference_robot(morphology).name]
    preset, old_defaults = find_nearest_preset(table, ((name, build_defaults(name, old_name)) for name in candidates))
    if "model" in table and has_legacy_gait_frequency(preset, table):
        old_defaults["gait"]["frequency_hz"] = table["gait"]["frequency_hz"]
    return apply_gait_defaults(table, old_defaults, build_defaults(preset, new_name), {*fixed_keys} - {"gait.name"})


def has_legacy_gait_frequency(preset: str, table: Table) -> bool:
    """Return whether an earlier `surefoot import` generated the `gait.frequency_hz` of `table` from `preset`."""
    preset_frequency_hz = validate_table(GaitSettings, _read_preset(preset).get("gait", {})).frequency_hz
    return is_legacy_gait_frequency(table, preset_frequency_hz, _build_robot_spec(table).scale.speed)


def is_preset_value(key: str, value: object) -> bool:
    """Return whether any preset sets the dotted `key` to `value`."""
    return any(flatten_table(_read_preset(name)).get(key) == value for name in presets())

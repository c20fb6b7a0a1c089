"""Loads configs from presets, TOML files and `key=value` overrides."""

import contextlib
import json
import logging
import os
from dataclasses import replace
from pathlib import Path

from surefoot.config.applicability import ResolvedConfig, explain_ignored_keys, find_changes, get_value
from surefoot.config.dependent_defaults import CONTACT_PENALTY_KEY, compute_contact_defaults
from surefoot.config.generated_files import CHECKSUMS_KEY, find_generated_gait_name, find_generated_keys, select_edits
from surefoot.config.merging import (
    build_preset_table,
    change_gait,
    get_gait_name,
    has_legacy_gait_frequency,
    is_preset_value,
    overlay_table,
)
from surefoot.config.presets import presets
from surefoot.config.schema import Config
from surefoot.config.tables import (
    Overrides,
    Table,
    apply_overrides,
    flatten_table,
    get_section_file,
    merge_tables,
    remove_keys,
    resolve_file_paths,
)
from surefoot.config.terms import require_registered_terms
from surefoot.config.validation import validate_table
from surefoot.core.file_io import read_text, read_toml
from surefoot.core.migrations import is_legacy_printed_config, migrate_config_table
from surefoot.errors import ConfigError, format_unknown_name
from surefoot.robots import ROBOTS
from surefoot.robots.imported.morphologies import get_reference_robot, resolve_model_morphology

ConfigSource = str | os.PathLike[str] | Config
"""A preset's name, the path of a TOML file, or a loaded config."""

_ROBOT_FILE_SUFFIXES = (".urdf", ".xml", ".mjcf", ".xacro")

_logger = logging.getLogger(__name__)


def load_config(source: ConfigSource, overrides: Overrides = ()) -> Config:
    """Load a preset, a TOML file or a `Config`, and apply `overrides`.

    Keys that a file omits come from the preset that it names, or else from its robot's preset. For an imported robot,
    that preset is scaled to the robot's size. A file that `config_toml` wrote is complete.

    Args:
        source: A preset's name, the path of a TOML file, or a loaded config.
        overrides: Strings such as `"ppo.epochs=2"`, or a mapping such as `{"ppo.epochs": 2}`.

    Raises:
        ConfigError: A key is unknown or invalid, or the file or `overrides` change a key that has no effect.
    """
    return resolve_config(source, overrides).get_checked_config()


def resolve_config(source: ConfigSource | ResolvedConfig, overrides: Overrides = ()) -> ResolvedConfig:
    """Load as `load_config` does, but leave the changed keys unchecked: later overrides may give them an effect."""
    changes = _build_override_table(overrides)
    if isinstance(source, Config):
        source = ResolvedConfig(source)
    if isinstance(source, ResolvedConfig):
        resolved = _override_config(source, changes)
    elif isinstance(source, str) and source in presets():
        resolved = _apply_changes(build_preset_table(source, changes), {}, changes)
    elif Path(source).suffix.lower() in _ROBOT_FILE_SUFFIXES:
        raise ConfigError(f"{source} is not a config. Convert it with `surefoot import {source} --out robot.toml`.")
    elif Path(source).is_file() or Path(source).suffix == ".toml":
        resolved = _resolve_file(Path(source), changes)
    else:
        message = format_unknown_name("preset", os.fspath(source), presets())
        raise ConfigError(f"{message} The path of a TOML file is also valid.")
    require_registered_terms(resolved.config, source.config if isinstance(source, ResolvedConfig) else None)
    return resolved


def overlay_config(config: Config, overrides: Overrides) -> Config:
    """Return `config` with `overrides`, without checking that they have an effect or applying dependent defaults."""
    changed_config = overlay_table(config.model_dump(exclude_none=True), _build_override_table(overrides))
    require_registered_terms(changed_config, config)
    return changed_config


def build_config_from_table(table: Table) -> Config:
    """Build a config from a `table` that has a `preset` key and, for an imported robot, `model.xml`."""
    changes = {key: value for key, value in table.items() if key != "preset"}
    return overlay_table(build_preset_table(table["preset"], changes), changes)


def build_stored_config(table: Table) -> Config:
    """Build a config from the dump that a checkpoint or a sweep stored, in any released format."""
    return validate_table(Config, migrate_config_table(table))


def load_stored_config(path: Path) -> Config:
    """Load the config.toml of a run directory. Its terms need not be registered."""
    table = read_config_table(path)
    table.pop(CHECKSUMS_KEY, None)
    if table.pop("preset", None) != "none":
        return load_config(path)
    return validate_table(Config, _embed_model_xml(table))


def read_config_table(path: Path) -> Table:
    """Read only the keys that the file `path` sets, in the current format and with absolute file paths."""
    return resolve_file_paths(migrate_config_table(read_toml(path)), path.parent)


def _build_override_table(overrides: Overrides) -> Table:
    return _embed_model_xml(apply_overrides({}, overrides))


def _embed_model_xml(table: Table) -> Table:
    """Return `table` with the text of `model.file` in `model.xml`, so that the config does not depend on that file."""
    path = get_section_file(table, "model")
    return merge_tables(table, {"model": {"xml": read_text(path)}}) if path else table


def _apply_changes(
    base: Table, file_table: Table, overrides: Table, fixed_keys: frozenset[str] = frozenset()
) -> ResolvedConfig:
    changes = merge_tables(file_table, overrides)
    stated_keys = fixed_keys.union(flatten_table(changes))
    defaults = {key: value for key, value in compute_contact_defaults(base, changes).items() if key not in stated_keys}
    config = overlay_table(apply_overrides(base, defaults), changes)
    if config.physics:
        for key, value in defaults.items():
            _logger.warning("Using %s = %s, so that contact with the ground has an effect.", key, json.dumps(value))
    # An explicit `rewards.touch` counts as a change even if `base` has that weight, so its conditions are checked.
    base = remove_keys(base, [CONTACT_PENALTY_KEY])
    return ResolvedConfig(
        config,
        overridden=find_changes(config, base, flatten_table(overrides)),
        pending_changes=find_changes(config, base, flatten_table(file_table)),
        stated_keys=stated_keys,
    )


def _override_config(source: ResolvedConfig, overrides: Table) -> ResolvedConfig:
    base, gait_name = source.config.model_dump(exclude_none=True), get_gait_name(overrides)
    if source.config.gait and gait_name:
        base = change_gait(base, source.config.gait.name, gait_name, source.stated_keys)
    resolved = _apply_changes(base, {}, overrides, source.stated_keys)
    return replace(resolved, pending_changes=source.find_ignored_changes())


def _resolve_file(path: Path, overrides: Table) -> ResolvedConfig:
    """Resolve a file. One of its keys is rejected only if it has no effect both with and without `overrides`."""
    table = read_config_table(path)
    checksums, preset = table.pop(CHECKSUMS_KEY, None), _pop_base_preset(table, path)
    if not get_section_file(overrides, "model"):
        table = _embed_model_xml(table)
    if preset:
        resolved = _resolve_over_preset(preset, table, overrides)
        if overrides and resolved.find_ignored_changes():
            with contextlib.suppress(ConfigError):  # the file may be valid only with the overrides
                ignored_changes = _resolve_over_preset(preset, table, {}).find_ignored_changes()
                return replace(resolved, pending_changes=ignored_changes)
        return resolved
    try:
        resolved = _resolve_standalone_table(path, table, checksums)
    except ConfigError:  # the overrides may complete or correct the file
        return _resolve_standalone_table(path, merge_tables(table, overrides), checksums)
    return _override_config(resolved, overrides)


def _pop_base_preset(table: Table, path: Path) -> str | None:
    """Remove the `preset` key from a file's `table`, and return the preset that the file extends, if any."""
    if "preset" in table:
        key, name, choices = "preset", str(table.pop("preset")), ["none", *presets()]
    elif isinstance(table.get("model"), dict):
        return get_reference_robot(resolve_model_morphology(table["model"])).name
    elif "robot" in table:
        key, name, choices = "robot", str(table["robot"]), list(ROBOTS)
    else:
        raise ConfigError(f'{path} must start with its robot or a preset, such as robot = "{next(iter(ROBOTS))}".')
    if name not in choices:
        raise ConfigError(f"{path}: {format_unknown_name(key, name, choices)}")
    return None if name == "none" else name


def _resolve_over_preset(preset: str, table: Table, overrides: Table) -> ResolvedConfig:
    changes = merge_tables(table, overrides)
    # A `gait.frequency_hz` that `import` generated is not the user's choice, so it follows the gait.
    scaled_keys: set[str] = set()
    if "model" in table and "gait" in table and has_legacy_gait_frequency(preset, changes | {"gait": table["gait"]}):
        scaled_keys = {"gait.frequency_hz"} - flatten_table(overrides).keys()
    if get_gait_name(changes) == "walk":
        table = remove_keys(table, scaled_keys)
    resolved = _apply_changes(build_preset_table(preset, changes), table, overrides)
    generated_keys = find_generated_keys(table, resolved.config)
    for key, message in explain_ignored_keys(resolved.config, resolved.pending_changes).items():
        if key in generated_keys - scaled_keys:
            _logger.warning("%s", message)
    edits = {key: previous for key, previous in resolved.pending_changes.items() if key not in generated_keys}
    return replace(resolved, pending_changes=edits, stated_keys=resolved.stated_keys - scaled_keys)


def _resolve_standalone_table(path: Path, table: Table, checksums: object) -> ResolvedConfig:
    """Resolve the `table` of a file with `preset = "none"`."""
    generated_gait_name, gait_name = find_generated_gait_name(str(checksums)), get_gait_name(table)
    if generated_gait_name and gait_name:
        table = change_gait(table, generated_gait_name, gait_name)
    config = validate_table(Config, table)
    empty_sections = {name: {} for name, entry in table.items() if isinstance(entry, dict)}
    changes = find_changes(config, empty_sections, flatten_table(table))
    if checksums is not None:
        return ResolvedConfig(config, pending_changes=select_edits(config, changes, str(checksums)))
    if not is_legacy_printed_config(table, config.model_dump(exclude_none=True)):
        return ResolvedConfig(config, pending_changes=changes)
    for key, message in explain_ignored_keys(config, changes).items():
        if not is_preset_value(key, get_value(config, key)):
            _logger.warning("%s: %s", path, message)
    return ResolvedConfig(config)

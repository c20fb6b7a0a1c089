"""Distinguishes a user's edits from the values that `show`, `import` and `identify` wrote, which may have no effect."""

import json
import zlib
from typing import Any, get_args

from surefoot.config.applicability import Changes, get_conditions, get_default, get_value
from surefoot.config.schema import Config, RobotConfig
from surefoot.config.tables import Table, flatten_table
from surefoot.controller.settings import GaitSettings
from surefoot.core.migrations import find_legacy_imported_keys

CHECKSUMS_KEY = "checksums"

_GAIT_NAME_KEY = "gait.name"


def _compute_checksum(key: str, value: Any) -> str:
    return f"{zlib.crc32(f'{key}={json.dumps(value)}'.encode()):08x}"


def compute_checksums(config: Config) -> str:
    """Return a checksum for the gait's name, and for each key that declares a condition and is not at its default."""
    keys = [
        key
        for key in flatten_table(config.model_dump(exclude_none=True))
        if key == _GAIT_NAME_KEY or (get_conditions(config, key) and get_value(config, key) != get_default(config, key))
    ]
    return " ".join(_compute_checksum(key, get_value(config, key)) for key in keys)


def find_generated_gait_name(checksums: str) -> str | None:
    """Return the `gait.name` that a file had when `checksums` were computed."""
    names = get_args(GaitSettings.model_fields["name"].annotation)
    return next((name for name in names if _compute_checksum(_GAIT_NAME_KEY, name) in checksums), None)


def select_edits(config: Config, changes: Changes, checksums: str) -> Changes:
    """Return those of `changes` whose value in `config` is not among `checksums`."""
    return {
        key: previous_value
        for key, previous_value in changes.items()
        if _compute_checksum(key, get_value(config, key)) not in checksums
    }


def find_generated_keys(table: Table, config: Config) -> set[str]:
    """Return the keys of a file's `table` that `import` or `identify` wrote whether or not they have an effect."""
    if not config.model:
        return set()
    stated_keys = flatten_table(table).keys()
    is_written_by_identify = table.keys() == {*RobotConfig.model_fields, "fitted"}
    if is_written_by_identify:
        return {key for key in stated_keys if key.startswith("motors.")}
    return find_legacy_imported_keys(stated_keys, config.robot_spec.morphology)

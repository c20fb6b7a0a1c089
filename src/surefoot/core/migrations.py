"""Migrates the configs, runs and controller files of earlier releases. No other module handles an old format.

Each function takes and returns plain tables, before any validation. The exported runtime includes this module, so it
imports no JAX.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from surefoot.core.command_spec import BUILT_IN_COMMANDS, FORWARD_VELOCITY, HEIGHT
from surefoot.core.morphology import QUADRUPED, SEGWAY_MODEL, WHEELED_BIPED, WHEELED_PENDULUM, Morphology
from surefoot.errors import RunDirectoryError

type _Table = dict[str, Any]


def _return_unchanged[Value](value: Value) -> Value:
    return value


@dataclass(frozen=True, kw_only=True)
class RunMigration:
    """The steps from one run format to the next.

    Each step must recognise the old keys and leave current ones unchanged, because it is applied to everything that
    is loaded: a user's config file has no format number, and a resumed run holds files from two releases.
    """

    migrate_config: Callable[[_Table], _Table] = _return_unchanged
    """For a config file, which may be partial, and for the config in a checkpoint, run.json or sweep.json."""
    migrate_metadata: Callable[[_Table], _Table] = _return_unchanged
    """For run.json."""
    migrate_checkpoint_key: Callable[[str], str] = _return_unchanged
    """Maps the stored key of an array to the key in the next format."""


RUN_MIGRATIONS: list[RunMigration] = []
"""Entry n upgrades format n + 1. To define a format, append its entry and run `tests/stored/record.py`."""

RUN_FORMAT = len(RUN_MIGRATIONS) + 1
"""The `format` that this release writes to run.json."""


def check_run_format(stored_format: object, run_path: object) -> None:
    """Raise `RunDirectoryError` unless this release reads `stored_format`, the `format` in a run.json."""
    if stored_format not in range(1, RUN_FORMAT + 1):
        raise RunDirectoryError(
            f"{run_path} has run format {stored_format}, and this Surefoot reads formats up to {RUN_FORMAT}. "
            "Upgrade Surefoot."
        )


def migrate_config_table(table: _Table) -> _Table:
    """Return a config `table` of any released format in the current one."""
    for migration in RUN_MIGRATIONS:
        table = migration.migrate_config(table)
    return table


def migrate_run_metadata(metadata: _Table) -> _Table:
    """Return the contents of a run.json of any released format in the current one."""
    for migration in RUN_MIGRATIONS:
        metadata = migration.migrate_metadata(metadata)
    return metadata


def migrate_checkpoint_key(key: str) -> str:
    """Return the current key of the array that a checkpoint of any released format stores under `key`."""
    for migration in RUN_MIGRATIONS:
        key = migration.migrate_checkpoint_key(key)
    return key


# Config files that version 0.1.0 generated. Their format is current, but they state values that no user chose.

_LEGACY_IMPORTED_KEYS = {
    QUADRUPED.name: {"gait.frequency_hz", "gait.swing_height_m"},
    WHEELED_BIPED.name: {"terrain.uneven_m", "terrain.slope_deg"},
    WHEELED_PENDULUM.name: {"terrain.uneven_m", "terrain.slope_deg"},
}


def find_legacy_imported_keys(stated_keys: Collection[str], morphology: Morphology) -> set[str]:
    """Return the dotted keys that version 0.1.0's `import` always wrote, if `stated_keys` has all of them."""
    keys = _LEGACY_IMPORTED_KEYS.get(morphology.name, set())
    return set(keys) if keys.issubset(stated_keys) else set()


def is_legacy_gait_frequency(table: _Table, preset_frequency_hz: float, speed_scale: float) -> bool:
    """Return whether `table` has the `gait.frequency_hz` that version 0.1.0's `import` wrote.

    That is the preset's frequency, scaled by the robot's size and not by its motors' speed.
    """
    gait = table.get("gait")
    return isinstance(gait, dict) and gait.get("frequency_hz") == float(f"{preset_frequency_hz / speed_scale:.3g}")


def is_legacy_printed_config(table: _Table, complete_table: Mapping[str, Any]) -> bool:
    """Return whether a `table` without checksums is the output of version 0.1.0's `show`, which has every section."""
    return table.keys() >= complete_table.keys()


# Sweeps that version 0.1.0 started.


def migrate_sweep_config_table(table: _Table) -> _Table:
    """Return a config `table` of sweep.json with its engine. Version 0.1.0 stored none, and trained on MuJoCo."""
    physics = table.get("physics")
    return table | {"physics": {"engine": "mujoco"} | physics} if isinstance(physics, dict) else table


# Controller files that version 0.1.0 wrote.


def _infer_wheels(metadata: _Table) -> dict[str, None]:
    """Return the `wheels` entry of a file without one: each continuous torque-mode joint, with an unknown radius."""
    return {
        motor["joint"]: None
        for motor in metadata["motors"]
        if motor["mode"] == "torque" and motor["joint"] not in metadata["joint_limits"]
    }


def _infer_controller_morphology(metadata: _Table) -> Morphology:
    """Return the morphology of a file from version 0.1.0, in which every robot with wheels balances on two."""
    if "segway_state" in metadata["inputs"]:
        return SEGWAY_MODEL
    wheels = metadata.get("wheels")
    if not wheels:
        return QUADRUPED
    if len(metadata["motors"]) == len(wheels):
        return WHEELED_PENDULUM
    return replace(WHEELED_BIPED, has_height_control=HEIGHT.name in metadata["inputs"]["command"])


def migrate_controller_metadata(metadata: _Table) -> _Table:
    """Return a controller file's `metadata` with the keys that version 0.1.0 did not write."""
    if "wheels" not in metadata:
        metadata = metadata | {"wheels": _infer_wheels(metadata)}
    added: _Table = {}
    if "morphology" not in metadata:
        added["morphology"] = _infer_controller_morphology(metadata).to_metadata()
    if "commands" not in metadata:
        # Version 0.1.0 treated any element but the height as a velocity.
        added["commands"] = [
            BUILT_IN_COMMANDS.get(name, replace(FORWARD_VELOCITY, name=name, unit="")).to_metadata()
            for name in metadata["inputs"]["command"]
        ]
    return metadata | added

"""Defaults that depend on another key: those of a gait, and the collision settings that contact terms need."""

from collections.abc import Collection, Iterable
from typing import Any

from surefoot.config.tables import Table, apply_overrides, flatten_table, merge_tables, remove_keys
from surefoot.tasks.settings import EpisodeSettings

CONTACT_PENALTY_KEY = "rewards.touch"

_STOP_ON_TOUCH_KEY = "episode.stop_on_touch"
_COLLISIONS_KEY = "physics.collisions"


def compute_contact_defaults(base: Table, changes: Table) -> dict[str, Any]:
    """Return the values, by dotted key, that a change to `rewards.touch` or `episode.stop_on_touch` needs.

    Presets train with only the feet colliding, so either key in `changes` enables contact detection even if its value
    equals that in `base`.
    """
    base_values = flatten_table(merge_tables({"episode": EpisodeSettings().model_dump()}, base))
    changed_values = flatten_table(changes)
    enables_contact_penalty = changed_values.get(CONTACT_PENALTY_KEY)
    has_reward_floor = (base_values | changed_values).get("episode.floor_reward")
    needs_contacts = enables_contact_penalty or _STOP_ON_TOUCH_KEY in changed_values
    defaults: dict[str, Any] = {}
    if needs_contacts and base_values.get(_COLLISIONS_KEY, "feet") == "feet":
        defaults[_COLLISIONS_KEY] = "all"
    if enables_contact_penalty and base_values.get(_STOP_ON_TOUCH_KEY) and has_reward_floor:
        defaults[_STOP_ON_TOUCH_KEY] = False
    return defaults


def apply_gait_defaults(table: Table, old_defaults: Table, new_defaults: Table, fixed_keys: Collection[str]) -> Table:
    """Return `table` with each value that equals its `old_defaults` replaced by its `new_defaults`.

    A key that `new_defaults` lacks is removed. `fixed_keys` keep their values.
    """
    values, old_values, new_values = map(flatten_table, (table, old_defaults, new_defaults))
    dependent_keys = [key for key in old_values | new_values if old_values.get(key) != new_values.get(key)]
    keys = [key for key in dependent_keys if values.get(key) == old_values.get(key) and key not in fixed_keys]
    table = apply_overrides(table, {key: new_values[key] for key in keys if key in new_values})
    return remove_keys(table, [key for key in keys if key not in new_values])


def find_nearest_preset(table: Table, preset_tables: Iterable[tuple[str, Table]]) -> tuple[str, Table]:
    """Return the (name, table) pair with the minimum number of keys that differ from `table`.

    A validated config does not record its preset, so this recovers it.
    """
    values = flatten_table(table)

    def count_differences(preset: tuple[str, Table]) -> int:
        preset_values = flatten_table(preset[1])
        return sum(values.get(key) != preset_values.get(key) for key in values | preset_values)

    return min(preset_tables, key=count_differences)

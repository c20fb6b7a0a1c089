"""The forms in which a config selects a term: a shorthand value, or a table that also sets the term's parameters.

| Section                                | Shorthand     | Table                          |
|----------------------------------------|---------------|--------------------------------|
| rewards                                | `2.0`         | `{weight = 2.0, width = 0.3}`  |
| commands                               | `[-1, 1]`     | `{range = [-1, 1], gain = 2}`  |
| observations, actions, resets, metrics | `true`        | `{gain = 2}`                   |

Nothing here reads a registry, so a stored config loads without the code of its terms.
"""

import math
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, PlainValidator, TypeAdapter

from surefoot.core.settings import NonNegative, Settings

type TermKind = Literal["observations", "actions", "commands", "rewards", "endings", "resets", "metrics"]

TOGGLE_SECTIONS = ("observations", "actions", "resets", "metrics")
"""The sections whose shorthand is `true` or `false`."""
SHORTHAND_KEYS = {"rewards": "weight", "commands": "range"}
"""By section: the key of the table form that holds the shorthand value."""
TERM_SECTIONS = (*SHORTHAND_KEYS, *TOGGLE_SECTIONS)


def get_shorthand_value(section: str, entry: Any) -> Any:
    """Return the weight, range or on/off value of an `entry` of `section`; None if its table omits that value."""
    if not isinstance(entry, dict):
        return entry
    return True if section in TOGGLE_SECTIONS else entry.get(SHORTHAND_KEYS[section])


def get_entry_parameters(section: str, entry: Any) -> dict[str, Any]:
    """Return the term parameters that an `entry` of `section` sets."""
    if not isinstance(entry, dict):
        return {}
    return {name: value for name, value in entry.items() if name != SHORTHAND_KEYS.get(section)}


def merge_entries(section: str, base: Any, change: Any) -> Any:
    """Merge two entries of one term, in either form. The result keeps whatever `change` does not set."""
    if not isinstance(base, dict) and not isinstance(change, dict):
        return change
    if section in TOGGLE_SECTIONS:
        if isinstance(change, dict):
            return get_entry_parameters(section, base) | change
        return base if change is True else change
    base_table, change_table = (
        entry if isinstance(entry, dict) else {SHORTHAND_KEYS[section]: entry} for entry in (base, change)
    )
    return base_table | change_table


def _is_parameter_value(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_parameter_value, value))
    return isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))


def _validate_parameter_values(parameters: dict[str, Any]) -> dict[str, Any]:
    for name, value in parameters.items():
        if not _is_parameter_value(value):
            raise ValueError(f"{name} = {value!r}: expected a finite number, a boolean, a string or a list of these.")
    return dict(parameters)


class _RewardTable(Settings):
    model_config = ConfigDict(extra="allow")

    weight: NonNegative


_WEIGHT_ADAPTER = TypeAdapter(NonNegative, config=ConfigDict(strict=True, allow_inf_nan=False))


def _validate_reward_entry(entry: Any) -> float | dict[str, Any]:
    if not isinstance(entry, dict):
        return _WEIGHT_ADAPTER.validate_python(entry)
    weight = _RewardTable.model_validate(entry).weight
    parameters = _validate_parameter_values(get_entry_parameters("rewards", entry))
    return {"weight": weight, **parameters} if parameters else weight


def _validate_toggle_entry(entry: Any) -> bool | dict[str, Any]:
    if isinstance(entry, dict):
        return _validate_parameter_values(entry) or True
    if not isinstance(entry, bool):
        raise ValueError(f"{entry!r} is invalid; expected true, false or a table of parameters.")
    return entry


RewardEntry = Annotated[float | dict[str, Any], PlainValidator(_validate_reward_entry)]
"""A weight, or a table of `weight` and parameters. A table without parameters is reduced to its weight."""
ToggleEntry = Annotated[bool | dict[str, Any], PlainValidator(_validate_toggle_entry)]
"""Whether the term is enabled, or a table of its parameters. An empty table is reduced to `true`."""

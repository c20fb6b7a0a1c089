"""Config tables before validation: nested dictionaries, dotted keys and `key=value` overrides."""

import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.config.term_entries import TERM_SECTIONS, get_entry_parameters, get_shorthand_value, merge_entries
from surefoot.errors import ConfigError

Table = dict[str, Any]
Overrides = Iterable[str] | Mapping[str, Any]
"""`["ppo.epochs=2"]` as typed on the command line, or `{"ppo.epochs": 2}`."""


def _merge_values(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: _merge_values(base.get(key), value) for key, value in change.items()}


def merge_tables(base: Table, changes: Table) -> Table:
    """Return `base` with the values of `changes`, merging nested tables, and a term's shorthand with its table."""
    merged = _merge_values(base, changes)
    for section in TERM_SECTIONS:
        base_entries, changed_entries = base.get(section), changes.get(section)
        if isinstance(base_entries, dict) and isinstance(changed_entries, dict):
            for name in base_entries.keys() & changed_entries.keys():
                merged[section][name] = merge_entries(section, base_entries[name], changed_entries[name])
    return merged


def _flatten_term_entry(section: str, name: str, entry: Any) -> dict[str, Any]:
    key, shorthand_value = f"{section}.{name}", get_shorthand_value(section, entry)
    values = {} if shorthand_value is None else {key: shorthand_value}
    return values | {f"{key}.{parameter}": value for parameter, value in get_entry_parameters(section, entry).items()}


def flatten_table(table: Table) -> dict[str, Any]:
    """Return the values by `key` or `section.key`, with lists in place of tuples.

    A term's table gives its shorthand value under `section.term`, and each parameter under `section.term.parameter`.
    """
    values = {}
    for section, entries in to_builtin(table).items():
        if not isinstance(entries, dict):
            values[section] = entries
            continue
        for name, entry in entries.items():
            if section in TERM_SECTIONS and isinstance(entry, dict):
                values |= _flatten_term_entry(section, name, entry)
            else:
                values[f"{section}.{name}"] = entry
    return values


def remove_keys(table: Table, keys: Collection[str]) -> Table:
    """Return `table` without `keys`, which are of the form `section.key`."""
    return {
        section: {name: value for name, value in entries.items() if f"{section}.{name}" not in keys}
        if isinstance(entries, dict)
        else entries
        for section, entries in table.items()
    }


def to_builtin(value: Any) -> Any:
    """Return `value` with Python numbers and lists in place of NumPy or JAX scalars, arrays and tuples."""
    if isinstance(value, Mapping):
        return {key: to_builtin(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [to_builtin(entry) for entry in value]
    if not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    if array.dtype.kind == "f":
        # Convert through the shortest decimal form, so that float32 0.02 is 0.02 and not 0.019999999552965164.
        array = array.astype(str).astype(float)
    return array.tolist()


def apply_overrides(table: Table, overrides: Overrides) -> Table:
    """Return `table` with `overrides` applied. File paths in them are relative to the working directory."""
    if isinstance(overrides, str):
        overrides = [overrides]
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
    for key, value in pairs:
        table = merge_tables(table, resolve_file_paths(_nest_value(key, to_builtin(value)), Path()))
    return table


def _nest_value(dotted_key: str, value: Any) -> Table:
    name, separator, remainder = dotted_key.partition(".")
    return {name: _nest_value(remainder, value) if separator else value}


def _parse_override(text: str) -> tuple[str, Any]:
    key, separator, value = (part.strip() for part in text.partition("="))
    if not (key and separator and value):
        raise ConfigError(f"'{text}' is not an override. Write key=value with no spaces, such as ppo.epochs=2.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value  # an unquoted string, since the shell removes quotes


def get_section_file(table: Table, section: str) -> Path | None:
    """Return the path in `section.file`, or None if that key is absent or is not a path."""
    file = table[section].get("file") if isinstance(table.get(section), dict) else None
    return Path(file) if file and isinstance(file, str | os.PathLike) else None


def resolve_file_paths(table: Table, directory: Path) -> Table:
    """Return `table` with absolute terrain and model paths. Relative paths are resolved against `directory`."""
    for section in ("terrain", "model"):
        if file := get_section_file(table, section):
            table = merge_tables(table, {section: {"file": str((directory / file.expanduser()).absolute())}})
    return table

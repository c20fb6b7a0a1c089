"""Writes a config as commented TOML."""

import textwrap
from collections.abc import Mapping
from typing import Any, cast

import tomlkit

from surefoot.config.applicability import ConfigContext, find_unmet_condition
from surefoot.config.generated_files import CHECKSUMS_KEY, compute_checksums
from surefoot.config.schema import Config
from surefoot.config.tables import Table, flatten_table, to_builtin
from surefoot.config.term_entries import TERM_SECTIONS, TermKind
from surefoot.config.terms import get_parameter_defaults, get_term_description
from surefoot.core.settings import Settings

_COMMENT_WIDTH = 110


def _format_comment(text: str | None) -> list[str]:
    return textwrap.wrap(text or "", _COMMENT_WIDTH, initial_indent="# ", subsequent_indent="# ")


def _format_value(value: Any) -> str:
    """Format a TOML value on one line, with inline tables for dictionaries."""
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(key).as_string()} = {_format_value(entry)}" for key, entry in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    return tomlkit.item(value).as_string()


def _format_entry(key: str, value: Any, *comments: str | None) -> list[str]:
    comment_lines = [line for comment in comments for line in _format_comment(comment)]
    return [*comment_lines, f"{tomlkit.key(key).as_string()} = {_format_value(value)}"]


def _format_term(kind: TermKind, name: str, entry: Any, notes: Mapping[str, str]) -> list[str]:
    defaults = to_builtin(get_parameter_defaults(kind, name))
    parameters_comment = f"Default parameters: {_format_value(defaults)}" if defaults else None
    return _format_entry(name, entry, get_term_description(kind, name), parameters_comment, notes.get(f"{kind}.{name}"))


def _format_fields(settings: Settings, values: Table, notes: Mapping[str, str], prefix: str = "") -> list[str]:
    """Format `values`, which are dumped from `settings`. `notes` holds an additional comment for some dotted keys."""
    lines = []
    for name, value in values.items():
        field = type(settings).model_fields.get(name)
        if field is None:  # only [commands] has extra keys
            lines += _format_term("commands", name, value, notes)
        elif value != {} and prefix + name != "model.xml":
            lines += _format_entry(name, value, field.description, notes.get(prefix + name))
    return lines


def _format_section(config: Config, name: str, values: Table, notes: Mapping[str, str]) -> list[str]:
    section = getattr(config, name)
    if isinstance(section, Settings):
        description, lines = section.__doc__, _format_fields(section, values, notes, f"{name}.")
    else:
        assert name in TERM_SECTIONS
        kind, description = cast("TermKind", name), Config.model_fields[name].description
        lines = [line for term_name, entry in values.items() for line in _format_term(kind, term_name, entry, notes)]
    return ["", *_format_comment(description), f"[{name}]", *lines]


def _describe_unused_keys(config: Config, table: Table) -> dict[str, str]:
    context = ConfigContext(config, {})
    return {
        key: f"No effect here, as {condition.cause.replace('{robot}', config.robot)}."
        for key in flatten_table(table)
        if (condition := find_unmet_condition(context, key))
    }


def config_toml(config: Config) -> str:
    """Return `config` as TOML, with a comment that describes each key. Loading the text gives an equal config."""
    table = config.model_dump(exclude_none=True)
    notes = _describe_unused_keys(config, table)
    sections = {name: values for name, values in table.items() if isinstance(values, dict)}
    lines = _format_entry("preset", "none", "The preset that supplies the keys that this file omits.")
    lines += _format_entry(
        CHECKSUMS_KEY, compute_checksums(config), "These distinguish your edits from the printed values. Keep them."
    )
    # TOML requires the top-level keys before the first section.
    lines += _format_fields(config, {name: value for name, value in table.items() if name not in sections}, notes)
    for name, values in sections.items():
        lines += _format_section(config, name, values, notes)
    return "\n".join(lines) + "\n"

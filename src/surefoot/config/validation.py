"""Validates a table against a settings model, and converts pydantic's errors into messages."""

import json
import re
from collections.abc import Iterator
from typing import get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from surefoot.config.schema import Config, RobotConfig
from surefoot.config.tables import Table
from surefoot.config.terms import TERM_REGISTRIES, format_unknown_command_key, parse_term_key
from surefoot.core.settings import Settings
from surefoot.errors import ConfigError, format_unknown_name


def validate_table[Model: Settings](settings_type: type[Model], table: Table) -> Model:
    """Build a `settings_type` from `table`, or raise `ConfigError` with one line for each invalid key."""
    try:
        return settings_type.model_validate(table)
    except ValidationError as error:
        messages = dict.fromkeys(_format_error(details, settings_type) for details in error.errors())
        raise ConfigError("\n".join(messages).strip()) from None


def _list_keys(settings_type: type[Settings], prefix: str = "") -> Iterator[str]:
    for name, field in settings_type.model_fields.items():
        yield prefix + name
        for annotation in (field.annotation, *get_args(field.annotation)):
            if isinstance(annotation, type) and issubclass(annotation, Settings):
                yield from _list_keys(annotation, f"{prefix}{name}.")


def _format_unknown_key(path: list[str], settings_type: type[Settings]) -> str:
    """Suggest the keys of the same name in other sections, or else list the keys of this section."""
    key, valid_keys = ".".join(path), list(_list_keys(Config if settings_type is RobotConfig else settings_type))
    if same_name_keys := [valid_key for valid_key in valid_keys if valid_key.rpartition(".")[2] == path[-1]]:
        return f"Unknown key '{key}'. Did you mean {' or '.join(map(repr, same_name_keys))}?"
    if path[:-1] == ["commands"]:
        return format_unknown_command_key(path[-1])
    sibling_keys = [valid_key for valid_key in valid_keys if valid_key.split(".")[:-1] == path[:-1]]
    return format_unknown_name("key", key, sibling_keys)


def _format_error(details: ErrorDetails, settings_type: type[Settings]) -> str:
    path = [part for part in details["loc"] if isinstance(part, str)]
    key, value, context = ".".join(path), details["input"], details.get("ctx", {})
    # [commands] accepts any name, so the registry distinguishes an unknown key from a command with an invalid value.
    term_key = parse_term_key(key)
    command_name = term_key.name if term_key and term_key.kind == "commands" else None
    if command_name and not TERM_REGISTRIES["commands"].find(command_name):
        return _format_unknown_key(path[:2], settings_type)
    match details["type"]:
        case "extra_forbidden" if command_name:
            return f"{key} = {value!r}: should be two numbers, such as [low, high]."
        case "extra_forbidden":
            return _format_unknown_key(path, settings_type)
        case "missing" if key == "model.xml":  # it is loaded from model.file, which has its own error
            return ""
        case "missing" if len(path) == len(details["loc"]):
            return f"{key} is missing."
        case "missing" | "too_long" if len(value) != 2 and context.get("max_length", 2) == 2:
            return f"{key} = {value!r}: should be two numbers, such as [low, high]."
        case "tuple_type":
            is_name = isinstance(value, str) and value[:1].isalpha()
            example = json.dumps(re.split(r"[,\s]+", value)) if is_name else "[1, 2]"
            return f"{key} = {value!r}: should be a list in square brackets, such as {example}."
        case "too_short" if not value:
            return f"{key} = []: should not be empty."
        case "model_type" | "dict_type":
            return f"{key} is a section. Set a key inside it, as {key}.KEY=VALUE."
        case "bool_type":
            return f"{key} = {value!r}: should be true or false."
        case "value_error":
            return f"{key}: {context['error']}" if key else str(context["error"])
    return f"{key} = {value!r}: {details['msg'].removeprefix('Input ')}."

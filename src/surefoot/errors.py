"""Errors that the user can correct. The command line prints them without a traceback."""

import difflib
import importlib.util
from collections.abc import Iterable


class SurefootError(Exception):
    """Base class; the message names the cause and what to do."""


class ConfigError(SurefootError):
    """A preset, config file or override is invalid."""


class TerrainError(ConfigError):
    """A height map or mesh cannot be used."""


class RobotFileError(ConfigError):
    """A URDF or MJCF file cannot be imported."""


class DeviceError(ConfigError):
    """The requested device is not available, or cannot run this config."""


class RunDirectoryError(SurefootError):
    """A run or sweep directory is missing, corrupt, locked, or already exists."""


class ControllerFileError(SurefootError):
    """A controller file cannot be read, or does not match the robot."""


class VerdictError(SurefootError):
    """A controller file failed a safety or tracking target."""


class HardwareError(SurefootError):
    """A robot's hardware does not respond, or does not match its controller or its calibration."""


class LogError(SurefootError):
    """A log cannot be read, or holds too little data."""


class TrainingError(SurefootError):
    """Training cannot continue."""


def format_unknown_name(category: str, name: str, choices: Iterable[str]) -> str:
    """Return the message for an unknown `name` of some `category`, with the closest match and the valid `choices`."""
    valid_names = list(choices)
    by_lower_case = {choice.lower(): choice for choice in valid_names}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    hint = f" Did you mean '{by_lower_case[matches[0]]}'?" if matches else ""
    return f"Unknown {category} '{name}'.{hint} Valid choices: {', '.join(valid_names)}."


def format_missing_extra(feature: str, extra: str) -> str:
    """Return the message for a `feature`, named in the plural, whose `extra` is not installed."""
    return f'{feature} need an extra. In the checkout, run: pip install ".[{extra}]"'


def require_extra(module: str, feature: str, extra: str) -> None:
    """Raise SurefootError unless `module`, which `extra` installs for `feature`, can be imported."""
    if not importlib.util.find_spec(module):
        raise SurefootError(format_missing_extra(feature, extra))


def validate_port(port: int) -> None:
    """Raise ConfigError unless `port` is a valid port number."""
    if not 0 <= port < 2**16:
        raise ConfigError(f"port = {port}: should be from 0 to 65535.")

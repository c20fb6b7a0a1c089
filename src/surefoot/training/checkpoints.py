"""Saves and loads checkpoints: pytrees of arrays in uncompressed `.npz` files.

The archive's CRCs detect corruption, and nothing is pickled. `stored_keys` defines the key of each array.
"""

import contextlib
import json
import zipfile
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surefoot.config.loader import build_stored_config
from surefoot.config.schema import Config
from surefoot.core.file_io import open_atomically
from surefoot.core.migrations import migrate_checkpoint_key
from surefoot.errors import ConfigError, RunDirectoryError
from surefoot.training.stored_keys import get_stored_key

_CONFIG_KEY = "config"
_VERSION_HINT = "Try the library versions in the run's run.json."


def save_checkpoint(path: Path, config: Config, tree: Any) -> None:
    """Write the arrays of the pytree `tree`, and the `config` that produced them, atomically to `path`."""
    arrays = {get_stored_key(key_path): np.asarray(leaf) for key_path, leaf in jax.tree.leaves_with_path(tree)}
    arrays[_CONFIG_KEY] = np.frombuffer(config.as_trained().model_dump_json().encode(), np.uint8)
    with open_atomically(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


@contextlib.contextmanager
def _open_checkpoint(path: Path) -> Generator[Callable[[str], np.ndarray | None]]:
    """Yield a function that reads one array by its key in the current format, and returns None if it is absent."""
    file = path.open("rb")  # outside `try`, because a permission error is not corruption
    try:
        with file, np.load(file, allow_pickle=False) as archive:
            stored_keys = {migrate_checkpoint_key(key): key for key in archive}
            yield lambda key: archive[stored_keys[key]] if key in stored_keys else None
    except (zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise RunDirectoryError(f"The checkpoint {path} is corrupt.") from error


def read_checkpoint_config(path: Path) -> str:
    """Return the JSON of the config that the checkpoint was trained with."""
    with _open_checkpoint(path) as read_array:
        array = read_array(_CONFIG_KEY)
        if array is None:
            raise KeyError(_CONFIG_KEY)
        return array.tobytes().decode()


def check_config_unchanged(config: Config, trained_json: str, source: Path) -> None:
    """Raise ConfigError if `config` differs outside [requirements] from `trained_json`, as stored in `source`."""
    try:
        trained_config = build_stored_config(json.loads(trained_json))
    except (json.JSONDecodeError, ConfigError) as error:
        raise RunDirectoryError(f"The config stored in {source} is corrupt.") from error
    current_config = config.as_trained()
    changed_sections = [name for name, value in current_config if value != getattr(trained_config, name)]
    # Dictionaries compare equal in any order, but the order of these terms changes the controller or the episodes.
    for kind in ("observations", "actions", "commands", "resets"):
        if list(config.get_term_parameters(kind)) != list(trained_config.get_term_parameters(kind)):
            changed_sections.append(kind)
    if changed_sections:
        section_list = ", ".join(f"[{name}]" for name in dict.fromkeys(changed_sections))
        raise ConfigError(
            f"config.toml has changed since {source} was saved, in {section_list}. Only [requirements] may be "
            "edited. Undo the change, or train the edited file into a new directory."
        )


def read_checkpoint_arrays(path: Path, config: Config, keys: Iterable[str]) -> dict[str, np.ndarray]:
    """Read the arrays with these stored `keys` from a checkpoint, which must have been trained with `config`."""
    check_config_unchanged(config, read_checkpoint_config(path), path)
    arrays = {}
    with _open_checkpoint(path) as read_array:
        for key in keys:
            array = read_array(key)
            if array is None:
                raise RunDirectoryError(f"Checkpoint {path}: {key} is missing. {_VERSION_HINT}")
            arrays[key] = array
    return arrays


def check_array_type(path: Path, key: str, array: np.ndarray, expected: Any) -> None:
    """Raise `RunDirectoryError` unless `array`, read from the checkpoint `path`, has `expected`'s shape and dtype."""
    if (array.shape, array.dtype) != (expected.shape, expected.dtype):
        raise RunDirectoryError(
            f"Checkpoint {path}: {key} has shape {array.shape} and dtype {array.dtype}; "
            f"expected {expected.shape} and {expected.dtype}. {_VERSION_HINT}"
        )


def load_checkpoint(path: Path, config: Config, template: Any) -> Any:
    """Load the pytree that was saved with `config`. `template` gives its structure, shapes and dtypes."""
    leaves, structure = jax.tree.flatten_with_path(template)
    expected_arrays = {get_stored_key(key_path): leaf for key_path, leaf in leaves}
    arrays = read_checkpoint_arrays(path, config, expected_arrays)
    for key, array in arrays.items():
        check_array_type(path, key, array, expected_arrays[key])
    return jax.tree.unflatten(structure, arrays.values())

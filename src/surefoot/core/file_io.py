"""Reads users' text files, and writes files atomically."""

import contextlib
import fcntl
import itertools
import os
import secrets
import shutil
import tomllib
from collections.abc import Callable, Generator, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from surefoot.errors import ConfigError, SurefootError

PathLike = str | os.PathLike[str]

_PARTIAL_PATTERN = f".{'[0-9a-f]' * 8}.partial"
# Distinguishes Surefoot's partial files from a user's, such as backup.20270108.partial.
_PARTIAL_TAG = ".surefoot"


@contextlib.contextmanager
def _report_errors_as(path: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def _open_descriptor(path: Path) -> Generator[int]:
    # NFS grants an exclusive lock on a file only through a writable descriptor.
    descriptor = os.open(path, (os.O_RDONLY if path.is_dir() else os.O_RDWR) | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def remove_partial_files(directory: Path, pattern: str = "*") -> None:
    """Remove the partial files and directories of killed writer processes, for the targets that match `pattern`.

    A live writer holds a lock on its partial path, so that path is kept. So is one that this user may not remove.
    Version 0.1.0 wrote no tag, so this matches untagged names too: give it only paths that Surefoot owns.
    """
    for path in sorted(directory.glob(pattern + _PARTIAL_PATTERN), reverse=True):
        with contextlib.suppress(OSError), _open_descriptor(path) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove_path(path)


def _remove_sibling_partials(target: Path) -> None:
    """Remove the partial files of killed writer processes from the directory of `target`."""
    remove_partial_files(target.parent, f"*{_PARTIAL_TAG}")


@contextlib.contextmanager
def _create_partial(target: Path, create: Callable[[Path], None]) -> Generator[tuple[Path, int]]:
    """Yield a unique path beside `target` and its locked descriptor. Remove the path on exit unless it was renamed."""
    while True:
        partial = target.with_name(f"{target.name}{_PARTIAL_TAG}.{secrets.token_hex(4)}.partial")
        create(partial)
        with contextlib.ExitStack() as stack:
            stack.callback(_remove_path, partial)
            try:
                descriptor = stack.enter_context(_open_descriptor(partial))
            except FileNotFoundError:  # another writer's cleanup can remove it until it is locked
                continue
            with contextlib.suppress(OSError):  # on a file system without locks, `remove_partial_files` is a no-op
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if partial.exists():
                yield partial, descriptor
                return


@contextlib.contextmanager
def open_atomically(path: Path) -> Generator[IO[bytes]]:
    """Replace `path` atomically: a kill, a power failure or a full disk leaves the old file in place."""
    _remove_sibling_partials(path)
    with _report_errors_as(path), _create_partial(path, Path.touch) as (partial, descriptor):
        with open(descriptor, "wb", closefd=False) as file:
            yield file
        os.fsync(descriptor)
        partial.replace(path)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the content of `path` atomically."""
    with open_atomically(path) as file:
        file.write(content)


def _write_contents(directory: Path, contents: Mapping[str, bytes]) -> None:
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(directory / name, content)


def write_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents`, keyed by relative path, in order. A new `directory` appears with all of them or not at all."""
    _remove_sibling_partials(directory)
    with _report_errors_as(directory):
        if directory.exists():
            _write_contents(directory, contents)
            return
        directory.parent.mkdir(parents=True, exist_ok=True)
        with _create_partial(directory, Path.mkdir) as (partial, _):
            _write_contents(partial, contents)
            partial.rename(directory)


def list_complete_files(directory: Path) -> set[str]:
    """Return the names of the entries in `directory`, except partial files."""
    return {entry.name for entry in directory.glob("*") if not entry.match(f"*{_PARTIAL_PATTERN}")}


def validate_output_path(path: str | os.PathLike[str], *suffixes: str) -> Path:
    """Return `path`, or raise if it has none of `suffixes` or its directory does not exist."""
    if Path(path).suffix.lower() not in suffixes or not Path(path).parent.is_dir() or Path(path).is_dir():
        raise SurefootError(f"{path} should be a {' or '.join(suffixes)} file in a directory that exists.")
    return Path(path)


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def check_not_input(output_path: Path, input_paths: Iterable[PathLike]) -> None:
    """Raise if `output_path` is one of `input_paths`, after resolving relative paths and links."""
    for input_path in input_paths:
        if _is_same_file(output_path, Path(input_path)):
            raise SurefootError(
                f"The output {output_path} is the input {input_path}, which is never overwritten. Choose another path."
            )


def check_overwrite(output_path: Path, input_paths: Iterable[PathLike], *, force: bool) -> None:
    """Raise if `output_path` is one of `input_paths`, or if it exists and `force` is false."""
    check_not_input(output_path, input_paths)
    if os.path.lexists(output_path) and not force:
        raise SurefootError(
            f"{output_path} exists. Choose another path, or overwrite it with --force (force=True in Python)."
        )


def check_distinct_outputs(output_paths: Iterable[Path]) -> None:
    """Raise if two of `output_paths` are the same file."""
    for first, second in itertools.combinations(output_paths, 2):
        if _is_same_file(first, second):
            raise SurefootError(f"The outputs {first} and {second} are the same file. Choose another path for one.")


def get_model_path(config_path: Path) -> Path:
    """Return the path of the model file that goes with a new config."""
    return config_path.with_suffix(".model.xml")


def validate_new_config_path(path: str | os.PathLike[str], *suffixes: str) -> Path:
    """Return `path`, or raise if it, its model file, or a file with its stem and one of `suffixes` exists."""
    config_path = validate_output_path(path, ".toml")
    for output_path in (config_path, get_model_path(config_path), *map(config_path.with_suffix, suffixes)):
        if os.path.lexists(output_path):
            raise ConfigError(f"{output_path} exists. Choose another --out, or delete it.")
    return config_path


def read_text(path: Path) -> str:
    """Return a UTF-8 file's text, without any byte order mark, or raise ConfigError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Return a TOML file's table, or raise ConfigError."""
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from error

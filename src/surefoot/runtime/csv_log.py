"""Reads a log in CSV format, as written by another program or saved from a spreadsheet."""

import csv
import itertools
import math
import os
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from surefoot.core.command_spec import CommandSpec
from surefoot.errors import LogError
from surefoot.runtime.hardware import UNIT_NORM_TOLERANCE
from surefoot.runtime.log import MOTOR_FIELDS, Log
from surefoot.runtime.mcap_log import read_flight_log
from surefoot.runtime.motors import MotorGroup
from surefoot.runtime.signals import ACTION_UNITS, get_unit

MAX_BYTES = 200 * 10**6
_MAX_LINE_LENGTH = 10**6
_MAX_PERIOD_S = 0.11
_MAX_GAP_PERIODS = 4  # A longer interval between rows counts as missing ticks.
_MIN_ROW_COUNT = 10
_UNIT_PATTERN = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]\s*$")
_IMU_ELEMENTS = {"gravity": "xyz", "angular_velocity": "xyz"}

NumberedRow = tuple[int, list[str]]
"""A line number, and the cells of that line."""


def _normalise_name(text: str) -> str:
    """Return a heading or unit in a form that ignores case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", text.casefold().replace("²", "2").replace("°", "deg").replace("%", "percent"))


def _parse_heading(cell: str) -> tuple[str, str]:
    """Return the normalised name in a heading, and the unit in brackets after it, or ""."""
    unit_match = _UNIT_PATTERN.search(cell)
    return _normalise_name(_UNIT_PATTERN.sub("", cell)), unit_match[1] if unit_match else ""


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise LogError(f"{path} exceeds the limit of {MAX_BYTES / 1e6:.0f} MB for a CSV log. Split it, or remove rows.")


def _read_lines(path: Path, file: TextIO) -> Iterator[str]:
    """Yield the lines one at a time, within the limits on the size of the file and of a line."""
    _check_size(path, os.fstat(file.fileno()).st_size)
    character_count = 0  # a pipe has no size
    while line := file.readline(_MAX_LINE_LENGTH + 1):
        if len(line) > _MAX_LINE_LENGTH:
            raise LogError(f"{path} is not a CSV file: a line has more than {_MAX_LINE_LENGTH} characters.")
        character_count += len(line)
        _check_size(path, character_count)
        yield line


def _read_table(path: Path, lines: Iterator[str]) -> tuple[list[str], Iterator[NumberedRow]]:
    """Return the headings, which are the first row with cells for time and gravity, and the data rows after them."""
    for line_number, line in enumerate(lines, start=1):
        if "time" not in line.casefold():
            continue
        for delimiter in ",;\t":
            headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            keys = [_parse_heading(cell)[0] for cell in headings]
            if "time" in keys and any(key.startswith("gravity") for key in keys):
                reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
                data_rows = (row for row in reader if any(map(str.strip, row)) and row != headings)
                return headings, ((line_number + reader.line_num, row) for row in data_rows)
    raise LogError(f"{path} has no header row with time and gravity.x, separated by commas, semicolons or tabs.")


def _find_columns(path: Path, headings: list[str], units: Mapping[str, str]) -> dict[str, int]:
    """Return the index of each column in `units` that the file has, after checking any unit in its heading."""
    parsed_headings, indices = [_parse_heading(cell) for cell in headings], {}
    for name, unit in units.items():
        expected_key = _normalise_name(name)
        matches = [index for index, (key, _) in enumerate(parsed_headings) if key == expected_key]
        if not matches:
            continue
        if len(matches) > 1:
            raise LogError(f"{path} has {len(matches)} columns for {name}. Expected one.")
        _, actual_unit = parsed_headings[matches[0]]
        if _normalise_name(actual_unit) not in ("", "1", _normalise_name(unit)):
            raise LogError(f"{path}: {name} is in {actual_unit}. Convert it to {unit or 'a dimensionless number'}.")
        indices[name] = matches[0]
    return indices


def _parse_rows(
    path: Path, headings: list[str], rows: Iterator[NumberedRow], indices: Mapping[str, int]
) -> tuple[np.ndarray, Sequence[int]]:
    """Return the columns at `indices`, shape (rows, columns), and each row's line number."""
    values, line_numbers = array("d"), array("q")
    for line_number, row in rows:
        if any(headings[len(row) :]) or any(map(str.strip, row[len(headings) :])):
            raise LogError(f"{path}, line {line_number}: found {len(row)} cells; expected {len(headings)}.")
        for name, index in indices.items():
            try:
                value = float(row[index].replace(",", ".").replace("−", "-"))
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise LogError(f"{path}, line {line_number}: {name} is '{row[index]}', which is not a finite number.")
            values.append(value)
        line_numbers.append(line_number)
    return np.frombuffer(values).reshape(-1, len(indices)), line_numbers


def _read_columns(
    path: Path, units: Mapping[str, str], required_names: Sequence[str]
) -> tuple[list[str], np.ndarray, Sequence[int]]:
    """Return the names in `units` that the file has, in that order, with their values and the rows' line numbers."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            headings, rows = _read_table(path, _read_lines(path, file))
            indices = _find_columns(path, headings, units)
            if missing_names := [name for name in required_names if name not in indices]:
                raise LogError(f"{path} lacks these columns: {', '.join(missing_names)}.")
            return list(indices), *_parse_rows(path, headings, rows, indices)
    except OSError as error:
        raise LogError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise LogError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except csv.Error as error:
        raise LogError(f"{path} is not a valid CSV file: {error}.") from error


def _list_column_units(metadata: Mapping[str, Any], joints: list[str]) -> dict[str, str]:
    """Return the unit of each column that is read. `time` is first, and each signal's columns are adjacent."""
    command_specs = [CommandSpec.from_metadata(entry) for entry in metadata["commands"]]
    signals = {**_IMU_ELEMENTS, **metadata["inputs"], "joint_position": joints, "joint_velocity": joints}
    units = {"time": "s"}
    for name, elements in signals.items():
        units |= {f"{name}.{element}": get_unit(name, element, command_specs) for element in elements}
    return units | {f"action.{motor['joint']}": ACTION_UNITS[motor["mode"]] for motor in metadata["motors"]}


def _list_required_columns(joints: list[str], motors: MotorGroup) -> list[str]:
    leg_joints = list(itertools.compress(joints, ~motors.is_wheel))
    signals = {**_IMU_ELEMENTS, "joint_velocity": joints, "action": joints, "joint_position": leg_joints}
    if motors.are_servos:
        del signals["joint_velocity"]
    return [f"{name}.{element}" for name, elements in signals.items() for element in elements]


def _split_signals(names: list[str], values: np.ndarray) -> tuple[dict[str, list[str]], dict[str, np.ndarray]]:
    """Return each signal's elements and its view of `values`, whose columns `names` are grouped by signal."""
    elements, signals, start = {}, {}, 0
    for signal, group in itertools.groupby(names, lambda name: name.partition(".")[0]):
        elements[signal] = [name.partition(".")[2] for name in group]
        stop = start + len(elements[signal])
        signals[signal], start = values[:, start:stop], stop
    if "joint_position" not in signals:  # a robot may have only wheels
        elements["joint_position"], signals["joint_position"] = [], values[:, :0]
    return elements, signals


def read_csv_log(source: str | os.PathLike[str], metadata: Mapping[str, Any]) -> Log:
    """Read the CSV log at the path `source`. docs/identify.md lists its columns.

    `metadata` is a controller file's. It gives the motors' modes and gains, which the CSV file does not contain.
    """
    path = Path(source)
    joints = [motor["joint"] for motor in metadata["motors"]]
    motors = MotorGroup(metadata, joints, valid_s=0.0)
    names, values, line_numbers = _read_columns(
        path, _list_column_units(metadata, joints), _list_required_columns(joints, motors)
    )
    if len(values) < _MIN_ROW_COUNT:
        raise LogError(f"{path} has {len(values)} rows of numbers; expected at least {_MIN_ROW_COUNT}.")

    time_s = values[:, 0]
    periods_s = np.diff(time_s)
    if (periods_s <= 0).any():
        line_number = line_numbers[int(np.argmax(periods_s <= 0)) + 1]
        raise LogError(
            f"{path}, line {line_number}: time is not strictly increasing. Sort the rows, or use more decimal places."
        )
    if (period_s := np.median(periods_s)) > _MAX_PERIOD_S:
        raise LogError(f"{path}: the rows are {period_s:g} s apart. Expected time in seconds, at 10 Hz or more.")
    elements, signals = _split_signals(names[1:], values[:, 1:])
    if motors.are_servos:  # as the runtime estimates it
        changes_rad = np.diff(signals["joint_position"], axis=0)
        elements["joint_velocity"] = elements["joint_position"]
        signals["joint_velocity"] = np.pad(changes_rad / periods_s[:, None], ((1, 0), (0, 0)))
    gravity_norm = np.median(np.linalg.norm(signals["gravity"], axis=1))
    if abs(gravity_norm - 1) >= UNIT_NORM_TOLERANCE:
        raise LogError(f"{path}: gravity has a median norm of {gravity_norm:g}; expected a downward unit vector.")
    actions = signals.pop("action")
    del elements["action"]
    command = motors.convert_action(actions.T)  # the gains and limits are constant, so their rows share memory
    has_gap = periods_s > _MAX_GAP_PERIODS * period_s
    return Log(
        path=path,
        time_s=time_s - time_s[0],
        elements=elements,
        signals=signals,
        motors={name: np.broadcast_to(getattr(command, name).T, actions.shape) for name in MOTOR_FIELDS},
        state=np.broadcast_to("running", len(time_s)),
        tick_index=np.cumsum(np.r_[0, np.where(has_gap, 2, 1)]),
    )


def read_log(path: str | os.PathLike[str], metadata: Mapping[str, Any]) -> Log:
    """Read `path` as an MCAP log if it ends in .mcap, or else as a CSV log with the controller file's `metadata`."""
    return read_flight_log(path) if Path(path).suffix.lower() == ".mcap" else read_csv_log(path, metadata)

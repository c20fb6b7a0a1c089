"""Tests of the CSV log reader's memory use, size limits and line numbers."""

import tracemalloc

import numpy as np
import pytest

from surefoot.errors import LogError
from surefoot.runtime import csv_log
from surefoot.runtime.csv_log import read_csv_log


@pytest.fixture(scope="module")
def metadata(tiny_run):
    return tiny_run.load_controller().metadata


def write_log(path, metadata, row_count):
    """Write a log with random values, and return its columns by name."""
    joints, rng = [motor["joint"] for motor in metadata["motors"]], np.random.default_rng(0)
    names = [f"{signal}.{joint}" for signal in ("action", "joint_position", "joint_velocity") for joint in joints]
    names += [f"angular_velocity.{axis}" for axis in "xyz"]
    columns = {name: rng.normal(size=row_count).round(6) for name in names}
    columns |= {f"gravity.{axis}": np.full(row_count, value) for axis, value in zip("xyz", (0, 0.6, -0.8), strict=True)}
    columns["time"] = np.arange(row_count) / 50
    np.savetxt(path, np.column_stack(list(columns.values())), "%.6f", ",", header=",".join(columns), comments="")
    return columns


def test_peak_memory_is_a_small_multiple_of_the_file_size(metadata, tmp_path):
    columns = write_log(tmp_path / "log.csv", metadata, 10_000)
    tracemalloc.start()
    try:
        log = read_csv_log(tmp_path / "log.csv", metadata)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2.5 * (tmp_path / "log.csv").stat().st_size

    np.testing.assert_array_equal(log.time_s, columns["time"])
    for motor in metadata["motors"]:
        joint, target_field = motor["joint"], {"position": "position_rad", "torque": "torque_nm"}[motor["mode"]]
        np.testing.assert_array_equal(
            log.get_columns("joint_velocity", [joint])[:, 0], columns[f"joint_velocity.{joint}"]
        )
        np.testing.assert_array_equal(log.get_columns(target_field, [joint])[:, 0], columns[f"action.{joint}"])
        np.testing.assert_array_equal(log.get_columns("kp", [joint])[:, 0], np.full(10_000, motor.get("kp", 0)))


def test_file_over_size_limit_is_rejected_before_reading(metadata, tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.write(b"\xff")  # reading it would give another error
        file.truncate(csv_log.MAX_BYTES + 1)
    with pytest.raises(LogError, match="limit of 200 MB"):
        read_csv_log(tmp_path / "log.csv", metadata)


def test_file_without_line_breaks_is_rejected(metadata, tmp_path):
    (tmp_path / "log.csv").write_text("time,gravity.x" + "," * 2_000_000)
    with pytest.raises(LogError, match="a line has more than 1000000 characters"):
        read_csv_log(tmp_path / "log.csv", metadata)


def test_line_numbers_count_title_rows_and_empty_rows(metadata, tmp_path):
    write_log(tmp_path / "log.csv", metadata, 20)
    headings, *rows = (tmp_path / "log.csv").read_text().splitlines()
    (tmp_path / "log.csv").write_text("\r\n".join(["Session 3", "", headings, *rows[:10], "", *rows[9:]]))
    with pytest.raises(LogError, match="line 15: time is not strictly increasing"):
        read_csv_log(tmp_path / "log.csv", metadata)

"""CSV logs as the input of identification."""

import csv
import re

import numpy as np
import pytest

from surefoot.errors import LogError
from surefoot.identification.segments import split_into_segments
from surefoot.robots import SK8O
from surefoot.runtime import read_flight_log
from surefoot.runtime.csv_log import read_csv_log


@pytest.fixture(scope="module")
def csv_rows(perturbed_robot_log_path):
    """The header and the data rows of the ticks in which the controller ran."""
    log = read_flight_log(perturbed_robot_log_path)
    signal_names = [f"{name}.{element}" for name, elements in log.elements.items() for element in elements]
    values = np.column_stack([log.time_s, *log.signals.values(), log.motors["position_rad"] + log.motors["torque_nm"]])
    return [
        ["time", *signal_names, *(f"action.{joint}" for joint in log.joints)],
        *values[log.state == "running"].astype(str).tolist(),
    ]


def write_and_read_log(rows, path, metadata, delimiter=",", encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return read_csv_log(path, metadata)


def test_csv_variants_give_the_same_segments_as_mcap(csv_rows, perturbed_robot_log_path, sk8o_lqr, tmp_path):
    """The spreadsheet variant has a title, empty rows, reversed columns, upper-case headers and decimal commas."""
    metadata, (header, *data_rows) = sk8o_lqr.load_controller().metadata, csv_rows
    header = ["Time (s)", *(name.upper().replace(".", " ") for name in header[1:])]
    data_rows = [[cell.replace(".", ",") for cell in row] for row in data_rows]
    table_rows = [header, *data_rows[:50], [""] * 5, [], *data_rows[50:]]
    spreadsheet_rows = [["Time trial; run 3"], [], *(row[::-1] for row in table_rows)]
    expected_segments = split_into_segments(SK8O, [read_flight_log(perturbed_robot_log_path)])
    step_edges_s = np.linspace(-0.09, 0.3, 50)
    for log in (
        write_and_read_log(csv_rows, tmp_path / "plain.csv", metadata),
        write_and_read_log(spreadsheet_rows, tmp_path / "spreadsheet.csv", metadata, ";", "utf-8-sig"),
    ):
        for actual, expected in zip(split_into_segments(SK8O, [log]), expected_segments, strict=True):
            np.testing.assert_array_equal(actual.readings, expected.readings)
            np.testing.assert_allclose(
                actual.compute_mean_targets(step_edges_s), expected.compute_mean_targets(step_edges_s), atol=1e-5
            )


@pytest.mark.parametrize(
    ("row_index", "column_index", "cell_text", "message"),
    [
        (0, 0, "time (ms)", "time is in ms. Convert it to s"),
        (0, 7, "joint_position.hip_left [deg]", "is in deg"),
        (0, 1, "gravity.q", "lacks these columns: gravity.x"),
        (0, 2, "gravity.x", "2 columns for gravity.x"),
        (5, 1, "", "line 6: gravity.x is ''"),
        (5, 1, "1.234,5", "line 6: gravity.x is '1.234,5'"),
        (5, 0, "0", "line 6: time is not strictly increasing"),
        (0, 0, "t", "no header row"),
    ],
)
def test_invalid_cell_is_reported(csv_rows, sk8o_lqr, tmp_path, row_index, column_index, cell_text, message):
    rows = [list(row) for row in csv_rows]
    rows[row_index][column_index] = cell_text
    with pytest.raises(LogError, match=re.escape(message)):
        write_and_read_log(rows, tmp_path / "invalid.csv", sk8o_lqr.load_controller().metadata)

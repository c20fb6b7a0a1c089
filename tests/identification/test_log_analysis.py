"""The comparison of a log with its controller file and with the model."""

import re

import pytest

from surefoot.errors import LogError
from surefoot.identification.log_analysis import analyse_log

from helpers import record_log


def test_analysis_finds_the_time_at_which_the_robot_was_lifted(sk8o_lqr, tiny_run, tmp_path):
    def lift_at_seven_seconds(robot):
        if abs(robot.get_time_s() - 7) < 0.01:
            robot.start_operator_action("lift")

    log_path = record_log(sk8o_lqr, tmp_path / "lifted.mcap", 7, lift_at_seven_seconds)
    analysis = analyse_log(sk8o_lqr, log_path)
    assert analysis.model_comparison.median_error < 2
    deviation_time_s, _ = analysis.model_comparison.first_deviation
    assert 6.7 < deviation_time_s < 7.1
    assert re.search(r"At 7\.\d\d s a guard led to damping: lifted", analysis.findings[0])
    with pytest.raises(LogError, match="was driven by the controller file"):
        analyse_log(tiny_run, log_path)

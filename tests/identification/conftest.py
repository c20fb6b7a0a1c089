"""The log that the identification tests share."""

import pytest

from helpers import CHANGED_PARAMETERS, record_log


@pytest.fixture(scope="session")
def perturbed_robot_log_path(sk8o_lqr, tmp_path_factory):
    """A log of SK8O with `CHANGED_PARAMETERS`, driven by the LQR for 12 s."""
    return record_log(sk8o_lqr, tmp_path_factory.mktemp("logs") / "changed.mcap", 12, **CHANGED_PARAMETERS)

"""`surefoot.identify` on simulated logs whose true parameters are known."""

import numpy as np
import pytest

import surefoot
from surefoot.evaluation.controller_under_test import load_controller_under_test
from surefoot.robots import SK8O
from surefoot.runtime import excite, read_flight_log
from surefoot.training.builders import build_environment

from helpers import CHANGED_PARAMETERS, FaultInjectingHardware, record_log


def test_identify_recovers_changed_parameters_and_saves_them_as_a_config(
    perturbed_robot_log_path, sk8o_lqr, browser_page, tmp_path
):
    result = surefoot.identify("sk8o", [perturbed_robot_log_path], fit=["mass_kg", "spring_nm_rad"])
    assert result.fit.mass_kg == {"base": pytest.approx(3.5, abs=0.05)}
    assert result.fit.spring_nm_rad == {"knee_left": pytest.approx(0.4, abs=0.02)}
    assert result.fit.latency_s == pytest.approx(0.015, rel=0.1)
    assert result.notes == []
    assert all(channel.rms_errors[1] < 1.2 * channel.noise_std for channel in result.channels)
    browser_page.goto(surefoot.save_identification(result, tmp_path / "fitted.toml").as_uri())
    assert "spring_nm_rad.knee_left" in browser_page.inner_text("#estimates")

    overrides = ["fitted.zero_rad.hip_left=0.1", "fitted.motor_strength.hip_right=0.5"]
    config = surefoot.load_config(tmp_path / "fitted.toml", overrides)
    (tmp_path / "resolved.toml").write_text(surefoot.config_toml(config), "utf-8")
    assert surefoot.load_config(tmp_path / "resolved.toml") == config
    environment = build_environment(config)
    environment.reset(np.random.default_rng(0))
    hardware, parameters = environment.state.hardware, environment.engine.get_parameters()
    samples = [
        parameters.body_mass_kg[:, 0],
        hardware.latency_s,
        hardware.biases["joint_rad"][:, 0],
        parameters.motor_strength[:, 1],
    ]
    np.testing.assert_allclose(list(map(np.mean, samples)), [3.5, 0.015, 0.1, 0.5], rtol=0.06)
    controller = load_controller_under_test(sk8o_lqr, on=config)
    for robot in (controller.robot, controller.build_baselines()["LQR 50 Hz"].robot):
        assert robot.build_spec().compile().body("base").mass[0] == result.fit.mass_kg["base"]


@pytest.mark.extended
@pytest.mark.parametrize("drag_nm", [0.1, 0.2])  # the higher drag makes the wheels stick and slip
def test_intervals_cover_the_true_values_and_only_true_changes_are_reported(sk8o_lqr, tmp_path, drag_nm):
    changes = {"latency_s": 0.01, "rolling_drag_nm": drag_nm, "com_x_m": {"base": 0.01}}
    result = surefoot.identify("sk8o", record_log(sk8o_lqr, tmp_path / "log.mcap", 12, **changes))
    estimates = {estimate.name: estimate for estimate in result.estimates}
    expected = {"latency_s": 0.01, "rolling_drag_nm": drag_nm, "com_x_m.base": 0.01}
    assert {name for name, estimate in estimates.items() if estimate.finding == "changed"} == expected.keys()
    is_covered = [
        estimate.interval[0] <= expected.get(name, estimate.declared) <= estimate.interval[1]
        for name, estimate in estimates.items()
    ]
    assert len(is_covered) == 28
    assert sum(is_covered) >= 23  # at 95 % coverage, a lower count has a binomial probability of 0.002
    assert estimates["com_x_m.base"].value == pytest.approx(0.01, abs=0.003)
    assert estimates["com_x_m.base"].interval[0] > 0


def test_inverted_stand_log_determines_the_spring_but_not_the_mass(sk8o_lqr, tmp_path):
    hardware = FaultInjectingHardware(SK8O, **CHANGED_PARAMETERS)
    hardware.robot.start_operator_action("upside down")
    log_path = excite(sk8o_lqr.controller_path, hardware, 10, tmp_path, **hardware.timing)
    log = read_flight_log(log_path)
    hip_angles_rad = log.get_columns("joint_position", SK8O.joints[:2])[log.state == "running"]
    assert np.radians(22) < hip_angles_rad.min() < hip_angles_rad.max() < np.radians(62)
    assert all((command.limit_nm <= [8.25, 8.25, 0.5, 0.5]).all() for command in hardware.written_commands)

    result = surefoot.identify("sk8o", [log_path], fit=["mass_kg", "spring_nm_rad"])
    undetermined_names = {estimate.name for estimate in result.estimates if estimate.finding == "undetermined"}
    assert {name for name in undetermined_names if "bias" not in name} == {"mass_kg.base", "rolling_drag_nm"}
    assert result.fit.spring_nm_rad == {"knee_left": pytest.approx(0.4, abs=0.02)}
    assert not result.fit.mass_kg


def test_identify_accepts_irregular_timestamps(sk8o_lqr, tmp_path):
    hardware, rng = FaultInjectingHardware(SK8O, **CHANGED_PARAMETERS), np.random.default_rng(0)
    hardware.robot.start_operator_action("stand")
    hardware.timing["sleep"] = lambda duration_s: hardware.robot.sleep(duration_s + 0.001 * rng.integers(12))
    log_path = excite(sk8o_lqr.controller_path, hardware, 8, tmp_path, **hardware.timing)
    assert np.diff(read_flight_log(log_path).time_s).std() > 0.003
    fit = surefoot.identify("sk8o", [log_path], fit=["spring_nm_rad"]).fit
    assert (fit.spring_nm_rad["knee_left"], fit.latency_s) == pytest.approx((0.4, 0.015), rel=0.06)

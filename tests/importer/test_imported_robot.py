"""Training, evaluation, deployment and identification of imported robots."""

import json
import shutil
from functools import cache

import numpy as np
import pytest

import surefoot
from surefoot.evaluation.controller_under_test import build_untrained_controller, load_controller_under_test
from surefoot.identification.segments import split_into_segments
from surefoot.runtime import Runtime
from surefoot.runtime.csv_log import read_log
from surefoot.simulator.simulated_robot import SimulatedRobot
from surefoot.viewer.teleoperation import TeleopSession

from helpers import TINY_OVERRIDES
from robot_fixtures import (
    PUBLISHED_ROBOTS,
    build_five_bar_mjcf,
    build_quadruped_urdf,
    build_segway_urdf,
    find_package_file,
)


def import_to_config(text, directory, **options):
    """Import the URDF or MJCF `text` into `directory`, and return the config's path."""
    (directory / "source.xml").write_text(text)
    return surefoot.import_robot(directory / "source.xml", directory / "robot.toml", **options).path


@pytest.fixture(scope="module")
def quadruped_config_path(tmp_path_factory):
    return import_to_config(build_quadruped_urdf(), tmp_path_factory.mktemp("quadruped"))


@pytest.fixture(scope="module")
def go2_run(tmp_path_factory):
    """A trained run that was moved, and whose imported config and model were deleted."""
    directory = tmp_path_factory.mktemp("go2")
    imported = surefoot.import_robot(find_package_file(*PUBLISHED_ROBOTS["go2"]), directory / "robot.toml")
    surefoot.train(imported.path, out=directory / "run")
    imported.path.unlink()
    imported.model_path.unlink()
    return surefoot.Run(shutil.move(directory / "run", directory / "moved"))


def build_upkie_with_small_ankles():
    """Return Upkie's URDF with smaller ankle boxes.

    The original boxes force straight legs, with which the LQR falls from some initial states with a wheel in the air.
    """
    text = find_package_file(*PUBLISHED_ROBOTS["upkie"]).read_text()
    return text.replace("0.092 0.068 0.056", "0.04 0.04 0.056").replace("0.09 0.046 0.004", "0.04 0.04 0.004")


@pytest.fixture(scope="module")
def build_lqr_run(tmp_path_factory):
    text_builders = {
        "five-bar": build_five_bar_mjcf,
        "wheeled-pendulum": build_segway_urdf,
        "upkie": find_package_file(*PUBLISHED_ROBOTS["upkie"]).read_text,
        "upkie-with-small-ankles": build_upkie_with_small_ankles,
    }

    @cache
    def build_lqr_run(name):
        directory = tmp_path_factory.mktemp(name)
        path = import_to_config(text_builders[name](), directory, preset="sk8o-lqr")
        return surefoot.train(path, {"training.steps": 1, "training.worlds": 64}, out=directory / "run")

    return build_lqr_run


@pytest.mark.long
def test_go2_passes_evaluation_without_its_source_files(go2_run):
    scorecard = surefoot.evaluate(go2_run)
    assert scorecard.verdict == "pass" and scorecard.gait_reasons == []
    assert scorecard.figures["velocity_error"].at_most == pytest.approx(0.08 * (0.327 / 0.4968) ** 0.5, rel=0.01)
    assert surefoot.export_controller(go2_run) == go2_run.controller_path.read_bytes()


@pytest.mark.extended
def test_go2_run_supports_report_and_teleoperation(go2_run):
    assert "go2_description" in surefoot.save_report([go2_run]).read_text(encoding="utf-8")
    session = TeleopSession(load_controller_under_test(go2_run), None, seed=0)
    frames = [session.advance({"forward_velocity": 1}) for _ in range(round(3 / session.frame_s))]
    assert json.dumps(frames[-1]) and session._rollout.truth.position_m[0, 0] > 1


@pytest.mark.parametrize(
    ("name", "has_legs"), [("upkie-with-small-ankles", True), ("five-bar", True), ("wheeled-pendulum", False)]
)
def test_derived_lqr_tracks_commands_in_both_simulators(name, has_legs, build_lqr_run):
    scorecard = surefoot.evaluate(build_lqr_run(name), episodes=12, seed=0, baselines=False, simulator="bullet")
    for metrics in (scorecard.figures, scorecard.bullet):
        assert metrics["falls"].value < 10 and metrics["settled_velocity_error"].value < 0.05
        assert metrics["settled_yaw_rate_error"].value < 0.08
        if has_legs:
            assert metrics["settled_height_error"].value < 0.005


@pytest.mark.parametrize("name", ["upkie", "five-bar", "wheeled-pendulum"])
def test_runtime_tracks_forward_velocity(name, build_lqr_run):
    run = build_lqr_run(name)
    robot = SimulatedRobot(run.config.robot_spec)
    with Runtime(run.controller_path, robot, log=None, clock=robot.get_time_s, sleep=robot.sleep) as runtime:
        runtime.run(7, lambda: {"forward_velocity": 0.4})
        assert runtime.fault is None
        assert robot.true_state.world_velocity_m_s[0, 0] == pytest.approx(0.4, abs=0.1)


def test_overrides_apply_to_model_and_controller_file(quadruped_config_path, tmp_path):
    overrides = {
        "model.mass_kg": 12.0,
        "motors.kp": 40,
        "motors.limit_nm": [9, 19, 29] * 2,
        "controller.base_velocity": True,
    }
    run = surefoot.train(
        quadruped_config_path,
        [*TINY_OVERRIDES, *(f"{key}={json.dumps(value)}" for key, value in overrides.items())],
        out=tmp_path,
    )
    metadata = run.load_controller().metadata
    assert run.config.robot_spec.build_spec().compile().body_subtreemass[1] == pytest.approx(12)
    assert [(motor["kp"], motor["limit"]) for motor in metadata["motors"]] == [(40, 9), (40, 19), (40, 29)] * 4
    assert "linear_velocity" in metadata["inputs"]
    (tmp_path / "model.xml").write_text(run.config.model.xml.replace('mass="0.6"', 'mass="0.7"'))
    with pytest.raises(surefoot.SurefootError, match=r"has changed .* \[model\]"):
        surefoot.resume(tmp_path)


def test_resolved_config_round_trips(quadruped_config_path, tmp_path):
    config = surefoot.load_config(quadruped_config_path)
    (tmp_path / "resolved.toml").write_text(surefoot.config_toml(config), encoding="utf-8")
    assert surefoot.load_config(tmp_path / "resolved.toml") == config


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("motors.kp=2", "does not stand"),
        ("motors.limit_nm=1", "fl_1 needs .* N m"),
        ("motors.kp=[1,2]", "one for each of the 6 pairs"),
        ("motors.stance_rad=0", "outside its limits"),
        ("motors.mirror_sign=1", "must be -1 for fl_1"),
        ('motors.right=["hr_1","hr_2","hr_3","fr_1","fr_2","fr_3"]', "not the mirror image"),
        ("model.mass_kg=2", "is too small"),
        ('model.feet=["fl_c","fr_c","hl_c","hr"]', "Did you mean 'hr_c'"),
        ("model.file=missing.xml", "Cannot read"),
        ("robot=anymal", "a name of your own"),
    ],
)
def test_invalid_override_is_rejected_before_run_is_created(override, cause, quadruped_config_path, tmp_path):
    with pytest.raises(surefoot.SurefootError, match=cause):
        surefoot.train(quadruped_config_path, [override], out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_identified_config_loads_without_its_run(tmp_path):
    path = import_to_config(build_segway_urdf(), tmp_path)
    run = surefoot.train(path, {"training.learner": "lqr", "training.steps": 1}, out=tmp_path / "run")
    robot = SimulatedRobot(surefoot.load_config(path, {"model.mass_kg": 2.9}).robot_spec)
    with Runtime(
        run.controller_path, robot, log=tmp_path / "log.mcap", clock=robot.get_time_s, sleep=robot.sleep
    ) as runtime:
        runtime.run(
            16,
            lambda: {"forward_velocity": 0.6 * np.sin(2 * robot.get_time_s()), "yaw_rate": np.sin(robot.get_time_s())},
        )
    identification = surefoot.identify(run.path, [tmp_path / "log.mcap"], fit=["mass_kg", "latency_s"])
    with pytest.raises(surefoot.SurefootError, match="exists"):
        surefoot.save_identification(identification, path)
    surefoot.save_identification(identification, tmp_path / "fitted.toml")
    shutil.rmtree(run.path)
    assert surefoot.load_config(tmp_path / "fitted.toml").fitted.mass_kg["footprint"] == pytest.approx(2.5, abs=0.15)


def test_csv_log_of_wheeled_pendulum_needs_no_joint_positions(tmp_path):
    config = surefoot.load_config(import_to_config(build_segway_urdf(), tmp_path))
    robot = config.robot_spec
    names = [f"{name}.{axis}" for name in ("gravity", "angular_velocity") for axis in "zxy"]
    names += [f"{name}.{joint}" for name in ("joint_velocity", "action") for joint in robot.joints]
    rows = [[0.02 * tick, -1, *[0] * 9] for tick in range(100)]
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header=",".join(["time", *names]), comments="")
    log = read_log(tmp_path / "log.csv", build_untrained_controller(config).file.metadata)
    assert len(split_into_segments(robot, [log])) == 5

"""The morphology of built-in robots, and the `model.morphology` key of imported ones."""

import tomllib
from pathlib import Path

import pytest

from surefoot.core.morphology import QUADRUPED, SEGWAY_MODEL, WHEELED_BIPED, WHEELED_PENDULUM
from surefoot.robots import ANYMAL, ROBOTS, SEGWAY, SK8O
from surefoot.robots.imported import build_imported_robot
from surefoot.robots.imported.morphologies import get_reference_robot, resolve_model_morphology
from surefoot.robots.imported.settings import ModelSettings, MotorSettings
from surefoot.robots.variants import apply_hip_mode

# These runs were stored before the key existed.
STORED_RUNS = {
    "quadruped": "dog-terrain-file-lstm-a2c",
    "wheeled_biped": "five-bar-lqr-evaluated",
    "wheeled_pendulum": "cart-fine-tuned-droq",
}


def load_settings(morphology_name, **model_overrides):
    run_directory = Path(__file__).parents[1] / "stored/format-1" / STORED_RUNS[morphology_name]
    table = tomllib.loads((run_directory / "config.toml").read_text(encoding="utf-8"))
    xml = (run_directory / table["model"]["file"]).read_text(encoding="utf-8")
    return ModelSettings(**table["model"] | model_overrides, xml=xml), MotorSettings(**table["motors"])


def test_built_in_robots_state_their_morphology():
    assert (ANYMAL.morphology, SK8O.morphology, SEGWAY.morphology) == (QUADRUPED, WHEELED_BIPED, SEGWAY_MODEL)
    for robot in ROBOTS.values():
        assert len(robot.wheels) == robot.morphology.wheel_count


def test_locked_hips_remove_height_control():
    robot = apply_hip_mode(SK8O, "locked")
    assert robot.morphology.name == WHEELED_BIPED.name
    assert not robot.morphology.has_height_control
    assert robot.command_names == ("forward_velocity", "yaw_rate")


@pytest.mark.parametrize(
    ("morphology", "reference_robot"), [(QUADRUPED, ANYMAL), (WHEELED_BIPED, SK8O), (WHEELED_PENDULUM, SK8O)]
)
def test_inferred_morphology_builds_same_robot_as_stated_one(morphology, reference_robot):
    inferred = build_imported_robot("imported", *load_settings(morphology.name))
    stated = build_imported_robot("imported", *load_settings(morphology.name, morphology=morphology.name))
    assert inferred.morphology == stated.morphology == morphology
    assert (inferred.feet, inferred.stance, inferred.scale) == (stated.feet, stated.stance, stated.scale)
    assert len(stated.wheels) == morphology.wheel_count
    assert get_reference_robot(morphology) is reference_robot


def test_dump_contains_morphology_only_if_stated():
    without_key, _ = load_settings("quadruped")
    with_key, _ = load_settings("quadruped", morphology="quadruped")
    assert "morphology" not in without_key.model_dump()
    assert '"morphology"' not in without_key.model_dump_json()
    assert with_key.model_dump()["morphology"] == "quadruped"


@pytest.mark.parametrize(
    ("actual_name", "model_overrides", "message"),
    [
        ("quadruped", {"morphology": "quadraped"}, "Did you mean 'quadruped'"),
        ("quadruped", {"morphology": "segway_model"}, "Unknown morphology"),
        ("quadruped", {"morphology": "wheeled_pendulum"}, "expected two wheels"),
        ("wheeled_pendulum", {"morphology": "quadruped"}, "expected four spheres"),
        ("wheeled_pendulum", {"morphology": "wheeled_biped"}, "requires model.leg_length_m"),
        ("wheeled_pendulum", {"leg_length_m": (0.1, 0.2)}, "drives no leg joints"),
        ("wheeled_biped", {"morphology": "wheeled_pendulum"}, "does not take model.leg_length_m"),
        ("wheeled_biped", {"leg_length_m": None}, "model.leg_length_m is required"),
    ],
)
def test_morphology_that_contradicts_model_is_rejected(actual_name, model_overrides, message):
    settings = load_settings(actual_name, **model_overrides)
    with pytest.raises(ValueError, match=message):
        build_imported_robot("imported", *settings)


@pytest.mark.parametrize("table", [{}, {"feet": 2}, {"feet": ["a", "b", "c"]}, {"morphology": ["quadruped"]}])
def test_resolve_model_morphology_defers_errors_to_validation(table):
    assert resolve_model_morphology(table) == QUADRUPED

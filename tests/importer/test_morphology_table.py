"""The mapping from a limb layout to a morphology, and its entry in the imported config."""

import tomllib

import pytest

import surefoot
from surefoot.core.morphology import QUADRUPED, WHEELED_BIPED, WHEELED_PENDULUM
from surefoot.errors import RobotFileError
from surefoot.importer.pipeline import convert_robot_file

from robot_fixtures import OCTOPOD_LEG_SIGNS, build_five_bar_mjcf, build_quadruped_urdf, build_segway_urdf


@pytest.mark.parametrize(
    ("build_text", "expected"),
    [(build_quadruped_urdf, QUADRUPED), (build_five_bar_mjcf, WHEELED_BIPED), (build_segway_urdf, WHEELED_PENDULUM)],
)
def test_config_states_morphology(build_text, expected, tmp_path):
    (tmp_path / "robot.xml").write_text(build_text())
    imported = surefoot.import_robot(tmp_path / "robot.xml", tmp_path / "robot.toml")
    assert tomllib.loads(imported.path.read_text(encoding="utf-8"))["model"]["morphology"] == expected.name
    assert imported.config.robot_spec.morphology == expected


def test_wheels_on_passive_suspension_are_not_legs(tmp_path):
    text = build_five_bar_mjcf().replace('range="-50 50"', 'range="-50 50" stiffness="80"')
    text = text.replace("<position ", '<position group="1" ')
    (tmp_path / "robot.xml").write_text(text.replace("<default>", '<option actuatorgroupdisable="1"/><default>'))
    description = convert_robot_file(tmp_path / "robot.xml", None, None)
    assert description.profile.morphology == WHEELED_PENDULUM
    assert description.motors_section["left"] == ["l_wheel"] and "leg_length_m" not in description.model_section


def test_rejection_lists_supported_morphologies(tmp_path):
    (tmp_path / "robot.urdf").write_text(build_quadruped_urdf(legs=OCTOPOD_LEG_SIGNS))
    with pytest.raises(RobotFileError, match=r"Expected a quadruped, .* with legs or .* without legs"):
        convert_robot_file(tmp_path / "robot.urdf", None, None)

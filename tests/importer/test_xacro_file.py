"""The expansion of xacro files."""

import pytest

import surefoot

from robot_fixtures import QUADRUPED_MASS_KG, build_quadruped_urdf

ROBOT_TAG = '<robot name="dog" xmlns:xacro="http://www.ros.org/wiki/xacro">'


@pytest.fixture
def xacro_path(tmp_path):
    """A file in a renamed package. It includes another, and takes the trunk's mass as an argument."""
    directory = tmp_path / "dog package-main" / "urdf"
    directory.mkdir(parents=True)
    (directory.parent / "package.xml").write_text("<package><name>dog_description</name></package>")
    (directory / "constants.xacro").write_text(f'{ROBOT_TAG}<xacro:property name="factor" value="2"/></robot>')
    header = (
        '<xacro:include filename="$(find dog_description)/urdf/constants.xacro"/>'
        '<xacro:arg name="half_mass" default="3"/><xacro:property name="half" value="$(arg half_mass)"/>'
    )
    text = build_quadruped_urdf().replace('<robot name="dog">', ROBOT_TAG + header)
    (directory / "dog.urdf.xacro").write_text(text.replace('value="6"', 'value="${factor * half}"'))
    return directory / "dog.urdf.xacro"


def test_command_line_argument_replaces_its_default(xacro_path, run_cli):
    status, _, error = run_cli("import", xacro_path, "half_mass:=4", "--out", "robot.toml")
    assert status == 0, error
    assert surefoot.load_config("robot.toml").model.mass_kg == pytest.approx(QUADRUPED_MASS_KG + 2)
    assert "NAME:=VALUE" in run_cli("import", xacro_path, "other.toml")[2]


def test_unknown_argument_is_rejected(xacro_path, tmp_path):
    with pytest.raises(surefoot.SurefootError, match=r"halfmass.*half_mass"):
        surefoot.import_robot(xacro_path, tmp_path / "robot.toml", xacro_arguments={"halfmass": "4"})


def test_missing_package_that_only_a_plugin_uses_is_ignored(xacro_path, tmp_path):
    plugin = "<gazebo><plugin><parameters>$(find dog_simulation)/gains.yaml</parameters></plugin></gazebo>"
    xacro_path.write_text(xacro_path.read_text().replace("</robot>", f"{plugin}</robot>"))
    config = surefoot.import_robot(xacro_path, tmp_path / "robot.toml").config
    assert config.model.mass_kg == pytest.approx(QUADRUPED_MASS_KG)


def test_missing_package_is_named(xacro_path, tmp_path):
    (xacro_path.parent.parent / "package.xml").unlink()
    with pytest.raises(surefoot.SurefootError, match="package dog_description was not found"):
        surefoot.import_robot(xacro_path, tmp_path / "robot.toml")

"""The `import` command."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import surefoot
from surefoot.errors import ConfigError

_Axis = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


def _parse_xacro_argument(text: str) -> tuple[str, str]:
    name, separator, value = text.partition(":=")
    if not (name and separator):
        raise ConfigError(f"The argument '{text}' is not of the form NAME:=VALUE. Give the config's path with --out.")
    return name, value


def import_robot(
    file: Path,
    /,
    *xacro_arguments: str,
    out: Path = Path("robot.toml"),
    terrain: str = "flat",
    preset: str | None = None,
    forward: _Axis = None,
    up: _Axis = None,
    knees: str | None = None,
    motors: str = "pd",
) -> None:
    """Create a config from a robot's URDF, xacro or MJCF file.

    Parameters
    ----------
    file
        URDF, xacro or MJCF, of a robot with two, four or six legs, or with wheels. It is not modified.
    xacro_arguments
        The arguments of a xacro file, each as NAME:=VALUE.
    out
        The path of the new config. A simplified MJCF model is written to the same directory.
    terrain
        Train on rough, uneven, steps, stairs, slopes or blocks, or on a height map or mesh file.
    preset
        The task's preset: biped for a biped, one of sk8o's on two wheels, and otherwise one of anymal's.
    forward
        The file's axis that points forward, such as -y, if it was inferred wrongly.
    up
        The file's axis that points up, if it was inferred wrongly.
    knees
        Where the knees point, if the joint limits allow both ways: backward, forward, inward or outward.
    motors
        pd for drivers that take gains and measure the velocity, or servo for hobby servos.
    """
    arguments = dict(map(_parse_xacro_argument, xacro_arguments))
    imported = surefoot.import_robot(
        file,
        out,
        terrain=terrain,
        preset=preset,
        forward=forward,
        up=up,
        knees=knees,
        motors=motors,
        xacro_arguments=arguments,
    )
    print("Repairs:", *(f"  {line}" for line in imported.repairs), "", *imported.summary, "", sep="\n")
    print(f"The robot stands. Wrote {out} and {imported.model_path}. Check the values marked GUESSED, and then run:")
    print(f"  surefoot train {shlex.quote(str(out))}")

"""The `export`, `simulate` and `identify` commands."""

import json
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import surefoot
from surefoot.core.file_io import validate_new_config_path

_MAIN_FILE_NAMES = {"onnx": "controller.onnx", "python": "example.py", "c": "src/surefoot.h"}


def export(
    run: Path,
    /,
    *,
    out: Path,
    to: Literal["onnx", "python", "c"] = "onnx",
    robot: str | None = None,
    hips_to_pd: bool = False,
    force: bool = False,
) -> None:
    """Export a run's controller as ONNX, a Python bundle or a C library.

    Parameters
    ----------
    run
        A run directory.
    out
        A directory. No file in it is overwritten.
    to
        onnx: the controller file only; python: also the runtime and an example control loop; c: a C99 library.
    robot
        Export a run on the Segway model for this rigid-body robot: sk8o.
    hips_to_pd
        Control the hips by PD, in place of the network.
    force
        Export Python or C without a passing verdict. It overwrites no file.
    """
    surefoot.export_to(run, out, to, robot=robot, hips_to_pd=hips_to_pd, force=force)
    main_path = out / _MAIN_FILE_NAMES[to]
    print(f"Wrote {main_path}" if to == "onnx" else f"Wrote {main_path} and the files that it needs")


def simulate(
    robot: str, /, *overrides: str, port: int = 8470, stand: Literal["upright", "upside-down"] | None = None
) -> None:
    """Run a simulated robot in real time, for testing a control loop.

    Parameters
    ----------
    robot
        A preset, a TOML file or a run directory.
    overrides
        Changes to the robot, such as fitted.latency_s=0.015 or fitted.mass_kg.base=3.5.
    port
        The UDP port on this machine, or 0 to select a free port.
    stand
        Mount the base on a test stand, in this orientation.
    """
    surefoot.simulate(robot, overrides, port=port, stand=stand)


def identify(
    robot: str,
    log: Path,
    /,
    *more: Path,
    out: Path = Path("fitted.toml"),
    fit: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    stand: bool = False,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Fit a robot's model to its logs.

    Parameters
    ----------
    robot
        A preset, a TOML file or a run directory. For a CSV log, it gives the motors' modes and gains.
    log
        A flight log or a CSV file.
    more
        More logs.
    out
        A new file for the config. An HTML page of plots is written to the same directory.
    fit
        Only these parameters, by type or by name: mass_kg spring_nm_rad.knee_left.
    stand
        The CSV logs were recorded on a test stand, upright or upside down.
    as_json
        Print JSON in place of the tables.
    """
    from surefoot.cli.identification_output import print_identification

    validate_new_config_path(out, ".html")  # before the fit, which is slow
    identification = surefoot.identify(robot, [log, *more], fit=fit, stand=stand)
    page_path = surefoot.save_identification(identification, out)
    if as_json:
        print(json.dumps(identification.as_dict(), indent=2))
    else:
        print_identification(identification)
        print(f"Wrote {out} and {page_path}.")

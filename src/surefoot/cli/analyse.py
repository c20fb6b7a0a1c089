"""The `report`, `play` and `explain` commands."""

import json
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import surefoot
from surefoot.core.file_io import validate_output_path


def report(
    run: Path,
    /,
    *more: Path,
    out: Path | None = None,
    note: str = "",
    seed: int = 0,
    csv: Path | None = None,
    video: Path | None = None,
    log: Path | None = None,
    force: bool = False,
) -> None:
    """Write one HTML file about a run, or compare several.

    Parameters
    ----------
    run
        A run directory. The report shows its stored verdict and limits, and measures any that are missing.
    more
        Runs to compare it with.
    out
        The HTML file. By default report.html in the run's directory, or in the working directory for several runs.
    note
        Text for the top of the page.
    seed
        The random seed of the replayed episode.
    csv
        Also save that episode into this CSV file.
    video
        Also save it into this GIF or MP4 file.
    log
        A log of this controller, to replay through the controller file and through physics.
    force
        Overwrite output files that exist. An input is never overwritten.
    """
    path = surefoot.save_report([run, *more], out, note=note, seed=seed, csv=csv, video=video, log=log, force=force)
    print(f"Wrote {path}")


def play(
    run: Path | None = None,
    /,
    *,
    lqr: bool = False,
    terrain: str | None = None,
    robot: str | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    no_browser: bool = False,
) -> None:
    """Command a simulated robot with the keyboard, in a browser.

    Parameters
    ----------
    run
        A run directory.
    lqr
        Start with the LQR. It needs no run.
    terrain
        Start on flat, uneven, steps, stairs, slopes or blocks, or on a height map or mesh file.
    robot
        The simulated robot: sk8o for a run on the Segway model; sk8o or segway for --lqr without a run.
    host
        The address to listen on. By default only this machine can connect.
    port
        The port to listen on; 0 selects a free port.
    no_browser
        Only print the address.
    """
    surefoot.play(run, lqr=lqr, terrain=terrain, robot=robot, host=host, port=port, browser=not no_browser)


def explain(
    run: Path,
    /,
    *changes: str,
    at: float | None = None,
    out: Path | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    episodes: int = 400,
    seed: int = 0,
    robot: str | None = None,
    log: Path | None = None,
    force: bool = False,
) -> None:
    """Attribute a controller's actions to its input signals.

    Parameters
    ----------
    run
        A run directory.
    changes
        Offsets to add to signals for one second, to see whether the robot would fall. For example, gravity.x=0.2.
    at
        The time to explain, in seconds into the report's replay. By default just after its push, or before a fall.
    out
        The HTML file. By default explanation.html in the run's directory.
    as_json
        Print JSON in place of the summary.
    episodes
        The number of episodes to sample states from, five from each.
    seed
        The random seed of the replayed episode.
    robot
        Explain a Segway run on this rigid-body robot: sk8o.
    log
        Explain a time in this log. By default, the first time at which the robot deviated from the model.
    force
        Overwrite the HTML file if it exists. An input is never overwritten.
    """
    from surefoot.cli.explanation_output import parse_signal_offsets, print_explanation
    from surefoot.report.output_paths import EXPLANATION_PAGE, check_page_path
    from surefoot.training.input_files import list_input_paths

    change = parse_signal_offsets(changes)
    if out:
        validate_output_path(out, ".html")  # argument errors are reported before the run is opened
    input_paths = list_input_paths(surefoot.Run(run), log=log)
    path = check_page_path(out or run / EXPLANATION_PAGE, EXPLANATION_PAGE, input_paths, force=force)
    explanation = surefoot.explain(run, at_s=at, change=change, episodes=episodes, seed=seed, robot=robot, log=log)
    if as_json:
        print(json.dumps(explanation.as_dict(), indent=2))
    else:
        print_explanation(explanation)
    surefoot.save_explanation(explanation, path, force=force)
    print(f"Wrote {path}", file=sys.stderr if as_json else sys.stdout)

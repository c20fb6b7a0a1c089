"""The `eval` command."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import surefoot

FAILED_STATUS = 3  # 1 is a user error, and 2 an unknown option


def evaluate(
    run: Path,
    /,
    *requirements: str,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    episodes: int | None = None,
    seed: int | None = None,
    picture: Path | None = None,
    limits: bool = False,
    simulator: Literal["mujoco", "bullet"] = "mujoco",
    no_baselines: bool = False,
    all_baselines: bool = False,
    robot: str | None = None,
    hips_to_pd: bool = False,
    on: Path | None = None,
    force: bool = False,
) -> None:
    """Score a run's controller file on randomised robots. Exits with 3 unless the verdict is a pass.

    Parameters
    ----------
    run
        A run directory.
    requirements
        In addition to those of its config, such as requirements.push_m_s=0.5.
    as_json
        Print JSON in place of the table.
    episodes
        Episodes in each test. By default 200, and 50 in PyBullet. Fewer than 100 give no verdict.
    seed
        Use another sample of episodes. The default, 1000, gives the verdict that reports and exports use.
    picture
        Also draw one episode into this PNG file.
    limits
        Also measure the robustness limits and the motor load, and run a ten-minute endurance test.
    simulator
        With bullet, also compare MuJoCo and PyBullet on the same episodes.
    no_baselines
        Leave out the LQRs that a balancing robot is compared with.
    all_baselines
        With --limits, also evaluate the 1 kHz LQR, which about doubles the evaluation time.
    robot
        Score a Segway run on this rigid-body robot: sk8o.
    hips_to_pd
        Control the hips by PD, in place of the network.
    on
        A config that `identify` wrote. The controller is evaluated on its fitted robot.
    force
        Overwrite the picture if it exists. An input is never overwritten.
    """
    from surefoot.cli.scorecard_output import print_scorecard
    from surefoot.report.output_paths import check_picture_path
    from surefoot.training.input_files import list_input_paths

    if picture:
        check_picture_path(picture, list_input_paths(surefoot.Run(run), on=on), force=force)
    scorecard = surefoot.evaluate(
        run,
        requirements,
        episodes=episodes,
        simulator=simulator,
        seed=seed,
        baselines="all" if all_baselines else not no_baselines,
        limits=limits,
        robot=robot,
        hips_to_pd=hips_to_pd,
        on=on,
    )
    if as_json:
        print(json.dumps(scorecard.as_dict(), indent=2))
    else:
        print_scorecard(scorecard)
    if picture:
        surefoot.save_picture(scorecard, picture, force=force)
    if not scorecard.passed:
        sys.exit(FAILED_STATUS)

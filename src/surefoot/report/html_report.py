"""Writes one HTML report about one or several runs."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.file_io import PathLike, check_distinct_outputs
from surefoot.core.jax_config import run_in_background, use_cpu
from surefoot.errors import ConfigError
from surefoot.evaluation.controller_under_test import MAIN_BASELINE, load_controller_under_test, validate_seed
from surefoot.evaluation.demo_episode import PUSH_TIME_S, DemoEpisode, record_demo_episode
from surefoot.evaluation.step_responses import simulate_step_responses
from surefoot.identification.log_analysis import analyse_log
from surefoot.report.charts import encode_array
from surefoot.report.comparison import group_by_config, plot_learning_curves, plot_step_responses
from surefoot.report.episode_charts import plot_episode
from surefoot.report.episode_export import save_csv, save_video
from surefoot.report.evaluation_summary import summarise_evaluation
from surefoot.report.log_pages import build_log_section
from surefoot.report.output_paths import REPORT_PAGE, check_output_path, check_page_path, check_video_path
from surefoot.report.provenance import build_evidence_section
from surefoot.report.scenes import Scene, build_gauges
from surefoot.report.templates import save_page
from surefoot.training.input_files import list_input_paths
from surefoot.training.run_directory import Run, RunLike, open_run


def _index_runs_by_name(runs: Sequence[Run]) -> dict[str, Run]:
    """Return the distinct runs by directory name, or by path where two names are equal."""
    distinct_runs = list({run.path.resolve(): run for run in runs}.values())
    names = [run.name for run in distinct_runs]
    return {run.name if names.count(run.name) == 1 else str(run.path): run for run in distinct_runs}


def _build_replay(episode: DemoEpisode) -> dict[str, Any]:
    controller, trajectories = episode.controller_under_test, episode.trajectories
    scene = Scene(controller.robot, episode.terrain)
    return {
        "scene": scene.description,
        "period_s": trajectories.period_s,
        "poses": encode_array(np.array([scene.compute_body_poses(qpos) for qpos in trajectories.qpos[:, 0]])),
        "gauges": build_gauges(controller.file.command_specs, controller.command_ranges),
        "command": encode_array(trajectories.command),
        "true_value": encode_array(trajectories.true_value),
        "push_s": PUSH_TIME_S,
        "fall_s": episode.fall_time_s,
    }


@use_cpu()
def save_report(
    runs: RunLike | Sequence[RunLike],
    out: PathLike | None = None,
    *,
    note: str = "",
    seed: int = 0,
    csv: PathLike | None = None,
    video: PathLike | None = None,
    log: PathLike | None = None,
    force: bool = False,
) -> Path:
    """Write the report, by default as `report.html` in the run directory, and return its path.

    For several runs, the default is in the working directory.
    The report shows the stored evaluations, and runs and stores any that are missing.
    `note` is text for the top of the page. `seed` selects the replayed episode, which `csv` and `video` also save.
    `log` is a log of this controller, to replay through the controller file and through physics.
    An existing file, other than a run's `report.html`, is overwritten only if `force` is true. An input never is.
    """
    named_runs = _index_runs_by_name(
        [open_run(run) for run in ([runs] if isinstance(runs, str | os.PathLike | Run) else runs)]
    )
    if not named_runs or (len(named_runs) > 1 and (csv or video or log)):
        raise ConfigError("A report requires at least one run; --csv, --video and --log require exactly one run.")
    default_directory = next(iter(named_runs.values())).path if len(named_runs) == 1 else Path()
    input_paths = [input_path for run in named_runs.values() for input_path in list_input_paths(run, log=log)]
    path = check_page_path(out or default_directory / REPORT_PAGE, REPORT_PAGE, input_paths, force=force)
    csv_path = check_output_path(csv, [".csv"], input_paths, force=force) if csv else None
    video_path = check_video_path(video, input_paths, force=force) if video else None
    check_distinct_outputs(filter(None, (path, csv_path, video_path)))
    seed = validate_seed(seed)
    controllers = {name: load_controller_under_test(run) for name, run in named_runs.items()}

    log_analysis = analyse_log(next(iter(named_runs.values())), log) if log else None
    sections, responses, baseline_responses = {}, {}, {}
    for name, run in named_runs.items():
        controller, robot_name = controllers[name], controllers[name].robot.name
        with run_in_background(partial(summarise_evaluation, run, controller)) as wait_for_summary:
            episode = record_demo_episode(controller, run.config, seed)
            responses[name] = simulate_step_responses(controller, seed)
            if (lqr := controller.build_baselines().get(MAIN_BASELINE)) and robot_name not in baseline_responses:
                baseline_responses[robot_name] = simulate_step_responses(lqr, seed)
            sections[name] = {
                "robot": robot_name,
                "replay": _build_replay(episode),
                "episode": plot_episode(episode, run.config),
                "evidence": build_evidence_section(run, episode, responses[name]),
                "summary": wait_for_summary(),
            }
    groups = group_by_config(named_runs)
    grouped_responses = {group: [responses[name] for name in names] for group, names in groups.items()}
    for robot_name, response in baseline_responses.items():
        grouped_responses[f"{MAIN_BASELINE} on {robot_name}" if len(named_runs) > 1 else MAIN_BASELINE] = [response]
    save_page(
        path,
        "report.html",
        runs=sections,
        note=note,
        log=build_log_section(log_analysis) if log_analysis else None,
        learning=plot_learning_curves({group: [named_runs[name] for name in names] for group, names in groups.items()}),
        responses=plot_step_responses(grouped_responses),
        has_baseline=bool(baseline_responses),
    )
    if csv_path:
        save_csv(episode, csv_path)
    if video_path:
        save_video(episode, video_path)
    return path

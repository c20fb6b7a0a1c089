"""Evaluates the controller file of a run, and the baselines on the same episodes."""

import operator
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal, get_args

from surefoot.config.loader import load_config
from surefoot.config.requirements import Requirements
from surefoot.config.schema import Config
from surefoot.config.tables import Overrides
from surefoot.core.jax_config import run_in_background, use_cpu
from surefoot.errors import ConfigError, format_unknown_name, require_extra
from surefoot.evaluation.controller_under_test import (
    MAIN_BASELINE,
    ControllerUnderTest,
    load_controller_under_test,
    validate_seed,
)
from surefoot.evaluation.endurance import measure_endurance, measure_motor_load
from surefoot.evaluation.metric import Metrics
from surefoot.evaluation.requirements import add_trained_ranges, apply_requirements, check_requirements
from surefoot.evaluation.result_cache import EvaluationRecord, load_records, merge_reference_records, save_record
from surefoot.evaluation.robustness import measure_robustness_limits
from surefoot.evaluation.scorecard import Scorecard
from surefoot.evaluation.sim_to_sim import compare_simulators
from surefoot.evaluation.simulation import SimulatorName
from surefoot.evaluation.suites import Suite, create_suite
from surefoot.evaluation.terrain_traversal import measure_traversals, run_traversals
from surefoot.evaluation.user_metrics import measure_user_terms
from surefoot.evaluation.verdict import BULLET_EPISODES, MIN_EPISODES, VERDICT_EPISODES, VERDICT_SEED
from surefoot.physics.registry import get_engine_names
from surefoot.training.input_files import list_input_paths
from surefoot.training.metrics_reader import list_incomplete_training_warnings
from surefoot.training.run_directory import Run, RunLike, open_run

MAX_EPISODES = 10_000


def build_suite(run: Run, controller_under_test: ControllerUnderTest, episode_count: int, seed: int) -> Suite:
    """Return the suite for `controller_under_test`, with the gait that `run` was trained on."""
    return create_suite(
        controller_under_test.robot,
        controller_under_test.command_ranges,
        episode_count,
        seed,
        run.config.active_gait,
        controller_under_test.file.command_specs,
    )


def run_suite(
    config: Config,
    controller_under_test: ControllerUnderTest,
    suite: Suite,
    limits: bool,
    engine_name: str | None = None,
) -> Scorecard:
    """Run `suite` and the terrain of `config` for one controller.

    `limits` adds the robustness limits and the motor load, but not the endurance test. `engine_name` replaces the
    default engine of the robot's morphology.
    """
    robot, measurement_file = controller_under_test.robot, controller_under_test.measurement_file
    build_simulation = partial(controller_under_test.build_simulation, engine_name=engine_name)
    metrics, trajectories = suite.run(build_simulation(suite.episode_count, suite.command_ranges))
    traversals = []
    if config.terrain:
        traversals = run_traversals(suite, config.terrain, config.episode.stop_on_touch, build_simulation)
        metrics |= measure_traversals(traversals)
    if measurement_file:
        command_specs = controller_under_test.user_command_specs
        metrics |= measure_user_terms(trajectories, command_specs, measurement_file.metric_specs, used_keys=metrics)
    if limits:
        metrics |= measure_robustness_limits(suite, build_simulation)
        # A biped's suite has already measured the self-collision, with a target.
        metrics |= {key: load for key, load in measure_motor_load(robot, trajectories).items() if key not in metrics}
        metrics = add_trained_ranges(metrics, config, robot)
    return Scorecard(metrics, suite.episode_count, robot, suite.seed, trajectories, traversals=traversals)


def evaluate_controller(
    run: Run,
    controller_under_test: ControllerUnderTest,
    suite: Suite,
    baselines: Mapping[str, ControllerUnderTest],
    *,
    limits: bool,
) -> Scorecard:
    """Score a controller and `baselines` in the default engine, without applying the config's requirements."""

    def run_endurance_test() -> Metrics:
        return measure_endurance(suite, controller_under_test.build_simulation) if limits else {}

    with run_in_background(run_endurance_test) as get_endurance_metrics:
        scorecard = run_suite(run.config, controller_under_test, suite, limits)
        baseline_metrics = {
            name: run_suite(run.config, baseline, suite, limits).figures for name, baseline in baselines.items()
        }
        return replace(scorecard, figures=scorecard.figures | get_endurance_metrics(), baselines=baseline_metrics)


def _add_bullet_comparison(
    run: Run, controller_under_test: ControllerUnderTest, scorecard: Scorecard, episode_count: int
) -> Scorecard:
    suite = build_suite(run, controller_under_test, episode_count, scorecard.seed)
    mujoco_metrics = scorecard.figures
    if episode_count != scorecard.episodes:
        mujoco_metrics = run_suite(run.config, controller_under_test, suite, limits=False).figures
    bullet_metrics = run_suite(run.config, controller_under_test, suite, limits=False, engine_name="bullet").figures
    metrics = scorecard.figures | compare_simulators(mujoco_metrics, bullet_metrics)
    return replace(scorecard, figures=metrics, bullet=bullet_metrics, bullet_reference=mujoco_metrics)


def _store_and_add_failures(run: Run, controller_under_test: ControllerUnderTest, scorecard: Scorecard) -> Scorecard:
    """Store `scorecard`. If it is a reference evaluation, add the stored failures of tests that it did not repeat."""
    record = EvaluationRecord.from_scorecard(scorecard)
    save_record(run, controller_under_test.onnx_file, record)
    if not record.is_reference:
        return scorecard
    stored = merge_reference_records(load_records(run, controller_under_test.onnx_file))
    if stored is None:
        return scorecard
    failures = {
        key: metric for key, metric in stored.figures.items() if not metric.passed and key not in record.figures
    }
    notes = [f"{metric.label} is from an earlier evaluation of this controller file." for metric in failures.values()]
    return replace(scorecard, figures=scorecard.figures | failures, notes=[*scorecard.notes, *notes])


def _validate_arguments(episode_count: int, simulator: str) -> None:
    if not 1 <= episode_count <= MAX_EPISODES:
        raise ConfigError(f"episodes = {episode_count}: should be from 1 to {MAX_EPISODES}.")
    if simulator not in get_args(SimulatorName):
        raise ConfigError(format_unknown_name("simulator", simulator, get_args(SimulatorName)))
    if simulator == "bullet":
        require_extra("pybullet", "Tests in PyBullet", "bullet")


def _load_requirements(run: Run, overrides: Overrides) -> Requirements:
    config = load_config(run.config, overrides)
    if config.as_trained() != run.config.as_trained():
        raise ConfigError("Only requirements can be changed for an evaluation, such as requirements.push_m_s=0.5.")
    return config.requirements or Requirements()


def _select_baselines(
    controller_under_test: ControllerUnderTest, baselines: bool | Literal["all"], limits: bool
) -> dict[str, ControllerUnderTest]:
    if not baselines:
        return {}
    candidates = controller_under_test.build_baselines()
    if limits and baselines != "all":
        return {name: baseline for name, baseline in candidates.items() if name == MAIN_BASELINE}
    return candidates


@use_cpu()
def evaluate(
    run: RunLike,
    overrides: Overrides = (),
    *,
    episodes: int | None = None,
    seed: int | None = None,
    baselines: bool | Literal["all"] = True,
    limits: bool = False,
    simulator: SimulatorName = "mujoco",
    robot: str | None = None,
    hips_to_pd: bool = False,
    on: str | os.PathLike[str] | Config | None = None,
) -> Scorecard:
    """Score the controller file of a run on randomised robots, and store the metrics in the run directory.

    The default `episodes` and `seed` give the file's verdict, which reports show and exports require. Other values
    give an independent sample.

    Args:
        run: A run, or the path of its directory.
        overrides: Changes to the config's [requirements].
        episodes: The number of episodes in each scenario.
        seed: The seed of the commands, the randomised robots and the noise.
        baselines: Whether to score the LQRs of a balancing robot too. With `limits`, the 1 kHz LQR, which is slow to
            simulate, is included only for "all".
        limits: Also measure the robustness limits, the motor load and the endurance. Any requirement implies it.
        simulator: "bullet" adds a sim-to-sim comparison with PyBullet.
        robot: With `hips_to_pd`, selects the variant that `export_controller` makes from these arguments.
        hips_to_pd: See `robot`.
        on: A config with a [fitted] section, whose robot replaces the run's. The result is then not stored.
    """
    episode_count = VERDICT_EPISODES if episodes is None else operator.index(episodes)
    bullet_episode_count = BULLET_EPISODES if episodes is None else episode_count
    _validate_arguments(episode_count, simulator)
    seed = VERDICT_SEED if seed is None else validate_seed(seed)
    run = open_run(run)
    notes = list_incomplete_training_warnings(
        run
    )  # before the file is read, as another process may be finishing the run
    controller_under_test = load_controller_under_test(run, robot, hips_to_pd, load_config(on) if on else None)
    requirements = _load_requirements(run, overrides)
    if simulator == "bullet" and simulator not in get_engine_names(controller_under_test.robot.morphology):
        raise ConfigError("PyBullet simulates rigid bodies, not the Segway's equations. Add --robot sk8o.")
    limits = limits or bool(requirements.specified_values)
    suite = build_suite(run, controller_under_test, episode_count, seed)
    check_requirements(requirements, suite)

    is_reference = (episode_count, seed) == (VERDICT_EPISODES, VERDICT_SEED)
    if simulator == "bullet" and bullet_episode_count != BULLET_EPISODES:
        is_reference = False
    if not is_reference and episode_count >= MIN_EPISODES:
        notes.append("This result is for one sample. Reports and exports use the default --episodes and --seed.")

    selected_baselines = _select_baselines(controller_under_test, baselines, limits)
    scorecard = evaluate_controller(run, controller_under_test, suite, selected_baselines, limits=limits)
    scorecard = replace(scorecard, notes=notes, input_paths=list_input_paths(run, on=on))
    if simulator == "bullet":
        scorecard = _add_bullet_comparison(run, controller_under_test, scorecard, bullet_episode_count)
    if not on:
        scorecard = _store_and_add_failures(run, controller_under_test, scorecard)
    return replace(scorecard, figures=apply_requirements(scorecard.figures, requirements))

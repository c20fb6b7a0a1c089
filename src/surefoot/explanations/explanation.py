"""The `explain` function, which combines the global and the local explanations of a run's controller file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.jax_config import use_cpu
from surefoot.errors import ConfigError, require_extra
from surefoot.evaluation.controller_under_test import (
    MAIN_BASELINE,
    ControllerUnderTest,
    load_controller_under_test,
    validate_seed,
)
from surefoot.evaluation.demo_episode import record_demo_episode
from surefoot.evaluation.scenarios import create_evaluation_rng
from surefoot.explanations import attribution
from surefoot.explanations.attribution import LocalModel, PartialDependence, SurrogateTree
from surefoot.explanations.controller_function import ControllerFunction, Signal
from surefoot.explanations.counterfactual import CounterfactualResult, simulate_counterfactuals, validate_signal_offsets
from surefoot.explanations.samples import collect_samples
from surefoot.explanations.stability import StabilityAnalysis, analyse_stability
from surefoot.explanations.time_step import select_demo_time_step, select_logged_time_step
from surefoot.identification.log_analysis import analyse_log
from surefoot.training.input_files import list_input_paths
from surefoot.training.run_directory import RunLike, open_run

CONTROLLER_LABEL = "This controller"

_MIN_EPISODE_COUNT, _MAX_EPISODE_COUNT = 20, 5000
_EXPLAINED_SAMPLE_COUNT = 200
_GLOBAL_BACKGROUND_SIZE, _LOCAL_BACKGROUND_SIZE = 24, 400
_TREE_TRAINING_FRACTION = 0.75
_CHANGED_SIGNAL_COUNT = 5
_OFFSET_STD_MULTIPLES = (-10, -3, -1, 1, 3, 10)


def _map_by_name(signals: Sequence[Signal], values: np.ndarray) -> dict[str, float]:
    return {signal.name: value for signal, value in zip(signals, values.tolist(), strict=True)}


@dataclass(frozen=True)
class LocalExplanation:
    """The explanation of the action at one time step."""

    time_s: float
    signal_values: np.ndarray
    """Shape (scalar signals,)."""
    action: np.ndarray
    """Shape (motors,)."""
    shapley_values: np.ndarray
    """Shape (signals, motors)."""
    local_model: LocalModel
    counterfactuals: list[CounterfactualResult]
    """The first has no offsets. The list is empty for a time step of a log."""

    def as_dict(self, function: ControllerFunction) -> dict[str, Any]:
        """Return the explanation as JSON-serialisable values, with the names of `function`."""
        motors = {
            title: {
                "action": float(self.action[index]),
                "shapley": _map_by_name(function.signals, self.shapley_values[:, index]),
                "lime": _map_by_name(function.scalar_signals, self.local_model.gains[:, index]),
                "lime_fidelity": float(self.local_model.fidelity[index]),
            }
            for index, title in enumerate(function.motor_titles)
        }
        return {
            "time_s": self.time_s,
            "signals": _map_by_name(function.scalar_signals, self.signal_values),
            "motors": motors,
            "what_if": [result._asdict() for result in self.counterfactuals],
        }


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`.

    Its arrays are indexed like the `signals`, `scalar_signals` and `motor_titles` of `controller_function`.
    """

    name: str
    """The run's name."""
    controller_function: ControllerFunction = field(repr=False)
    sample_count: int
    correlation: float
    """The autocorrelation of the actions between consecutive samples of an episode."""
    signal_stds: np.ndarray
    """The standard deviation of each scalar signal over the samples."""
    explained_values: np.ndarray = field(repr=False)
    """The samples that have Shapley values, shape (explained samples, scalar signals)."""
    shapley_values: np.ndarray = field(repr=False)
    """Shape (explained samples, signals, motors)."""
    partial_dependence: PartialDependence = field(repr=False)
    surrogate_trees: list[SurrogateTree] = field(repr=False)
    """One for each motor."""
    local_explanation: LocalExplanation = field(repr=False)
    stability: dict[str, StabilityAnalysis | None] = field(repr=False)
    """For a balancing robot, the analyses of this controller and of the LQR baseline, by label."""
    findings: list[str]
    """The findings of the log analysis, if a log was given."""
    input_paths: tuple[Path, ...] = field(default=(), repr=False)
    """The files that it was computed from, which `save_explanation` never overwrites."""

    @property
    def importance(self) -> np.ndarray:
        """The mean absolute Shapley value, shape (signals, motors)."""
        return np.asarray(np.abs(self.shapley_values).mean(axis=0))

    def as_dict(self) -> dict[str, Any]:
        """Return the explanation as JSON-serialisable values."""
        function = self.controller_function
        motors = {
            title: {
                "importance": _map_by_name(function.signals, self.importance[:, index]),
                "tree": self.surrogate_trees[index]._asdict(),
            }
            for index, title in enumerate(function.motor_titles)
        }
        return {
            "samples": self.sample_count,
            "correlation": self.correlation,
            "findings": self.findings,
            "units": {signal.name: signal.unit for signal in function.signals},
            "motors": motors,
            "moment": self.local_explanation.as_dict(function),
            "stability": {
                label: None if analysis is None else analysis.as_dict() for label, analysis in self.stability.items()
            },
        }


def _select_default_signal_offsets(
    function: ControllerFunction, shapley_values: np.ndarray, signal_stds: np.ndarray, action_stds: np.ndarray
) -> list[dict[str, float]]:
    """Return offsets of several standard deviations on each of the sensor signals with the largest Shapley values."""
    signals = function.input_signals
    importance = np.sum(np.abs(shapley_values[: len(signals)]) / (action_stds + 1e-9), axis=1)
    ranked_indices = [index for index in np.argsort(-importance) if not signals[index].name.startswith("command.")]
    return [
        {signals[index].name: float(f"{multiple * signal_stds[index]:.2g}")}
        for index in ranked_indices[:_CHANGED_SIGNAL_COUNT]
        for multiple in _OFFSET_STD_MULTIPLES
    ]


def _compare_stability(controller_under_test: ControllerUnderTest) -> dict[str, StabilityAnalysis | None]:
    if not controller_under_test.robot.morphology.balances_on_wheels:
        return {}
    return {
        CONTROLLER_LABEL: analyse_stability(controller_under_test),
        MAIN_BASELINE: analyse_stability(controller_under_test.build_baselines()[MAIN_BASELINE]),
    }


@use_cpu()
def explain(
    run: RunLike,
    *,
    at_s: float | None = None,
    change: Mapping[str, float] | None = None,
    episodes: int = 400,
    seed: int = 0,
    robot: str | None = None,
    log: str | os.PathLike[str] | None = None,
) -> Explanation:
    """Attribute a controller's actions to its input signals, over many episodes and at one time step.

    Args:
        run: A run, or its directory.
        at_s: The time to explain, in the episode that the report replays. The default is shortly before a fall, or
            else just after the push.
        change: Offsets by signal name, such as `{"gravity.x": 0.2}`. They are applied for one second from `at_s`, to
            see whether the robot falls. By default, offsets on the five most important signals are tried.
        episodes: The number of episodes that the samples are taken from.
        seed: The seed of the episodes and of the attributions.
        robot: The rigid-body robot on which to explain a controller that was trained on its Segway model.
        log: A log of the runtime. `at_s` is then a time in that log, and `change` is not allowed.
    """
    require_extra("sklearn", "Explanations", "explain")
    if not _MIN_EPISODE_COUNT <= episodes <= _MAX_EPISODE_COUNT:
        raise ConfigError(f"episodes = {episodes}: should be from {_MIN_EPISODE_COUNT} to {_MAX_EPISODE_COUNT}.")
    run, rng = open_run(run), create_evaluation_rng(validate_seed(seed), 0, 1)
    if log and change:
        raise ConfigError("A log cannot be run again with a signal changed. Omit --log or the changes.")
    log_analysis = analyse_log(run, log) if log else None
    if log_analysis:
        controller_under_test = log_analysis.controller_under_test
    else:
        controller_under_test = load_controller_under_test(run, robot)
    if robot not in (None, controller_under_test.robot.name):
        raise ConfigError(f"The log is of {controller_under_test.robot.name}, but --robot is {robot}. Omit --robot.")

    function = ControllerFunction(controller_under_test)
    validate_signal_offsets(function, change or {})
    demo_episode = record_demo_episode(controller_under_test, run.config, seed)
    if log_analysis:
        time_step = select_logged_time_step(log_analysis, function, at_s)
    else:
        time_step = select_demo_time_step(demo_episode, function, at_s)

    samples = collect_samples(demo_episode, function, episodes)
    values, actions = function.get_scalar_values(samples.rows), function.compute_actions(samples.rows)
    signal_stds, shuffled_rows = values.std(axis=0), rng.permutation(samples.rows)
    explained_rows, local_rows = shuffled_rows[:_EXPLAINED_SAMPLE_COUNT], time_step.sample[None]
    local_background, background = shuffled_rows[:_LOCAL_BACKGROUND_SIZE], shuffled_rows[-_GLOBAL_BACKGROUND_SIZE:]
    local_shapley_values = attribution.compute_shapley_values(function, local_rows, local_background, rng)[0]
    shapley_values = attribution.compute_shapley_values(function, explained_rows, background, rng)

    counterfactuals = []
    if not log_analysis:
        default_offsets = _select_default_signal_offsets(
            function, local_shapley_values, signal_stds, actions.std(axis=0)
        )
        changes = [dict(change)] if change else default_offsets
        counterfactuals = simulate_counterfactuals(demo_episode, function, time_step.call_index, [{}, *changes])
    local_explanation = LocalExplanation(
        time_s=time_step.time_s,
        signal_values=function.get_scalar_values(local_rows)[0],
        action=function.compute_actions(local_rows)[0],
        shapley_values=local_shapley_values,
        local_model=attribution.fit_local_model(function, time_step.sample, signal_stds, rng),
        counterfactuals=counterfactuals,
    )

    is_test_sample = samples.episode_indices >= np.quantile(samples.episode_indices, _TREE_TRAINING_FRACTION)
    return Explanation(
        name=run.name,
        controller_function=function,
        sample_count=len(values),
        correlation=samples.compute_autocorrelation(actions),
        signal_stds=signal_stds,
        explained_values=function.get_scalar_values(explained_rows),
        shapley_values=shapley_values,
        partial_dependence=attribution.compute_partial_dependence(function, explained_rows, values),
        surrogate_trees=[
            attribution.fit_surrogate_tree(function, values, motor_actions, is_test_sample)
            for motor_actions in actions.T
        ],
        local_explanation=local_explanation,
        stability=_compare_stability(controller_under_test),
        findings=log_analysis.findings if log_analysis else [],
        input_paths=list_input_paths(run, log=log),
    )

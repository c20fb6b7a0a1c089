"""Collects weakly correlated samples from a controller's closed-loop episodes."""

from typing import NamedTuple

import numpy as np

from surefoot.errors import SurefootError
from surefoot.evaluation.demo_episode import DEMO_PUSH_M_S, DemoEpisode
from surefoot.evaluation.perturbations import Perturbation
from surefoot.evaluation.scenarios import Scenario, build_cyclic_schedule, create_evaluation_rng, has_diverged
from surefoot.evaluation.simulation import Rollout
from surefoot.explanations.controller_function import ControllerFunction
from surefoot.robots.kinematics import compute_stance_geometry

_STREAM_ID = 32
_SAMPLES_PER_EPISODE = 5
_COMMAND_RAMP_S = 0.7
_SAMPLE_INTERVALS_S = (1.4, 0.08)  # the second is the fallback for a robot that falls early
_MIN_SAMPLE_COUNT = 20
_DURATION_MARGIN_S = 0.04


class Samples(NamedTuple):
    """Inputs of a `ControllerFunction`, ordered by episode and then by time."""

    rows: np.ndarray
    episode_indices: np.ndarray

    def compute_autocorrelation(self, actions: np.ndarray) -> float:
        """Return the correlation of `actions` between consecutive samples of an episode, as a mean absolute value."""
        pair_starts = np.flatnonzero(np.diff(self.episode_indices) == 0)
        standardised = (actions - actions.mean(axis=0)) / (actions.std(axis=0) + 1e-9)
        product_sums = np.sum(standardised[pair_starts] * standardised[pair_starts + 1], axis=0)
        return float(np.abs(product_sums).mean() / max(len(pair_starts), 1))


def collect_samples(demo_episode: DemoEpisode, function: ControllerFunction, episode_count: int) -> Samples:
    """Simulate episodes on the terrain of `demo_episode`, and take a sample at a random time during each command.

    Samples after a fall are discarded. Raises SurefootError if too few remain.
    """
    for interval_s in _SAMPLE_INTERVALS_S:
        samples = _collect_at_interval(demo_episode, function, episode_count, interval_s)
        if len(samples.rows) >= _MIN_SAMPLE_COUNT:
            return samples
    raise SurefootError(
        f"The robot falls too early: {episode_count} episodes gave fewer than the {_MIN_SAMPLE_COUNT} samples that an "
        "explanation needs. Increase --episodes."
    )


def _build_scenario(
    demo_episode: DemoEpisode, function: ControllerFunction, episode_count: int, interval_s: float
) -> tuple[Scenario, np.ndarray]:
    """Return episodes with random commands, and the first call of each sample, shape (episodes, samples)."""
    controller_under_test, terrain = demo_episode.controller_under_test, demo_episode.terrain
    tick_s, ticks_per_period = controller_under_test.file.period_s, function.ticks_per_period
    rng = create_evaluation_rng(demo_episode.seed, _STREAM_ID, 0)
    low, high = controller_under_test.command_bounds
    commands = rng.uniform(low, high, (_SAMPLES_PER_EPISODE + 1, episode_count, len(low)))
    commands[-1] = controller_under_test.neutral_command  # the schedule is cyclic, so this is the initial command

    interval_fractions = rng.uniform(0.05, 1, (episode_count, _SAMPLES_PER_EPISODE))
    sample_times_s = interval_s * (np.arange(_SAMPLES_PER_EPISODE) + interval_fractions)
    first_calls = ticks_per_period * np.ceil(sample_times_s / tick_s / ticks_per_period).astype(int)
    spawn_poses = None
    if terrain:
        foot_positions_m = compute_stance_geometry(controller_under_test.robot).foot_position_m
        spawn_poses = np.resize(terrain.sample_spawn_poses(foot_positions_m, True, rng), (episode_count, 4))
    scenario = Scenario(
        _STREAM_ID,
        commands[0],
        commands[0],
        step_time_s=interval_s * _SAMPLES_PER_EPISODE / 2,
        duration_s=(first_calls.max() + function.call_count) * tick_s + _DURATION_MARGIN_S,
        perturbation=Perturbation(push_m_s=rng.uniform(-DEMO_PUSH_M_S, DEMO_PUSH_M_S, (episode_count, 2))),
        command_schedule=build_cyclic_schedule(commands, interval_s, _COMMAND_RAMP_S),
        spawn_poses=spawn_poses,
        is_finished=has_diverged,
        pad_to_duration=True,
    )
    return scenario, first_calls


def _collect_at_interval(
    demo_episode: DemoEpisode, function: ControllerFunction, episode_count: int, interval_s: float
) -> Samples:
    file = demo_episode.controller_under_test.file
    scenario, first_calls = _build_scenario(demo_episode, function, episode_count, interval_s)
    inputs = np.zeros((*first_calls.shape, function.call_count, function.input_size), np.float32)
    memory = np.zeros((*first_calls.shape, file.create_initial_memory().shape[1]), np.float32)

    def record_call(rollout: Rollout) -> None:
        call_in_sample = round(rollout.time_s / file.period_s) - 1 - first_calls
        episodes, samples = np.nonzero((call_in_sample >= 0) & (call_in_sample < function.call_count))
        call_inputs = function.concatenate_inputs(rollout.inputs)
        inputs[episodes, samples, call_in_sample[episodes, samples]] = call_inputs[episodes]
        episodes, samples = np.nonzero(call_in_sample == 0)
        memory[episodes, samples] = rollout.previous_memory[episodes]

    trajectories = demo_episode.build_simulation(episode_count).run(scenario, demo_episode.seed, record_call)
    end_times_s = (first_calls + function.call_count) * file.period_s
    end_rows = np.minimum((end_times_s / trajectories.period_s).astype(int), len(trajectories.fallen) - 1)
    is_upright = ~np.take_along_axis(trajectories.fallen.T, end_rows, axis=1)
    rows = np.concatenate([inputs.reshape(*first_calls.shape, -1), memory], axis=2)
    return Samples(rows[is_upright], is_upright.nonzero()[0])

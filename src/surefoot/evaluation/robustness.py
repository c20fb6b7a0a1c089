"""Searches for the robustness limits. Each episode has one perturbation, and all tests run in one batch."""

from collections.abc import Mapping

import numpy as np

from surefoot.evaluation.metric import Metrics
from surefoot.evaluation.perturbations import Perturbation
from surefoot.evaluation.reproductions.sk8o_faults import build_fault_scenarios, measure_faults
from surefoot.evaluation.robustness_tests import PerturbationSamples, build_robustness_tests
from surefoot.evaluation.scenarios import Scenario, create_evaluation_rng, has_diverged
from surefoot.evaluation.simulation import SimulationFactory
from surefoot.evaluation.suites import Suite
from surefoot.evaluation.threshold_fit import fit_threshold
from surefoot.evaluation.trajectories import Trajectories

_SAMPLING_STREAM_ID = 0
_FIRST_ROUND_STREAM_ID = 11
_ROUND_EPISODE_FRACTIONS = (0.1, 0.2)
"""The episodes of one test in each round, as fractions of the suite's episode count."""
_MIN_ROUND_EPISODES = 8
_MAX_ROUND_EPISODES = 600
_REFINEMENT_OFFSETS = np.array([-0.75, 0.3])
"""The severity range of the second round, relative to the severity that half of the episodes survive."""


def count_search_stage_episodes(episode_count: int) -> list[int]:
    """Return the number of episodes of one test in each round, for a suite of `episode_count` episodes."""
    counts = [round(fraction * episode_count) for fraction in _ROUND_EPISODE_FRACTIONS]
    return [min(max(count, _MIN_ROUND_EPISODES), _MAX_ROUND_EPISODES) for count in counts]


def _run_as_one_batch(
    scenarios: Mapping[str, Scenario], suite: Suite, build_simulation: SimulationFactory, stream_id: int
) -> dict[str, Trajectories]:
    """Simulate `scenarios` together, and return the trajectories of each by its key."""
    parts = list(scenarios.values())
    episode_counts = [len(part.final_command) for part in parts]
    batch = Scenario(
        stream_id,
        np.vstack([part.initial_command for part in parts]),
        np.vstack([part.final_command for part in parts]),
        ramp_s=np.array([part.ramp_s for part in parts]).repeat(episode_counts)[:, None],
        perturbation=Perturbation.concatenate([part.perturbation for part in parts], episode_counts),
        is_finished=has_diverged,
        pad_to_duration=True,
    )
    trajectories = build_simulation(sum(episode_counts), suite.command_ranges).run(batch, suite.seed)
    return {
        key: trajectories.select_episodes(slice(stop - count, stop))
        for key, count, stop in zip(scenarios, episode_counts, np.cumsum(episode_counts), strict=True)
    }


def measure_robustness_limits(suite: Suite, build_simulation: SimulationFactory) -> Metrics:
    """Return the limit of each robustness test, and the metrics of the fault scenarios.

    The first round covers each test's whole range. The second samples the severities at which failures begin.
    """
    tests = build_robustness_tests(suite)
    rng = create_evaluation_rng(suite.seed, _SAMPLING_STREAM_ID)
    search_ranges = {key: test.severity_range for key, test in tests.items()}
    severities = {key: np.zeros(0) for key in tests}
    survived = {key: np.zeros(0, bool) for key in tests}
    round_episode_counts = count_search_stage_episodes(suite.episode_count)

    for round_index, episode_count in enumerate(round_episode_counts):
        scenarios = {}
        for key, test in tests.items():
            low, high = search_ranges[key]
            round_severities = np.linspace(low, high, episode_count)
            severities[key] = np.append(severities[key], round_severities)
            magnitudes = np.exp(test.severity_sign * round_severities)
            scenarios[key] = test.build_scenario(PerturbationSamples.from_suite(suite, magnitudes, rng))
        if round_index == len(round_episode_counts) - 1:
            samples = PerturbationSamples.from_suite(suite, np.ones(episode_count), rng)
            scenarios |= build_fault_scenarios(suite.robot, samples)

        results = _run_as_one_batch(scenarios, suite, build_simulation, _FIRST_ROUND_STREAM_ID + round_index)
        for key, test in tests.items():
            survived[key] = np.append(survived[key], test.has_survived(results[key]))
            median_severity = fit_threshold(severities[key], survived[key]).median
            low, high = test.severity_range
            search_ranges[key] = np.clip(median_severity + _REFINEMENT_OFFSETS, low, high)

    limits = {key: test.fit_metric(severities[key], survived[key]) for key, test in tests.items()}
    return limits | measure_faults(results)

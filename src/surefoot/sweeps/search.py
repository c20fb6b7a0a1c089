"""Suggests the next trial's values, and estimates each key's importance. Optuna's state is rebuilt from the trials."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from surefoot.sweeps.config import Dimension, SweepConfig, TrialValues
from surefoot.sweeps.trials import Trial, rank_trials

_MIN_RANDOM_TRIAL_COUNT = 6
_IMPORTANCE_QUANTILE = 0.25
_MAX_SAMPLE_COUNT = 100


def _to_distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, list):
        return CategoricalDistribution(range(len(dimension)))  # Optuna's choices cannot be lists
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _build_distributions(sweep_config: SweepConfig) -> dict[str, BaseDistribution]:
    return {key: _to_distribution(dimension) for key, dimension in sweep_config.search_space.items()}


@contextlib.contextmanager
def _suppress_optuna_logging() -> Generator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _build_study(
    sweep_config: SweepConfig, trials: Sequence[Trial], sampler: optuna.samplers.BaseSampler | None = None
) -> optuna.Study:
    """Return a study whose objective is each trial's rank, which accounts for falls, pruning and failures.

    TPE and PED-ANOVA use only the order of the objective values.
    """
    distributions = _build_distributions(sweep_config)
    ranks = {trial.number: rank for rank, trial in enumerate(rank_trials(sweep_config, trials))}
    with _suppress_optuna_logging():
        study = optuna.create_study(sampler=sampler)
    for trial in trials:
        parameters = {
            key: dimension.index(trial.values[key]) if isinstance(dimension, list) else trial.values[key]
            for key, dimension in sweep_config.search_space.items()
        }
        state = TrialState.COMPLETE if trial.number in ranks else TrialState.RUNNING
        study.add_trial(
            create_trial(state=state, value=ranks.get(trial.number), params=parameters, distributions=distributions)
        )
    return study


def _to_config_value(dimension: Dimension, sample: Any) -> Any:
    """Return the value that Optuna's `sample` encodes. Floats are rounded to six digits, for legible configs."""
    if isinstance(dimension, list):
        return dimension[sample]
    if dimension.whole:
        return sample
    return min(max(float(f"{sample:.6g}"), dimension.low), dimension.high)


def _sample_values(sweep_config: SweepConfig, study: optuna.Study) -> TrialValues:
    samples = study.ask(_build_distributions(sweep_config)).params
    return {key: _to_config_value(dimension, samples[key]) for key, dimension in sweep_config.search_space.items()}


def generate_random_values(sweep_config: SweepConfig, seed: int) -> Iterator[TrialValues]:
    """Yield an endless sequence of random points in the search space."""
    study = _build_study(sweep_config, [], optuna.samplers.RandomSampler(seed))
    while True:
        yield _sample_values(sweep_config, study)


def _count_random_trials(sweep_config: SweepConfig) -> int:
    return max(_MIN_RANDOM_TRIAL_COUNT, len(sweep_config.search_space) + 1)


def get_max_concurrent_trials(sweep_config: SweepConfig) -> int:
    """Return how many trials may be unfinished at once. A Bayesian search needs results to choose the later ones."""
    if sweep_config.search != "bayes":
        return sweep_config.trial_count
    return max(_count_random_trials(sweep_config), sweep_config.trial_count // 4)


def suggest_values(
    sweep_config: SweepConfig, trials: Sequence[Trial], trial_number: int, is_valid: Callable[[TrialValues], bool]
) -> TrialValues:
    """Return values that no other trial has. Outside a grid, an invalid sample is replaced, up to 100 times."""
    if sweep_config.search == "grid":
        choices = {key: values for key, values in sweep_config.search_space.items() if isinstance(values, list)}
        indices = np.unravel_index(trial_number, [len(values) for values in choices.values()])
        return {key: values[index] for (key, values), index in zip(choices.items(), indices, strict=True)}
    seed = int(np.random.default_rng([sweep_config.search_seed, trial_number]).integers(2**32))
    candidates = generate_random_values(sweep_config, seed)
    if sweep_config.search == "bayes":
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_count_random_trials(sweep_config))
        suggestion = _sample_values(sweep_config, _build_study(sweep_config, trials, sampler))
        candidates = itertools.chain([suggestion], candidates)
    used_values = [trial.values for trial in trials]
    unused_values = (values for values in candidates if values not in used_values)
    return next(values for index, values in enumerate(unused_values) if index >= _MAX_SAMPLE_COUNT or is_valid(values))


def compute_importances(sweep_config: SweepConfig, trials: Sequence[Trial]) -> dict[str, float]:
    """Return each key's PED-ANOVA importance for the top quartile of trials, as fractions that sum to 1.

    The result is empty with one key, or with fewer than four trials.
    """
    if len(sweep_config.search_space) < 2 or len(rank_trials(sweep_config, trials)) < 1 / _IMPORTANCE_QUANTILE:
        return {}
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_IMPORTANCE_QUANTILE)
    return optuna.importance.get_param_importances(_build_study(sweep_config, trials), evaluator=evaluator)

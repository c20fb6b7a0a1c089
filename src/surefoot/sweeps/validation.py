"""Rejects a sweep with an invalid or ineffective key, before anything is trained or written."""

import contextlib
import itertools
from collections.abc import Iterable

from surefoot.config.applicability import Changes, explain_ignored_keys, get_value
from surefoot.config.schema import Config
from surefoot.config.terms import require_registered_terms
from surefoot.errors import ConfigError, format_unknown_name
from surefoot.evaluation.controller_under_test import build_untrained_controller
from surefoot.sweeps.config import (
    VARIANT_KEY,
    SweepConfig,
    TrialValues,
    build_trial_config,
    get_extreme_values,
    resolve_variants,
)
from surefoot.sweeps.jobs import evaluate_controller
from surefoot.sweeps.search import generate_random_values

_SAMPLE_COUNT = 50


def find_trial_error(configs: dict[str, Config], values: TrialValues) -> str | None:
    """Return the error message if `values` make an invalid config, and otherwise None."""
    try:
        build_trial_config(configs, values)
    except ConfigError as error:
        return str(error)
    return None


def _sample_random_trials(sweep_config: SweepConfig) -> list[TrialValues]:
    return list(itertools.islice(generate_random_values(sweep_config, 0), _SAMPLE_COUNT))


def list_representative_trials(sweep_config: SweepConfig) -> list[TrialValues]:
    """Return random trials, and one for each variant, listed value and end of a range. Some may be invalid."""
    samples = _sample_random_trials(sweep_config)
    # With many choices, the random samples can miss a value.
    extremes = [
        samples[0] | {key: value}
        for key, dimension in sweep_config.search_space.items()
        for value in get_extreme_values(dimension)
    ]
    return [*samples, *extremes]


def validate_sweep_values(sweep_config: SweepConfig, configs: dict[str, Config]) -> None:
    """Raise ConfigError unless each variant and value is valid in some trial, and each key has an effect in some."""
    for config in configs.values():
        require_registered_terms(config)
    samples = _sample_random_trials(sweep_config)
    variants = [{VARIANT_KEY: name} for name in sweep_config.variants] or [{}]
    for key, dimension in sweep_config.vary.items():
        for value in get_extreme_values(dimension):
            if all(find_trial_error(configs, values | {key: value}) for values in (*variants, *samples)):
                message = str(find_trial_error(configs, variants[0] | {key: value}))
                if "square brackets" in message:
                    message += f" To vary a list, give a list of lists: [[{value}], …]."
                raise ConfigError(f"No trial can have {key} = {value}. {message}")
    for variant in variants:
        if all(find_trial_error(configs, values | variant) for values in samples):
            qualifier = f" of the variant '{variant[VARIANT_KEY]}'" if variant else ""
            raise ConfigError(
                f"None of {_SAMPLE_COUNT} trials{qualifier} is valid. {find_trial_error(configs, samples[0] | variant)}"
            )
    _validate_effects(sweep_config, configs)


def _require_effect(
    configs: dict[str, Config], trials: Iterable[TrialValues], key: str, changes: Changes, message_suffix: str
) -> None:
    """Raise `ConfigError` unless `key` has an effect in one of the valid `trials`."""
    first_message = None
    for values in trials:
        with contextlib.suppress(ConfigError):
            config = build_trial_config(configs, values)
            is_disabled = key.startswith("rewards.") and key.count(".") == 1 and not get_value(config, key)
            message = explain_ignored_keys(config, changes).get(key)
            if not (message or is_disabled):
                return
            first_message = first_message or message
    if first_message:
        raise ConfigError(f"{key} has no effect in any trial{message_suffix}. {first_message}")


def _validate_effects(sweep_config: SweepConfig, configs: dict[str, Config]) -> None:
    """Require an effect in some trial of each key that the base config, `[set]`, a variant or `[vary]` changes."""
    trials = list_representative_trials(sweep_config)
    for key in sweep_config.vary:
        if key.startswith("requirements."):
            raise ConfigError(f"vary.{key} would have no effect, as neither training nor a trial's score reads it.")
        _require_effect(configs, trials, key, {key: None}, "")
    for variant, resolved in resolve_variants(sweep_config).items():
        variant_keys = sweep_config.variants.get(variant, {})
        for key in resolved.find_ignored_changes():
            if variant and (key in variant_keys or "config" in variant_keys) and key not in sweep_config.set:
                variant_trials = (values | {VARIANT_KEY: variant} for values in trials)
                _require_effect(configs, variant_trials, key, resolved.changes, f" of the variant '{variant}'")
            elif not variant:
                _require_effect(configs, trials, key, resolved.changes, "")


def validate_metric_names(sweep_config: SweepConfig, evaluation_config: Config) -> None:
    """Raise ConfigError for a metric that evaluation does not report.

    The set of metrics depends on the whole config, so this evaluates an untrained controller on one episode.
    """
    settings = sweep_config.evaluation.model_copy(update={"episodes": 1})
    metrics = evaluate_controller(
        build_untrained_controller(evaluation_config, settings.robot), evaluation_config, settings
    )
    for name in sweep_config.metric_names:
        if name in metrics:
            continue
        message = format_unknown_name("metric", name, metrics)
        if "reward" in name:
            message = f"A sweep is ranked by evaluation, never by the training reward. {message}"
        if not settings.limits:
            message += " Robustness limits need evaluation.limits = true."
        raise ConfigError(message)

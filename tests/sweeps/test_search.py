"""Sweep files and the search, on synthetic objectives with known optima."""

import math
from pathlib import Path

import numpy as np
import pytest

from surefoot.errors import ConfigError
from surefoot.sweeps.config import SearchRange, SweepConfig, build_trial_config, read_sweep_config
from surefoot.sweeps.search import compute_importances, suggest_values
from surefoot.sweeps.trials import RunEvaluation, RunOutcome, Trial, compute_pruning_thresholds, rank_trials
from surefoot.sweeps.validation import validate_sweep_values

SWEEP_HEADER = 'config = "segway"\nminimise = "velocity_error"\n'
STUDIES = sorted((Path(__file__).parents[2] / "studies").glob("*.toml"))


def read_sweep_text(tmp_path, text, *overrides):
    (tmp_path / "sweep.toml").write_text(text)
    sweep_config, configs = read_sweep_config(tmp_path / "sweep.toml", overrides)
    validate_sweep_values(sweep_config, configs)
    return sweep_config, configs


def build_outcome(*errors, falls=0, **options):
    return RunOutcome([RunEvaluation(1, {"error": error, "falls": falls}) for error in errors], **options)


def run_search(objective, **keys):
    sweep_config, trials = SweepConfig(config="segway", minimise="error", **keys), []
    for number in range(sweep_config.trial_count):
        values = suggest_values(sweep_config, trials, number, lambda values: values.get("width") != 13)
        trials.append(Trial(number, values, 1, {0: build_outcome(objective(**values))}))
    return sweep_config, trials


def compute_quadratic_loss(rate, width, unused):
    return (math.log10(rate) + 3) ** 2 + (width - 70) ** 2 / 10_000


SEARCH_SPACE = {
    "rate": SearchRange(low=1e-6, high=1, log=True),
    "width": SearchRange(low=1, high=100, whole=True),
    "unused": ["a", [1, 2]],
}


def test_bayesian_search_converges_faster_than_random_search():
    def measure_final_trials_error(search):
        runs = [
            run_search(compute_quadratic_loss, vary=SEARCH_SPACE, search=search, search_seed=seed, trials=30)[1]
            for seed in range(3)
        ]
        return np.median([trial.get_metric_values("error") for trials in runs for trial in trials[20:]])

    assert measure_final_trials_error("bayes") < measure_final_trials_error("random") / 2


def test_search_resamples_invalid_values():
    _, trials = run_search(lambda width: 0, vary={"width": SearchRange(low=12, high=15, whole=True)}, trials=3)
    assert sorted(trial.values["width"] for trial in trials) == [12, 14, 15]


def test_importances_identify_the_influential_key():
    importances = compute_importances(
        *run_search(compute_quadratic_loss, vary=SEARCH_SPACE, search="random", trials=60)
    )
    assert importances["rate"] > 0.6 > 0.15 > importances["unused"]


@pytest.mark.parametrize("search", ["grid", "random", "bayes"])
def test_search_visits_each_point_of_a_small_space_once(search):
    _, trials = run_search(lambda a, b: a, vary={"a": [1, 2, 3], "b": [[8], [8, 8]]}, search=search, trials=50)
    assert sorted((trial.values["a"], len(trial.values["b"])) for trial in trials) == [
        (a, b) for a in (1, 2, 3) for b in (1, 2)
    ]


def test_ranking_sorts_by_falls_before_the_objective():
    outcomes = [
        RunOutcome(error="training failed"),
        build_outcome(0.001, is_pruned=True),
        build_outcome(1, 1, None, falls=100),
        build_outcome(1, 1, 0.01, falls=40),
        build_outcome(1, 1, 0.5),
        build_outcome(1, 1, 0.2, falls=4),
    ]
    trials = [Trial(number, {}, 1, {0: outcome}) for number, outcome in enumerate(outcomes)]
    for direction, order in (("minimise", [5, 4, 3, 2, 1, 0]), ("maximise", [4, 5, 3, 2, 1, 0])):
        sweep_config = SweepConfig(config="segway", vary={"a": [1]}, **{direction: "error"})
        assert [trial.number for trial in rank_trials(sweep_config, trials)] == order


def test_pruning_threshold_is_the_median_of_at_least_four_trials():
    sweep_config = SweepConfig(config="segway", minimise="error", vary={"a": [1]})
    trials = [Trial(0, {}, 1, {0: build_outcome(error, error / 10, 0)}) for error in (5, 1, 4, 2, 3)]
    assert compute_pruning_thresholds(sweep_config, trials[:3]) == [None, None]
    assert compute_pruning_thresholds(sweep_config, trials) == [(0, 3), (0, 0.3)]


def test_vary_accepts_quoted_and_nested_keys_and_infers_integers(tmp_path):
    ranges = "teacher.prefill_steps = { low = 32, high = 512 }\nrewards.alive = { low = 0, high = 2 }"
    sweep_config, _ = read_sweep_text(tmp_path, f"{SWEEP_HEADER}[vary]\n{ranges}")
    assert [search_range.whole for search_range in sweep_config.vary.values()] == [True, False]
    other = '[vary."teacher.prefill_steps"]\nlow = 32\nhigh = 512\n[vary.rewards]\nalive = { low = 0, high = 2 }'
    assert read_sweep_text(tmp_path, SWEEP_HEADER + other)[0] == sweep_config


def test_trial_values_override_variant_and_set(tmp_path):
    (tmp_path / "custom.toml").write_text('preset = "segway-balance"\nseed = 7')
    text = """
    [set]
    sac = { discount = 0.5, batch_size = 8 }
    [variants.td3]
    training.learner = "td3"
    td3.batch_size = 16
    [variants.custom]
    config = "custom.toml"
    [vary]
    training.worlds = [4]
    """
    sweep_config, configs = read_sweep_text(tmp_path, SWEEP_HEADER + text, "seeds=2", "set.sac.discount=0.6")
    td3, custom = (
        build_trial_config(configs, {"variant": name, "training.worlds": 4}, 1) for name in sweep_config.variants
    )
    assert (td3.td3.discount, td3.td3.batch_size, td3.training.worlds, td3.seed, sweep_config.seeds) == (
        0.6,
        16,
        4,
        1,
        2,
    )
    assert (custom.sac.discount, custom.commands.yaw_rate, custom.seed) == (0.6, (0, 0), 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to search"),
        ("trails = 3\n[vary]\nsac.discount = [0.9]", "Did you mean 'trials'"),
        ('maximise = "success"\n[vary]\nsac.discount = [0.9]', "Name one metric"),
        ("[vary]\nsac.discont = [0.9]", "Did you mean 'sac.discount'"),
        ("[vary]\nsac.discount = { low = 0.9, high = 1 }", "No trial can have sac.discount = 1"),
        ("[vary]\nsac.discount = { low = 0.9 }", "vary.sac.discount: high is missing"),
        ("[vary]\nsac.discount = { min = 0.5, max = 0.9 }", "low = 0.1, high = 0.9"),
        ("[vary]\nsac.discount = 0.9", "should be a list of values"),
        ("[vary]\nsac.discount = [0.9, 0.9]", "different values"),
        ("[vary]\nrewards.alive = { low = 0, high = 1, log = true }", "above 0"),
        ("[vary]\ncontroller.hidden = [64, 64, 32]", "different values"),
        ("[vary]\ncontroller.hidden = [64, 32]", "a list of lists"),
        ("[vary]\nppo.epochs = [1, 2]", "no effect"),
        ("[vary]\nsac.discount = [0.9]\nseeds = 3", "move it above every section"),
        ("training.steps = 1e5\n[vary]\nsac.discount = [0.9]", "set.training"),
        ("set.sac.discount = 0.5\n[vary]\nsac.discount = [0.9]", "would have no effect"),
        ('[variants.a]\n[variants.b]\ntraining.learner = "td3"\n[vary]\nsac.discount = [0.9]', "variant 'b' is valid"),
        ("[vary]\nseed = [1, 2]", "seeds = 3"),
        ('search = "grid"\n[vary]\nsac.discount = { low = 0.5, high = 0.9 }', "a grid needs a list"),
        ('[variants.other]\nconfig = "anymal"', "The variant 'other': It is for anymal"),
    ],
)
def test_invalid_sweep_file_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        read_sweep_text(tmp_path, SWEEP_HEADER + text)


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_study_file_is_valid(path):
    sweep_config, configs = read_sweep_config(path)
    validate_sweep_values(sweep_config, configs)
    assert sweep_config.trial_count >= 2

"""The config keys that select terms and set their parameters, through files, overrides, `show` and sweeps."""

import json
import tomllib

import pytest

import surefoot
from surefoot.config.loader import build_stored_config
from surefoot.config.terms import TERM_REGISTRIES
from surefoot.errors import ConfigError
from surefoot.sweeps.config import build_trial_config, read_sweep_config
from surefoot.sweeps.validation import validate_sweep_values

OVERRIDES = {
    "rewards.probe": {"weight": 2.0, "gain": 0.5},
    "observations.probe": {"gain": 0.5},
    "actions.probe": True,
    "resets.probe": {"bounds": [0.1, 0.2]},
    "metrics.probe": True,
    "commands.probe": {"range": [-0.1, 0.1], "gain": 0.5},
    "episode.endings": [{"name": "probe", "gain": 0.5}],
}
EQUIVALENT_TOML = """
robot = "anymal"
rewards.probe = {weight = 2, gain = 0.5}
actions.probe = {}
metrics.probe = true
commands.probe = {range = [-0.1, 0.1], gain = 0.5}
episode.endings = [{name = "probe", gain = 0.5}]
[observations.probe]
gain = 0.5
[resets.probe]
bounds = [0.1, 0.2]
"""
EQUIVALENT_ARGUMENTS = [
    *("rewards.probe=2", "rewards.probe.gain=0.5", "observations.probe.gain=0.5", "observations.probe=true"),
    *("actions.probe=true", "resets.probe={bounds=[0.1,0.2]}", "metrics.probe=true"),
    *("commands.probe.gain=0.5", "commands.probe=[-0.1,0.1]", 'episode.endings=[{name="probe",gain=0.5}]'),
]


def compute_probe(*_, gain=1.0, bounds=(0.0, 1.0)):
    """Describe the probe."""
    raise AssertionError("Loading a config must not call a term.")


def unregister_probes():
    for registry in TERM_REGISTRIES.values():
        for name in ("probe", "track_probe"):
            if registry.find(name):
                registry.unregister(name)


@pytest.fixture(autouse=True)
def registered_probes():
    surefoot.observation_term(name="probe", signals=["acceleration"], mirror_signs=[1])(compute_probe)
    surefoot.action_term(name="probe")(compute_probe)
    surefoot.metric(name="probe", requires="gait_clock")(compute_probe)
    for register in (surefoot.command_term, surefoot.reward_term, surefoot.ending, surefoot.reset_term):
        register(name="probe")(compute_probe)
    yield
    unregister_probes()


@pytest.fixture
def write_config(tmp_path):
    def write_file(text):
        (tmp_path / "config.toml").write_text(text, encoding="utf-8")
        return tmp_path / "config.toml"

    return write_file


def test_file_arguments_and_dictionary_give_the_same_config(write_config):
    config = surefoot.load_config("anymal", OVERRIDES)
    assert surefoot.load_config(write_config(EQUIVALENT_TOML)) == config
    assert surefoot.load_config("anymal", EQUIVALENT_ARGUMENTS) == config
    assert config.reward_weights["probe"] == 2
    assert list(config.commands.ranges.items())[-1] == ("probe", (-0.1, 0.1))
    assert {kind: config.get_term_parameters(kind)["probe"] for kind in TERM_REGISTRIES} == {
        **{kind: {"gain": 0.5} for kind in ("observations", "commands", "rewards", "endings")},
        **{"actions": {}, "metrics": {}, "resets": {"bounds": [0.1, 0.2]}},
    }


def test_config_with_terms_round_trips_through_toml_and_json(write_config):
    config = surefoot.load_config("anymal", OVERRIDES)
    text = surefoot.config_toml(config)
    assert text.count("# Describe the probe.\n# Default parameters: {gain = 1.0, bounds = [0.0, 1.0]}\nprobe = ") == 6
    assert surefoot.load_config(write_config(text)) == config
    assert build_stored_config(json.loads(config.model_dump_json())) == config


def test_empty_term_sections_are_absent_from_dumps():
    config = surefoot.load_config("anymal")
    for table in (json.loads(config.model_dump_json()), tomllib.loads(surefoot.config_toml(config))):
        assert not table.keys() & {"observations", "actions", "resets", "metrics"}


def test_shorthand_override_keeps_parameters():
    base_config = surefoot.load_config("anymal", OVERRIDES)
    config = surefoot.load_config(base_config, ["rewards.probe=3", "commands.probe=[0,1]", "observations.probe=true"])
    assert (config.reward_weights["probe"], config.commands.ranges["probe"]) == (3, (0, 1))
    for kind in ("rewards", "commands", "observations"):
        assert config.get_term_parameters(kind)["probe"] == {"gain": 0.5}


def test_parameter_override_keeps_the_presets_weight_across_a_gait_change():
    config = surefoot.load_config("anymal", ["rewards.track_velocity.width=0.3"])
    for changed_config in (config, surefoot.load_config(config, ["gait.name=walk"])):
        assert changed_config.rewards["track_velocity"] == {"weight": 2, "width": 0.3}


def test_term_can_be_disabled():
    config = surefoot.load_config(surefoot.load_config("anymal", OVERRIDES), ["rewards.probe=0", "resets.probe=false"])
    assert "probe" not in config.get_term_parameters("rewards")
    assert config.get_term_parameters("resets") == {}


def test_noise_key_is_accepted_only_if_a_term_reads_its_signal():
    with pytest.raises(ConfigError, match="does not read `acceleration`"):
        surefoot.load_config("anymal", ["noise.acceleration_m_s2=0.3"])
    assert surefoot.load_config("anymal", ["noise.acceleration_m_s2=0.3", "observations.probe=true"])


@pytest.mark.parametrize(
    ("preset", "overrides", "expected_message"),
    [
        ("anymal", "observations.prob=true", "observations: Unknown observation term 'prob'. Did you mean 'probe'"),
        ("anymal", "actions.prob=false", "actions: Unknown action term 'prob'.*must be registered"),
        ("anymal", "resets.prob=true", "resets: Unknown reset term 'prob'"),
        ("anymal", "metrics.prob=true", "metrics: Unknown metric 'prob'"),
        ("anymal", 'episode.endings=["prob"]', "episode.endings: Unknown ending 'prob'"),
        ("anymal", "commands.prob=[0,1]", "Did you mean 'commands.probe'.*must be registered"),
        ("anymal", "commands.stil_share=0.1", "Did you mean 'commands.still_share'"),
        ("anymal", "commands.probe=1", r"commands\.probe.*low, high"),
        ("anymal", "commands.probe.gain=2", r"commands\.probe.*range"),
        ("anymal", "resets.probe=1", "expected true, false or a table"),
        ("anymal", "resets.probe.gian=2", "Unknown parameter 'gian'. Did you mean 'gain'.*gain, bounds"),
        ("anymal", "actions.probe.bounds=1", r"actions\.probe\.bounds = 1: expected a value like its default"),
        ("anymal", "metrics.probe.gain=nan", "expected a finite number"),
        ("anymal", "rewards.alive.gain=2", "takes no parameters"),
        ("anymal", "rewards.probe.gain=2", r"rewards\.probe\.weight is missing"),
        ("anymal", "rewards.probe.weight=-1", r"rewards\.probe\.weight = -1: should be greater"),
        ("anymal", "rewards.probe=0 rewards.probe.gain=2", r"no effect, as rewards\.probe is disabled"),
        ("anymal", "rewards.lean=1", r"rewards\.lean needs a balancing robot"),
        ("sk8o", "metrics.probe=true", r"metrics\.probe needs .* gait clock"),
        ("segway", "resets.probe=true", "needs a rigid-body robot"),
        ("sk8o-lqr", "observations.probe=true", "the LQR has no network"),
    ],
)
def test_invalid_term_entry_error_names_the_cause_and_the_choices(preset, overrides, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        surefoot.load_config(preset, overrides.split())


def test_run_config_opens_without_its_terms_but_does_not_train(tmp_path):
    config = surefoot.load_config("anymal", OVERRIDES)
    run_path = surefoot.Run.create(tmp_path / "run", config).path
    unregister_probes()
    stored_config = surefoot.Run(run_path).config
    assert stored_config == config
    assert surefoot.load_config(stored_config, {"requirements.push_m_s": 0.3}).as_trained() == config
    assert tomllib.loads(surefoot.config_toml(stored_config))["observations"] == {"probe": {"gain": 0.5}}
    with pytest.raises(ConfigError, match="must be registered"):
        surefoot.resume(run_path)
    with pytest.raises(ConfigError, match="must be registered"):
        surefoot.train(stored_config, out=tmp_path / "new")


def test_sweep_varies_term_parameters(tmp_path):
    (tmp_path / "sweep.toml").write_text(
        'config = "anymal"\nminimise = "velocity_error"\n[set]\nrewards.probe = 1.0\n[vary]\n'
        "rewards.probe.gain = {low = 0.1, high = 0.9}\nrewards.alive.weight = [1, 2]\n"
        "observations.probe = [true, false]"
    )
    sweep_config, configs = read_sweep_config(tmp_path / "sweep.toml")
    validate_sweep_values(sweep_config, configs)
    config = build_trial_config(configs, {"rewards.probe.gain": 0.2, "rewards.alive.weight": 1})
    assert (config.rewards["probe"], config.rewards["alive"]) == ({"weight": 1, "gain": 0.2}, 1)

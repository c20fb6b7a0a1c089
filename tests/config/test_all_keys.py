"""Every config key against every preset: a change is accepted if and only if it has a measurable effect."""

import functools
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image

import surefoot
from surefoot.config.loader import overlay_config
from surefoot.core.settings import Settings
from surefoot.errors import ConfigError
from surefoot.learners.settings import LEARNER_SETTINGS
from surefoot.tasks.terms import REWARD_TERMS
from surefoot.training import builders
from surefoot.training.trainer import Trainer
from surefoot.training.training_loop import run_training_loop

import config_probes as probes
import robot_fixtures

SOURCES = [*surefoot.presets(), "imported quadruped", "imported wheeled robot"]
# Configs that enable features which no preset uses, with the sections to test in each.
VARIANTS = {
    "fan": ("anymal", {"vision.layout": "fan", "vision.columns": 1}, ["vision"]),
    "locked hips": ("sk8o", {"controller.hips": "locked"}, ["start", "commands"]),
    "residual": ("segway", {"controller.residual": True}, ["lqr"]),
    "fitted quadruped": ("anymal", {"fitted.spring_nm_rad.LF_KFE": 1.0}, ["fitted", "randomisation"]),
    "png": ("anymal", {"terrain.file": "ground.png"}, ["terrain"]),
    "npy": ("anymal", {"terrain.file": "ground.npy"}, ["terrain"]),
    "mesh": ("anymal", {"terrain.file": "ground.stl"}, ["terrain"]),
}
LEARNING_SECTIONS = ("training", "teacher", *LEARNER_SETTINGS)
SAMPLED_SECTIONS = {"commands": probes.sample_commands, "pushes": probes.sample_pushes}
# These change the shapes of arrays or nearly all of their values, which would hide the other keys of a group.
UNGROUPED_KEYS = ("controller.period_s", "physics.timestep_s", "segway.timestep_s", "terrain.", "model.", "motors.")
# These appear in the traced program even if they have no effect: a terrain file has a single level, and the encoder
# bias of a wheel is multiplied by 0. On the Segway model, `stop_on_touch` compares a constant height.
TRACED_UNUSED_KEYS = ("episode.stop_on_touch", "terrain.curriculum", "randomisation.joint_bias_rad")


@pytest.fixture(scope="module")
def load_source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    heights = np.random.default_rng(0).random((90, 90))
    Image.fromarray(np.uint8(25 * heights)).save(directory / "ground.png")
    np.save(directory / "ground.npy", 0.02 * heights)
    slab = trimesh.creation.box((4.5, 4.5, 0.02))
    block = trimesh.creation.box((0.5, 0.5, 0.2)).apply_translation((1, 1, 0.09))
    # The wall acts as the ground if the up axis is y.
    wall = trimesh.creation.box((4.5, 0.02, 3.5)).apply_translation((0, -2.25, 1.74))
    (slab + block + wall).export(directory / "ground.stl")

    @functools.cache
    def load_named_source(name):
        if name in VARIANTS:
            preset, overrides, _ = VARIANTS[name]
            if file := overrides.get("terrain.file"):
                overrides = {"terrain.file": directory / file}
            return surefoot.load_config(preset, overrides)
        if name in surefoot.presets():
            return surefoot.load_config(name)
        path = directory / f"{name.split()[1]}.urdf"
        path.write_text(
            robot_fixtures.build_quadruped_urdf()
            if name == "imported quadruped"
            else robot_fixtures.build_segway_urdf()
        )
        return surefoot.import_robot(path, path.with_suffix(".toml")).config

    return load_named_source


@pytest.fixture(autouse=True)
def small_cached_terrain(monkeypatch):
    """Generate one difficulty level, which each terrain key affects, and cache it for the other keys."""
    build_terrain, terrains = builders._build_terrain, {}

    def get_terrain(config, robot):
        key = config.terrain, config.seed
        if key not in terrains:
            terrains[key] = build_terrain(config, robot)
        return terrains[key]

    monkeypatch.setattr(builders, "LEVEL_COUNT", 1)
    monkeypatch.setattr(builders, "_build_terrain", get_terrain)


def list_keys(config, sections):
    return [f"{section}.{name}" for section in sections for name in type(getattr(config, section)).model_fields]


def classify_keys(config, keys):
    """Return a new value for each key that is accepted, and for each that is rejected although it is valid."""
    accepted, rejected = {}, {}
    for key in keys:
        for value in probes.list_candidates(config, key):
            try:
                overlay_config(config, {key: value})
                surefoot.load_config(config, {key: value})
            except ConfigError as error:
                if str(error).startswith(f"{key} = ") and " would have no effect, as " in str(error):
                    rejected[key] = value
            else:
                accepted.setdefault(key, value)
    return accepted, {key: value for key, value in rejected.items() if key not in accepted}


@pytest.mark.parametrize("source", [*SOURCES, *VARIANTS])
def test_environment_key_is_accepted_if_and_only_if_it_has_an_effect(source, load_source):
    config = load_source(source)
    sections = [name for name, section in config if isinstance(section, Settings) and name not in LEARNING_SECTIONS]
    accepted, rejected = classify_keys(
        config, list_keys(config, VARIANTS[source][2] if source in VARIANTS else sections)
    )
    assert accepted
    accepted.pop("physics.engine", None)  # it selects the environment, which tests/training/test_jax_training.py checks

    for section, sample in SAMPLED_SECTIONS.items():
        values = {key: value for key, value in (accepted | rejected).items() if key.startswith(f"{section}.")}
        reference = sample(config) if values else None
        for key, value in values.items():
            changed = probes.compare_fingerprints(reference, sample(overlay_config(config, {key: value})))
            assert changed.any() == (key in accepted), key
    accepted, rejected = (
        {key: value for key, value in values.items() if key.split(".")[0] not in SAMPLED_SECTIONS}
        for values in (accepted, rejected)
    )

    reference, old_values = probes.compute_fingerprint(config), config.model_dump()
    grouped_keys = [
        key
        for key, value in accepted.items()
        if isinstance(np.ravel(value)[0], float)
        and not key.startswith(UNGROUPED_KEYS)
        and np.any(old_values[key.split(".")[0]][key.split(".")[1]])
    ]
    effective_keys = set()
    if len(grouped_keys) > 10:
        effective_keys = probes.find_effective_keys(
            reference, grouped_keys, lambda keys: overlay_config(config, {key: accepted[key] for key in keys})
        )
    ignored_keys = [
        key
        for key, value in accepted.items()
        if key not in effective_keys and not probes.has_effect(reference, surefoot.load_config(config, {key: value}))
    ]
    assert ignored_keys == []

    unused = {key: value for key, value in rejected.items() if key not in TRACED_UNUSED_KEYS}
    if not config.learner:  # the trace does not show that the LQR's network output is always 0
        unused = {key: value for key, value in unused.items() if not key.startswith("controller.")}
    if "start.hip_rad" in unused:  # mutually exclusive with start.leg_length_m
        assert not probes.has_effect(reference, overlay_config(config, {"start.hip_rad": unused.pop("start.hip_rad")}))
    assert not probes.has_effect(reference, overlay_config(config, unused)), unused


@pytest.mark.parametrize("source", [*SOURCES, "locked hips"])
def test_reward_term_is_accepted_if_and_only_if_its_value_varies(source, load_source):
    config = load_source(source)
    # Two terms are constant by design. `success` needs a trained policy, and `touch` changes the scene.
    names = [
        name
        for name in REWARD_TERMS
        if REWARD_TERMS.is_built_in(name) and name not in ("alive", "time", "success", "touch")
    ]
    accepted, rejected = (
        {key.removeprefix("rewards.") for key in keys}
        for keys in classify_keys(config, [f"rewards.{name}" for name in names])
    )
    varying = probes.find_varying_terms(config, accepted | rejected)
    assert accepted - varying == set()
    # The probe's network outputs are random, and the LQR's are 0.
    assert rejected & varying == (set() if config.learner else {"action_change"})


@pytest.mark.parametrize("learner", LEARNER_SETTINGS)
def test_training_reads_every_key_of_its_learner(learner, tmp_path, monkeypatch):
    overrides = {"training.learner": learner, "training.worlds": 4, "training.steps": 32, "teacher.cloning_steps": 0}
    overrides[learner] = {"optimiser": "adam", "critic_hidden": [2]}
    if learner not in ("ppo", "a2c"):
        overrides[learner] |= {"warmup_steps": 8, "batch_size": 4, "updates_per_step": 0.25, "actor_interval": 1}
    config, read_keys = surefoot.load_config("segway", overrides), set()
    run = surefoot.Run.create(tmp_path, config)
    sections = {id(getattr(run.config, name)): name for name in ("training", "teacher", learner)}

    def record_read(settings, name):
        if id(settings) in sections and sys._getframe(1).f_code.co_name != "find_validation_errors":
            read_keys.add(f"{sections[id(settings)]}.{name}")
        return object.__getattribute__(settings, name)

    with monkeypatch.context() as patch:
        patch.setattr(Settings, "__getattribute__", record_read, raising=False)
        patch.setattr(Trainer, "export_onnx", lambda trainer: b"")
        run_training_loop(run, Trainer(run.config))
    assert set(list_keys(config, sections.values())) - read_keys == set()


@pytest.mark.parametrize("source", SOURCES)
def test_keys_of_another_learner_are_rejected(source, load_source):
    config = load_source(source)
    for name in LEARNER_SETTINGS.keys() - {config.training.learner}:
        with pytest.raises(ConfigError, match=rf"\[{name}\] would have no effect"):
            surefoot.load_config(config, {f"{name}.discount": 0.5})


def test_every_key_has_a_candidate_value(load_source):
    """A key without one would be omitted from the tests above."""
    configs = [load_source(source) for source in [*SOURCES, *VARIANTS]]
    keys, covered_keys = set(), set()
    for config in configs:
        sections = [name for name, section in config if isinstance(section, Settings) and name not in LEARNING_SECTIONS]
        keys.update(list_keys(config, sections))
        covered_keys.update(key for key in list_keys(config, sections) if probes.list_candidates(config, key))
    # These name the parts of the robot's file or the user's functions, so no other value is valid here.
    name_keys = {
        "model.file",
        "model.xml",
        "model.feet",
        "model.morphology",
        "motors.left",
        "motors.right",
        "motors.held",
        "episode.endings",
    }
    assert keys - covered_keys == name_keys | {"terrain.file", "model.leg_length_m"}

"""A changed key has an effect or is rejected, however the config is loaded. Generated files still load."""

import re
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import surefoot
import surefoot.gym
from surefoot.config.loader import overlay_config
from surefoot.errors import ConfigError
from surefoot.sweeps.config import build_trial_config, read_sweep_config
from surefoot.sweeps.validation import validate_sweep_values
from surefoot.training.builders import build_environment, load_rigid_body_config
from surefoot.training.fine_tuning import FineTuningSource

import robot_fixtures

STUDIES = sorted((Path(__file__).parents[2] / "studies").glob("*.toml"))
GAITS = ("trot", "pace", "bound", "walk", "none")
QUADRUPED_PRESETS = [name for name in surefoot.presets() if name.startswith("anymal")]


@pytest.fixture
def write_config(tmp_path):
    def write_file(text):
        (tmp_path / "config.toml").write_text(text, encoding="utf-8")
        return tmp_path / "config.toml"

    return write_file


@pytest.fixture
def read_sweep(tmp_path):
    def read_and_validate(text, config="anymal"):
        (tmp_path / "sweep.toml").write_text(f'config = "{config}"\nminimise = "velocity_error"\n{text}')
        sweep_config, configs = read_sweep_config(tmp_path / "sweep.toml")
        validate_sweep_values(sweep_config, configs)
        return configs

    return read_and_validate


@pytest.fixture(scope="module")
def quadruped(tmp_path_factory):
    path = tmp_path_factory.mktemp("quadruped") / "dog.urdf"
    path.write_text(robot_fixtures.build_quadruped_urdf())
    return surefoot.import_robot(path, path.with_suffix(".toml"))


def format_config(preset, *overrides):
    return surefoot.config_toml(surefoot.load_config(preset, overrides))


def edit_key(text, name, value):
    edited, count = re.subn(rf"(?m)^{name} = .*$", f"{name} = {value}", text)
    assert count == 1
    return edited


def remove_checksums(text):
    """Return the text as version 0.1.0 printed it."""
    return re.sub(r"(?m)^checksums = .*\n", "", text)


@pytest.mark.parametrize(
    ("preset", "overrides", "message"),
    [
        ("anymal", "randomisation.rolling_drag_nm=[0,1]", "anymal has no wheels. Remove randomisation.rolling_drag"),
        ("anymal", "randomisation.spring=0.5", "no joint of anymal has a spring"),
        ("anymal", "randomisation.dry_friction=0", "no joint of anymal has dry friction"),
        ("anymal", "noise.linear_velocity_m_s=0.3", "Set controller.base_velocity = true"),
        ("anymal", "terrain.stair_m=0.15", 'terrain.kinds has no "stairs"'),
        ("anymal-uneven", "terrain.stair_m=0.1", 'terrain.kinds has no "stairs"'),
        ("anymal", "rewards.touch=1 physics.collisions=feet", 'Set physics.collisions = "all"'),
        ("anymal-rough", "episode.stop_on_touch=true physics.collisions=feet", 'Set physics.collisions = "all"'),
        ("anymal-rough", "rewards.touch=1.5 physics.collisions=feet", 'Set physics.collisions = "all"'),
        ("anymal", "rewards.touch=1 episode.stop_on_touch=true", "Set episode.stop_on_touch = false"),
        ("segway", "rewards.touch=1", "the Segway model has no"),
        ("sk8o", "physics.collisions=shanks", "no rod carries"),
        ("sk8o", "a2c.clip=0.1 training.learner=a2c", "only gradient step"),
        ("sk8o", "ppo.gae_lambda=0.5 ppo.horizon=1", "horizon is 1"),
        ("sk8o", "randomisation.latency_s=[0.01,0.03] fitted.latency_s=0.01", "sets the centre of the range"),
        ("sk8o", "lqr.torque_weight=2 teacher.cloning_steps=0", r"every key of \[teacher\] is 0"),
        ("sk8o-lqr", "controller.history=3", "has no network"),
    ],
)
def test_key_without_effect_is_rejected_in_override_and_file(preset, overrides, message, write_config):
    key = overrides.partition("=")[0]
    with pytest.raises(ConfigError, match=f"^{key} = .* would have no effect, as .*{message}"):
        surefoot.load_config(preset, overrides.split())
    lines = [re.sub("=(feet|shanks|a2c)", r'="\1"', override) for override in overrides.split()]
    with pytest.raises(ConfigError, match=message):
        surefoot.load_config(write_config("\n".join([f'preset = "{preset}"', *lines])))


@pytest.mark.parametrize(
    "overrides",
    [
        "noise.linear_velocity_m_s=0.3 controller.base_velocity=true",
        "randomisation.spring=0.5 fitted.spring_nm_rad.LF_KFE=1",
        "randomisation.latency_s=[0,0.04] fitted.latency_s=0.01",
        "episode.stop_on_touch=false physics.collisions=feet",
        "pushes.rate_hz=0 pushes.speed_m_s=0",
        "gait.name=none rewards.foot_lift=0",
        "randomisation.spring=0.25",
    ],
)
def test_key_is_accepted_with_its_enabling_key_or_at_its_current_value(overrides):
    section, name = overrides.partition("=")[0].split(".")
    assert name in type(getattr(surefoot.load_config("anymal", overrides.split()), section)).model_fields


def test_override_can_enable_or_disable_a_key_of_the_file(write_config):
    path = write_config('robot = "anymal"\ncontroller.filter_order = 2')
    assert surefoot.load_config(path, ["controller.filter_hz=10"]).controller.filter_order == 2
    with pytest.raises(ConfigError, match=r"controller\.filter_order = 2"):
        surefoot.load_config(path, ["ppo.epochs=2"])
    path = write_config('preset = "anymal-rough"\nvision.rows = 20')
    assert surefoot.load_config(path, ["vision.layout=none"]).active_vision is None


def test_printed_config_loads_with_unused_values_and_rejects_edits_to_them(write_config):
    config = overlay_config(surefoot.load_config("anymal-rough"), {"randomisation.spring": 0.5, "vision.rows": 20})
    text = surefoot.config_toml(config)
    assert "# No effect here, as no joint of anymal has a spring.\nspring = 0.5" in text
    assert surefoot.load_config(write_config(text)) == config
    assert surefoot.load_config(write_config(edit_key(text, "layout", '"none"'))).active_vision is None
    for edited_text, overrides in [(edit_key(text, "spring", 0.4), []), (text, ["randomisation.spring=0.4"])]:
        with pytest.raises(ConfigError, match=r"randomisation\.spring = 0\.4 would have no effect"):
            surefoot.load_config(write_config(edited_text), overrides)


@pytest.mark.parametrize("preset", surefoot.presets())
def test_legacy_printed_preset_loads_without_warning(preset, write_config, caplog):
    assert surefoot.load_config(write_config(remove_checksums(format_config(preset)))) == surefoot.load_config(preset)
    assert caplog.text == ""


def test_unused_key_warns_in_legacy_printed_config_and_fails_in_handwritten_one(write_config, caplog):
    text = edit_key(remove_checksums(format_config("anymal")), "spring", 0.5)
    assert surefoot.load_config(write_config(text)).randomisation.spring == 0.5
    assert "randomisation.spring = 0.5 would have no effect" in caplog.text
    with pytest.raises(ConfigError, match=r"randomisation\.spring"):
        surefoot.load_config(write_config(text.replace("seed = 0", "")))


def test_stored_run_with_unused_keys_opens_unchanged_and_can_be_fine_tuned(tmp_path):
    path = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/anymal", tmp_path / "run") / "config.toml"
    text = edit_key(path.read_text(encoding="utf-8"), "spring", 0.5).replace("[rewards]", "[rewards]\ntouch = 1.0")
    path.write_text(text, encoding="utf-8")
    for config in (
        surefoot.Run(path.parent).config,
        surefoot.load_config(path),
        FineTuningSource(path.parent, ()).build_config(None, ()),
    ):
        assert (config.randomisation.spring, config.rewards["touch"], config.physics.collisions) == (0.5, 1, "feet")


@pytest.mark.parametrize("name", ["kp", "kd"])
def test_motor_gain_is_rejected_if_controller_gain_replaces_it(name, quadruped, tmp_path):
    assert getattr(surefoot.load_config(quadruped.path, {f"controller.{name}": 30}).controller, name) == 30
    message = rf"motors\.{name} = .* controller\.{name} replaces it\. Remove controller\.{name}\.$"
    with pytest.raises(ConfigError, match=message):
        surefoot.load_config(quadruped.path, {f"controller.{name}": 30, f"motors.{name}": 25})
    path = shutil.copytree(quadruped.path.parent, tmp_path / "copy") / quadruped.path.name
    path.write_text(path.read_text("utf-8").replace("[controller]", f"[controller]\n{name} = 30"), "utf-8")
    with pytest.raises(ConfigError, match=message):
        surefoot.load_config(path)


def test_legacy_imported_config_keeps_its_unused_terrain_key(tmp_path, caplog):
    (tmp_path / "cart.urdf").write_text(robot_fixtures.build_segway_urdf())
    path = surefoot.import_robot(tmp_path / "cart.urdf", tmp_path / "cart.toml").path
    terrain = '\n[terrain]\nkinds = ["slopes"]\nuneven_m = 0.012\nslope_deg = 4.0\n'
    path.write_text(path.read_text("utf-8") + terrain, "utf-8")
    assert surefoot.load_config(path).terrain.slope_deg == 4
    assert "terrain.uneven_m = 0.012 would have no effect" in caplog.text
    with pytest.raises(ConfigError, match=r"terrain\.uneven_m"):
        surefoot.load_config(path, ["terrain.uneven_m=0.02"])


def test_fine_tuning_checks_file_and_overrides_together(tiny_anymal_run, write_config):
    fine_tuning, path = FineTuningSource(tiny_anymal_run, ()), write_config("controller.filter_order = 2")
    assert fine_tuning.build_config(path, ["controller.filter_hz=10"]).controller.filter_order == 2
    for source, override, message in [
        (path, "ppo.epochs=2", "filter_hz is 0"),
        (None, "randomisation.spring=0.5", "has a spring"),
        (None, "ppo.initial_deviation=0.5", "the value that the earlier run learned"),
    ]:
        with pytest.raises(ConfigError, match=message):
            fine_tuning.build_config(source, [override])


@pytest.mark.parametrize(
    "overrides",
    [
        {"randomisation.spring": 0.5},
        {"ppo.epochs": 4},
        {"physics.engine": "jax"},
        {"training.worlds": 8},
        {"seed": 1},
        {"controller.hidden": [8]},
    ],
)
def test_gymnasium_rejects_override_that_its_environment_does_not_use(overrides):
    with pytest.raises(ConfigError, match=f"{next(iter(overrides))}.* would have no effect"):
        gymnasium.make_vec("surefoot/anymal-v0", 2, overrides=overrides)


def test_gymnasium_observation_includes_history_with_lqr_preset():
    sizes = [
        surefoot.gym.SurefootEnv("sk8o-lqr", {"controller.history": history}).observation_space.shape[0]
        for history in (1, 2)
    ]
    assert sizes[1] - sizes[0] == 4 + 2  # the Segway state and the wheel actions


def test_simulated_robot_accepts_only_robot_keys():
    assert load_rigid_body_config("sk8o", ["fitted.latency_s=0.015"]).fitted.latency_s == 0.015
    with pytest.raises(ConfigError, match=r"randomisation\.mass would have no effect"):
        load_rigid_body_config("sk8o", ["randomisation.mass=0.3"])


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_every_key_of_a_study_has_an_effect(study):
    sweep_config, configs = read_sweep_config(study)
    validate_sweep_values(sweep_config, configs)
    assert set(configs) == {"", *sweep_config.variants}


@pytest.mark.parametrize(
    "text",
    [
        "[vary]\ncontroller.filter_order = [2, 3]\ncontroller.filter_hz = [0, 10]",
        "[set]\ncontroller.filter_order = 2\n[vary]\ncontroller.filter_hz = [0, 10]",
        "[vary]\ncontroller.filter_order = [2, 3]\n[variants.raw]\n[variants.filtered]\ncontroller.filter_hz = 10",
        "[vary]\ncontroller.filter_hz = [0, 10]\n[variants.steep]\ncontroller.filter_order = 2",
    ],
)
def test_sweep_accepts_key_with_effect_in_some_trials(text, read_sweep):
    values = {"controller.filter_order": 2, "controller.filter_hz": 0}
    assert build_trial_config(read_sweep(text), values).controller.filter_order == 2


@pytest.mark.parametrize(
    "text",
    [
        "[vary]\nrandomisation.spring = { low = 0.1, high = 0.4 }",
        "[set]\nrandomisation.spring = 0.4\n[vary]\nppo.epochs = [2, 3]",
        "[set]\nphysics.collisions = 'feet'\n[vary]\nrewards.touch = [0, 1]",
        "[variants.steep]\ncontroller.filter_order = 2\n[variants.filtered]\ncontroller.filter_hz = 10",
    ],
)
def test_sweep_rejects_key_with_effect_in_no_trial(text, read_sweep):
    with pytest.raises(ConfigError, match=r"has no effect in any trial.* would have no effect, as"):
        read_sweep(text)


@pytest.mark.parametrize("preset", QUADRUPED_PRESETS)
def test_gait_defaults_apply_equally_to_printed_config_and_preset(preset, write_config):
    text = format_config(preset)
    for name in GAITS:
        expected = surefoot.load_config(preset, {"gait.name": name})
        assert surefoot.load_config(write_config(text), {"gait.name": name}) == expected
        assert surefoot.load_config(write_config(edit_key(text, "name", f'"{name}"'))) == expected
        assert surefoot.load_config(expected, {"gait.name": "trot"}) == surefoot.load_config(preset, ["gait.name=trot"])


def get_gait_values(config):
    gait, rewards = config.gait, config.rewards
    return gait.frequency_hz, gait.duty_factor, config.commands.margin, rewards["foot_drag"], rewards["foot_timing"]


def test_gait_defaults_apply_to_fine_tuning_and_sweeps(tiny_anymal_run, read_sweep):
    configs = [
        FineTuningSource(tiny_anymal_run, ()).build_config(None, ["gait.name=walk"]),
        build_trial_config(read_sweep("[vary]\ngait.name = ['trot', 'walk']"), {"gait.name": "walk"}),
        build_trial_config(read_sweep("[variants.slow]\ngait.name = 'walk'"), {"variant": "slow"}),
    ]
    assert [get_gait_values(config) for config in configs] == [(1.8, 0.75, 0, 3, 3)] * 3


def test_gait_change_keeps_user_values(write_config, read_sweep):
    text = format_config("anymal", "gait.frequency_hz=2", "rewards.foot_drag=4")
    assert get_gait_values(surefoot.load_config(write_config(text), ["gait.name=walk"])) == (2, 0.75, 0, 4, 3)
    configs = read_sweep("[set]\ngait.frequency_hz = 2.4\n[vary]\ngait.name = ['trot', 'walk']")
    assert get_gait_values(build_trial_config(configs, {"gait.name": "walk"})) == (2.4, 0.75, 0, 3, 3)
    configs = read_sweep("[set]\ngait = { name = 'pace', frequency_hz = 2 }\n[variants.slow]\ngait.name = 'walk'")
    assert get_gait_values(configs["slow"]) == (2, 0.75, 0, 3, 3)
    text = format_config("anymal", "gait.name=walk", "gait.frequency_hz=2.4")
    assert surefoot.load_config(write_config(text)).gait.frequency_hz == 2.4


def test_sweep_keeps_values_stated_in_its_config_file(write_config, read_sweep):
    path = write_config(
        'robot = "anymal"\ngait.frequency_hz = 2.4\nrewards.foot_drag = 5.0\nphysics.collisions = "feet"'
    )
    configs = read_sweep("[vary]\ngait.name = ['trot', 'walk']", path.name)
    assert get_gait_values(build_trial_config(configs, {"gait.name": "walk"})) == (2.4, 0.75, 0, 5, 3)
    with pytest.raises(ConfigError, match=r"rewards\.touch has no effect in any trial"):
        read_sweep("[vary]\nrewards.touch = [0, 1]", path.name)


def test_sweep_cannot_vary_a_requirement(read_sweep):
    with pytest.raises(ConfigError, match=r"vary\.requirements\.push_m_s would have no effect"):
        read_sweep("[vary]\nrequirements.push_m_s = [0.2, 0.5]")


@pytest.mark.parametrize("motor_speed_rad_s", [25, 6])
def test_legacy_imported_trot_frequency_follows_the_gait(motor_speed_rad_s, tmp_path):
    path = shutil.copytree(Path(__file__).parents[1] / "stored/imported-format-1", tmp_path / "imported") / "dog.toml"
    text = re.sub(r"(?m)^speed_rad_s .*", f"speed_rad_s = {motor_speed_rad_s}", path.read_text("utf-8"))
    path.write_text(re.sub(r"(?m)^frequency_hz.*", "", text), "utf-8")
    expected = surefoot.load_config(path, ["gait.name=walk"]).gait
    path.write_text(text, "utf-8")
    trot = surefoot.load_config(path)
    assert expected.frequency_hz < 0.8 * trot.gait.frequency_hz
    assert surefoot.load_config(path, ["gait.name=walk"]).gait == expected
    assert surefoot.load_config(trot, ["gait.name=walk"]).gait == expected
    path.write_text(text.replace("[gait]", '[gait]\nname = "walk"'), "utf-8")
    assert surefoot.load_config(path).gait == expected


def test_walk_frequency_is_scaled_to_imported_robot(quadruped):
    for source in quadruped.path, quadruped.config:
        gait = surefoot.load_config(source, ["gait.name=walk"]).gait
        assert gait.frequency_hz == pytest.approx(1.8 / 2.4 * quadruped.config.gait.frequency_hz, rel=0.01)
        assert gait.duty_factor == 0.75


def step_kneeling_robot(*overrides):
    """Return the timestep after ANYmal is placed on its knees, with its base above the fall threshold."""
    environment = build_environment(surefoot.load_config("anymal", ["pushes.rate_hz=0", *overrides]), 1)
    engine, rng = environment.engine, np.random.default_rng(0)
    environment.reset(rng, staggered=False)
    engine.qpos[0, 2:7] = 0.385, np.cos(0.15), 0, np.sin(0.15), 0
    engine.qpos[0, 7:] = [0, -0.3, -2.0] * 2 + [0, -1.2, 1.6] * 2
    return environment, environment.step(np.zeros((1, 12), np.float32), rng)


def test_touch_penalty_lowers_reward_at_knee_contact():
    steps = [step_kneeling_robot("rewards.alive=100", f"rewards.touch={weight}")[1] for weight in (1, 3)]
    assert not any(step.terminated[0] for step in steps)
    assert float(steps[0].reward[0] - steps[1].reward[0]) == pytest.approx(2, abs=1e-3)


def test_stop_on_touch_terminates_episode_at_knee_contact():
    assert step_kneeling_robot("episode.stop_on_touch=true")[1].terminated[0]
    assert not step_kneeling_robot("episode.stop_on_touch=false")[1].terminated[0]


def test_contact_keys_enable_collisions_in_files_and_overrides(write_config):
    for line in ("episode.stop_on_touch = true", "rewards.touch = 1"):
        config = surefoot.load_config(write_config(f'robot = "anymal"\n{line}'))
        assert config == surefoot.load_config("anymal", [line])
        assert config.physics.collisions == "all"


def test_sweep_over_touch_penalty_has_same_collisions_in_every_trial(read_sweep):
    configs = read_sweep("[vary]\nrewards.touch = [0, 1]")
    for weight in (0, 1):
        config = build_trial_config(configs, {"rewards.touch": weight})
        assert (config.physics.collisions, config.episode.stop_on_touch) == ("all", False)

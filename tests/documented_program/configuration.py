"""Presets, config files, overrides and imported robots."""

import inspect
import json
import shlex
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from own_robots import WALKER_KG, five_bar_mjcf, walker_urdf
from PIL import Image

import surefoot

from documented_program.command_line import run_command
from documented_program.config_cases import CONFIG_CASES, GENERATED_KEYS

PRESET_NAMES = [
    *("anymal", "anymal-free", "anymal-stand", "anymal-forward", "anymal-uneven", "anymal-steps", "anymal-rough"),
    *("sk8o", "sk8o-balance", "sk8o-torque", "sk8o-lqr", "segway", "segway-balance"),
    *("segway:thesis", "segway-balance:thesis", "sk8o-balance:thesis", "sk8o-torque:thesis"),
]

# The keyword of each option, in the function of its command.
PYTHON_KEYWORDS = {
    surefoot.import_robot: "out preset terrain forward up knees motors xacro_arguments",
    surefoot.train: "seed out device start_from logs wandb on_progress",
    surefoot.resume: "device wandb on_progress",
    surefoot.evaluate: "episodes seed baselines limits simulator robot hips_to_pd on",
    surefoot.save_report: "out note seed csv video log force",
    surefoot.play: "lqr terrain robot host port browser",
    surefoot.explain: "at_s episodes seed robot log",
    surefoot.export_to: "out to robot hips_to_pd force",
    surefoot.export_controller: "robot hips_to_pd",
    surefoot.simulate: "port stand",
    surefoot.identify: "logs fit stand",
    surefoot.sweep: "out ray workers cores device wandb on_progress",
}


def get_value(table, dotted_key):
    for name in dotted_key.split("."):
        table = table[name]
    return table


def read_toml(path):
    return tomllib.loads(Path(path).read_text(encoding="utf-8"))


def show_config(arguments):
    return tomllib.loads(run_command(f"surefoot show {arguments}"))


def assert_has_generated_keys(path):
    for key in GENERATED_KEYS[path]:
        assert get_value(read_toml(path), key), key


def install_task_package():
    """Install a package that registers an ending through its entry point."""
    for path, text in {
        "packages/mine-1.dist-info/METADATA": "Name: mine",
        "packages/mine-1.dist-info/entry_points.txt": "[surefoot.tasks]\nmine = my_package.tasks",
        "packages/my_package/tasks.py": (
            "import surefoot\n@surefoot.ending\ndef leave_area(step): return step.truth.position_m[:, 0] > 50"
        ),
    }.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8")
    sys.path.append(str(Path("packages").absolute()))


def import_robots():
    Path("robot.urdf").write_text(walker_urdf(right_knee_zero_rad=-0.5), encoding="utf-8")
    run_command("surefoot import robot.urdf --out robot.toml")
    assert "GUESSED" in Path("robot.toml").read_text(encoding="utf-8")
    assert Path("robot.model.xml").is_file()
    assert_has_generated_keys("robot.toml")
    config = show_config("robot.toml")
    assert config["model"]["mass_kg"] == pytest.approx(WALKER_KG)
    assert config["motors"]["left"][0] == "fl_1"
    run_command("surefoot import robot.urdf --out robot.toml", status=1)

    run_command("surefoot import robot.urdf --out reversed.toml --forward -x --up z --terrain stairs")
    config = show_config("reversed.toml")
    assert config["motors"]["left"][0] == "hr_1"
    assert config["terrain"]["kinds"] == ["stairs"]

    assert "missing.urdf" in run_command(
        "surefoot import missing.urdf --out missing.toml --knees inward --motors servo", status=1
    )

    Path("wheels.xml").write_text(five_bar_mjcf(), encoding="utf-8")
    run_command("surefoot import wheels.xml --out wheels.toml --preset sk8o-lqr")
    assert show_config("wheels.toml")["training"]["learner"] == "lqr"
    assert_has_generated_keys("wheels.toml")
    with pytest.raises(surefoot.SurefootError, match=r"missing\.urdf"):
        surefoot.import_robot("missing.urdf", "missing.toml")


def list_presets():
    assert set(PRESET_NAMES) <= set(surefoot.presets())
    assert set(PRESET_NAMES) <= set(run_command("surefoot presets").split())
    for name in PRESET_NAMES:
        config = show_config(name)
        assert config["preset"] == "none"
        assert name.startswith(config["robot"])


def set_every_config_key():
    Image.fromarray(np.tile(np.arange(64, dtype=np.uint8), (64, 1))).save("ground.png")
    Path("room.obj").write_text("v 0 0 0\nv 4 0 0\nv 4 0.1 4\nv 0 0 4\nf 1 2 3\nf 1 3 4\n", encoding="utf-8")
    for source, overrides in CONFIG_CASES:
        text = surefoot.config_toml(surefoot.load_config(source, overrides))
        for key, expected in overrides.items():
            actual = get_value(tomllib.loads(text), key)
            assert (Path(actual).name if key == "terrain.file" else actual) == expected, (source, key, actual)
        arguments = [f"{key}={json.dumps(value)}" for key, value in overrides.items()]
        assert run_command(shlex.join(["surefoot", "show", source, *arguments])) == text


def load_config_files():
    Path("mine.toml").write_text('robot = "anymal"\n[commands]\nforward_velocity = [-0.5, 1.2]\n', encoding="utf-8")
    config = show_config('mine.toml training.steps=2e6 physics.collisions=all "commands.yaw_rate=[-1, 1]"')
    assert config["commands"]["forward_velocity"] == [-0.5, 1.2]
    assert (config["training"]["steps"], config["physics"]["collisions"]) == (2_000_000, "all")

    Path("required.toml").write_text('preset = "sk8o"\n[requirements]\npush_m_s = 0.4\n', encoding="utf-8")
    text = run_command("surefoot show required.toml")
    assert tomllib.loads(text)["requirements"] == {"push_m_s": 0.4}
    Path("complete.toml").write_text(text, encoding="utf-8")
    assert run_command("surefoot show complete.toml") == text

    assert show_config("robot.toml motors.kp=35")["motors"]["kp"] == [35]
    assert "no_such_key" in run_command("surefoot show anymal ppo.no_such_key=1", status=1)
    run_command("surefoot presets --no-such-option", status=2)


def check_python_keywords():
    for function, keywords in PYTHON_KEYWORDS.items():
        inspect.signature(function).bind_partial(**dict.fromkeys(keywords.split()))

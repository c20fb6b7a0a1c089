"""Record the stored runs of the installed run format, and the results that later versions must reproduce.

Run it once for each released format, with the released source. It skips each file that exists, so a fixture is
never regenerated. From the repository root:

    PYTHONPATH=tests python tests/stored/record.py

Format 1 was recorded with the source of commit 348bbc5. `anymal`, `segway` and `sk8o` were trained before that commit;
only their expected results come from this script.
"""

import contextlib
import json
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import surefoot
from surefoot.core.migrations import RUN_FORMAT

from robot_fixtures import build_five_bar_mjcf, build_quadruped_urdf, build_segway_urdf
from stored_runs import STORED_DIRECTORY, compute_actions, compute_metrics, resume_and_read_metrics

RUNS_DIRECTORY = STORED_DIRECTORY / f"format-{RUN_FORMAT}"
EXPECTED_DIRECTORY = STORED_DIRECTORY / f"expected-format-{RUN_FORMAT}"
IMPORTED_DIRECTORY = STORED_DIRECTORY / f"imported-format-{RUN_FORMAT}"
TERRAIN_FILE = "hill.png"
CALL_COUNT = 80

# Configuration name: (robot file name, its text, preset).
IMPORTED_ROBOTS = {
    "dog": ("dog.urdf", build_quadruped_urdf(), "anymal"),
    "cart": ("cart.urdf", build_segway_urdf(), "sk8o"),
    "five-bar": ("five-bar.xml", build_five_bar_mjcf(), "sk8o-lqr"),
}

SMALL_BUDGET = {"training.worlds": 2, "training.steps": 128}
SMALL_ACTOR = SMALL_BUDGET | {"controller.hidden": [8, 8]}


def build_off_policy_overrides(learner):
    settings = {"horizon": 8, "critic_hidden": [8, 8], "batch_size": 16, "warmup_steps": 16, "updates_per_step": 0.25}
    return SMALL_ACTOR | {"training.learner": learner} | {f"{learner}.{key}": value for key, value in settings.items()}


# Run name: (preset or config file, overrides).
RUNS = {
    "anymal-terrain-gru-cnn": (
        "anymal-rough",
        SMALL_ACTOR
        | {
            "ppo.horizon": 8,
            "ppo.minibatches": 1,
            "ppo.critic_hidden": [8, 8],
            "terrain.kinds": ["slopes"],
            "terrain.slope_deg": 5,
            "vision.layout": "both",
            "vision.encoder": "cnn",
            "vision.rows": 7,
            "vision.columns": 3,
            "controller.network": "gru",
            "controller.heading_gain": 2.5,
            "controller.filter_hz": 20,
            "controller.filter_order": 2,
            "controller.interpolate": True,
            "episode.corridor_m": 1.5,
            "rewards.smoothness": 0.02,
            # These had no effect, and were accepted.
            "terrain.stair_m": 0.1,
            "randomisation.rolling_drag_nm": [0.1, 0.3],
            "randomisation.spring": 0.1,
            "randomisation.dry_friction": 0.5,
            "noise.linear_velocity_m_s": 0.2,
        },
    ),
    "dog-terrain-file-lstm-a2c": (
        IMPORTED_DIRECTORY / "dog.toml",
        SMALL_ACTOR
        | {
            "training.learner": "a2c",
            "a2c.critic_hidden": [8, 8],
            "a2c.optimiser": "adam",
            "terrain.file": TERRAIN_FILE,
            "terrain.cell_m": 0.25,
            "terrain.white_m": 0.05,
            "vision.layout": "grid",
            "vision.reading": "fractions",
            "vision.rows": 3,
            "vision.columns": 2,
            "gait.name": "walk",
            "controller.network": "lstm",
            "controller.actions": "incremental",
            "controller.velocity_targets": True,
            "controller.base_velocity": True,
            "controller.kp": 45,
            # These had no effect, and were accepted: controller.kp replaces motors.kp, and only the feet collide.
            "motors.kp": 40,
            "rewards.touch": 1,
        },
    ),
    "sk8o-fitted-residual-td3": (
        "sk8o",
        build_off_policy_overrides("td3")
        | {
            "controller.residual": True,
            "controller.network": "d2rl",
            "controller.observation": "all",
            "controller.history": 2,
            "td3.optimiser": "adam",
            "td3.learning_rate": 3e-4,
            "teacher.decay_per_step": 0.01,
            "teacher.prefill_steps": 16,
            "fitted.latency_s": 0.008,
            "fitted.rolling_drag_nm": 0.1,
            "fitted.mass_kg.base": 3.5,
            "fitted.com_x_m.base": 0.005,
            "fitted.spring_nm_rad.knee_left": 0.3,
            "fitted.motor_strength.wheel_left": 0.95,
            "fitted.zero_rad.hip_left": 0.01,
        },
    ),
    "cart-fine-tuned-droq": (
        IMPORTED_DIRECTORY / "cart.toml",
        build_off_policy_overrides("droq")
        | {"droq.actor_interval": 2, "droq.learning_rate": 3e-4, "controller.residual": True, "controller.history": 1},
    ),
    "five-bar-lqr-evaluated": (IMPORTED_DIRECTORY / "five-bar.toml", SMALL_BUDGET | {"training.steps": 200}),
}
FINE_TUNED_RUN = "cart-fine-tuned-droq"
EVALUATED_RUN = "five-bar-lqr-evaluated"


def import_robots():
    IMPORTED_DIRECTORY.mkdir(exist_ok=True)
    for name, (file_name, text, preset) in IMPORTED_ROBOTS.items():
        if not (IMPORTED_DIRECTORY / f"{name}.toml").exists():
            Path(file_name).write_text(text, encoding="utf-8")
            surefoot.import_robot(file_name, f"{name}.toml", preset=preset)
            for output_name in (f"{name}.toml", f"{name}.model.xml"):
                shutil.copy(output_name, IMPORTED_DIRECTORY)


def write_terrain_file():
    """Write an 8-bit height map that differs along its two axes."""
    rows, columns = np.mgrid[:40, :48]
    heights = 0.5 + 0.3 * np.sin(rows / 5) + 0.2 * np.cos(columns / 7)
    Image.fromarray(np.uint8(255 * heights)).save(TERRAIN_FILE)


def interrupt_at_half_budget(progress):
    if 2 * progress.steps >= progress.total_steps:
        signal.raise_signal(signal.SIGINT)


def record_run(name):
    config, overrides = RUNS[name]
    start_from = surefoot.train(config, overrides, out=f"{name}-parent") if name == FINE_TUNED_RUN else None
    overrides = overrides | {"training.keep_checkpoints": 1}
    with contextlib.suppress(KeyboardInterrupt):
        surefoot.train(config, overrides, out=name, start_from=start_from, on_progress=interrupt_at_half_budget)
    if name == EVALUATED_RUN:
        surefoot.evaluate(name, episodes=40, seed=1, limits=True)
    shutil.copytree(name, RUNS_DIRECTORY / name, ignore=shutil.ignore_patterns("tensorboard", ".lock"))


def generate_inputs(metadata):
    """Return `CALL_COUNT` calls of each controller input, each with shape (calls, 1, elements).

    Signals oscillate about the stance with an amplitude that grows, so that the actions pass through both their
    linear range and their limits. The command is non-zero, then zero, then of the opposite sign.
    """
    rng = np.random.default_rng(0)
    progress = np.linspace(0, 1, CALL_COUNT)[:, None]
    inputs = {}
    for name, elements in metadata["inputs"].items():
        low, high = np.array([metadata["ranges"][name][element] for element in elements]).T
        cycles, phase_rad = rng.uniform(1, 6, len(elements)), rng.uniform(0, 2 * np.pi, len(elements))
        wave = (0.02 + progress**2) * np.sin(2 * np.pi * cycles * progress + phase_rad)
        match name:
            case "command":
                fraction = np.select([progress < 0.4, progress < 0.7], [0.3, 0.0], -0.6)
                values = (high + low) / 2 + fraction * (high - low) / 2
            case "gravity" | "orientation":
                values = 0.2 * wave + {"gravity": [0, 0, -1], "orientation": [1, 0, 0, 0]}[name]
                values /= np.linalg.norm(values, axis=1, keepdims=True)
            case "joint_position":
                values = 0.2 * wave + [metadata["stance"]["joints"].get(joint, 0) for joint in elements]
            case "acceleration":
                values = wave + np.array([0, 0, 9.81])
            case "height_scan":
                values = 0.1 * wave - metadata["stance"]["height"]
                values[rng.random(values.shape) < 0.1] = metadata["scan_missing"]
            case "ray_fraction":
                values = 0.5 + 0.3 * wave
                values[rng.random(values.shape) < 0.1] = 1
            case _:
                values = wave
        inputs[name] = values[:, None].astype(np.float32)
    return inputs


def record_expected_results(stored_path):
    run = surefoot.Run(shutil.copytree(stored_path, f"{stored_path.name}-copy"))
    controller = surefoot.ControllerFile(stored_path / "controller.onnx")
    inputs = generate_inputs(controller.metadata)
    actions = compute_actions(controller, inputs)
    evaluation_metrics = compute_metrics(run)
    stored_row_count = len(surefoot.read_metrics(run))
    metrics = resume_and_read_metrics(run)[stored_row_count]
    del metrics["unix_time_s"]

    EXPECTED_DIRECTORY.mkdir(exist_ok=True)
    np.savez_compressed(EXPECTED_DIRECTORY / f"{stored_path.name}.npz", action=actions, **inputs)
    text = json.dumps({"figures": evaluation_metrics, "first_resumed_update": metrics}, indent=1)
    (EXPECTED_DIRECTORY / f"{stored_path.name}.json").write_text(text + "\n", encoding="utf-8")


def main():
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        import_robots()
        write_terrain_file()
        for name in RUNS:
            if not (RUNS_DIRECTORY / name).exists():
                record_run(name)
                print(f"Recorded the run {name}.", flush=True)
        for stored_path in sorted(RUNS_DIRECTORY.iterdir()):
            if not (EXPECTED_DIRECTORY / f"{stored_path.name}.json").exists():
                record_expected_results(stored_path)
                print(f"Recorded the expected results of {stored_path.name}.", flush=True)


if __name__ == "__main__":
    main()

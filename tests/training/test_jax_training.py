"""Training in compiled scans: the choice of engine, sharding, the reset pool and exact resumption."""

import json
import os
import signal
import subprocess
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot.config.loader import overlay_config
from surefoot.core.sharding import REPLICATED, WorldSharding, get_world_spec
from surefoot.errors import ConfigError, DeviceError
from surefoot.learners.minibatches import MinibatchPlan
from surefoot.training import devices, engine_selection, training_loop
from surefoot.training.builders import build_environment
from surefoot.training.engine_selection import StoredEngine, build_trainer
from surefoot.training.trainer import select_trainer_shard_count

from helpers import COMMAND

needs_two_devices = pytest.mark.skipif(os.process_cpu_count() < 2, reason="needs two cores")


class EngineOnlyTrainer:
    """Builds the environment, whose engine rejects what it cannot simulate, and compiles nothing."""

    engine_description = ""

    def __init__(self, config, engine_name, max_shard_count):
        self.environment = build_environment(config, 2, engine_name, max_shard_count)


@pytest.fixture
def select_engine(monkeypatch):
    monkeypatch.setattr(engine_selection, "Trainer", EngineOnlyTrainer)

    def build_and_describe(preset, overrides, **options):
        trainer = build_trainer(surefoot.load_config(preset, overrides), **options)
        return trainer.environment.engine.name, trainer.engine_description

    return build_and_describe


@pytest.mark.parametrize(
    ("preset", "overrides", "expected_name", "expected_text"),
    [
        ("anymal", {}, "jax", "the JAX engine"),
        ("anymal-rough", {}, "jax", "the JAX engine"),
        ("sk8o", {"physics.collisions": "ground"}, "jax", "the JAX engine"),
        ("anymal", {"physics.collisions": "all"}, "mujoco", "cannot simulate the self-collision"),
        ("anymal", {"training.steps": 100_000}, "mujoco", "the JAX engine is slower"),
        ("anymal", {"training.steps": 100_000, "physics.engine": "jax"}, "jax", "the JAX engine"),
        ("anymal", {"physics.engine": "mujoco"}, "mujoco", "physics.engine selects it"),
        ("segway", {}, "segway-jax", ""),
        ("segway:thesis", {}, "segway", ""),
    ],
)
def test_engine_is_selected_with_its_reason(select_engine, preset, overrides, expected_name, expected_text):
    name, description = select_engine(preset, overrides)
    assert name == expected_name and expected_text in description


def test_engine_that_cannot_run_the_config_is_rejected(select_engine):
    with pytest.raises(ConfigError, match=r'physics.engine = "jax".*self-collision'):
        select_engine("anymal", {"physics.engine": "jax", "physics.collisions": "all"})
    with pytest.raises(DeviceError, match=r"self-collision.*warp"):
        select_engine("anymal", {"physics.collisions": "all"}, is_on_gpu=True)
    with pytest.raises(DeviceError, match="--device cpu"):
        select_engine("anymal", {}, stored=StoredEngine("mujoco", 1), is_on_gpu=True)


def test_stored_engine_overrides_the_default(select_engine):
    assert select_engine("anymal", {}, stored=StoredEngine("mujoco", 1)) == ("mujoco", "MuJoCo, as the run began on it")


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="this machine has a GPU")
def test_missing_gpu_raises_before_the_run_directory_is_created(tmp_path):
    with pytest.raises(DeviceError, match="no GPU"):
        surefoot.train("anymal", device="gpu", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_gpu_training_writes_a_controller_file(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_find_gpu_error", lambda: None)  # without a GPU, JAX's default device is the CPU
    reports, overrides = [], {"training.learner": "ppo", "training.worlds": 4, "training.steps": 64}
    run = surefoot.train("segway", overrides, out=tmp_path / "run", device="gpu", on_progress=reports.append)
    assert {progress.device for progress in reports} == {jax.devices()[0].device_kind}
    assert run.load_controller().metadata["robot"] == "segway"


@pytest.mark.parametrize("is_on_cpu", [False, True])
def test_minibatches_in_blocks_cover_each_sample_once_in_an_epoch(is_on_cpu):
    plan = MinibatchPlan.from_sample_count(1024, 4, 2, is_on_cpu)
    assert (plan.block_size, plan.accumulates_blocks) == (128, is_on_cpu)
    rows = plan.sample_indices(np.random.default_rng(0))
    weights = [plan.compute_minibatch_mean(lambda items: items.mean(axis=0), jnp.eye(1024), row) for row in rows]
    assert {np.count_nonzero(row) for row in weights} == {256}
    np.testing.assert_allclose(np.reshape(weights, (2, 4, 1024)).sum(axis=1), 1 / 256)


@pytest.mark.parametrize(
    ("network", "world_count", "horizon", "minibatch_count", "expected_count"),
    [
        ("mlp", 384, 8, 48, 4),
        ("mlp", 384, 8, 4, 6),
        ("gru", 384, 8, 48, 4),
        ("gru", 128, 8, 128, 1),
        ("mlp", 128, 1, 128, 1),
    ],
)
def test_shard_count_divides_each_minibatch(
    monkeypatch, network, world_count, horizon, minibatch_count, expected_count
):
    monkeypatch.setattr("surefoot.core.sharding._list_shard_devices", lambda: [None] * 6)
    overrides = {
        "controller.network": network,
        "training.worlds": world_count,
        "ppo.horizon": horizon,
        "ppo.minibatches": minibatch_count,
    }
    assert select_trainer_shard_count(overlay_config(surefoot.load_config("anymal"), overrides), 6) == expected_count


@needs_two_devices
def test_shards_average_their_worlds_and_divide_a_computation():
    sharding, values = WorldSharding(128, 2), np.arange(128, dtype=np.float32)

    def compute_scaled_means(shard_values):
        mean = sharding.compute_mean(shard_values.mean())
        return sharding.divide_computation(lambda: {"large": mean * jnp.ones(5), "small": -mean * jnp.ones(3)})

    result = sharding.compile_function(compute_scaled_means, (values,), (get_world_spec(0),), REPLICATED)(values)
    assert sharding.shard_count == 2
    assert {name: array.tolist() for name, array in result.items()} == {"large": [63.5] * 5, "small": [-63.5] * 3}


def test_each_episode_gets_new_parameters():
    config, rng = surefoot.load_config("segway", {"episode.duration_s": 0.1}), np.random.default_rng(0)
    environment = build_environment(config, 32, "segway-jax")
    timestep, parameters = environment.reset(rng), []
    for _ in range(100):
        has_ended = np.asarray(timestep.terminated | timestep.truncated)
        timestep = environment.step(np.zeros((32, 2), np.float32), rng)
        parameters += environment.get_snapshot()["physics"]["parameters"][has_ended].tolist()
    assert len(parameters) > 500  # the pool holds 256
    assert len(np.unique(parameters, axis=0)) == len(parameters)


def test_segway_scan_steps_like_the_host_engine():
    overrides = {"segway.process_noise": [0] * 4, "segway.measurement_noise": [0] * 4}
    config, timesteps = surefoot.load_config("segway-balance", overrides), []
    for name in ("segway", "segway-jax"):
        environment, rng = build_environment(config, 8, name), np.random.default_rng(0)
        environment.reset(rng, staggered=False)
        timesteps.append([environment.step(np.full((8, 2), 0.2, np.float32), rng).observation for _ in range(3)])
    assert np.abs(np.diff(timesteps[0], axis=0)).max() > 0.1
    np.testing.assert_allclose(*timesteps, atol=1e-5)


@pytest.mark.parametrize(
    ("engine_setting", "metadata", "expected_engine"),
    [
        ("auto", {"engine": "jax", "shards": 3}, ("jax", 3)),
        ("mujoco", {"engine": "jax", "shards": 3}, None),
        ("auto", {}, None),
    ],
)
def test_run_without_a_checkpoint_resumes_on_its_recorded_engine(
    monkeypatch, tmp_path, engine_setting, metadata, expected_engine
):
    run = surefoot.Run.create(tmp_path / "run", surefoot.load_config("anymal", {"physics.engine": engine_setting}))
    run.update_metadata(**metadata)
    monkeypatch.setattr(training_loop, "request_cpu_devices", mock.Mock())
    monkeypatch.setattr(training_loop, "create_trainer_on_device", mock.Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        surefoot.resume(run)
    assert training_loop.create_trainer_on_device.call_args.args[2] == expected_engine


def test_stored_shard_count_changes_only_with_a_new_checkpoint(tmp_path):
    config = surefoot.load_config("segway", {"training.learner": "ppo", "training.worlds": 4, "training.steps": 64})
    run, trainer = surefoot.Run.create(tmp_path / "run", config), build_trainer(config)
    trainer.export_onnx = bytes
    training_loop.run_training_loop(run, trainer, max_update_count=1)
    assert run.metadata["shards"] == 1
    run.update_metadata(shards=4)
    training_loop.run_training_loop(run, trainer, max_update_count=1)
    assert run.metadata["shards"] == 4
    training_loop.run_training_loop(run, trainer)
    assert run.metadata["shards"] == 1


def test_jax_is_configured_before_a_config_can_import_plugins(monkeypatch, tmp_path):
    monkeypatch.setattr(training_loop, "configure_jax", mock.Mock(side_effect=InterruptedError))
    for start_training in (surefoot.train, surefoot.resume):
        with pytest.raises(InterruptedError):
            start_training(tmp_path / "missing.toml")


def read_final_checkpoint(run_path):
    with np.load(surefoot.Run(run_path).list_checkpoints()[-1]) as arrays:
        return dict(arrays)


@pytest.mark.long
@needs_two_devices
def test_sharded_run_that_is_killed_resumes_exactly_on_one_core(tmp_path):
    """The killed run also shows that a seed gives the same controller in another process."""
    arguments = ["train", "anymal", "physics.engine=jax", "training.steps=400000", "training.checkpoint_steps=40000"]
    subprocess.run([*COMMAND, *arguments, "--out", tmp_path / "uninterrupted"], check=True, timeout=600)
    with subprocess.Popen([*COMMAND, *arguments, "--out", tmp_path / "killed"], stdout=subprocess.PIPE) as process:
        while not process.stdout.readline().startswith(b" 60%"):
            assert process.poll() is None
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "killed/controller.onnx").exists()
    one_core = {min(os.sched_getaffinity(0))}
    subprocess.run(
        [*COMMAND, "train", "--resume", tmp_path / "killed"],
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
        check=True,
        timeout=600,
    )
    metadata = json.loads((tmp_path / "killed/run.json").read_bytes())
    assert metadata["engine"] == "jax" and metadata["shards"] >= 2
    np.testing.assert_equal(
        read_final_checkpoint(tmp_path / "killed"), read_final_checkpoint(tmp_path / "uninterrupted")
    )
    assert (tmp_path / "killed/controller.onnx").read_bytes() == (
        tmp_path / "uninterrupted/controller.onnx"
    ).read_bytes()


@pytest.mark.extended
def test_cloning_precedes_sharded_rollouts(tmp_path):
    overrides = {"training.learner": "ppo", "training.steps": 2048, "teacher.cloning_steps": 1000}
    run = surefoot.train("segway", overrides, out=tmp_path / "run")
    assert run.metadata["shards"] == min(2, jax.device_count()) and len(surefoot.read_metrics(run)) == 2


@pytest.mark.extended
def test_recurrent_policy_and_later_ticks_train_in_a_scan(tmp_path):
    overrides = {
        "physics.engine": "jax",
        "physics.process_noise": 0.1,
        "controller.network": "gru",
        "controller.interpolate": True,
        "training.worlds": 128,
        "training.steps": 8192,
    }
    rows = surefoot.read_metrics(surefoot.train("sk8o", overrides, out=tmp_path / "run"))
    assert len(rows) == 4 and rows[-1]["diverged_worlds"] == 0 and rows[-1]["ppo/kl"] > 0

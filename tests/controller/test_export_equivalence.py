"""The ONNX file and the exported C code compute the same actions as the controller that was trained."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot.controller.actions.registry import ACTION_TERMS
from surefoot.controller.observations.registry import OBSERVATION_TERMS
from surefoot.errors import ConfigError
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.simulation import ClosedLoopSimulation
from surefoot.training.checkpoints import load_checkpoint
from surefoot.training.engine_selection import StoredEngine, build_trainer
from surefoot.training.trainer import Trainer

from c_controller import CompiledController
from helpers import FULLY_TRAINED_PRESETS, TINY_OVERRIDES

CALL_COUNT = 300
ALL_FEATURE_OVERRIDES = (
    "controller.interpolate=true controller.filter_hz=10 controller.actions=incremental controller.history=2 "
    "controller.velocity_targets=true vision.encoder=cnn vision.rows=6 terrain.curriculum=false"
)


class RecordingControllerFile(surefoot.ControllerFile):
    """Records the inputs, the memory and the outputs of each call."""

    def __init__(self, path):
        super().__init__(path)
        self.calls = []

    def __call__(self, inputs, memory):
        outputs = super().__call__(inputs, memory)
        self.calls.append(({name: np.float32(inputs[name]) for name in self.inputs}, memory, outputs))
        return outputs


def record_closed_loop_calls(run, controller):
    file, ranges, episode_count = RecordingControllerFile(run.controller_path), run.config.commands.ranges, 4
    low, high = np.transpose([ranges[name] for name in controller.command_names])
    commands = np.random.default_rng(0).uniform(low, high, (2, episode_count, len(low)))
    scenario = Scenario(0, *commands, duration_s=CALL_COUNT * file.period_s)
    ClosedLoopSimulation(controller.robot, file, episode_count, ranges).run(scenario, seed=0)
    assert len(file.calls) == CALL_COUNT
    return file.calls


def assert_exports_match_training(run):
    trainer = build_trainer(run.config, StoredEngine.from_run(run))
    trainer.restore_snapshot(load_checkpoint(run.list_checkpoints()[-1], run.config, trainer.get_snapshot()))
    controller = trainer.controller
    calls = record_closed_loop_calls(run, controller)

    compiled = CompiledController(run)
    assert compiled.library.surefoot_self_test() < 1e-4
    for inputs, memory, (action, next_memory) in calls:
        compiled.memory[:] = memory[:1]
        c_action = compiled.compute_action({name: values[0] for name, values in inputs.items()})
        np.testing.assert_allclose(c_action, action[0], atol=1e-4)
        np.testing.assert_allclose(compiled.memory[0], next_memory[0], atol=1e-4)

    run_tick = jax.jit(lambda *arguments: controller(trainer.actor, *arguments))
    boundaries = np.cumsum(list(controller.memory_sizes.values()))[:-1]
    scales = np.array([[max(1, motor.action_scale) for motor in controller.robot.motors]])
    for inputs, packed_memory, (action, next_memory) in calls:
        memory = dict(zip(controller.memory_sizes, np.split(packed_memory, boundaries, axis=1), strict=True))
        expected_action, memory = run_tick(memory, inputs, inputs["command"])
        expected_memory = np.hstack([memory[name] for name in controller.memory_sizes])
        np.testing.assert_allclose(action / scales, expected_action / scales, atol=1e-5, rtol=0)
        np.testing.assert_allclose(next_memory, expected_memory, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "preset",
    [
        name if name in FULLY_TRAINED_PRESETS else pytest.param(name, marks=pytest.mark.extended)
        for name in surefoot.presets()
    ],
)
def test_exports_of_each_preset_match_training(get_trained_run, preset, tmp_path):
    if preset in FULLY_TRAINED_PRESETS:
        run = get_trained_run(preset)
    else:
        budget = {"training.steps": 160, "sac.horizon": 40} if "thesis" in preset else {"training.steps": 2400}
        run = surefoot.train(preset, {"training.worlds": 4} | budget, out=tmp_path)
    assert_exports_match_training(run)


@pytest.mark.parametrize(
    "overrides",
    [
        ["controller.network=gru", "vision.encoder=cnn", "vision.layout=both"],
        ["controller.network=lstm", "controller.filter_hz=20", "controller.interpolate=true"],
    ],
    ids=["gru-cnn", "lstm-filter"],
)
def test_exports_of_recurrent_and_convolutional_networks_match_training(overrides, tmp_path):
    run = surefoot.train("anymal", [*TINY_OVERRIDES, "controller.hidden=[32, 32]", *overrides], out=tmp_path)
    assert_exports_match_training(run)


def test_exports_with_base_velocity_and_d2rl_match_training(tmp_path):
    overrides = ["controller.base_velocity=true", "controller.history=2", "controller.network=d2rl"]
    run = surefoot.train("anymal", [*TINY_OVERRIDES, *overrides], out=tmp_path)
    assert surefoot.ControllerFile(run.controller_path).inputs["linear_velocity"] == ["x", "y", "z"]
    assert_exports_match_training(run)


def test_run_with_user_terms_matches_training_and_is_exported_and_explained_without_their_code(tmp_path):
    @surefoot.observation_term(signals=["acceleration"])
    def specific_force(signals, *, scale_m_s2=1.0):
        return jnp.tanh(signals["acceleration"] / scale_m_s2)

    @surefoot.action_term(signals=["previous_targets", "joint_velocity"])
    def damped_smoothing(targets, signals, *, gain=1.0):
        return gain * targets + (1 - gain) * signals["previous_targets"] - 1e-3 * signals["joint_velocity"]

    overrides = ["observations.specific_force.scale_m_s2=9.81", "actions.damped_smoothing.gain=0.8"]
    try:
        run = surefoot.train("anymal", [*TINY_OVERRIDES, *overrides], out=tmp_path / "run")
        assert_exports_match_training(run)
    finally:
        OBSERVATION_TERMS.unregister("specific_force")
        ACTION_TERMS.unregister("damped_smoothing")

    content = run.controller_path.read_bytes()
    assert surefoot.export_controller(run.path) == content
    (exported_path,) = surefoot.export_to(run.path, tmp_path / "exported")
    assert exported_path.read_bytes() == content
    units = surefoot.explain(run.path, episodes=20).as_dict()["units"]
    assert {"acceleration.z", "previous targets"} <= set(units)

    run.controller_path.unlink()
    with pytest.raises(ConfigError, match=r"specific_force.*registered"):
        surefoot.export_controller(run.path)


class ZeroNoiseGenerator:
    """Replaces the random generator of a learner, so that its actions have no exploration noise."""

    def standard_normal(self, shape, dtype):
        return np.zeros(shape, dtype)


def record_sensors_and_actions(hardware):
    """Patch `hardware`, and return lists that receive each tick's signals and action from compiled code."""
    recorded_signals, recorded_actions = [], []
    read_signals, send_action = hardware.sensors.read_signals, hardware.send_action

    def read_and_record_signals(*arguments):
        signals = read_signals(*arguments)
        jax.debug.callback(recorded_signals.append, signals)
        return signals

    def record_and_send_action(state, action, *arguments):
        jax.debug.callback(recorded_actions.append, action)
        return send_action(state, action, *arguments)

    hardware.sensors.read_signals, hardware.send_action = read_and_record_signals, record_and_send_action
    jax.clear_caches()
    return recorded_signals, recorded_actions


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("anymal", "controller.network=lstm controller.heading_gain=2 vision.layout=both gait.name=walk"),
        ("sk8o", "controller.network=gru vision.reading=fractions controller.residual=true"),
    ],
)
def test_onnx_file_reproduces_every_tick_of_the_training_environment(preset, overrides):
    budget = "training.worlds=4 training.steps=640 ppo.minibatches=2 episode.duration_s=0.2 commands.mean_hold_s=0"
    trainer = Trainer(surefoot.load_config(preset, f"{ALL_FEATURE_OVERRIDES} {overrides} {budget}".split()))
    for _ in range(3):
        trainer.update()
    environment, learner, file = trainer.environment, trainer.learner, surefoot.ControllerFile(trainer.export_onnx())
    recorded_signals, expected_actions = record_sensors_and_actions(environment.task.hardware)
    rng = np.random.default_rng(0)
    timestep = environment.reset(rng, staggered=False)
    learner.state = learner.state._replace(recurrent_state=0 * learner.state.recurrent_state)

    memory, tick_count, actions = file.create_initial_memory(4), trainer.controller.ticks_per_period, []
    for _ in range(25):  # long enough for two resets
        command, needs_reset = environment.state.command, np.asarray(environment.state.needs_reset)
        timestep = environment.step(learner.sample_action(timestep, ZeroNoiseGenerator()), rng)
        for signals in recorded_signals[len(actions) : len(actions) + tick_count]:
            action, memory = file(signals | {"command": command}, memory)
            actions.append(action)
        memory[needs_reset] = 0
    assert file.period_s == pytest.approx(0.01)
    np.testing.assert_allclose(actions, expected_actions, atol=1e-4)

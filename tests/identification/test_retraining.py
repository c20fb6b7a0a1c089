"""Training that starts from an identified model or from a log."""

import numpy as np
import pytest

import surefoot
from surefoot.errors import ConfigError
from surefoot.runtime import read_flight_log
from surefoot.training.checkpoint_restore import restore_latest_checkpoint
from surefoot.training.engine_selection import StoredEngine, build_trainer
from surefoot.training.log_transitions import read_log_transitions

from helpers import TINY_OVERRIDES


def test_fine_tuning_starts_from_the_source_networks_and_resumes(get_trained_run, run_cli, tmp_path):
    source_run = get_trained_run("sk8o")
    (tmp_path / "fitted.toml").write_text('robot = "sk8o"\n[fitted.mass_kg]\nbase = 3.5\n')
    overrides = [*TINY_OVERRIDES, "ppo.learning_rate=1e-5"]
    exit_status, _, _ = run_cli("train", "fitted.toml", *overrides, "--from", source_run.path, "--out", "new")
    assert exit_status == 0
    run = surefoot.Run("new")
    assert run.config.fitted.mass_kg == {"base": 3.5}
    assert source_run.load_controller().sha256 in run.config.training.started_from
    assert surefoot.evaluate(run, episodes=10, baselines=False).figures["falls"].value <= 10

    expected_content = run.controller_path.read_bytes()
    run.list_checkpoints()[-1].unlink()
    assert surefoot.resume("new").controller_path.read_bytes() == expected_content

    _, _, error_text = run_cli("train", "new/config.toml")
    assert "Give them again" in error_text
    _, _, error_text = run_cli("train", "controller.history=2", "--from", "new")
    assert "do not fit" in error_text and "It had controller.history=3." in error_text


def test_replay_buffer_is_prefilled_with_the_logged_transitions(perturbed_robot_log_path, tmp_path):
    config, log = surefoot.load_config("segway"), read_flight_log(perturbed_robot_log_path)
    ((transitions, is_valid),) = read_log_transitions(config, perturbed_robot_log_path)
    is_running = log.state == "running"
    np.testing.assert_allclose(transitions.action, log.motors["torque_nm"][is_running, 2:], atol=1e-6)
    commands = transitions.observation[:, 4:]
    np.testing.assert_allclose(commands, log.signals["command"][is_running, :2])
    speeds, pitch_rad = transitions.next_observation[:, [0, 2]], transitions.next_observation[:, 3]
    expected_cost = 0.7 * np.linalg.norm(speeds - commands, axis=1) / 8**0.5 + 0.7 * pitch_rad**2
    assert np.abs(transitions.reward + expected_cost).mean() < 0.1 * expected_cost.mean()

    run = surefoot.train("segway", {"training.steps": 2048}, logs=[perturbed_robot_log_path], out=tmp_path / "run")
    trainer = build_trainer(run.config, StoredEngine.from_run(run))
    restore_latest_checkpoint(run, trainer)
    buffer_rows = trainer.learner.state.replay_buffer.rows
    np.testing.assert_array_equal(buffer_rows[: is_valid.sum(), :6], transitions.observation[is_valid])
    with pytest.raises(ConfigError, match="needs sac"):
        surefoot.train("sk8o", logs=[perturbed_robot_log_path])

"""What a run with user-defined terms stores, and what can be done with it when their code is absent."""

import contextlib
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot.config.terms import TERM_REGISTRIES
from surefoot.errors import ConfigError, RunDirectoryError
from surefoot.training.builders import build_run_controller
from surefoot.training.checkpoint_restore import load_policy_parameters
from surefoot.training.integrity import check_controller_matches, check_run_unchanged

from helpers import TINY_OVERRIDES

TERM_OVERRIDES = [
    *("commands.nose_angle=[-0.1,0.1]", "rewards.track_nose_angle=0.1"),
    *("observations.pitch_sine.gain=2", "observations.pitch_cosine=true", "metrics.pitch_magnitude=true"),
]


def nose_angle(step):
    return step.truth.gravity[:, 0]


def pitch_magnitude(step):
    return jnp.abs(step.truth.gravity[:, 0])


def pitch_sine(signals, *, gain=1.0):
    return gain * jnp.sin(signals["segway_state"][:, 3:])


def pitch_cosine(signals):
    return jnp.cos(signals["segway_state"][:, 3:])


def call_host(signals):
    state = signals["segway_state"][:, 3:]
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(state.shape, state.dtype), state)


@contextlib.contextmanager
def register_terms():
    previous_names = {kind: set(registry) for kind, registry in TERM_REGISTRIES.items()}
    surefoot.command_term(unit="rad")(nose_angle)
    surefoot.metric(pitch_magnitude)
    for function in (pitch_sine, pitch_cosine, call_host):
        surefoot.observation_term(signals=["segway_state"], mirror_signs=[1])(function)
    try:
        yield
    finally:
        for kind, registry in TERM_REGISTRIES.items():
            for name in set(registry) - previous_names[kind]:
                registry.unregister(name)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    with register_terms():
        return surefoot.train("segway", [*TINY_OVERRIDES, *TERM_OVERRIDES], out=tmp_path_factory.mktemp("terms"))


@pytest.fixture
def run(finished_run, tmp_path):
    return surefoot.Run(shutil.copytree(finished_run.path, tmp_path / "run"))


def test_finished_run_is_usable_without_its_terms(run):
    check_run_unchanged(run)
    controller = build_run_controller(run)
    check_controller_matches(run, run.load_controller(), controller)
    assert controller.command_names[-1] == "nose_angle"
    assert load_policy_parameters(run).actor(np.zeros((1, len(controller.observation_mirror)))).shape == (1, 2)
    assert {"error/nose_angle", "reward/track_nose_angle"} <= surefoot.read_metrics(run)[-1].keys()


def test_resume_reproduces_controller_and_measurements(run, finished_run):
    for path in (run.list_checkpoints()[-1], run.measurements_path):
        path.unlink()
    with register_terms():
        surefoot.resume(run)
    assert run.controller_path.read_bytes() == finished_run.controller_path.read_bytes()
    check_run_unchanged(run)


def test_export_without_controller_file_needs_the_terms(run, finished_run):
    run.controller_path.unlink()
    with pytest.raises(surefoot.SurefootError, match=r"has no controller\.onnx|must be registered"):
        surefoot.export_controller(run)
    with register_terms():
        assert surefoot.export_controller(run) == finished_run.controller_path.read_bytes()


@pytest.mark.parametrize("content", [None, b"another file"])
def test_integrity_check_rejects_missing_or_replaced_measurements(content, run):
    run.measurements_path.unlink()
    if content:
        run.measurements_path.write_bytes(content)
    with pytest.raises(RunDirectoryError, match=r"measurements\.onnx is missing or is not.*--resume"):
        check_run_unchanged(run)


def test_integrity_check_rejects_reordered_observation_terms(run):
    reordered_config = run.config.model_copy(update={"observations": dict(reversed(run.config.observations.items()))})
    (run.path / "config.toml").write_text(surefoot.config_toml(reordered_config), "utf-8")
    with pytest.raises(ConfigError, match=r"has changed .* in \[observations\]"):
        check_run_unchanged(surefoot.Run(run.path))


def test_fine_tuning_error_names_the_changed_observation_term(run, tmp_path):
    with register_terms(), pytest.raises(ConfigError, match=r"It had observations\.pitch_cosine=true\.$"):
        surefoot.train(overrides=["observations.pitch_cosine=false"], start_from=run, out=tmp_path / "new")


def test_term_that_onnx_cannot_express_is_rejected_before_a_run_is_created(tmp_path):
    with register_terms(), pytest.raises(ConfigError, match="call_host cannot be exported to ONNX"):
        surefoot.train("segway", [*TINY_OVERRIDES, "observations.call_host=true"], out=tmp_path / "run")
    assert not (tmp_path / "run").exists()

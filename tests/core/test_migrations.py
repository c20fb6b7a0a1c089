"""Migrations are applied to everything that a run stores, before validation."""

import json
import shutil

import numpy as np
import pytest

import surefoot
from surefoot.core import migrations
from surefoot.errors import RunDirectoryError
from surefoot.training.checkpoint_restore import load_policy_parameters

from stored_runs import STORED_DIRECTORY


@pytest.fixture
def run_path(tmp_path):
    return shutil.copytree(STORED_DIRECTORY / "format-1/segway", tmp_path / "run")


def rename_key(table, old_key, new_key):
    return {new_key if key == old_key else key: value for key, value in table.items()}


def rewrite_in_hypothetical_format(run_path):
    """Rename one key in each of config.toml, run.json, and the checkpoint's config and arrays."""
    for name, current_text, old_text in [("config.toml", "\nseed =", "\nrng ="), ("run.json", '"platform"', '"os"')]:
        path = run_path / name
        path.write_text(path.read_text("utf-8").replace(current_text, old_text), "utf-8")
    [checkpoint_path] = run_path.glob("checkpoints/*.npz")
    with np.load(checkpoint_path) as checkpoint:
        arrays = rename_key(dict(checkpoint), "signal_range", "bounds")
    arrays["config"] = np.frombuffer(arrays["config"].tobytes().replace(b'"seed"', b'"rng"'), np.uint8)
    np.savez(checkpoint_path, **arrays)


def test_run_migration_applies_to_config_metadata_and_checkpoint(run_path, monkeypatch):
    original_run = surefoot.Run(run_path)
    expected_metadata, expected_range = original_run.metadata, load_policy_parameters(original_run).signal_range
    rewrite_in_hypothetical_format(run_path)
    with pytest.raises(RunDirectoryError, match="Unknown key 'rng'"):
        surefoot.Run(run_path)

    migration = migrations.RunMigration(
        migrate_config=lambda table: rename_key(table, "rng", "seed"),
        migrate_metadata=lambda metadata: rename_key(metadata, "os", "platform"),
        migrate_checkpoint_key=lambda key: "signal_range" if key == "bounds" else key,
    )
    monkeypatch.setattr(migrations, "RUN_MIGRATIONS", [migration])
    run = surefoot.Run(run_path)
    assert run.config == original_run.config == surefoot.load_config(run_path / "config.toml")
    assert run.metadata == expected_metadata
    np.testing.assert_array_equal(load_policy_parameters(run).signal_range, expected_range)


@pytest.mark.parametrize("stored_format", [0, migrations.RUN_FORMAT + 1, "1", None])
def test_unknown_run_format_is_rejected(stored_format, run_path):
    (run_path / "run.json").write_text(json.dumps({"format": stored_format}))
    with pytest.raises(RunDirectoryError, match=f"has run format {stored_format}"):
        surefoot.Run(run_path)


@pytest.mark.parametrize(
    ("run_name", "expected_morphology"),
    [("anymal", "quadruped"), ("sk8o", "wheeled_biped"), ("segway", "segway_model")],
)
def test_morphology_is_inferred_for_controller_file_without_one(run_name, expected_morphology):
    file = surefoot.ControllerFile(STORED_DIRECTORY / "format-1" / run_name / "controller.onnx")
    assert file.morphology.name == expected_morphology

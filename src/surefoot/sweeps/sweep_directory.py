"""The sweep directory. It holds a sweep's complete state, and each run is added to it atomically."""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from pydantic import TypeAdapter

from surefoot.config.loader import build_stored_config
from surefoot.config.schema import Config
from surefoot.core.file_io import list_complete_files, write_atomically, write_files
from surefoot.core.migrations import migrate_sweep_config_table
from surefoot.errors import ConfigError, RunDirectoryError
from surefoot.sweeps.config import PATH_KEYS, SweepConfig, TrialValues
from surefoot.sweeps.trials import RunEvaluation, RunOutcome, Trial, rank_trials
from surefoot.training.run_directory import LOCK_FILE_NAME, Run

FORMAT = 1
MANIFEST_FILE_NAME, BEST_CONFIG_FILE_NAME, REPORT_FILE_NAME = "sweep.json", "best.toml", "report.html"

_VALUES_FILE_NAME, _OUTCOME_FILE_NAME, _COPIES_DIRECTORY = "trial.json", "outcome.json", "files"
_MUTABLE_KEYS: dict[str, Any] = {"trials": True, "seeds": True, "evaluation": {"show"}}
# These are compared through the configs that they resolve to, so that changed file paths are allowed.
_RESOLVED_KEYS: dict[str, Any] = {"config": True, "set": True, "variants": True}


class _StoredEvaluation(TypedDict):
    steps: int
    figures: dict[str, float | None]


class _StoredOutcome(TypedDict):
    """The keys of outcome.json."""

    checks: list[_StoredEvaluation]
    pruned: bool
    error: str | None
    seconds: float


def _read_json[Stored](path: Path, schema: type[Stored], remedy: str = "") -> Stored:
    try:
        return TypeAdapter(schema).validate_python(json.loads(path.read_bytes()))
    except ValueError as error:
        raise RunDirectoryError(f"{path} is corrupt.{remedy}") from error


def _read_outcome(path: Path) -> RunOutcome:
    stored = _read_json(path, _StoredOutcome, " Delete its directory to repeat the run.")
    evaluations = [RunEvaluation(entry["steps"], entry["figures"]) for entry in stored["checks"]]
    return RunOutcome(evaluations, stored["pruned"], stored["error"], stored["seconds"])


def _to_stored_outcome(outcome: RunOutcome) -> _StoredOutcome:
    return {
        "checks": [{"steps": entry.steps, "figures": entry.metrics} for entry in outcome.evaluations],
        "pruned": outcome.is_pruned,
        "error": outcome.error,
        "seconds": outcome.duration_s,
    }


def _to_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def _read_copy(source_path: str) -> tuple[str, bytes]:
    """Return the path of a file's copy in the sweep directory, which holds a hash of its content, and the content."""
    source = Path(source_path)
    try:
        content = source.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {source}: {error.strerror}.") from error
    return f"{_COPIES_DIRECTORY}/{source.stem}-{hashlib.sha256(content).hexdigest()[:8]}{source.suffix}", content


class SweepManifest(NamedTuple):
    """The content of sweep.json. Its file paths are those of copies in the directory, named by a content hash."""

    sweep_config: SweepConfig
    configs: dict[str, Config]
    source_paths: dict[str, str]
    """The absolute path of the file that each copy was made from."""

    @classmethod
    def read(cls, directory: Path) -> SweepManifest:
        """Read the manifest of the sweep in `directory`, or raise RunDirectoryError."""
        if not (directory / MANIFEST_FILE_NAME).is_file():
            raise RunDirectoryError(
                f"{directory} is not a sweep directory: it has no {MANIFEST_FILE_NAME}. "
                f"To start a sweep in it, run: surefoot sweep FILE --out {directory}"
            )
        manifest = _read_json(directory / MANIFEST_FILE_NAME, dict[str, Any])
        if (stored_format := manifest.get("format")) != FORMAT:
            raise RunDirectoryError(
                f"{directory} has sweep format {stored_format}, and this Surefoot reads format {FORMAT}. Upgrade it."
            )
        try:
            configs = {
                name: build_stored_config(migrate_sweep_config_table(table))
                for name, table in manifest["configs"].items()
            }
            source_paths = TypeAdapter(dict[str, str]).validate_python(manifest.get("source_paths", {}))
            return cls(SweepConfig.model_validate(manifest["plan"]), configs, source_paths)
        except (AttributeError, ConfigError, KeyError, ValueError) as error:
            raise RunDirectoryError(f"{directory / MANIFEST_FILE_NAME} is corrupt.") from error

    def read_missing_copies(self, directory: Path) -> dict[str, bytes]:
        """Return the content of each copy that is missing from `directory`, read again from its source file."""
        copies = {}
        for copy_path, source_path in self.source_paths.items():
            if (directory / copy_path).exists():
                continue
            actual_path, content = _read_copy(source_path) if Path(source_path).is_file() else (None, b"")
            if actual_path != copy_path:
                raise RunDirectoryError(
                    f"{directory / copy_path} is missing, and its source {source_path} has changed or is missing. "
                    "Restore that file, or start the sweep again with a new --out."
                )
            copies[copy_path] = content
        return copies

    def write(self, directory: Path, copies: Mapping[str, bytes]) -> None:
        """Write the manifest first, as it names the sources of the copies. The caller locks an existing directory."""
        tables = {name: config.model_dump(mode="json", exclude_none=True) for name, config in self.configs.items()}
        manifest = {"format": FORMAT, "plan": self.sweep_config.model_dump(mode="json"), "configs": tables}
        write_files(directory, {MANIFEST_FILE_NAME: _to_json(manifest | {"source_paths": self.source_paths}), **copies})


def _replace_terrain_paths(configs: dict[str, Config], map_path: Callable[[str], str]) -> dict[str, Config]:
    return {
        name: config.replace_file_paths(terrain=map_path(config.terrain.file))
        if config.terrain and config.terrain.file
        else config
        for name, config in configs.items()
    }


def build_manifest(sweep_config: SweepConfig, configs: dict[str, Config]) -> tuple[SweepManifest, dict[str, bytes]]:
    """Return the manifest of a new sweep, and the content of each file to copy, by its path in the directory."""
    copies, source_paths = {}, {}

    def add_copy(source_path: str) -> str:
        copy_path, content = _read_copy(source_path)
        copies[copy_path], source_paths[copy_path] = content, str(Path(source_path).absolute())
        return copy_path

    varied_paths = {key: sweep_config.vary.get(key) for key in PATH_KEYS}
    files = {key: list(map(add_copy, paths)) for key, paths in varied_paths.items() if isinstance(paths, list)}
    stored_configs = _replace_terrain_paths(configs, add_copy)
    return SweepManifest(
        sweep_config.model_copy(update={"vary": sweep_config.vary | files}), stored_configs, source_paths
    ), copies


def merge_with_stored_manifest(directory: Path, manifest: SweepManifest) -> SweepManifest:
    """Return `manifest` with at least the stored numbers of trials and seeds. Raise if `directory` holds other data."""
    if not (directory / MANIFEST_FILE_NAME).exists():
        # Version 0.1.0 wrote the copies before the manifest, and may have been killed in between.
        if directory.is_file() or list_complete_files(directory) not in (
            set(),
            {LOCK_FILE_NAME},
            {LOCK_FILE_NAME, _COPIES_DIRECTORY},
        ):
            raise RunDirectoryError(f"{directory} is not empty. Choose a new or empty directory with --out.")
        return manifest

    def get_immutable_values(candidate: SweepManifest) -> dict[str, Any]:
        keys = {
            key: json.dumps(value)
            for key, value in candidate.sweep_config.model_dump(exclude=_MUTABLE_KEYS | _RESOLVED_KEYS).items()
        }
        trained = [(name, config.as_trained(), config.terrain) for name, config in candidate.configs.items()]
        return keys | {"config, set, variant or terrain": trained}

    stored = SweepManifest.read(directory)
    stored_values = get_immutable_values(stored)
    if changed_keys := [key for key, value in get_immutable_values(manifest).items() if value != stored_values[key]]:
        raise ConfigError(
            f"{directory} holds a sweep with another {' and '.join(changed_keys)}. "
            f"Choose a new --out, or resume it unchanged: surefoot sweep --resume {directory}"
        )
    counts = {
        "trials": max(stored.sweep_config.trial_count, manifest.sweep_config.trial_count),
        "seeds": max(stored.sweep_config.seeds, manifest.sweep_config.seeds),
    }
    return manifest._replace(sweep_config=manifest.sweep_config.model_copy(update=counts))


class Sweep:
    """An existing sweep directory, with its trials so far."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.name = self.path.resolve().name
        self.best_path, self.report_path = self.path / BEST_CONFIG_FILE_NAME, self.path / REPORT_FILE_NAME
        self.sweep_config, configs, _ = SweepManifest.read(self.path)
        self.configs = _replace_terrain_paths(configs, self._resolve_path)
        self.trials: list[Trial] = []
        for values_path in sorted(self.path.glob(f"trials/{'[0-9]' * 4}/{_VALUES_FILE_NAME}")):
            number = int(values_path.parent.name)
            paths = {
                seed: self.get_run_path(number, seed) / _OUTCOME_FILE_NAME for seed in range(self.sweep_config.seeds)
            }
            outcomes = {seed: _read_outcome(path) for seed, path in paths.items() if path.exists()}
            self.trials.append(Trial(number, _read_json(values_path, TrialValues), self.sweep_config.seeds, outcomes))

    def _resolve_path(self, relative_path: str) -> str:
        return str((self.path / relative_path).absolute())

    def resolve_paths(self, values: TrialValues) -> TrialValues:
        """Return `values` with absolute paths in place of those relative to the sweep directory."""
        return values | {key: self._resolve_path(values[key]) for key in PATH_KEYS if key in values}

    @property
    def next_trial_number(self) -> int:
        """The lowest unused number, so that a trial whose directory was deleted is repeated."""
        used_numbers = {trial.number for trial in self.trials}
        return next(number for number in itertools.count() if number not in used_numbers)

    @property
    def is_done(self) -> bool:
        """Whether every trial has ended."""
        return sum(trial.state != "unfinished" for trial in self.trials) >= self.sweep_config.trial_count

    @property
    def ranking(self) -> list[Trial]:
        """The trials that have ended, the best first."""
        return rank_trials(self.sweep_config, self.trials)

    @property
    def best(self) -> Trial | None:
        """The best trial that finished on every seed."""
        return next((trial for trial in self.ranking if trial.state == "finished"), None)

    def runs(self, trial: Trial) -> list[Run]:
        """Return the run of each seed of `trial` that was evaluated."""
        seed_indices = [index for index, outcome in sorted(trial.outcomes.items()) if outcome.evaluations]
        return [Run(self.get_run_path(trial.number, index)) for index in seed_indices]

    def _get_values_path(self, number: int) -> Path:
        return self.path / "trials" / f"{number:04d}" / _VALUES_FILE_NAME

    def get_run_path(self, number: int, seed_index: int) -> Path:
        """Return the run directory of trial `number` on one seed."""
        return self._get_values_path(number).with_name(f"seed-{self.configs[''].seed + seed_index}")

    def add_trial(self, values: TrialValues) -> Trial:
        """Store and return a new trial with `values`."""
        trial = Trial(self.next_trial_number, values, self.sweep_config.seeds)
        self._get_values_path(trial.number).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._get_values_path(trial.number), _to_json(values))
        self.trials.insert(trial.number, trial)
        return trial

    def add_run(self, trial: Trial, seed_index: int, outcome: RunOutcome, files: Mapping[str, bytes]) -> None:
        """Store a run's `files`, keyed by relative path, and then its outcome, which marks the run as complete."""
        write_files(
            self.get_run_path(trial.number, seed_index),
            {**files, _OUTCOME_FILE_NAME: _to_json(_to_stored_outcome(outcome))},
        )
        trial.outcomes[seed_index] = outcome

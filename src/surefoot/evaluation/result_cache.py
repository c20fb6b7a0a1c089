"""The evaluations stored in a run directory, which reports and exports reuse."""

import hashlib
import json
import logging
import time
from dataclasses import asdict, dataclass, field
from importlib.metadata import version

from pydantic import TypeAdapter, ValidationError

from surefoot.core.file_io import remove_partial_files, write_atomically
from surefoot.evaluation.metric import Metrics
from surefoot.evaluation.scorecard import Scorecard
from surefoot.evaluation.verdict import BULLET_EPISODES, VERDICT_EPISODES, VERDICT_SEED
from surefoot.runtime import ControllerFile
from surefoot.training.integrity import read_trained_config
from surefoot.training.run_directory import Run

_PROTOCOL_VERSION = 2
"""Increment it when a test or a target changes, so that no earlier evaluation counts as a verdict."""

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationRecord:
    """A stored evaluation, whose field names are JSON keys. It excludes the requirements, which may change."""

    episodes: int
    seed: int
    figures: Metrics
    baselines: dict[str, Metrics] = field(default_factory=dict)
    bullet: Metrics = field(default_factory=dict)
    bullet_reference: Metrics = field(default_factory=dict)
    protocol: int = 1

    @classmethod
    def from_scorecard(cls, scorecard: Scorecard) -> EvaluationRecord:
        """Return the stored form of `scorecard`."""
        return cls(
            scorecard.episodes,
            scorecard.seed,
            scorecard.figures,
            scorecard.baselines,
            scorecard.bullet,
            scorecard.bullet_reference,
            _PROTOCOL_VERSION,
        )

    @property
    def is_reference(self) -> bool:
        """Whether it has the protocol, the seed and the episode count that define the controller file's verdict."""
        if self.bullet and self.bullet["falls"].episode_count != BULLET_EPISODES:
            return False
        return (self.protocol, self.seed, self.episodes) == (_PROTOCOL_VERSION, VERDICT_SEED, VERDICT_EPISODES)

    @property
    def has_limits(self) -> bool:
        """Whether the robustness limits were measured."""
        return any(metric.limit for metric in self.figures.values())


def _compute_cache_key(run: Run, file: ControllerFile) -> str:
    """Hash the config as training serialised it, so that a setting added by a later release keeps the key."""
    config_json = read_trained_config(run) or run.config.as_trained().model_dump_json()
    return hashlib.sha256(f"{file.sha256} {version('surefoot')} {config_json}".encode()).hexdigest()[:12]


def save_record(run: Run, file: ControllerFile, record: EvaluationRecord) -> None:
    """Store `record` as an evaluation of `file`."""
    name = f"{_compute_cache_key(run, file)}-{time.time_ns()}.json"
    try:
        run.evaluations_path.mkdir(exist_ok=True)
        remove_partial_files(run.evaluations_path)
        write_atomically(run.evaluations_path / name, json.dumps(asdict(record), indent=1).encode())
    except OSError as error:  # a read-only run can still be evaluated
        _logger.warning("The metrics were not stored for `surefoot report` and `surefoot export`: %s", error)


def load_records(run: Run, file: ControllerFile) -> list[EvaluationRecord]:
    """Return the stored evaluations of `file`, oldest first."""
    records = []
    for path in sorted(run.evaluations_path.glob(f"{_compute_cache_key(run, file)}-*.json")):
        try:
            records.append(TypeAdapter(EvaluationRecord).validate_json(path.read_bytes()))
        except ValidationError:
            _logger.warning("%s is not a valid evaluation record, and was skipped.", path)
    return records


def merge_reference_records(records: list[EvaluationRecord]) -> EvaluationRecord | None:
    """Return the reference evaluations among `records` as one, with the newest value of each metric."""
    references = [record for record in records if record.is_reference]
    if not references:
        return None
    metrics: Metrics = {}
    baselines: dict[str, Metrics] = {}
    for record in references:
        metrics |= record.figures
        for name, baseline_metrics in record.baselines.items():
            baselines[name] = baselines.get(name, {}) | baseline_metrics
    return EvaluationRecord(VERDICT_EPISODES, VERDICT_SEED, metrics, baselines, protocol=_PROTOCOL_VERSION)

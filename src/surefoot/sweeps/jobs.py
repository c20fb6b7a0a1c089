"""One run of a sweep, in a worker. Input and output files are sent as bytes, so nodes need no shared file system."""

import math
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from surefoot.config.schema import Config
from surefoot.config.term_entries import TermKind
from surefoot.config.terms import TERM_REGISTRIES, list_term_names
from surefoot.core.jax_config import use_cpu
from surefoot.errors import DeviceError, SurefootError
from surefoot.evaluation.controller_under_test import ControllerUnderTest, load_controller_under_test
from surefoot.evaluation.metric import Metrics
from surefoot.evaluation.runner import run_suite
from surefoot.evaluation.suites import create_suite
from surefoot.sweeps.config import SweepConfig, SweepEvaluationSettings
from surefoot.sweeps.trials import RunEvaluation, RunOutcome, TrialScore, compute_score
from surefoot.training.devices import Device, create_trainer_on_device
from surefoot.training.run_directory import LOCK_FILE_NAME, Run
from surefoot.training.standing_check import check_standing
from surefoot.training.training_loop import run_training_loop


class JobResult(NamedTuple):
    """A run's outcome, and the content of each file in its run directory, by relative path."""

    outcome: RunOutcome
    files: dict[str, bytes]


@use_cpu()
def evaluate_controller(
    controller: ControllerUnderTest, evaluation_config: Config, settings: SweepEvaluationSettings
) -> Metrics:
    """Evaluate on the commands and terrain of `evaluation_config`, which are the same for all trials."""
    controller = replace(controller, command_ranges=evaluation_config.get_command_ranges(controller.robot))
    gait = controller.controller.gait
    suite = create_suite(
        controller.robot,
        controller.command_ranges,
        settings.episodes,
        settings.seed,
        gait.settings if gait else None,
        command_specs=controller.file.command_specs,
    )
    return run_suite(evaluation_config, controller, suite, settings.limits).figures


class _TermRegistration(NamedTuple):
    kind: TermKind
    name: str
    term: object
    module: str


@dataclass(frozen=True)
class ConfigBundle:
    """A config with its dependencies, for another machine: the content of its terrain file, and its user terms."""

    config: Config
    terrain: bytes | None
    user_terms: list[_TermRegistration]

    @classmethod
    def from_config(cls, config: Config) -> ConfigBundle:
        """Collect the terrain file and the user terms of `config`."""
        terrain = Path(config.terrain.file).read_bytes() if config.terrain and config.terrain.file else None
        user_terms = [
            _TermRegistration(kind, name, term, registry.get_module(name))
            for kind, registry in TERM_REGISTRIES.items()
            for name, term in registry.get_user_terms(list_term_names(config, kind)).items()
        ]
        return cls(config, terrain, user_terms)

    def install(self, terrain_stem: Path) -> Config:
        """Register the terms, write any terrain file to `terrain_stem` plus its suffix, and return the config."""
        for kind, name, term, module in self.user_terms:
            TERM_REGISTRIES[kind].register(name, term, module)
        if not (self.terrain and self.config.terrain):
            return self.config
        path = terrain_stem.with_suffix(Path(str(self.config.terrain.file)).suffix)
        path.write_bytes(self.terrain)
        return self.config.replace_file_paths(terrain=str(path))


@dataclass(frozen=True)
class Job:
    """Everything that a worker needs for one run."""

    sweep_config: SweepConfig
    training: ConfigBundle
    evaluation: ConfigBundle
    pruning_thresholds: list[TrialScore | None]
    """The run is pruned at the first evaluation whose score is worse than its threshold."""
    device: Device

    def train_and_evaluate(self, scratch_directory: Path, evaluations: list[RunEvaluation]) -> bool:
        """Train in `scratch_directory`, append each result to `evaluations`, and return False if pruned."""
        config = self.training.install(scratch_directory / "training")
        evaluation_config = self.evaluation.install(scratch_directory / "evaluation")
        settings = self.sweep_config.evaluation
        check_standing(config)
        with create_trainer_on_device(self.device, config) as trainer:
            run = Run.create(scratch_directory / "run", config)
            for index in range(settings.checks):
                update_count = math.ceil(config.update_count * (index + 1) / settings.checks)
                run_training_loop(run, trainer, max_update_count=update_count)
                metrics = evaluate_controller(
                    load_controller_under_test(run, settings.robot), evaluation_config, settings
                )
                evaluations.append(
                    RunEvaluation(trainer.steps, {name: metric.value for name, metric in metrics.items()})
                )
                for path in run.list_checkpoints()[:-1]:
                    path.unlink()
                threshold = self.pruning_thresholds[index] if index < len(self.pruning_thresholds) else None
                if threshold and compute_score(self.sweep_config, evaluations[-1:]) > threshold:
                    return False
        return True


def run_job(job: Job, scratch_parent: Path | None = None) -> JobResult:
    """Run `job`. OSError and DeviceError are raised; any other error is returned in the outcome."""
    start_s = time.perf_counter()
    evaluations: list[RunEvaluation] = []
    is_pruned, error_message = False, None
    with tempfile.TemporaryDirectory(prefix="surefoot-", dir=scratch_parent) as scratch_directory:
        try:
            is_pruned = not job.train_and_evaluate(Path(scratch_directory), evaluations)
        except OSError, DeviceError:
            raise
        except Exception as error:  # a user's term may raise anything
            error_message = str(error) if isinstance(error, SurefootError) else f"{type(error).__name__}: {error}"
        run_path = Path(scratch_directory, "run")
        paths = [path for path in run_path.rglob("*") if path.is_file() and path.name != LOCK_FILE_NAME]
        files = {path.relative_to(run_path).as_posix(): path.read_bytes() for path in paths}
    return JobResult(RunOutcome(evaluations, is_pruned, error_message, time.perf_counter() - start_s), files)

"""The reference verdict of a controller file, which reports show and exports require."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from surefoot.config.requirements import Requirements
from surefoot.errors import ConfigError, VerdictError
from surefoot.evaluation.controller_under_test import ControllerUnderTest
from surefoot.evaluation.endurance import ENDURANCE_METRIC_KEY
from surefoot.evaluation.requirements import apply_requirements, check_requirements
from surefoot.evaluation.result_cache import EvaluationRecord, load_records, merge_reference_records, save_record
from surefoot.evaluation.runner import build_suite, evaluate_controller
from surefoot.evaluation.verdict import VERDICT_EPISODES, VERDICT_SEED, Verdict
from surefoot.training.run_directory import Run

_logger = logging.getLogger(__name__)


def _get_requirements(run: Run) -> Requirements:
    return run.config.requirements or Requirements()


def load_reference_evaluation(run: Run, controller_under_test: ControllerUnderTest) -> EvaluationRecord | None:
    """Return the stored reference evaluation with the requirements applied; None if it lacks their metrics."""
    record = merge_reference_records(load_records(run, controller_under_test.onnx_file))
    requirements = _get_requirements(run)
    if requirements.specified_values:
        check_requirements(requirements, build_suite(run, controller_under_test, VERDICT_EPISODES, VERDICT_SEED))
    # Only `eval --limits` includes the endurance test, and with it every metric that a requirement can name.
    if record is None or (requirements.specified_values and ENDURANCE_METRIC_KEY not in record.figures):
        return None
    return replace(record, figures=apply_requirements(record.figures, requirements))


def load_or_evaluate_reference_evaluation(
    run: Run, controller_under_test: ControllerUnderTest, baselines: Mapping[str, ControllerUnderTest]
) -> EvaluationRecord:
    """Return the result of `load_reference_evaluation`. If there is none, evaluate the controller and `baselines`."""
    if record := load_reference_evaluation(run, controller_under_test):
        return record
    _logger.warning("Evaluating %s, which has no verdict yet.", run.name)
    requirements = _get_requirements(run)
    suite = build_suite(run, controller_under_test, VERDICT_EPISODES, VERDICT_SEED)
    record = EvaluationRecord.from_scorecard(
        evaluate_controller(run, controller_under_test, suite, baselines, limits=bool(requirements.specified_values))
    )
    save_record(run, controller_under_test.onnx_file, record)
    # If the run directory is read-only, the record was not saved.
    return load_reference_evaluation(run, controller_under_test) or replace(
        record, figures=apply_requirements(record.figures, requirements)
    )


def require_passing_verdict(run: Run, controller_under_test: ControllerUnderTest) -> None:
    """Raise VerdictError if the controller file misses a safety or tracking target, and log any gait quality miss."""
    record = load_or_evaluate_reference_evaluation(run, controller_under_test, {})
    verdict = Verdict(record.figures, record.episodes)
    if not verdict.passed:
        heading = f"The controller of {run.path} fails its evaluation, and was not exported. --force exports it anyway."
        raise VerdictError("\n  ".join([heading, *verdict.reasons]))
    for reason in verdict.gait_reasons:
        _logger.warning("Gait quality: %s", reason)


def warn_unless_verified(run: Run, controller_under_test: ControllerUnderTest) -> None:
    """Log a warning if the controller file has no stored verdict, or one that fails."""
    try:
        record = load_reference_evaluation(run, controller_under_test)
    except ConfigError as error:  # a requirement that cannot be measured on this robot
        _logger.warning("This controller has no verdict. %s", error)
        return
    if record is None:
        _logger.warning("This controller has no verdict. Run `surefoot eval` before it drives a robot.")
    elif reasons := Verdict(record.figures, record.episodes).reasons:
        _logger.warning("%s", "\n  ".join(["This controller fails its evaluation.", *reasons]))

"""Fits a robot's parameters to its logs, and validates them on held-out segments."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import tomlkit

from surefoot.config.schema import Config, RobotConfig
from surefoot.errors import LogError
from surefoot.export.onnx_file import build_metadata
from surefoot.identification.multiple_shooting import TIMESTEP_S, SegmentSimulator
from surefoot.identification.parameters import Parameter, select_parameters
from surefoot.identification.segments import SAMPLE_COUNT, SAMPLE_PERIOD_S, Segment, split_into_segments
from surefoot.identification.solver import Solution, Solver
from surefoot.identification.uncertainty import CONFIDENCE, compute_critical_value
from surefoot.robots.identified_parameters import IdentifiedParameters
from surefoot.runtime.csv_log import read_log
from surefoot.training.builders import build_controller, load_rigid_body_config
from surefoot.training.run_directory import RunLike

_SEGMENT_DURATION_S = (SAMPLE_COUNT + 1) * SAMPLE_PERIOD_S
_MIN_SEGMENT_COUNT, _MAX_SEGMENT_COUNT = 16, 200
# Segments are grouped into consecutive blocks, and one block in each cycle is held out.
_SEGMENTS_PER_BLOCK, _BLOCKS_PER_CYCLE = 4, 4
# Levenberg damping schedules, with one value for each iteration of the solver.
_BASELINE_DAMPING, _COARSE_DAMPING = (1, 1), (3e4, 2e3)
_FINE_DAMPING, _FINAL_DAMPING = (50, 0, 0, 0, 0, 0, 0), (0, 0)
# A parameter is undetermined if its standard error exceeds this fraction of its prior standard deviation.
_MAX_RELATIVE_STANDARD_ERROR = 0.35
# A larger RMS error, in standard deviations of the sensor noise, causes a warning.
_MAX_NORMALISED_ERROR = 3.0


class Estimate(NamedTuple):
    """The result for one parameter, in its physical unit."""

    name: str
    declared: float
    """The value before the fit."""
    value: float
    """The fitted value if `finding` is "changed", and otherwise the declared one."""
    uncertainty: float
    """Half the width of `interval`, before the parameter's bounds clip it."""
    finding: Literal["changed", "as declared", "undetermined"]
    interval: tuple[float, float]
    """The 95 % confidence interval, from the fit in which all parameters are free.

    `value` need not be its centre, because it is fitted with the unchanged parameters at their declared values.
    """

    @property
    def is_unchanged(self) -> bool:
        """True if the parameter keeps its declared value."""
        return self.finding != "changed"

    def format_interval(self) -> str:
        """Return "LOW to HIGH", with enough decimals to show two digits of `uncertainty`."""
        decimal_count = max(1 - math.floor(math.log10(self.uncertainty)), 0)
        return " to ".join(f"{bound:z.{decimal_count}f}" for bound in self.interval)


class ChannelComparison(NamedTuple):
    """One sensor channel in the held-out segments: measured, and simulated before and after the fit.

    The arrays have shape (segments, samples).
    """

    name: str
    unit: str
    noise_std: float
    measured: np.ndarray
    declared: np.ndarray
    fitted: np.ndarray

    @property
    def rms_errors(self) -> tuple[float, float]:
        """The RMS errors of the declared model and of the fitted model."""
        declared_error, fitted_error = (
            float(np.sqrt(np.mean((simulated - self.measured) ** 2))) for simulated in (self.declared, self.fitted)
        )
        return declared_error, fitted_error


@dataclass(frozen=True)
class Identification:
    """The result of `identify`. `save_identification` writes it as a config and a page of plots."""

    config: Config = field(repr=False)
    fit: IdentifiedParameters
    """The config's [fitted] section, updated with the changed parameters."""
    estimates: list[Estimate]
    channels: list[ChannelComparison] = field(repr=False)
    fitted_s: float
    """The duration of the segments that were fitted."""
    held_out_s: float
    """The duration of the segments that were used only for validation."""
    notes: list[str]
    """Warnings about the logs and the quality of the fit."""

    @property
    def robot(self) -> str:
        """The robot's name."""
        return self.config.robot

    @property
    def toml(self) -> str:
        """The text of a config for `eval --on` and `train`."""
        document = tomlkit.document().add(
            tomlkit.comment("Written by `surefoot identify`. Omitted parameters keep their declared values.")
        )
        robot = self.config.model_dump(
            include={*RobotConfig.model_fields}, exclude={"model": {"xml"}}, exclude_none=True
        )
        document.update(robot | {"fitted": self.fit.model_dump(exclude_defaults=True)})
        return tomlkit.dumps(document)

    def as_dict(self) -> dict[str, Any]:
        """Return the estimates, the held-out errors and the notes as JSON-serialisable values."""
        return {
            "robot": self.robot,
            "parameters": {
                estimate.name: {key: getattr(estimate, key) for key in Estimate._fields[1:]}
                for estimate in self.estimates
            },
            "held_back_errors": {
                channel.name: dict(zip(("declared", "fitted"), channel.rms_errors, strict=True))
                for channel in self.channels
            },
            "notes": self.notes,
        }


def _select_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Return at most the maximum number of segments, evenly spaced, or raise LogError if there are too few."""
    if len(segments) < _MIN_SEGMENT_COUNT:
        raise LogError(
            f"The logs contain {len(segments) * _SEGMENT_DURATION_S:.1f} s of data with a running controller. "
            f"At least {_MIN_SEGMENT_COUNT * _SEGMENT_DURATION_S:.0f} s are required, and 60 s are recommended."
        )
    indices = np.unique(np.linspace(0, len(segments) - 1, _MAX_SEGMENT_COUNT).astype(int))
    return [segments[index] for index in indices]


def _build_estimate(
    parameter: Parameter, full_fit_value: float, changed_value: float | None, relative_error: float
) -> Estimate:
    """Return the rounded result for `parameter`. `changed_value` is None unless it differs significantly."""
    half_width = compute_critical_value(1 - CONFIDENCE) * relative_error * parameter.prior_std
    interval = [full_fit_value - half_width, full_fit_value + half_width]
    lower, upper = np.clip(interval, parameter.lower_bound, parameter.upper_bound).tolist()
    if changed_value is not None:
        value, finding = changed_value, "changed"
    elif relative_error < _MAX_RELATIVE_STANDARD_ERROR:
        value, finding = parameter.nominal, "as declared"
    else:
        value, finding = parameter.nominal, "undetermined"
    return Estimate(
        parameter.name, parameter.nominal, float(f"{value:.4g}"), float(f"{half_width:.2g}"), finding, (lower, upper)
    )


def _estimate_parameters(
    solver: Solver, parameters: Sequence[Parameter], half_timestep_simulator: SegmentSimulator
) -> tuple[list[Estimate], Solution]:
    """Fit all parameters, select those that differ significantly from nominal, and fit these again."""
    all_free = np.ones(len(parameters), bool)
    solver.fit_parameters(all_free, _COARSE_DAMPING)
    solver.refit_offsets()
    full_fit = solver.fit_parameters(all_free, _FINE_DAMPING)
    cost = solver.approximate_cost(half_timestep_simulator)
    _, relative_errors = cost.solve_subset(all_free)

    # If these were fixed at their initial guesses, their errors would bias the parameters confounded with them.
    is_always_free = np.array([parameter.is_always_fitted for parameter in parameters])
    # The latency and the rolling drag have no declared value, so they are reported whenever they are determined.
    is_undeclared = np.array([not parameter.element for parameter in parameters])
    is_determined = relative_errors < _MAX_RELATIVE_STANDARD_ERROR
    is_changed = (cost.select_significant(is_always_free) | is_undeclared) & is_determined
    final_fit = solver.fit_parameters(is_changed | is_always_free, _FINAL_DAMPING)

    estimates = []
    for index, parameter in enumerate(parameters):
        changed_value = final_fit.values[index] if is_changed[index] else None
        estimates.append(_build_estimate(parameter, full_fit.values[index], changed_value, relative_errors[index]))
    return estimates, final_fit


def _merge_changed_values(
    previous: IdentifiedParameters, parameters: Sequence[Parameter], estimates: Sequence[Estimate]
) -> IdentifiedParameters:
    table = previous.model_dump()
    for parameter, estimate in zip(parameters, estimates, strict=True):
        if estimate.is_unchanged or parameter.is_imu_bias:
            continue
        if parameter.element:
            table[parameter.key][parameter.element] = estimate.value
        else:
            table[parameter.key] = estimate.value
    return IdentifiedParameters.model_validate(table)


def _format_fit_warnings(channels: Sequence[ChannelComparison]) -> list[str]:
    normalised_errors = np.array([np.divide(channel.rms_errors, channel.noise_std) for channel in channels])
    declared_errors, fitted_errors = normalised_errors.T
    warnings = []
    names = [
        channel.name for channel, error in zip(channels, fitted_errors, strict=True) if error > _MAX_NORMALISED_ERROR
    ]
    if names:
        warnings.append(
            f"The fitted model's error in {', '.join(names)} exceeds {_MAX_NORMALISED_ERROR:g} times the sensor noise, "
            "so its values are unreliable. Possible causes are pushes, uneven ground, a wrong calibration or a missing "
            "--stand."
        )
    if fitted_errors @ fitted_errors > declared_errors @ declared_errors:
        warnings.append("On the held-out data, the fitted model is no more accurate than the declared one.")
    return warnings


def identify(
    robot: RunLike | Config,
    logs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    fit: str | Sequence[str] = (),
    stand: bool = False,
) -> Identification:
    """Fit the physical parameters of a robot to its logs.

    Args:
        robot: A preset name, a config or a run directory.
        logs: MCAP or CSV files.
        fit: The parameters to fit, by key ("mass_kg") or by name ("mass_kg.base"). Empty for the default set.
        stand: Whether the CSV logs were recorded with the base fixed. An MCAP log records this itself.

    Raises:
        ConfigError: `fit` names an unknown parameter.
        LogError: A log is invalid or belongs to another robot, or the logs are too short.
    """
    log_paths = [logs] if isinstance(logs, str | os.PathLike) else logs
    config = load_rigid_body_config(robot)
    controller = build_controller(config)
    unmodified_robot = controller.robot
    parameters = select_parameters(unmodified_robot, [fit] if isinstance(fit, str) else fit)
    loaded_logs = [read_log(path, build_metadata(controller, {})) for path in log_paths]
    segments = _select_segments(split_into_segments(unmodified_robot, loaded_logs, stand))
    is_held_out = np.arange(len(segments)) // _SEGMENTS_PER_BLOCK % _BLOCKS_PER_CYCLE == _BLOCKS_PER_CYCLE - 1

    simulator = SegmentSimulator(unmodified_robot, segments, parameters)
    declared_fit = Solver(simulator, parameters, ~is_held_out).fit_parameters(
        np.zeros(len(parameters), bool), _BASELINE_DAMPING, estimate_noise=False
    )
    half_timestep_simulator = SegmentSimulator(unmodified_robot, segments, parameters, TIMESTEP_S / 2)
    solver = Solver(simulator, parameters, ~is_held_out)
    estimates, final_fit = _estimate_parameters(solver, parameters, half_timestep_simulator)

    readings = np.stack([simulator.measured, declared_fit.simulated, final_fit.simulated])[:, is_held_out]
    channels = [
        ChannelComparison(name, unit, float(simulator.noise_std[index]), *readings[..., index])
        for index, (name, unit) in enumerate(simulator.channels)
    ]
    notes = [f"{log.path} is truncated. Its complete records were used." for log in loaded_logs if log.is_truncated]
    return Identification(
        config,
        _merge_changed_values(unmodified_robot.identified_parameters, parameters, estimates),
        estimates,
        channels,
        fitted_s=_SEGMENT_DURATION_S * int(np.sum(~is_held_out)),
        held_out_s=_SEGMENT_DURATION_S * int(np.sum(is_held_out)),
        notes=notes + _format_fit_warnings(channels),
    )

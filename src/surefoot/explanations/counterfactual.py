"""Continues the demo episode from one time step with offsets on the controller's inputs, to see if the robot falls."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from surefoot.controller.signals import Signals
from surefoot.errors import ConfigError, format_unknown_name
from surefoot.evaluation.demo_episode import DemoEpisode
from surefoot.evaluation.simulation import Rollout
from surefoot.explanations.controller_function import ControllerFunction

OFFSET_DURATION_S = 1.0
COUNTERFACTUAL_DURATION_S = 3.0


class CounterfactualResult(NamedTuple):
    """The outcome of one set of offsets."""

    change: Mapping[str, float]
    """The offset on each signal, by name."""
    fell_after_s: float | None
    """None if the robot did not fall within `COUNTERFACTUAL_DURATION_S`."""


def validate_signal_offsets(function: ControllerFunction, change: Mapping[str, float]) -> None:
    """Raise ConfigError unless `change` maps names of input signals to finite offsets."""
    valid_names = [signal.name for signal in function.input_signals]
    for name, offset in change.items():
        if name not in valid_names:
            raise ConfigError(format_unknown_name("signal", name, valid_names))
        if not np.isfinite(offset):
            raise ConfigError(f"{name} = {offset}: expected a finite number.")


def _simulate_until_fall(
    rollout: Rollout, function: ControllerFunction, change: Mapping[str, float], tick_s: float
) -> float | None:
    """Advance `rollout` with the offsets in `change`, and return the time until a fall, or None."""
    offsets = np.zeros(function.input_size)
    for signal in function.input_signals:
        offsets[signal.value_columns % function.input_size] = change.get(signal.name, 0.0)

    def add_offsets(inputs: Signals) -> Signals:
        return {name: np.asarray(inputs[name]) + offsets[columns] for name, columns in function.input_columns.items()}

    for call_count in range(1, round(COUNTERFACTUAL_DURATION_S / tick_s) + 1):
        elapsed_s = call_count * tick_s
        rollout.step(transform_inputs=add_offsets if elapsed_s <= OFFSET_DURATION_S + 1e-9 else None)
        if call_count % function.ticks_per_period == 0 and rollout.record_sample().fallen[0]:
            return round(elapsed_s, 6)
    return None


def simulate_counterfactuals(
    episode: DemoEpisode, function: ControllerFunction, call_index: int, changes: Sequence[Mapping[str, float]]
) -> list[CounterfactualResult]:
    """Apply each of `changes` for `OFFSET_DURATION_S` from `call_index`, with the same robot and the same noise."""
    rollout = Rollout(episode.simulation, episode.scenario, episode.seed)
    for _ in range(call_index):
        rollout.step()
    restore_rollout, tick_s = rollout.save_snapshot(), episode.controller_under_test.file.period_s
    return [
        CounterfactualResult(change, _simulate_until_fall(restore_rollout(), function, change, tick_s))
        for change in changes
    ]

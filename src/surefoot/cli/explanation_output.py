"""Parses the signal offsets of `explain`, and prints a summary of the explanation."""

from collections.abc import Iterable

import numpy as np

from surefoot.errors import ConfigError
from surefoot.explanations.explanation import Explanation
from surefoot.explanations.stability import StabilityAnalysis


def parse_signal_offsets(texts: Iterable[str]) -> dict[str, float]:
    """Return the offset of each signal, from arguments of the form `SIGNAL=OFFSET`."""
    changes = {}
    for text in texts:
        name, _, offset = text.rpartition("=") if "=" in text else text.partition("=")
        if name.strip() in changes:
            raise ConfigError(f"The signal {name} has two offsets. Give one offset for each signal.")
        try:
            changes[name.strip()] = float(offset)
        except ValueError:
            raise ConfigError(
                f"'{text}' is not a signal offset. Expected SIGNAL=OFFSET, such as gravity.x=0.2."
            ) from None
    return changes


def _format_margins(stability: StabilityAnalysis | None) -> str:
    if not stability:
        return "falls while standing still."
    simulated_s = stability.simulated_delay_margin_s
    simulated = "never settles in simulation" if simulated_s is None else f"{1000 * simulated_s:.0f} ms in simulation"
    damping = f"lowest damping ratio {stability.min_damping_ratio:.2f}, at {abs(stability.least_damped_pole):.3g} rad/s"
    if not stability.gain_margin or stability.delay_margin_s is None:
        return f"unstable when linearised at rest; {simulated}; {damping}."
    low, high = stability.gain_margin
    delay_margin = f"delay margin {1000 * stability.delay_margin_s:.0f} ms, {simulated}"
    return f"gain margin {low:.2f} to {high:.2f}; {delay_margin}; {damping}."


def print_explanation(explanation: Explanation) -> None:
    """Print each motor's most important signals, any stability margins, and the counterfactual results."""
    function, local = explanation.controller_function, explanation.local_explanation
    for motor, importance, tree in zip(
        function.motor_titles, explanation.importance.T, explanation.surrogate_trees, strict=True
    ):
        top_signals = ", ".join(function.signals[index].name for index in np.argsort(-importance)[:3])
        print(f"{motor} depends most on {top_signals}; a surrogate tree has R² {tree.fidelity:.2f}.")
    for name, stability in explanation.stability.items():
        print(f"{name}: {_format_margins(stability)}")
    print("\n".join(explanation.findings) or f"From {local.time_s:.2f} s:")
    prints_only_falls = len(local.counterfactuals) > 2
    for change, fell_after_s in local.counterfactuals:
        if not (prints_only_falls and change and fell_after_s is None):
            label = ", ".join(f"{name} {offset:+g}" for name, offset in change.items()) or "unchanged"
            print(f"  {label}: {'no fall' if fell_after_s is None else f'falls after {fell_after_s:.2f} s'}")

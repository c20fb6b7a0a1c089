"""A first-order low-pass filter whose state is an entry of the controller's memory."""

import math
from typing import Any

from surefoot.core.arrays import Array


def compute_filter_gain(period_s: float, time_constant_s: float) -> float:
    """Return the weight of a new value, for one value in each period."""
    return -math.expm1(-period_s / time_constant_s)


def apply_filter(memory: dict[str, Array], key: str, value: Array, gain: Any) -> Array:
    """Move `memory[key]` towards `value` by the fraction `gain`, and return the result."""
    memory[key] = memory[key] + gain * (value - memory[key])
    return memory[key]

"""Array utilities for traced functions, whose arrays have shape (worlds, ...)."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

Array = Any
"""NumPy on the host, JAX inside traced functions."""


def to_float32(values: Any) -> np.ndarray:
    """Return a NumPy constant in the precision of traced functions. A leading axis of 1 broadcasts over worlds."""
    return np.asarray(values, np.float32)


def as_index(columns: Sequence[int | np.integer]) -> slice | np.ndarray:
    """Return an index for `columns`: a slice if they are consecutive, since that is much faster than a gather."""
    first = int(columns[0]) if len(columns) else 0
    stop = first + len(columns)
    return slice(first, stop) if list(columns) == list(range(first, stop)) else np.array(columns)


def evaluate_polynomial(coefficients: Sequence[Any], x: jax.Array) -> jax.Array:
    """Evaluate a polynomial at `x`, shape (batch, n), by Horner's rule.

    `coefficients` start with the highest power, and may have one row for each column of `x`. Unlike `jnp.polyval`,
    this exports to ONNX without a loop.
    """
    highest, *lower = np.atleast_2d(to_float32(coefficients)).T[:, None]
    value = highest * x + lower[0]
    for coefficient in lower[1:]:
        value = value * x + coefficient
    return value

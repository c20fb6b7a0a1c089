"""Finds how an observation changes when left and right are swapped, by evaluating it on mirrored inputs.

The network's weights are constrained to be symmetric. A wrong reflection would raise no error later, but would force
the network to ignore the observation or to misread it on one side.
"""

import jax
import numpy as np

from surefoot.controller.term_function import TermFunction
from surefoot.core.symmetry import Mirror
from surefoot.errors import ConfigError

_TOLERANCE = 1e-4


def _evaluate_mirrored_pair(function: TermFunction) -> tuple[np.ndarray, np.ndarray]:
    """Return the function's values for random inputs and for their reflections, each of shape (samples, n)."""
    inputs = function.sample_inputs()
    mirrored_inputs = {name: function.input_mirrors[name](values) for name, values in inputs.items()}
    evaluate = jax.jit(function.__call__)
    return np.asarray(evaluate(inputs)), np.asarray(evaluate(mirrored_inputs))


def _is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    return np.allclose(actual, expected, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True)


def _find_source(values: np.ndarray, mirrored_values: np.ndarray, column: int) -> tuple[int, int] | None:
    """Return the (column, sign) of `values` that `column` of `mirrored_values` equals, if the samples determine one."""
    for source in (column, *range(values.shape[1])):
        signs = [sign for sign in (1, -1) if _is_close(mirrored_values[:, column], sign * values[:, source])]
        if len(signs) == 1:  # both signs match a column that is zero in every sample
            return source, signs[0]
    return None


def infer_mirror(function: TermFunction) -> Mirror:
    """Return the reflection of the function's columns, or raise ConfigError if it cannot be determined."""
    values, mirrored_values = _evaluate_mirrored_pair(function)
    sources, signs = [], []
    for column in range(values.shape[1]):
        match = _find_source(values, mirrored_values, column)
        if match is None or match[0] in sources:
            raise ConfigError(
                f"The reflection of column {column} of the {function.label} cannot be inferred. Return left and right "
                "quantities in pairs, or pass mirror_signs=[...] with 1 or -1 for each column."
            )
        sources.append(match[0])
        signs.append(match[1])
    return Mirror(np.array(sources), np.array(signs, np.float32))


def check_mirror(function: TermFunction, mirror: Mirror) -> None:
    """Raise ConfigError if a column of the function has a reflection other than the one in `mirror`.

    A column that has no exact reflection is accepted as declared.
    """
    values, mirrored_values = _evaluate_mirrored_pair(function)
    for column, declared_sign in enumerate(mirror.sign.astype(int).tolist()):
        match = _find_source(values, mirrored_values, column)
        if match is not None and match != (column, declared_sign):
            raise ConfigError(
                f"The {function.label} has mirror_signs[{column}] = {declared_sign}, but when left and right are "
                f"swapped, column {column} becomes {match[1]} times column {match[0]}. Correct mirror_signs, or omit "
                "it to have it inferred."
            )

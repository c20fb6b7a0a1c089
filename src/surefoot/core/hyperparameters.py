"""Numeric settings as an argument of compiled code.

A number that a traced function closes over becomes part of the compiled program. One that it reads from a
`Hyperparameters` argument does not, so runs that differ only in such numbers share one compilation.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from surefoot.core.arrays import Array
from surefoot.errors import format_unknown_name


class _Layout:
    """The position and shape of each named value in the vector. It is hashed at every compiled call."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = dict(shapes)
        self.slices: dict[str, slice] = {}
        start = 0
        for name, shape in shapes.items():
            self.slices[name] = slice(start, start + int(np.prod(shape)))
            start = self.slices[name].stop
        self._key = tuple(shapes.items())
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Layout) and self._key == other._key)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Hyperparameters:
    """Named float32 scalars and small arrays, as a pytree with one leaf, since each leaf adds to a call's overhead.

    A name is the config key where there is one, such as `ppo.learning_rate`. When a function closes over an instance
    in place of taking it as an argument, as an export does, the values are constants.
    """

    vector: Array
    layout: _Layout = field(metadata={"static": True})

    @classmethod
    def from_values(cls, values: Mapping[str, ArrayLike]) -> Self:
        """Return `values` in one NumPy vector. Pass the result through `jax.device_put` before repeated calls."""
        arrays = {name: np.asarray(value, np.float32) for name, value in values.items()}
        vector = np.concatenate([np.zeros(0, np.float32), *(array.ravel() for array in arrays.values())])
        return cls(vector, _Layout({name: array.shape for name, array in arrays.items()}))

    def __getitem__(self, name: str) -> Array:
        """Return the value of `name`, in its original shape."""
        if name not in self.layout.slices:
            raise KeyError(format_unknown_name("hyperparameter", name, self.layout.slices))
        return self.vector[self.layout.slices[name]].reshape(self.layout.shapes[name])

    def __contains__(self, name: str) -> bool:
        return name in self.layout.slices

    def replace_values(self, values: Mapping[str, ArrayLike]) -> Self:
        """Return a copy with `values` changed, such as for a schedule. Compiled code accepts it without recompiling."""
        vector = np.array(self.vector)
        for name, value in values.items():
            vector[self.layout.slices[name]] = np.broadcast_to(value, self[name].shape).ravel()
        return type(self)(vector, self.layout)


def collect_float_settings(section_name: str, settings: BaseModel) -> dict[str, Any]:
    """Return the floats and tuples of floats in `settings`, keyed by `section_name.field`."""

    def is_float_setting(value: object) -> bool:
        elements = value if isinstance(value, tuple) else (value,)
        return bool(elements) and all(isinstance(element, float) for element in elements)

    return {f"{section_name}.{name}": value for name, value in settings if is_float_setting(value)}

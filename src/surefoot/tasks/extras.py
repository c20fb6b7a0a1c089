"""A step's logged values in one array, because each output adds to the overhead of a compiled call."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array


class _Entry(NamedTuple):
    name: str
    start: int
    shape: tuple[int, ...]
    """Without the world axis."""
    dtype: np.dtype


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PackedExtras(Mapping[str, Array]):
    """A read-only mapping of arrays that is a pytree with one leaf. Stacking it adds a leading axis to every value."""

    packed: Array
    """Float32, shape (..., worlds, columns)."""
    entries: tuple[_Entry, ...] = field(metadata={"static": True})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Pack arrays of shape (worlds, ...). Integers must be below 2²⁴."""
        entries, start = [], 0
        for name, array in arrays.items():
            entries.append(_Entry(name, start, array.shape[1:], np.dtype(array.dtype)))
            start += math.prod(array.shape[1:])
        blocks = [array.reshape(len(array), -1) for array in arrays.values()]
        return cls(jnp.concatenate(blocks, axis=1, dtype=jnp.float32), tuple(entries))

    def __getitem__(self, name: str) -> Array:
        """Return the array `name` in its original shape and dtype. Outside a traced function it is a NumPy array."""
        entry = next((entry for entry in self.entries if entry.name == name), None)
        if entry is None:
            raise KeyError(name)
        packed = self.packed if isinstance(self.packed, jax.core.Tracer) else np.asarray(self.packed)
        columns = packed[..., entry.start : entry.start + math.prod(entry.shape)]
        return columns.reshape(*packed.shape[:-1], *entry.shape).astype(entry.dtype)

    def __iter__(self) -> Iterator[str]:
        return (entry.name for entry in self.entries)

    def __len__(self) -> int:
        return len(self.entries)

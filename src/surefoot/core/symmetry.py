"""Left–right reflection of vectors, as a signed permutation of their elements."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np


@dataclass(frozen=True, eq=False)
class Mirror:
    """Element i of the reflection is `sign[i] * x[source[i]]`."""

    source: np.ndarray
    sign: np.ndarray

    @classmethod
    def from_signs(cls, *signs: float) -> Mirror:
        """Return a mirror that multiplies each element by its sign, with no permutation."""
        return cls(np.arange(len(signs)), np.array(signs, np.float32))

    @classmethod
    def from_pairs(cls, names: Sequence[str], mirror_names: Sequence[str], signs: Sequence[float] = ()) -> Mirror:
        """Return a mirror that swaps each of `names` with its entry in `mirror_names`. `signs` default to 1."""
        source = np.array([names.index(name) for name in mirror_names], int)
        return cls(source, np.array(signs or [1] * len(names), np.float32))

    @classmethod
    def from_halves(cls, width: int) -> Mirror:
        """Return the mirror of a hidden layer, which swaps the two halves of its `width` units."""
        return cls(np.roll(np.arange(width), width // 2), np.ones(width, np.float32))

    @classmethod
    def from_image(cls, rows: int, columns: int, channels: Mirror) -> Mirror:
        """Return the mirror of a flattened (rows, columns, channels) image, which reverses the columns."""
        index = np.arange(rows * columns * len(channels)).reshape(rows, columns, -1)
        return cls(index[:, ::-1, channels.source].ravel(), np.tile(channels.sign, rows * columns))

    @classmethod
    def concatenate(cls, parts: Sequence[Mirror]) -> Mirror:
        """Return the mirror of the concatenation of the vectors that `parts` reflect."""
        starts = np.cumsum([0, *map(len, parts)])
        return cls(
            np.concatenate([part.source + start for part, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.sign for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.source)

    def __call__[Values: (jax.Array, np.ndarray)](self, x: Values) -> Values:
        """Reflect along the last axis."""
        return x[..., self.source] * self.sign.reshape((1,) * (x.ndim - 1) + (-1,))


VECTOR_MIRROR = Mirror.from_signs(1, -1, 1)
ROTATION_MIRROR = Mirror.from_signs(-1, 1, -1)
SEGWAY_STATE_MIRROR = Mirror.from_signs(1, 1, -1, 1)

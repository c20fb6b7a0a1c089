"""Linear algebra on lists of arrays. The Python floats 0 and 1 are constant-folded, for axis-aligned joints."""

from collections.abc import Callable, Sequence
from typing import Any

from surefoot.core.pytree import materialise

type Scalar = Any
"""A Python float, or an array that broadcasts to (limbs, worlds)."""
type Vector = list[Scalar]
type Matrix = list[Vector]

ZERO_VECTOR: Vector = [0.0, 0.0, 0.0]
IDENTITY: Matrix = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]


def _is_constant(value: Scalar, constant: float) -> bool:
    return isinstance(value, float) and value == constant


def multiply(left: Scalar, right: Scalar) -> Scalar:
    """Return the product of two scalars."""
    if _is_constant(left, 0) or _is_constant(right, 0):
        return 0.0
    if _is_constant(left, 1):
        return right
    return left if _is_constant(right, 1) else left * right


def add(left: Any, right: Any) -> Any:
    """Return the sum of two scalars, vectors or matrices."""
    if isinstance(left, list):
        return [add(*pair) for pair in zip(left, right, strict=True)]
    if _is_constant(left, 0):
        return right
    return left if _is_constant(right, 0) else left + right


def subtract(left: Any, right: Any) -> Any:
    """Return the difference of two scalars, vectors or matrices."""
    if isinstance(left, list):
        return [subtract(*pair) for pair in zip(left, right, strict=True)]
    if _is_constant(right, 0):
        return left
    return -right if _is_constant(left, 0) else left - right


def scale(factor: Scalar, vector: Vector) -> Vector:
    """Return `vector` times `factor`."""
    return [multiply(factor, element) for element in vector]


def dot(left: Sequence[Scalar], right: Sequence[Scalar]) -> Scalar:
    """Return the inner product of two vectors."""
    total = 0.0
    for pair in zip(left, right, strict=True):
        total = add(total, multiply(*pair))
    return total


def cross(left: Vector, right: Vector) -> Vector:
    """Return the cross product of two 3-vectors."""
    return [subtract(multiply(left[i], right[j]), multiply(left[j], right[i])) for i, j in ((1, 2), (2, 0), (0, 1))]


def transpose(matrix: Matrix) -> Matrix:
    """Return the transpose of `matrix`."""
    return [list(column) for column in zip(*matrix, strict=True)]


def matvec(matrix: Matrix, vector: Vector) -> Vector:
    """Return the product of a matrix and a vector."""
    return [dot(row, vector) for row in matrix]


def matmul(left: Matrix, right: Matrix) -> Matrix:
    """Return the product of two matrices."""
    return [matvec(transpose(right), row) for row in left]


def build_symmetric(size: int, compute_element: Callable[[int, int], Scalar]) -> Matrix:
    """Return the symmetric matrix whose element (i, j), for i ≤ j, is `compute_element(i, j)`, materialised."""
    upper = materialise({(i, j): compute_element(i, j) for i in range(size) for j in range(i, size)})
    return [[upper[min(i, j), max(i, j)] for j in range(size)] for i in range(size)]


def invert_symmetric(matrix: Matrix) -> Matrix:
    """Invert a positive definite `matrix` with the sweep operator."""
    size = len(matrix)
    upper = {(i, j): matrix[i][j] for i in range(size) for j in range(i, size)}
    for pivot in range(size):
        pivot_row = [upper[min(pivot, j), max(pivot, j)] for j in range(size)]
        reciprocal = 1 / pivot_row[pivot]
        scaled_row = scale(reciprocal, pivot_row)
        for i, j in upper:
            if pivot not in (i, j):
                upper[i, j] = subtract(upper[i, j], multiply(scaled_row[i], pivot_row[j]))
            else:
                upper[i, j] = -reciprocal if i == j else scaled_row[i + j - pivot]
    return build_symmetric(size, lambda i, j: -upper[i, j])


def sum_limbs(values: Scalar) -> Scalar:
    """Sum over the leading axis with slices, which XLA fuses. A reduction would be a separate kernel."""
    if _is_constant(values, 0):
        return 0.0
    return sum((values[index : index + 1] for index in range(1, len(values))), values[:1])


def build_skew(vector: Vector) -> Matrix:
    """Return the matrix that applies the cross product with `vector` from the left."""
    return transpose([cross(vector, unit) for unit in IDENTITY])


def build_quaternion_rotation(quaternion: Vector) -> Matrix:
    """Return the rotation matrix of a unit quaternion (w, x, y, z)."""
    w, x, y, z = quaternion
    return [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]


def build_axis_rotation(axis: Vector, angle_rad: Scalar) -> Matrix:
    """Return the rotation about a unit `axis`, by Rodrigues' formula. `angle_rad` must be within about ±π.

    A Taylor series of the half angle is several times faster than XLA's sine and cosine.
    """
    half = 0.5 * angle_rad
    square = half * half
    sin_series = -1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * (1 / 362880 - square / 39916800)))
    cos_series = -1 / 2 + square * (1 / 24 + square * (-1 / 720 + square * (1 / 40320 - square / 3628800)))
    half_sin, half_cos = half * (1 + square * sin_series), 1 + square * cos_series
    cos, sin = materialise((half_cos * half_cos - half_sin * half_sin, 2 * half_sin * half_cos))
    axial = [scale(element, axis) for element in axis]
    radial, skew = subtract(IDENTITY, axial), build_skew(axis)
    return [add(add(axial[i], scale(cos, radial[i])), scale(sin, skew[i])) for i in range(3)]

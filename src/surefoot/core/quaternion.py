"""Rotations of batched vectors. Quaternions are (w, x, y, z)."""

import jax
import jax.numpy as jnp

from surefoot.core.arrays import Array


def rotate_vector(quaternion: Array, vector: Array) -> jax.Array:
    """Return `vector`, shape (..., 3), rotated by the unit `quaternion`, shape (..., 4)."""
    w, axis = quaternion[..., :1], quaternion[..., 1:]
    return jnp.asarray(vector + 2 * jnp.cross(axis, jnp.cross(axis, vector) + w * vector))


def compute_heading_vector(quaternion: Array) -> jax.Array:
    """Return the frame's x axis projected onto the horizontal plane and normalised, with shape (batch, 2)."""
    w, x, y, z = (quaternion[:, index : index + 1] for index in range(4))
    cos, sin = 1 - 2 * (y * y + z * z), 2 * (w * z + x * y)
    return jnp.concatenate([cos, sin], axis=1) / jnp.sqrt(cos * cos + sin * sin + 1e-12)


def to_heading_frame(heading_vector: Array, vector: Array) -> jax.Array:
    """Return the components of a world-frame `vector` along `heading_vector` and to its left, shape (..., 2)."""
    cos, sin, x, y = heading_vector[..., :1], heading_vector[..., 1:], vector[..., :1], vector[..., 1:2]
    return jnp.concatenate([cos * x + sin * y, cos * y - sin * x], axis=-1)


def multiply_quaternions(first: Array, second: Array) -> jax.Array:
    """Return the Hamilton product, which rotates by `second` and then by `first`."""
    w, axis, other_w, other_axis = first[..., :1], first[..., 1:], second[..., :1], second[..., 1:]
    scalar = w * other_w - jnp.sum(axis * other_axis, axis=-1, keepdims=True)
    return jnp.concatenate([scalar, w * other_axis + other_w * axis + jnp.cross(axis, other_axis)], axis=-1)

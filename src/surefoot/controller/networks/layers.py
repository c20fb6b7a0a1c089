"""Multilayer perceptrons, and the projection that makes one equivariant under a left-right reflection.

In a D2RL network (Sinha et al., 2020), each hidden layer after the first also takes the network's input.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.core.symmetry import Mirror


class Layer(NamedTuple):
    """An affine map."""

    weight: Array
    """Shape (inputs, outputs)."""
    bias: Array
    """Shape (1, outputs)."""


Network = tuple[Layer, ...]


def _has_skip_connection(layer_index: int, layer_count: int, d2rl: bool) -> bool:
    return d2rl and 0 < layer_index < layer_count - 1


def initialise_network(
    rng: np.random.Generator, sizes: Sequence[int], output_gain: float, d2rl: bool = False
) -> Network:
    """Return orthogonal weights and zero biases, with the last layer's weights scaled by `output_gain`.

    `sizes` holds the widths of the input, of each hidden layer and of the output.
    """
    layers, layer_count = [], len(sizes) - 1
    for index, (input_size, output_size) in enumerate(pairwise(sizes)):
        skip_size = sizes[0] if _has_skip_connection(index, layer_count, d2rl) else 0
        u, _, v_transposed = np.linalg.svd(rng.normal(size=(input_size + skip_size, output_size)), full_matrices=False)
        gain = output_gain if index == layer_count - 1 else 1
        layers.append(Layer(to_float32(gain * u @ v_transposed), np.zeros((1, output_size), np.float32)))
    return tuple(layers)


def apply_network(
    network: Network,
    inputs: jax.Array,
    before_activation: Callable[[jax.Array], jax.Array] = lambda x: x,
    *,
    d2rl: bool,
) -> jax.Array:
    """Return the outputs of a ReLU network for `inputs` of shape (batch, n).

    `before_activation`, such as dropout or normalisation, is applied in each hidden layer.
    """
    x = inputs
    for index, layer in enumerate(network[:-1]):
        if _has_skip_connection(index, len(network), d2rl):
            x = jnp.concatenate([x, inputs], axis=1)
        x = jnp.maximum(before_activation(x @ layer.weight + layer.bias), 0.0)
    return x @ network[-1].weight + network[-1].bias


def symmetrise_layer(layer: Layer, input_mirror: Mirror, output_mirror: Mirror) -> Layer:
    """Return the nearest layer for which mirrored inputs give mirrored outputs."""
    mirrored_weight = output_mirror(input_mirror(layer.weight.T).T)
    return Layer((layer.weight + mirrored_weight) / 2, (layer.bias + output_mirror(layer.bias)) / 2)


def symmetrise_network(network: Network, input_mirror: Mirror, output_mirror: Mirror, *, d2rl: bool) -> Network:
    """Return the nearest weights for which mirrored inputs give mirrored outputs.

    The two halves of each hidden layer swap under the reflection. The symmetry is then exact at no cost for each
    sample, whereas averaging with a second pass on mirrored inputs would double the cost.
    """
    hidden_mirrors = [Mirror.from_halves(layer.weight.shape[1]) for layer in network[:-1]]
    mirrors = [input_mirror, *hidden_mirrors, output_mirror]
    layers = []
    for index, layer in enumerate(network):
        row_mirror = mirrors[index]
        if _has_skip_connection(index, len(network), d2rl):
            row_mirror = Mirror.concatenate([row_mirror, input_mirror])
        layers.append(symmetrise_layer(layer, row_mirror, mirrors[index + 1]))
    return tuple(layers)

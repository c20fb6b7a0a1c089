"""The actor's layers: optional convolutions over an image, an optional recurrent layer, and a perceptron."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from surefoot.controller.networks.layers import (
    Layer,
    Network,
    apply_network,
    initialise_network,
    symmetrise_layer,
    symmetrise_network,
)
from surefoot.core.symmetry import Mirror

_CONVOLUTION_CHANNELS = (4, 4)
_MAX_KERNEL_SIZE = 3
_OUTPUT_GAIN = 0.01  # the initial actions are close to zero
_GATE_COUNTS = {"gru": 3, "lstm": 4}
_STATE_VECTOR_COUNTS = {"gru": 1, "lstm": 2}


class ImageShape(NamedTuple):
    """The shape of an image that forms the last columns of an observation, in row-major order with channels last."""

    rows: int
    columns: int
    channels: int

    @property
    def size(self) -> int:
        """The number of observation columns."""
        return self.rows * self.columns * self.channels


class _Convolution(NamedTuple):
    """A convolution without padding, as a gather and a matrix product: fast on a CPU, and simple to export."""

    window_indices: np.ndarray
    """Indices into the flattened input, shape (output pixels, window size)."""
    window_mirror: Mirror
    output_shape: ImageShape

    @classmethod
    def from_input_shape(cls, shape: ImageShape, channel_mirror: Mirror, output_channels: int, row_stride: int) -> Self:
        kernel_shape = min(_MAX_KERNEL_SIZE, shape.rows), min(_MAX_KERNEL_SIZE, shape.columns)
        indices = np.arange(shape.size, dtype=np.int32).reshape(shape)
        windows = sliding_window_view(indices, (*kernel_shape, shape.channels))[::row_stride]
        rows, columns = windows.shape[:2]
        return cls(
            windows.reshape(rows * columns, -1),
            Mirror.from_image(*kernel_shape, channel_mirror),
            ImageShape(rows, columns, output_channels),
        )

    def __call__(self, layer: Layer, image: jax.Array) -> jax.Array:
        windows = jnp.take(image, self.window_indices.ravel(), axis=1, mode="clip")
        windows = windows.reshape(-1, self.window_indices.shape[1])
        return jnp.maximum(windows @ layer.weight + layer.bias, 0.0).reshape(-1, self.output_shape.size)


@dataclass(frozen=True)
class Architecture:
    """The structure of an actor whose weights are a `Network`.

    The layers are in this order: the convolutions, the recurrent layer's input and state weights, and the perceptron.
    A recurrent state is appended to the actor's inputs and to its outputs.
    """

    hidden_sizes: tuple[int, ...]
    network_type: str = "mlp"
    """One of "mlp", "d2rl", "gru" and "lstm". The last two make the first hidden layer recurrent."""
    image_shape: ImageShape | None = None
    """The image that the convolutions encode. None for no convolutions."""

    @property
    def is_d2rl(self) -> bool:
        """Whether each hidden layer of the perceptron also takes the perceptron's input."""
        return self.network_type == "d2rl"

    @property
    def recurrent_state_size(self) -> int:
        """The width of the recurrent state, or 0 for a feed-forward network."""
        return _STATE_VECTOR_COUNTS.get(self.network_type, 0) * self.hidden_sizes[0]

    @cached_property
    def _convolutions(self) -> tuple[_Convolution, ...]:
        if not self.image_shape:
            return ()
        first_channels, second_channels = _CONVOLUTION_CHANNELS
        input_mirror = Mirror.from_signs(*[1] * self.image_shape.channels)
        first = _Convolution.from_input_shape(self.image_shape, input_mirror, first_channels, row_stride=1)
        hidden_mirror = Mirror.from_halves(first_channels)
        return first, _Convolution.from_input_shape(first.output_shape, hidden_mirror, second_channels, row_stride=2)

    def initialise_weights(self, rng: np.random.Generator, input_size: int, output_size: int) -> Network:
        """Return random initial weights. Neither size includes the recurrent state."""

        def initialise_layer(row_count: int, column_count: int) -> Layer:
            return initialise_network(rng, [row_count, column_count], output_gain=1.0)[0]

        layers = [
            initialise_layer(convolution.window_indices.shape[1], convolution.output_shape.channels)
            for convolution in self._convolutions
        ]
        if self.image_shape:
            input_size += self._convolutions[-1].output_shape.size - self.image_shape.size
        hidden_sizes = self.hidden_sizes
        if self.recurrent_state_size:
            width, hidden_sizes = hidden_sizes[0], hidden_sizes[1:]
            gate_size = _GATE_COUNTS[self.network_type] * width
            layers += [initialise_layer(input_size, gate_size), initialise_layer(width, gate_size)]
            input_size += width
        perceptron = initialise_network(rng, [input_size, *hidden_sizes, output_size], _OUTPUT_GAIN, d2rl=self.is_d2rl)
        return (*layers, *perceptron)

    def apply(self, network: Network, inputs: jax.Array) -> jax.Array:
        """Return the actor's outputs for `inputs` of shape (batch, n)."""
        state_size = self.recurrent_state_size
        if not state_size:
            inputs, network = self._encode_image(network, inputs)
            return apply_network(network, inputs, d2rl=self.is_d2rl)
        inputs, state = inputs[:, :-state_size], inputs[:, -state_size:]
        inputs, network = self._encode_image(network, inputs)
        state = self._update_recurrent_state(network[0], network[1], inputs, state)
        # The perceptron also takes the inputs, so it can learn while the recurrent layer is still untrained.
        perceptron_inputs = jnp.concatenate([inputs, state[:, : self.hidden_sizes[0]]], axis=1)
        return jnp.concatenate([apply_network(network[2:], perceptron_inputs, d2rl=False), state], axis=1)

    def _encode_image(self, network: Network, inputs: jax.Array) -> tuple[jax.Array, Network]:
        """Return `inputs` with any image replaced by its encoding, and the layers after the convolutions."""
        if not self.image_shape:
            return inputs, network
        image = inputs[:, -self.image_shape.size :]
        for convolution, layer in zip(self._convolutions, network, strict=False):
            image = convolution(layer, image)
        encoded_inputs = jnp.concatenate([inputs[:, : -self.image_shape.size], image], axis=1)
        return encoded_inputs, network[len(self._convolutions) :]

    def _update_recurrent_state(
        self, input_layer: Layer, state_layer: Layer, inputs: jax.Array, state: jax.Array
    ) -> jax.Array:
        """Return the next recurrent state. That of an LSTM is its hidden state, followed by its cell state."""
        width = self.hidden_sizes[0]

        def compute_gate_inputs(layer: Layer, x: jax.Array) -> list[jax.Array]:
            outputs = x @ layer.weight + layer.bias
            return [outputs[:, gate * width : (gate + 1) * width] for gate in range(_GATE_COUNTS[self.network_type])]

        from_input = compute_gate_inputs(input_layer, inputs)
        from_state = compute_gate_inputs(state_layer, state[:, :width])
        if self.network_type == "gru":
            reset_gate, update_gate = (jax.nn.sigmoid(from_input[gate] + from_state[gate]) for gate in range(2))
            return update_gate * state + (1 - update_gate) * jnp.tanh(from_input[2] + reset_gate * from_state[2])
        input_gate, forget_gate, output_gate = (
            jax.nn.sigmoid(from_input[gate] + from_state[gate]) for gate in range(3)
        )
        cell_state = forget_gate * state[:, width:] + input_gate * jnp.tanh(from_input[3] + from_state[3])
        return jnp.concatenate([output_gate * jnp.tanh(cell_state), cell_state], axis=1)

    def symmetrise_weights(self, network: Network, input_mirror: Mirror, output_mirror: Mirror) -> Network:
        """Return the nearest weights for which mirrored inputs give mirrored outputs."""
        mirror_pairs = [
            (convolution.window_mirror, Mirror.from_halves(convolution.output_shape.channels))
            for convolution in self._convolutions
        ]
        if self.image_shape:
            rows, columns, channels = self._convolutions[-1].output_shape
            non_image = slice(-self.image_shape.size)
            non_image_mirror = Mirror(input_mirror.source[non_image], input_mirror.sign[non_image])
            encoding_mirror = Mirror.from_image(rows, columns, Mirror.from_halves(channels))
            input_mirror = Mirror.concatenate([non_image_mirror, encoding_mirror])
        if self.recurrent_state_size:
            hidden_mirror = Mirror.from_halves(self.hidden_sizes[0])
            gate_mirror = Mirror.concatenate([hidden_mirror] * _GATE_COUNTS[self.network_type])
            mirror_pairs += [(input_mirror, gate_mirror), (hidden_mirror, gate_mirror)]
            input_mirror = Mirror.concatenate([input_mirror, hidden_mirror])
        encoder = [symmetrise_layer(layer, *pair) for layer, pair in zip(network, mirror_pairs, strict=False)]
        perceptron = symmetrise_network(network[len(encoder) :], input_mirror, output_mirror, d2rl=self.is_d2rl)
        return (*encoder, *perceptron)

"""The hardware model's pure functions, compiled one by one so that host code can run between them."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.random import RandomSampler
from surefoot.evaluation.perturbations import resolve_ground
from surefoot.physics.engine import ControlInput, RobotState
from surefoot.sensors.hardware_model import HardwareModel, HardwareState
from surefoot.terrain.height_field import HeightField

type Signals = dict[str, Array]
"""Sensor readings by signal name, each of shape (episodes, n)."""


def _sample_random_block(rng: np.random.Generator | None, state: RobotState, column_count: int) -> np.ndarray:
    shape = (len(state.position_m), column_count)
    return np.full(shape, 0.5, np.float32) if rng is None else rng.random(shape, np.float32)


class CompiledHardwareModel:
    """Sensor errors and action latency. Where `rng` is None, each random variable takes its median.

    Args:
        model: A hardware model without random pushes.
        example_state: Gives the shapes of the robot's state.
    """

    def __init__(self, model: HardwareModel, example_state: RobotState) -> None:
        self._column_counts = column_counts = model.count_random_columns(example_state)

        def create_initial_state(state: RobotState, random_block: jax.Array) -> HardwareState:
            return model.create_initial_state(state, RandomSampler(random_block))

        def read_signals(
            biases: Signals,
            state: RobotState,
            random_block: jax.Array,
            height_field: HeightField | None,
            slope_rotation: jax.Array | None,
        ) -> Signals:
            state, ground = resolve_ground(state, height_field, slope_rotation)
            return model.sensors.read_signals(biases, state, RandomSampler(random_block), ground)

        def send_action(hardware_state: HardwareState, action: jax.Array) -> tuple[HardwareState, ControlInput]:
            # The model samples only the random pushes here. Their rate is 0, so a constant block suffices.
            return model.send_action(
                hardware_state, action, RandomSampler(jnp.ones((len(action), column_counts.send_action)))
            )

        self._create_initial_state = jax.jit(create_initial_state)
        self._read_signals = jax.jit(read_signals)
        self._send_action = jax.jit(send_action)

    def create_initial_state(self, state: RobotState, rng: np.random.Generator | None) -> HardwareState:
        """Sample each episode's latency and sensor biases."""
        random_block = _sample_random_block(rng, state, self._column_counts.create_initial_state)
        hardware_state: HardwareState = self._create_initial_state(state, random_block)
        return hardware_state

    def read_signals(
        self,
        hardware_state: HardwareState,
        state: RobotState,
        rng: np.random.Generator | None,
        height_field: HeightField | None = None,
        slope_rotation: np.ndarray | None = None,
    ) -> Signals:
        """Return the noisy sensor readings of `state`. The last two arguments are those of `resolve_ground`."""
        random_block = _sample_random_block(rng, state, self._column_counts.read_signals)
        signals: Signals = self._read_signals(hardware_state.biases, state, random_block, height_field, slope_rotation)
        return signals

    def send_action(self, hardware_state: HardwareState, action: Array) -> tuple[HardwareState, ControlInput]:
        """Queue `action`, and return the motor targets that take effect in this control period."""
        result: tuple[HardwareState, ControlInput] = self._send_action(hardware_state, action)
        return result

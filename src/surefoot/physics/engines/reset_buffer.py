"""Samples resets in blocks, because a block takes little more time than a single world."""

from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.physics.engines.model_fields import ModelFieldConverter
from surefoot.physics.initial_state import JointLayout
from surefoot.physics.randomisation import InitialStateSampler, ParameterSampler
from surefoot.physics.settings import RandomisationSettings, StartSettings
from surefoot.robots import Robot


class ResetSamples(NamedTuple):
    """Sampled parameters and initial states in MuJoCo's layout, with one row for each world."""

    fields: dict[str, np.ndarray]
    qpos: np.ndarray
    qvel: np.ndarray

    def select_rows(self, rows: slice) -> ResetSamples:
        """Return views of `rows`."""
        fields = {name: values[rows] for name, values in self.fields.items()}
        return ResetSamples(fields, self.qpos[rows], self.qvel[rows])


class ResetBuffer:
    """Holds the unused rows of the last block for later calls with the same generator."""

    def __init__(
        self, robot: Robot, model: mujoco.MjModel, randomisation: RandomisationSettings, start: StartSettings
    ) -> None:
        self._parameter_sampler = ParameterSampler(robot, model, randomisation)
        self._state_sampler = InitialStateSampler(robot, model, start)
        self._converter, self._layout = ModelFieldConverter(robot, model), JointLayout(robot, model)
        self._unused_samples: ResetSamples | None = None
        self._last_rng: np.random.Generator | None = None

    def take_samples(self, rng: np.random.Generator, row_count: int, min_block_size: int) -> ResetSamples:
        """Return `row_count` rows that no earlier call returned, from a new block if too few remain."""
        samples = self._unused_samples
        if samples is None or rng is not self._last_rng or len(samples.qpos) < row_count:
            samples = self._sample_block(rng, max(row_count, min_block_size))
        self._last_rng = rng
        self._unused_samples = samples.select_rows(slice(row_count, None)) if len(samples.qpos) > row_count else None
        return samples.select_rows(slice(row_count))

    def _sample_block(self, rng: np.random.Generator, row_count: int) -> ResetSamples:
        parameters = self._parameter_sampler.sample_parameters(rng, row_count)
        state = self._state_sampler.sample_initial_state(rng, row_count)
        return ResetSamples(self._converter.build_fields(parameters, row_count), *self._layout.to_coordinates(state))

    def clear(self) -> None:
        """Discard the unused rows, so that later resets depend only on the generator's state."""
        self._unused_samples = None

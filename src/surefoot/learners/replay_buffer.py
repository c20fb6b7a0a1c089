"""A ring buffer of transitions in host memory, with one row for each transition."""

from typing import NamedTuple, Self

import numpy as np

from surefoot.core.arrays import Array

_SCALAR_COLUMN_COUNT = 2  # reward and is_nonterminal


class Transitions(NamedTuple):
    """A batch of transitions. Observations are the critic's, whose leading columns are the actor's observation."""

    observation: Array
    action: Array
    reward: Array
    is_nonterminal: Array
    """0 if the next state is terminal, and 1 otherwise, including at a time limit."""
    next_observation: Array

    @classmethod
    def from_rows(cls, rows: Array, action_size: int) -> Self:
        """Split rows of a `ReplayBuffer`, shape (batch, columns), into their fields."""
        observation_size = (rows.shape[1] - action_size - _SCALAR_COLUMN_COUNT) // 2
        reward_column = observation_size + action_size
        return cls(
            observation=rows[:, :observation_size],
            action=rows[:, observation_size:reward_column],
            reward=rows[:, reward_column],
            is_nonterminal=rows[:, reward_column + 1],
            next_observation=rows[:, reward_column + _SCALAR_COLUMN_COUNT :],
        )


class ReplayBuffer(NamedTuple):
    """The most recent transitions. It is a named tuple so that checkpoints store it, but its arrays are mutated."""

    rows: np.ndarray
    insert_count: np.ndarray
    """The number of transitions that were ever added, as a scalar array."""

    @classmethod
    def create_empty(cls, capacity: int, observation_size: int, action_size: int) -> Self:
        """Return a buffer that holds up to `capacity` transitions."""
        column_count = 2 * observation_size + action_size + _SCALAR_COLUMN_COUNT
        return cls(rows=np.zeros((capacity, column_count), np.float32), insert_count=np.zeros((), np.int64))

    def add(self, transitions: Transitions, valid: np.ndarray) -> None:
        """Insert the transitions that the mask `valid` selects, overwriting the oldest ones if the buffer is full."""
        new_rows = np.column_stack(transitions)[valid]
        self.rows[(self.insert_count + np.arange(len(new_rows))) % len(self.rows)] = new_rows
        self.insert_count[...] += len(new_rows)

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Return rows that are sampled uniformly with replacement, shape (*shape, columns)."""
        stored_count = min(int(self.insert_count), len(self.rows))
        return self.rows.take(rng.integers(stored_count, size=shape), axis=0)

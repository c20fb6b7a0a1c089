"""Stacks the observations of consecutive control periods."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from surefoot.controller import memory_keys
from surefoot.controller.terms import ObservationState, ObservationTerm
from surefoot.core.symmetry import Mirror


class ObservationHistory(ObservationTerm):
    """The last `frame_count` frames, newest first. A frame is the concatenation of `frame_terms` in one period.

    At the start of an episode, every frame is a copy of the first.
    """

    def __init__(self, frame_terms: Mapping[str, ObservationTerm], frame_count: int) -> None:
        self.frame_terms, self._frame_count = frame_terms, frame_count
        frame_mirror = Mirror.concatenate([term.mirror for term in frame_terms.values()])
        self.mirror = Mirror.concatenate([frame_mirror] * frame_count)
        self.stored_size = len(frame_mirror) * (frame_count - 1)
        """The number of columns of all frames but the newest."""
        if self.stored_size:
            self.memory_sizes = {memory_keys.OBSERVATION_HISTORY: self.stored_size}

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return all frames, and store those that the next period needs."""
        frame = [term.compute_observation(state) for term in self.frame_terms.values()]
        if not self.stored_size:
            return jnp.concatenate(frame, axis=1)
        repeated_frame = jnp.concatenate(frame * (self._frame_count - 1), axis=1)
        older_frames = jnp.where(state.has_started, state.memory[memory_keys.OBSERVATION_HISTORY], repeated_frame)
        frames = jnp.concatenate([*frame, older_frames], axis=1)
        state.memory[memory_keys.OBSERVATION_HISTORY] = frames[:, : self.stored_size]
        return frames

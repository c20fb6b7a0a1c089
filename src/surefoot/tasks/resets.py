"""Applies a task's reset terms to the initial states that an engine samples."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.random import RandomSampler, count_random_columns
from surefoot.errors import ConfigError
from surefoot.physics.initial_state import InitialState
from surefoot.tasks.terms import ConfiguredTerm


def apply_reset_terms(
    terms: Iterable[ConfiguredTerm], state: InitialState, sampler: RandomSampler, hyperparameters: Hyperparameters
) -> InitialState:
    """Return `state` after each of `terms` in order. Raises ConfigError if one changes its type or a shape."""
    for configured in terms:
        new_state = configured.term.function(state, sampler, **configured.get_parameters(hyperparameters))
        if not isinstance(new_state, InitialState):
            raise ConfigError(
                f"{configured.config_key}: the term returned {type(new_state).__name__}; expected an InitialState, "
                "such as from state._replace(...)."
            )
        new_state = InitialState._make(jnp.asarray(values) for values in new_state)
        for field_name, expected, actual in zip(InitialState._fields, state, new_state, strict=True):
            if actual.shape != expected.shape:
                raise ConfigError(
                    f"{configured.config_key}: the term returned {field_name} with shape {actual.shape}; "
                    f"expected {expected.shape}."
                )
        state = new_state
    return state


class CompiledResetTerms:
    """`apply_reset_terms` as a host function, for states that always have the same shapes."""

    def __init__(self, terms: Iterable[ConfiguredTerm]) -> None:
        self._terms = tuple(terms)
        self._column_count: int | None = None
        self._apply_to_block = jax.jit(lambda block, *arguments: self._apply_terms(RandomSampler(block), *arguments))

    def _apply_terms(
        self, sampler: RandomSampler, state: InitialState, hyperparameters: Hyperparameters
    ) -> InitialState:
        return apply_reset_terms(self._terms, state, sampler, hyperparameters)

    def __call__(self, state: InitialState, rng: np.random.Generator, hyperparameters: Hyperparameters) -> InitialState:
        """Return the transformed `state`, with the terms' random numbers taken from `rng`."""
        world_count = len(state.position_m)
        if self._column_count is None:
            self._column_count = count_random_columns(self._apply_terms, world_count, state, hyperparameters)
        random_block = rng.random((world_count, self._column_count), np.float32)
        new_state: InitialState = self._apply_to_block(random_block, state, hyperparameters)
        return new_state

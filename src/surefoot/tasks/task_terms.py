"""The ordered terms of one task, and their evaluation, which is the same for simulated and for recorded steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from surefoot.core.hyperparameters import Hyperparameters
from surefoot.tasks.critic_observations import CriticTerm
from surefoot.tasks.step import MeasurementStep, Step
from surefoot.tasks.terms import ConfiguredTerm

type RewardFilter = Callable[[jax.Array, Step], jax.Array]
"""Maps the summed reward, shape (worlds,), to the reward that is used in its place."""


class StateTerm(NamedTuple):
    """A pytree that persists through an episode, for other terms to read from `Step.term_states`."""

    create: Callable[[MeasurementStep], Any]
    """Returns the value at the start of an episode."""
    update: Callable[[Any, MeasurementStep], Any]
    """Returns the value after a step, given the value before it."""


class Termination(NamedTuple):
    """A termination term. It counts as a fall unless `is_success` is set."""

    term: ConfiguredTerm
    is_success: bool = False


class Rewards(NamedTuple):
    """The rewards of one step. Each array has shape (worlds,)."""

    terms: dict[str, jax.Array]
    """The weighted value of each term, by name."""
    total: jax.Array
    """Their sum, after the reward filters."""


def clip_reward(reward: jax.Array, step: Step) -> jax.Array:
    """Return `reward` clipped below at zero, and zero at a fall, so that falling is never a way to avoid penalties."""
    return jnp.where(step.fell, 0.0, jnp.maximum(reward, 0.0))


@dataclass(frozen=True, kw_only=True)
class TaskTerms:
    """Terms by name, in the order of evaluation."""

    commands: Mapping[str, ConfiguredTerm]
    rewards: Mapping[str, ConfiguredTerm]
    reward_weights: Mapping[str, float]
    reward_filters: Sequence[RewardFilter]
    terminations: Mapping[str, Termination]
    resets: Mapping[str, ConfiguredTerm] = field(default_factory=dict)
    states: Mapping[str, StateTerm] = field(default_factory=dict)
    critic_observations: Sequence[CriticTerm] = ()

    @property
    def _step_terms(self) -> list[ConfiguredTerm]:
        termination_terms = [termination.term for termination in self.terminations.values()]
        return [*self.commands.values(), *self.rewards.values(), *termination_terms]

    @property
    def features(self) -> frozenset[str]:
        """The features that any command, reward or termination term requires."""
        return frozenset(feature for configured in self._step_terms for feature in configured.term.features)

    @property
    def hyperparameter_values(self) -> dict[str, Any]:
        """The reward weights and the terms' configured float parameters, by config key."""
        values: dict[str, Any] = {f"rewards.{name}": weight for name, weight in self.reward_weights.items()}
        for term in (*self._step_terms, *self.resets.values()):
            values |= term.hyperparameter_values
        return values

    def compute_command_errors(
        self, step: MeasurementStep, command: jax.Array, command_names: Sequence[str], hyperparameters: Hyperparameters
    ) -> dict[str, jax.Array]:
        """Return commanded minus true value for each command term. `command_names` are the columns of `command`."""
        return {
            name: command[:, command_names.index(name)] - term(step, hyperparameters)
            for name, term in self.commands.items()
        }

    def compute_terminations(self, step: Step, is_active: jax.Array | bool = True) -> tuple[Step, dict[str, jax.Array]]:
        """Return `step` with `fell` and `succeeded` set, and where each termination holds, by name.

        No termination holds where `is_active` is false. A success does not hold where an earlier term reports a fall.
        """
        masks = {}
        for name, (term, is_success) in self.terminations.items():
            mask = is_active & term(step, step.hyperparameters).astype(bool)
            if is_success:
                mask &= ~step.fell
                step = replace(step, succeeded=step.succeeded | mask)
            else:
                step = replace(step, fell=step.fell | mask)
            masks[name] = mask
        return step, masks

    def compute_rewards(self, step: Step) -> Rewards:
        """Return the weighted terms and their filtered sum, for a `step` that `compute_terminations` has returned."""
        hyperparameters = step.hyperparameters
        terms = {
            name: hyperparameters[f"rewards.{name}"] * term(step, hyperparameters)
            for name, term in self.rewards.items()
        }
        total = jnp.stack(list(terms.values()), axis=1).sum(axis=1) if terms else jnp.zeros(len(step.command))
        for filter_reward in self.reward_filters:
            total = filter_reward(total, step)
        return Rewards(terms, total)

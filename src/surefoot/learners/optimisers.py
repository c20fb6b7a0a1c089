"""The optimisers of the learners, with a linear learning rate schedule."""

from typing import Any, Literal, NamedTuple

import jax
import optax

from surefoot.core.arrays import Array

OptimiserName = Literal["muon", "adam"]


class LearningRateSchedule(NamedTuple):
    """A learning rate that is linear in the number of gradient steps. Each field may be a traced scalar."""

    initial_rate: Array
    final_rate: Array
    step_count: Array
    """The number of gradient steps after which the rate is `final_rate`; at least 1."""


def _select_muon_parameters(parameters: Any) -> Any:
    """Mark the weight matrices for Muon. Optax applies Adam to the rest: biases, and layers with one output."""

    def get_dimension_numbers(leaf: jax.Array) -> Any:
        is_matrix = leaf.ndim == 2 and min(leaf.shape) > 1
        return optax.contrib.MuonDimensionNumbers() if is_matrix else None

    return jax.tree.map(get_dimension_numbers, parameters)


def build_optimiser(name: OptimiserName, schedule: LearningRateSchedule) -> optax.GradientTransformation:
    """Return Adam (Kingma and Ba, 2015) or Muon (Jordan et al., 2024).

    The optimiser's state does not depend on `schedule`, so compiled code can build it from its own arguments.
    """

    def compute_learning_rate(step_index: jax.Array) -> Any:
        interpolate = optax.linear_schedule(schedule.initial_rate, schedule.final_rate, transition_steps=1)
        return interpolate(step_index / schedule.step_count)

    if name == "adam":
        return optax.adam(compute_learning_rate)
    return optax.contrib.muon(
        compute_learning_rate,
        beta=0.9,
        ns_steps=3,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=_select_muon_parameters,
    )

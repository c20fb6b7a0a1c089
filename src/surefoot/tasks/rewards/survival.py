"""The survival reward, and penalties for falls and non-foot contact."""

import jax
import jax.numpy as jnp

from surefoot.core.settings import NEEDS_RIGID_BODY, Requires
from surefoot.tasks.settings import NEEDS_BODY_SHAPES
from surefoot.tasks.step import Step
from surefoot.tasks.terms import reward_term

_NEEDS_REWARD_ON_CONTACT = Requires(
    lambda context: not (context.episode.stop_on_touch and context.episode.floor_reward),
    "episode.stop_on_touch counts non-foot contact as a fall, and episode.floor_reward sets the reward of a fall to 0",
    "Set episode.stop_on_touch = false",
)


@reward_term(name="alive")
def reward_survival(step: Step) -> jax.Array:
    """Add a constant, which keeps the total above the floor of zero while the penalties are large."""
    return jnp.ones(len(step.command))


@reward_term(name="fall")
def penalise_fall(step: Step) -> jax.Array:
    """Penalise a fall. This has an effect only if episode.floor_reward is false."""
    return -step.fell.astype(jnp.float32)


@reward_term(name="touch", requires=(NEEDS_RIGID_BODY, NEEDS_BODY_SHAPES, _NEEDS_REWARD_ON_CONTACT))
def penalise_non_foot_contact(step: Step) -> jax.Array:
    """Penalise ground contact of any part other than a foot."""
    return jnp.asarray(-step.truth.non_foot_contact.astype(jnp.float32))

"""The config sections of the learners."""

from collections.abc import Iterator
from typing import Annotated, Literal, override

from pydantic import Field

from surefoot.core.settings import Count, LayerWidths, NonNegative, Probability, Requires, Settings
from surefoot.learners.optimisers import OptimiserName

_NEEDS_NEW_NETWORKS = Requires(
    lambda context: not context.training.is_initialised_from("run"),
    "--from continues with the value that the earlier run learned",
)
_NEEDS_MULTI_STEP_HORIZON = Requires(
    lambda context: context.learner.horizon > 1, "the learner's horizon is 1", "Increase the horizon"
)
_NEEDS_REPEATED_UPDATES = Requires(
    lambda context: context.learner.epochs * context.learner.minibatches > 1,
    "the probability ratio is 1 in the only gradient step on each rollout",
    "Use ppo with several epochs or minibatches",
)


class LearnerSettings(Settings):
    """The settings that all learners have."""

    horizon: int = Field(default=8, ge=1, le=4096)
    """The rollout length: steps in each world between on-policy updates, and between rows of the training log.
    On a JAX engine, an off-policy actor is constant over a rollout of at most 16 steps; in a longer one it is updated
    at each step."""
    optimiser: OptimiserName = "muon"
    """Either "muon" or "adam". On the presets, Muon needs about half as many steps."""
    learning_rate: float = Field(default=6e-3, gt=0, le=1)
    """The initial learning rate."""
    final_learning_rate_share: Probability = 0.02
    """The learning rate decays linearly to this fraction of its initial value."""
    discount: float = Field(default=0.95, gt=0, lt=1)
    """The discount factor γ for each control step."""
    critic_hidden: LayerWidths = (128, 128)
    """The widths of the critic's hidden layers."""
    privileged_critic: bool = True
    """Asymmetric actor-critic: the critic also observes true velocity, contacts and latency. The actor does not."""

    def find_validation_errors(self, world_count: int, total_steps: int) -> Iterator[str]:
        """Yield a message for each setting that is invalid for a run of this size. It starts with the setting's key."""
        yield from ()


class PpoSettings(LearnerSettings):
    """Proximal policy optimisation."""

    epochs: int = Field(default=3, ge=1, le=100)
    """The number of passes over each rollout."""
    minibatches: int = Field(default=4, ge=1, le=4096)
    """The number of gradient steps in each epoch. It must divide worlds × horizon."""
    gae_lambda: Annotated[Probability, _NEEDS_MULTI_STEP_HORIZON] = 0.9
    """λ of generalised advantage estimation: the weight of later TD errors in the advantage."""
    clip: Annotated[float, _NEEDS_REPEATED_UPDATES] = Field(default=0.2, gt=0, le=1)
    """ε: the surrogate objective clips the probability ratio to 1 ± ε."""
    initial_deviation: Annotated[float, _NEEDS_NEW_NETWORKS] = Field(default=0.3, gt=0, le=10)
    """The initial standard deviation of the exploration noise, in units of network output."""
    entropy_bonus: NonNegative = 0.0
    """The weight of the policy's entropy in the objective. A larger one keeps more exploration noise."""
    smoothness: NonNegative = 0.0
    """The weight, in the actor's loss, of the change in its mean action between consecutive steps."""
    symmetry: bool = True
    """Constrain the weights so that mirrored observations give mirrored actions and equal values."""

    @override
    def find_validation_errors(self, world_count: int, total_steps: int) -> Iterator[str]:
        sample_count = world_count * self.horizon
        if sample_count % self.minibatches:
            yield f"minibatches ({self.minibatches}) must divide worlds × horizon ({sample_count})."


class A2cSettings(PpoSettings):
    """Advantage actor-critic: PPO with one gradient step on each rollout, so that clipping has no effect."""

    epochs: Literal[1] = 1
    """Always 1."""
    minibatches: Literal[1] = 1
    """Always 1."""


class OffPolicySettings(LearnerSettings):
    """The settings of the learners that have a replay buffer."""

    batch_size: int = Field(default=256, ge=1, le=65536)
    """The number of transitions in each gradient step."""
    updates_per_step: float = Field(default=0.0625, gt=0, le=100)
    """The update-to-data ratio: gradient steps of the critics for each collected transition."""
    actor_interval: int = Field(default=1, ge=1, le=100)
    """The number of gradient steps of the critics for each gradient step of the actor."""
    buffer_steps: Count = Field(default=1_000_000, ge=1, le=10**7)
    """The capacity of the replay buffer, in transitions."""
    warmup_steps: Count = Field(default=2000, ge=0)
    """Steps before the first update, including prefilled ones. Their actions are random, unless the actor is cloned."""
    target_rate: float = Field(default=0.02, gt=0, le=1)
    """τ of Polyak averaging: the weight of the online networks in each update of the target networks."""
    dropout: float = Field(default=0.0, ge=0, le=0.9)
    """The dropout probability in the critics' hidden layers."""
    layer_norm: bool = False
    """Apply layer normalisation in the critics' hidden layers."""

    @override
    def find_validation_errors(self, world_count: int, total_steps: int) -> Iterator[str]:
        if self.warmup_steps >= total_steps:
            yield f"warmup_steps ({self.warmup_steps}) must be less than the number of training steps ({total_steps})."


class SacSettings(OffPolicySettings):
    """Soft actor-critic, with automatic temperature."""

    initial_temperature: Annotated[float, _NEEDS_NEW_NETWORKS] = Field(default=0.1, gt=0, le=100)
    """The initial value of α, the weight of the policy's entropy."""
    target_entropy: float = Field(default=-1.0, ge=-10, le=0.69)
    """The entropy that the temperature is adjusted to reach, for each element of the action."""


class DroqSettings(SacSettings):
    """SAC with dropout and layer normalisation in its critics, and a high update-to-data ratio."""

    updates_per_step: float = Field(default=20, gt=0, le=100)
    """The update-to-data ratio: gradient steps of the critics for each collected transition."""
    actor_interval: int = Field(default=20, ge=1, le=100)
    """The number of gradient steps of the critics for each gradient step of the actor."""
    dropout: float = Field(default=0.01, ge=0, le=0.9)
    """The dropout probability in the critics' hidden layers."""
    layer_norm: bool = True
    """Apply layer normalisation in the critics' hidden layers."""


class Td3Settings(OffPolicySettings):
    """Twin delayed deep deterministic policy gradient."""

    actor_interval: int = Field(default=2, ge=1, le=100)
    """The number of gradient steps of the critics for each update of the actor and the target networks."""
    exploration_deviation: NonNegative = 0.1
    """The standard deviation of the exploration noise."""
    target_deviation: NonNegative = 0.2
    """The standard deviation of the target policy smoothing noise, which is clipped at 2.5 times this value."""


class TeacherSettings(Settings):
    """Imitation of the LQR, for balancing robots."""

    decay_per_step: NonNegative = 0.0
    """λ: after n steps, the teacher acts with probability exp(−λn). 0 disables it. Off-policy learners only."""
    prefill_steps: Count = Field(default=0, ge=0, le=10**7)
    """The number of teacher transitions that the replay buffer starts with. Off-policy learners only."""
    cloning_steps: Count = Field(default=0, ge=0, le=10**6)
    """The number of teacher steps for behaviour cloning, which initialises the actor."""


LEARNER_SETTINGS: dict[str, type[LearnerSettings]] = {
    "ppo": PpoSettings,
    "a2c": A2cSettings,
    "sac": SacSettings,
    "droq": DroqSettings,
    "td3": Td3Settings,
}
"""The config section of each value of `training.learner` that trains a network."""

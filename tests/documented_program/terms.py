"""A term of every type, with parameters."""

import jax.numpy as jnp
import numpy as np

import surefoot

TERM_OVERRIDES = {
    "commands.body_roll": {"range": [-0.1, 0.1], "gain": 1.0},
    "observations.roll_error": True,
    "actions.limit_change": {"max_rad": 0.2},
    "resets.initial_spin": {"max_rad_s": 0.5},
    "metrics.nose_height": True,
    "rewards.track_body_roll": {"weight": 1.0, "width": 0.1},
    "rewards.track_velocity.width": 0.3,
    "episode.endings": [{"name": "fall_on_height", "min_ratio": 0.5}],
}
SMALL_RUN = {"training.worlds": 4, "training.steps": 32, "controller.hidden": [8, 8], "ppo.critic_hidden": [8, 8]}


def register_terms():
    @surefoot.command_term(unit="rad", mirror_sign=-1, neutral_value=0.0, on_timeout="hold")
    def body_roll(step, *, gain=1.0):
        return -gain * step.truth.gravity[:, 1]

    @surefoot.observation_term(name="roll_error", signals=["gravity"], mirror_signs=[-1])
    def compute_roll_error(signals):
        return signals["command.body_roll"] + signals["gravity"][:, 1:2]

    @surefoot.action_term(signals=["previous_targets"])
    def limit_change(targets, signals, *, max_rad=0.1):
        previous_targets = signals["previous_targets"]
        return previous_targets + jnp.clip(targets - previous_targets, -max_rad, max_rad)

    @surefoot.reset_term
    def initial_spin(state, sampler, *, max_rad_s=1.0):
        spin_rad_s = sampler.sample_uniform(3, -max_rad_s, max_rad_s) + sampler.sample_normal(3, 0.1)
        velocity_m_s = state.world_velocity_m_s * sampler.sample_bernoulli(0.5).reshape(-1, 1)
        assert state.orientation.shape[1] == 4
        return state._replace(body_angular_velocity_rad_s=spin_rad_s, world_velocity_m_s=velocity_m_s)

    @surefoot.metric(unit="m", label="Nose height")
    def nose_height(step):
        return step.truth.base_height_m - 0.4 * step.truth.gravity[:, 0]


def train_with_terms_of_every_type():
    register_terms()
    run = surefoot.train("anymal", SMALL_RUN | TERM_OVERRIDES, out="runs/terms")
    metadata = run.load_controller().metadata
    assert metadata["ticks_per_period"] == 1
    assert metadata["morphology"]["name"] == "quadruped"
    assert metadata["commands"][-1]["on_timeout"] == "hold"
    figures = surefoot.evaluate(run, episodes=2, seed=0).figures
    assert 0.1 < figures["nose_height"].value < 0.7
    assert np.isfinite(figures["body_roll_error"].value)

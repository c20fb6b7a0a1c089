"""The ANYmal paper's rewards and termination rules, against its corrected reference values, and the gaits."""

import numpy as np
import pytest

import surefoot
from surefoot.controller.gait import compute_lift_off_phases
from surefoot.core.arrays import to_float32
from surefoot.evaluation import gait_metrics
from surefoot.robots import ROBOTS
from surefoot.robots.kinematics import compute_stance_geometry
from surefoot.tasks.reproductions.anymal_report import EpisodeFrame
from surefoot.tasks.terms import EPISODE_FRAME
from surefoot.training.builders import build_environment

REWARD_NAMES = (
    "radial_velocity",
    "side",
    "clipped_velocity",
    "distance",
    "posture_match",
    "torque_budget",
    "smoothness",
    "off_course",
)
# The phase at which each of the LF, RF, LH and RH feet lifts off.
LIFT_OFF_PHASES = {
    "trot": [0, 0.5, 0.5, 0],
    "pace": [0, 0.5, 0, 0.5],
    "bound": [0, 0, 0.5, 0.5],
    "walk": [0, 0.5, 0.75, 0.25],
}


@pytest.fixture(scope="module")
def evaluate_step(compile_finish_step):
    """Return a function that gives the timestep and the reward terms of `anymal-forward` for a synthetic state.

    The episode started at (2, 3) facing the y axis, and has reached a distance of 1 m. The arguments are in its frame.
    """
    overrides = {f"rewards.{name}": 1 for name in REWARD_NAMES} | {"pushes.rate_hz": 0}
    environment = build_environment(surefoot.load_config("anymal-forward", overrides), 1)
    environment.reset(np.random.default_rng(0))
    frame = EpisodeFrame(to_float32([[2, 3]]), to_float32([[0, 1]]), to_float32([1]))
    initial_state = environment.state._replace(term_states={EPISODE_FRAME: frame})
    initial_robot_state = environment.engine.read_state()
    finish_step = compile_finish_step(environment)

    def evaluate(forward_m=2.0, left_m=0.0, forward_m_s=0.0, left_m_s=0.0, action_change=0.0, **state_fields):
        robot_state = initial_robot_state._replace(
            position_m=to_float32([[2 - left_m, 3 + forward_m, 0.5]]),
            world_velocity_m_s=to_float32([[-left_m_s, forward_m_s, 0]]),
            **{name: np.array([value]) for name, value in state_fields.items()},
        )
        state = initial_state._replace(action_change=np.full((1, 12), action_change, np.float32))
        return finish_step(state, robot_state)

    return evaluate


def test_rewards_match_reference_values_at_rest(evaluate_step):
    _, rewards = evaluate_step(joint_torque_nm=np.full(12, -600 / 16 / 12), action_change=0.1)
    assert rewards["radial_velocity"] == pytest.approx(0.201897, abs=1e-6)
    assert 0.8 * rewards["radial_velocity"] + 0.2 * rewards["side"] == pytest.approx(0.361517, abs=1e-6)
    assert rewards["torque_budget"] == pytest.approx(0.011109, abs=1e-6)
    assert rewards["smoothness"] == pytest.approx(-0.1 * 12**0.5)


def test_rewards_match_reference_values_in_motion(evaluate_step):
    joint_position_rad = np.array(ROBOTS["anymal"].stance_rad) + np.pi / 4 * np.resize([1, -1], 12)
    _, rewards = evaluate_step(1.2, 0.5, 0.4, -1, joint_position_rad=joint_position_rad, joint_torque_nm=np.zeros(12))
    # The robot faces the x axis, perpendicular to its initial heading.
    assert rewards.pop("off_course") == pytest.approx(-1, abs=1e-3)
    expected = {"radial_velocity": 1, "side": 1 / np.e, "clipped_velocity": 0.25, "distance": 1.3}
    assert rewards == pytest.approx(expected | {"posture_match": 7 / 8, "torque_budget": 1, "smoothness": 0})
    assert evaluate_step(forward_m_s=-5)[1]["clipped_velocity"] == -1


def test_reward_is_zero_below_the_maximum_distance(evaluate_step):
    assert evaluate_step(forward_m=1.01, forward_m_s=0.4)[0].reward > 1
    assert evaluate_step(forward_m=0.99, forward_m_s=0.4)[0].reward == 0


def test_episode_terminates_outside_the_corridor_and_on_non_foot_contact(evaluate_step):
    cases = [{"left_m": 1.49}, {"left_m": 1.51}, {"left_m": -1.51}, {"non_foot_contact": True}]
    assert [evaluate_step(**case)[0].terminated.item() for case in cases] == [False, True, True, True]


@pytest.mark.extended
def test_anymal_forward_holds_speed_and_heading(tmp_path):
    scorecard = surefoot.evaluate(surefoot.train("anymal-forward", out=tmp_path), episodes=30, seed=0)
    assert {name: metric.value for name, metric in scorecard.figures.items() if not metric.passed} == {}
    distance_m = scorecard.trajectories.qpos[-1, :, 0] - scorecard.trajectories.qpos[49, :, 0]
    assert distance_m.mean() / 18 == pytest.approx(0.4, abs=0.015)
    assert scorecard.figures["stride_length"].value == pytest.approx(0.4 / 2.5, rel=0.05)


@pytest.mark.extended
@pytest.mark.parametrize("gait_name", LIFT_OFF_PHASES)
def test_measured_contacts_match_only_the_trained_gait(gait_name, get_trained_run, tmp_path):
    foot_position_m = compute_stance_geometry(ROBOTS["anymal"]).foot_position_m
    np.testing.assert_array_equal(compute_lift_off_phases(gait_name, foot_position_m), LIFT_OFF_PHASES[gait_name])
    overrides = {"gait.name": gait_name, "training.steps": 400_000, "rewards.foot_timing": 3}
    run = get_trained_run("anymal") if gait_name == "trot" else surefoot.train("anymal", overrides, out=tmp_path)
    trajectories = surefoot.evaluate(run, episodes=10, seed=0).trajectories
    phase_errors = {
        name: gait_metrics.compute_phase_error(trajectories, run.config.gait.frequency_hz, np.array(phases))
        for name, phases in LIFT_OFF_PHASES.items()
    }
    assert phase_errors.pop(gait_name) < 0.06
    assert min(phase_errors.values()) > 0.18

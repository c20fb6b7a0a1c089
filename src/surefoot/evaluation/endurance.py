"""Motor load, self-collision, and stability over a ten-minute episode."""

from collections.abc import Callable
from functools import partial

import numpy as np

from surefoot.evaluation import diagnoses
from surefoot.evaluation.estimates import Estimate, estimate_mean
from surefoot.evaluation.gait_metrics import measure_self_collision
from surefoot.evaluation.metric import Metrics, Target, create_metrics
from surefoot.evaluation.scenarios import Scenario, build_cyclic_schedule, create_evaluation_rng, has_diverged
from surefoot.evaluation.simulation import SimulationFactory
from surefoot.evaluation.suites import Suite
from surefoot.evaluation.tracking_metrics import compute_velocity_error, select_upright_samples
from surefoot.evaluation.trajectories import Trajectories
from surefoot.robots import Robot

ENDURANCE_DURATION_S = 600.0
ENDURANCE_METRIC_KEY = "upright_minutes"

_STREAM_ID = 20
_HOLD_S = 6.0
_RAMP_S = 2.0
_MINUTE_S = 60


def measure_motor_load(robot: Robot, trajectories: Trajectories) -> Metrics:
    """Return the load of the most loaded motor over whole episodes, and the self-collision rate if it is simulated."""

    def estimate_max_percent(get_series: Callable[[Trajectories], np.ndarray], exponent: float = 1) -> Estimate:
        def compute_percent(batch: Trajectories) -> float:
            motor_means = select_upright_samples(batch, get_series(batch), start_s=0).mean(axis=(0, 1))
            return 100 * motor_means.max() ** exponent

        return estimate_mean(trajectories, compute_percent)

    def compute_load(batch: Trajectories) -> np.ndarray:
        return np.asarray(batch.torque_nm / robot.limit_nm)

    estimates = {
        "rms_torque": estimate_max_percent(lambda batch: compute_load(batch) ** 2, exponent=1 / 2),
        "saturation": estimate_max_percent(lambda batch: np.asarray(batch.saturated)),
        "torque_jitter": estimate_max_percent(lambda batch: np.abs(np.diff(compute_load(batch), axis=0))),
    }
    return create_metrics(estimates) | measure_self_collision(trajectories)


def _build_endurance_scenario(suite: Suite) -> Scenario:
    """Return one episode that repeats the same commands every minute, so that a change in error shows drift."""
    rng = create_evaluation_rng(suite.seed, _STREAM_ID, 0)
    commands = suite.command_space.sample_uniform(rng, round(_MINUTE_S / _HOLD_S), 1)
    commands[-1] = suite.clipped_neutral_commands[:1]  # the schedule starts from its last command
    return Scenario(
        _STREAM_ID,
        commands[0],
        commands[0],
        duration_s=ENDURANCE_DURATION_S,
        sample_period_s=0.1,
        command_schedule=build_cyclic_schedule(commands, _HOLD_S, _RAMP_S),
        is_finished=has_diverged,
    )


def measure_endurance(suite: Suite, build_simulation: SimulationFactory) -> Metrics:
    """Simulate one long episode. Return the time until a fall, and the velocity error of the first and last minute."""
    trajectories = build_simulation(1, suite.command_ranges).run(_build_endurance_scenario(suite), suite.seed)
    fallen = trajectories.fallen[:, 0]
    upright_s = trajectories.period_s * fallen.argmax() if fallen.any() else ENDURANCE_DURATION_S

    samples_per_minute = round(_MINUTE_S / trajectories.period_s)
    first_minute = trajectories.select_samples(slice(samples_per_minute))
    last_minute = trajectories.select_samples(slice(-samples_per_minute, None))
    compute_error = partial(compute_velocity_error, start_s=0)
    estimates = {
        ENDURANCE_METRIC_KEY: Estimate(float(upright_s / _MINUTE_S), episode_count=1),
        "first_minute_error": estimate_mean(first_minute, compute_error),
        "last_minute_error": estimate_mean(last_minute, compute_error),
    }
    target = Target(diagnoses.ENDURANCE, at_least=ENDURANCE_DURATION_S / _MINUTE_S)
    return create_metrics(estimates, {ENDURANCE_METRIC_KEY: target})

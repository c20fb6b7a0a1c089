"""The feedback gains, closed-loop poles and stability margins of a balancing controller."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.evaluation.controller_under_test import ControllerUnderTest
from surefoot.evaluation.perturbations import Perturbation
from surefoot.evaluation.scenarios import Scenario, has_diverged
from surefoot.explanations.linearisation import LinearisedLoop, build_nominal_simulation, linearise_loop

GAIN_TITLES = (
    "forward velocity (N m per m/s)",
    "pitch rate (N m per rad/s)",
    "yaw rate (N m per rad/s)",
    "pitch (N m per rad)",
    "distance (N m per m)",
    "heading (N m per rad)",
)
MAX_GAIN_FACTOR = 50.0
MAX_DELAY_S = 0.3
GAIN_HOLD_S = 0.2
"""The time for which an offset is held before its gain is measured. It is about the time constant of a fall."""

_SEGWAY_STATE_SIZE = 4
_INTEGRATED_STATES = [0, 2]  # forward velocity and yaw rate
_NEUTRAL_POLE_TOLERANCE_PER_S = 0.05  # the poles of position, heading and wheel angles are zero, except for rounding
_MIN_EIGENVALUE = 1e-3  # smaller magnitudes are pure delays, whose poles are at minus infinity
_GAIN_GRID_SIZE, _DELAY_GRID_SIZE, _BISECTION_STEP_COUNT = 20, 31, 8

# The simulated delay margin.
_SIMULATED_DELAY_COUNT = 80
_MIN_SIMULATED_DELAY_S = 0.002
_SIMULATED_DURATION_S = 12.0
_PUSH_M_S = 0.02
_INITIAL_YAW_RATE_RAD_S = 0.05
_MAX_RIPPLE_FRACTION = 0.01  # of the wheel's torque limit


@dataclass(frozen=True)
class StabilityAnalysis:
    """The properties of a closed loop that is linearised at rest."""

    gains: np.ndarray
    """Wheel torque per unit of each of `GAIN_TITLES`, after an offset is held for `hold_s`; shape (wheels, 6)."""
    initial_gains: np.ndarray
    """The gains on the four Segway states in the first control period of an offset, shape (wheels, 4)."""
    hold_s: float
    """`GAIN_HOLD_S`, rounded to an integer number of control periods."""
    poles: np.ndarray
    """Complex, in 1/s, slowest first."""
    gain_margin: tuple[float, float] | None
    """The minimum and the maximum stable factor on the wheel torques. None if the loop is unstable."""
    delay_margin_s: float | None
    """The latency at which the linear loop becomes unstable. None if it is unstable without any."""
    simulated_delay_margin_s: float | None
    """The maximum latency at which the simulated robot comes to rest. None if it never does."""

    @property
    def least_damped_pole(self) -> complex:
        """The pole with the lowest damping ratio, in 1/s. Of a conjugate pair, the one above the real axis."""
        pole = self.poles[np.argmax(self.poles.real / np.abs(self.poles))]
        return complex(pole.real, abs(pole.imag))

    @property
    def min_damping_ratio(self) -> float:
        """The lowest damping ratio of any pole. It is negative if the loop is unstable."""
        return -self.least_damped_pole.real / abs(self.least_damped_pole)

    def as_dict(self) -> dict[str, Any]:
        """Return the analysis as JSON-serialisable values."""
        return {
            "gains": dict(zip(GAIN_TITLES, self.gains.T.tolist(), strict=True)),
            "initial_gains": dict(zip(GAIN_TITLES[:_SEGWAY_STATE_SIZE], self.initial_gains.T.tolist(), strict=True)),
            "hold_s": self.hold_s,
            "poles": [[pole.real, pole.imag] for pole in self.poles.tolist()],
            "min_damping_ratio": self.min_damping_ratio,
            "gain_margin": self.gain_margin,
            "delay_margin_s": self.delay_margin_s,
            "simulated_delay_margin_s": self.simulated_delay_margin_s,
        }


def _compute_step_response(loop: LinearisedLoop, period_count: int, *, integrate: bool) -> np.ndarray:
    """Return the wheel torques for a held unit of each Segway state, shape (period_count + 1, wheels, 4)."""
    sensor_jacobian, motor_count = loop.plant.c @ loop.plant.segway_basis, loop.plant.b.shape[1]
    memory, torques = np.zeros((len(loop.integrator_mask), _SEGWAY_STATE_SIZE)), []
    for _ in range(period_count + 1):
        for jacobian in loop.controller_jacobians:
            action, memory = np.split(jacobian @ np.vstack([sensor_jacobian, memory]), [motor_count])
        if not integrate:
            memory[loop.integrator_mask] = 0
        torques.append(action[loop.wheel_motor_indices])
    return np.array(torques)


def compute_gains(loop: LinearisedLoop) -> tuple[np.ndarray, np.ndarray, float]:
    """Return `gains`, `initial_gains` and `hold_s` of a `StabilityAnalysis`.

    The response to a held offset is the state's gain, plus `hold_s` times the gain of its integral, if it has one.
    The integral's part is what disappears when the controller's integrators are frozen. Nothing is extrapolated,
    because a network that observes its last action responds with a lag, and may not settle at all.
    """
    period_count = max(round(GAIN_HOLD_S / loop.period_s), 1)
    hold_s = period_count * loop.period_s
    response = _compute_step_response(loop, period_count, integrate=True)
    frozen_response = _compute_step_response(loop, period_count, integrate=False)
    integral_response = (response[-1] - frozen_response[-1])[:, _INTEGRATED_STATES]
    state_gains = response[-1].copy()
    state_gains[:, _INTEGRATED_STATES] -= integral_response
    return np.hstack([state_gains, integral_response / hold_s]), response[0], hold_s


def _compute_poles(loop: LinearisedLoop) -> np.ndarray:
    """Return the closed loop's poles in 1/s, slowest first, without the neutral modes and the pure delays."""
    eigenvalues = np.linalg.eigvals(loop.compute_transition_matrix()).astype(complex)
    poles = np.log(eigenvalues[np.abs(eigenvalues) > _MIN_EIGENVALUE]) / loop.period_s
    return np.asarray(np.sort(poles[np.abs(poles) > _NEUTRAL_POLE_TOLERANCE_PER_S])[::-1])


def _is_stable(loop: LinearisedLoop, gain_factor: float = 1.0, delay_s: float = 0.0) -> bool:
    spectral_radius = np.abs(np.linalg.eigvals(loop.compute_transition_matrix(gain_factor, delay_s))).max()
    return bool(spectral_radius < np.exp(_NEUTRAL_POLE_TOLERANCE_PER_S * loop.period_s))


def _find_stability_boundary(is_stable: Callable[[float], bool], grid: np.ndarray) -> float:
    """Return the last stable value along `grid`, refined by bisection. `grid[0]` must be stable."""
    first_unstable_index = next((index for index, value in enumerate(grid) if not is_stable(value)), None)
    if first_unstable_index is None:
        return float(grid[-1])
    stable, unstable = grid[first_unstable_index - 1], grid[first_unstable_index]
    for _ in range(_BISECTION_STEP_COUNT):
        midpoint = (stable + unstable) / 2
        if is_stable(midpoint):
            stable = midpoint
        else:
            unstable = midpoint
    return float(stable)


def _find_gain_margin(loop: LinearisedLoop) -> tuple[float, float] | None:
    if not _is_stable(loop):
        return None

    def find_boundary(final_factor: float) -> float:
        grid = np.geomspace(1, final_factor, _GAIN_GRID_SIZE)
        return _find_stability_boundary(lambda factor: _is_stable(loop, gain_factor=factor), grid)

    return find_boundary(1 / MAX_GAIN_FACTOR), find_boundary(MAX_GAIN_FACTOR)


def _find_delay_margin_s(loop: LinearisedLoop) -> float | None:
    if not _is_stable(loop):
        return None
    grid_s = np.linspace(0, MAX_DELAY_S, _DELAY_GRID_SIZE)
    return _find_stability_boundary(lambda delay_s: _is_stable(loop, delay_s=delay_s), grid_s)


def _simulate_delay_margin_s(controller_under_test: ControllerUnderTest) -> float | None:
    """Return the latency up to which the wheel torques always settle after a slow turn and a small push."""
    robot, episode_count = controller_under_test.robot, _SIMULATED_DELAY_COUNT
    latency_s = np.geomspace(_MIN_SIMULATED_DELAY_S, MAX_DELAY_S, episode_count)
    neutral_command = np.tile(controller_under_test.neutral_command, (episode_count, 1))
    is_yaw_rate = np.array(controller_under_test.controller.command_names) == "yaw_rate"
    scenario = Scenario(
        0,
        neutral_command + _INITIAL_YAW_RATE_RAD_S * is_yaw_rate,
        neutral_command,
        duration_s=_SIMULATED_DURATION_S,
        perturbation=Perturbation(latency_s=latency_s[:, None], push_m_s=np.tile([_PUSH_M_S, 0], (episode_count, 1))),
        is_finished=has_diverged,
    )
    trajectories = build_nominal_simulation(controller_under_test, episode_count).run(scenario, 0)

    wheel_indices = list(robot.wheel_motor_indices)
    final_torques_nm = trajectories.torque_nm[-len(trajectories.torque_nm) // 6 :, :, wheel_indices]
    ripple_nm = final_torques_nm.std(axis=0).max(axis=1)
    max_ripple_nm = _MAX_RIPPLE_FRACTION * robot.motors[wheel_indices[0]].limit_nm
    has_settled = ~trajectories.fallen[-1] & (ripple_nm < max_ripple_nm)
    settled_count = int(np.logical_and.accumulate(has_settled).sum())
    return float(latency_s[settled_count - 1]) if settled_count else None


def compute_delay_margin_s(controller_under_test: ControllerUnderTest) -> float | None:
    """Return the delay at which a balancing robot's closed loop, linearised at rest, becomes unstable.

    The result is at most `MAX_DELAY_S`. It is None if the robot falls at rest or is unstable with no delay.
    """
    robot = controller_under_test.robot
    if not robot.morphology.balances_on_wheels:
        raise ValueError(f"A delay margin is defined only for balancing robots, and {robot.name} is not one.")
    loop = linearise_loop(controller_under_test)
    return None if loop is None else _find_delay_margin_s(loop)


def analyse_stability(controller_under_test: ControllerUnderTest) -> StabilityAnalysis | None:
    """Analyse the nominal robot at rest, without latency, drag or noise. Return None if it falls."""
    loop = linearise_loop(controller_under_test)
    if loop is None:
        return None
    gains, initial_gains, hold_s = compute_gains(loop)
    return StabilityAnalysis(
        gains=gains,
        initial_gains=initial_gains,
        hold_s=hold_s,
        poles=_compute_poles(loop),
        gain_margin=_find_gain_margin(loop),
        delay_margin_s=_find_delay_margin_s(loop),
        simulated_delay_margin_s=_simulate_delay_margin_s(controller_under_test),
    )

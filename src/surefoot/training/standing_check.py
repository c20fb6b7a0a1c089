"""Checks by simulation, before training, that an imported robot can hold its stance."""

import shlex
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from surefoot.config.loader import load_config
from surefoot.config.schema import Config
from surefoot.controller.lqr_design import CONSERVATIVE_WEIGHTS, compute_lqr_gain
from surefoot.core.jax_config import use_cpu
from surefoot.core.morphology import WALKING_MORPHOLOGIES, WHEELED_BIPED, WHEELED_PENDULUM
from surefoot.errors import ConfigError
from surefoot.physics.engine import ControlInput, Engine, EngineSettings, RobotState
from surefoot.physics.initial_state import JointLayout
from surefoot.physics.registry import build_engine
from surefoot.physics.settings import PhysicsSettings, StartSettings
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_stance_torque_nm, compute_standing_targets_rad
from surefoot.robots.variants import apply_gains, apply_identified_parameters
from surefoot.sensors.proprioception import compute_segway_state

_PERIOD_S = 0.02
_STEP_COUNT = 150
_INITIAL_TILT_RAD = 0.02
_EVALUATION_PHYSICS = PhysicsSettings(timestep_s=0.002, collisions="all")

_MAX_TORQUE_FRACTION = 0.9  # of a motor's limit
_MAX_SAG_FRACTION = 0.25  # of the stance height
_MAX_TILT_RAD = 0.25
_MAX_JOINT_SPEED_RAD_S = 1.0

_KP_INCREASE_FACTORS = (1.25, 1.6, 2.0, 3.0, 5.0, 10.0, 20.0)
_KP_DECREASE_FACTORS = (0.7, 0.5, 0.25, 0.1)
_KD_INCREASE_FACTORS = (2, 5, 20)

type _StandingPolicy = Callable[[RobotState], np.ndarray]
"""Maps the state of one world to its motor targets, shape (motors,)."""


class _Failure(NamedTuple):
    cause: str
    relevant_keys: str
    """The config keys for the user to check."""
    kp_factors: tuple[float, ...] = ()
    """The factors on the stiffness that may help, in the order in which to try them."""
    kd_factors: tuple[float, ...] = ()
    """The factors on the damping alone, which are tried first."""


def _build_position_policy(robot: Robot) -> _StandingPolicy:
    """Hold constant position targets."""
    targets = compute_standing_targets_rad(robot)
    return lambda _: targets


def _build_lqr_policy(robot: Robot) -> _StandingPolicy:
    """Hold any legs with gravity compensation, and balance on the wheels with the LQR."""
    assert robot.segway
    kp = np.array([motor.kp for motor in robot.motors])
    deflection_rad = compute_stance_torque_nm(robot) / np.maximum(kp, 1e-9)
    nominal_targets = np.where(kp > 0, compute_standing_targets_rad(robot) + deflection_rad, 0)
    gain = robot.wheel_selection_matrix @ compute_lqr_gain(robot.segway, CONSERVATIVE_WEIGHTS, _PERIOD_S)
    compute_state = jax.jit(partial(compute_segway_state, robot))
    error_sums = np.zeros(2)

    def compute_targets(robot_state: RobotState) -> np.ndarray:
        segway_state = np.asarray(compute_state(robot_state))[0]
        targets = nominal_targets - gain @ [*segway_state, *error_sums]
        error_sums[:] -= segway_state[::2]  # the forward velocity and the yaw rate, whose commands are 0
        return targets

    return compute_targets


_POLICY_BUILDERS: dict[str, Callable[[Robot], _StandingPolicy]] = {
    **{morphology.name: _build_position_policy for morphology in WALKING_MORPHOLOGIES},
    WHEELED_BIPED.name: _build_lqr_policy,
    WHEELED_PENDULUM.name: _build_lqr_policy,
}
"""By morphology: the builder of the simplest policy with which the robot should stand."""


def _find_torque_failure(robot: Robot) -> _Failure | None:
    stance_torque_nm = np.abs(compute_stance_torque_nm(robot))
    for index, motor in enumerate(robot.motors):
        if motor.mode == "position" and stance_torque_nm[index] > _MAX_TORQUE_FRACTION * motor.limit_nm:
            return _Failure(
                f"{motor.joint} needs {stance_torque_nm[index]:.3g} N m to hold the stance, "
                f"and its limit is {motor.limit_nm:g} N m",
                "model.mass_kg, and motors.limit_nm after any gearbox",
            )
    return None


def _find_final_state_failure(robot: Robot, state: RobotState) -> _Failure | None:
    _, x, y, _ = state.orientation[0]
    tilt_rad = 2 * np.hypot(x, y - np.sin(robot.stance.pitch_rad / 2))  # from the stance, for small angles
    if tilt_rad > _MAX_TILT_RAD:
        return _Failure(
            f"its base tilts by {tilt_rad:.2f} rad",
            "motors.stance_rad, limit_nm and rotor_inertia_kg_m2",
            _KP_INCREASE_FACTORS,
        )
    height_m, min_height_m = state.position_m[0, 2], (1 - _MAX_SAG_FRACTION) * robot.stance.height_m
    if height_m < min_height_m:
        return _Failure(
            f"its base height, {height_m:.3g} m, is below {min_height_m:.3g} m",
            "model.mass_kg and motors.limit_nm",
            _KP_INCREASE_FACTORS,
        )
    joint_speed_rad_s = np.abs(state.joint_velocity_rad_s[0, robot.is_position_controlled]).max(initial=0)
    if joint_speed_rad_s > _MAX_JOINT_SPEED_RAD_S:
        return _Failure(
            f"its legs oscillate at {joint_speed_rad_s:.3g} rad/s",
            "physics.timestep_s and motors.kd",
            _KP_DECREASE_FACTORS,
            _KD_INCREASE_FACTORS,
        )
    return None


def _restore_upright_base(engine: Engine, layout: JointLayout, state: RobotState) -> None:
    """Constrain a biped's base to vertical translation, so that its legs carry its weight but need not balance it."""
    qpos, vertical = engine.qpos.copy(), np.array([0, 0, 1])
    qpos[:, 3:7] = 1, 0, 0, 0
    initial_state = layout.to_initial_state(qpos, np.zeros_like(qpos[:, 1:]))._replace(
        world_velocity_m_s=vertical * state.world_velocity_m_s, joint_velocity_rad_s=state.joint_velocity_rad_s
    )
    engine.set_state(initial_state._replace(position_m=vertical * state.position_m))


def _simulate_standing(robot: Robot, physics: PhysicsSettings) -> _Failure | None:
    leg_length_m = (robot.wheel_legs.stance_length_m,) * 2 if robot.wheel_legs else None
    start = StartSettings(tilt_rad=_INITIAL_TILT_RAD, leg_length_m=leg_length_m)
    engine, rng = build_engine(robot, 1, EngineSettings(physics=physics, start=start)), np.random.default_rng(0)
    engine.reset(np.arange(1), rng)
    compute_targets = _POLICY_BUILDERS[robot.morphology.name](robot)
    substep_count, state = round(_PERIOD_S / physics.timestep_s), engine.read_state()
    layout = JointLayout.from_robot(robot)
    for _ in range(_STEP_COUNT):
        if robot.morphology.balances_on_feet:
            _restore_upright_base(engine, layout, state)
        targets = np.tile(compute_targets(state), (1, substep_count, 1))
        engine.step(ControlInput(targets, np.zeros((1, 2))), rng)
        state = engine.read_state()
        if state.diverged[0]:
            return _Failure(
                "its simulation diverges", "physics.timestep_s and motors.rotor_inertia_kg_m2", _KP_DECREASE_FACTORS
            )
        if state.non_foot_contact[0]:
            cause = f"{engine.find_lowest_body_name(0)} touches the ground"
            return _Failure(cause, "motors.stance_rad and limit_nm", _KP_INCREASE_FACTORS)
    return _find_final_state_failure(robot, state)


def _find_failure(config: Config) -> _Failure | None:
    """Simulate three seconds of standing, with evaluation's physics and then training's. Built-in robots are exempt."""
    if not (config.model and config.physics):
        return None
    robot = apply_identified_parameters(config.robot_spec, config.fitted)
    robot = apply_gains(robot, config.controller.kp, config.controller.kd)
    if failure := _find_torque_failure(robot):
        return failure
    for physics in (_EVALUATION_PHYSICS, config.physics.model_copy(update={"process_noise": 0.0})):
        if failure := _simulate_standing(robot, physics):
            return failure
    return None


def _scale_gain(config: Config, name: str, factor: float) -> dict[str, Any]:
    """Return the override that multiplies the gain `name`, under the key that sets it."""
    if (value := getattr(config.controller, name)) is not None:
        return {f"controller.{name}": float(f"{factor * value:.2g}")}
    values = [float(f"{factor * value:.2g}") for value in getattr(config.motors, name)]
    return {f"motors.{name}": values[0] if len(set(values)) == 1 else values}


def _propose_overrides(config: Config, failure: _Failure) -> Iterator[dict[str, Any]]:
    if not config.robot_spec.leg_motor_indices:
        return
    for factor in failure.kd_factors:
        yield _scale_gain(config, "kd", factor)
    for factor in failure.kp_factors:  # at a constant damping ratio
        yield _scale_gain(config, "kp", factor) | _scale_gain(config, "kd", factor**0.5)


@use_cpu()
def can_stand(config: Config) -> bool:
    """Return whether the robot of `config` holds its stance."""
    return _find_failure(config) is None


@use_cpu()
def check_standing(config: Config) -> None:
    """Raise `ConfigError` unless the robot holds its stance. The message proposes gains with which it does, if any."""
    failure = _find_failure(config)
    if failure is None:
        return
    message = f"{config.robot} does not stand: {failure.cause}."
    for overrides in _propose_overrides(config, failure):
        try:
            proposed_config = load_config(config, overrides)
        except ConfigError:  # the gain is outside the key's bounds
            continue
        if can_stand(proposed_config):
            arguments = shlex.join(f"{key}={str(value).replace(' ', '')}" for key, value in overrides.items())
            raise ConfigError(f"{message} Try {arguments}, with which it stands, or check {failure.relevant_keys}.")
    raise ConfigError(f"{message} Check {failure.relevant_keys}.")

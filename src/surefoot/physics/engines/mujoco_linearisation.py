"""Linearises the MuJoCo model of a balancing robot.

The state is the position (in the tangent space) and the velocity of every degree of freedom, followed by the base's
mean linear acceleration over the last control period, which the accelerometer measures.
"""

import mujoco
import numpy as np

from surefoot.physics.engines.state_reader import MujocoOutputs
from surefoot.robots import Robot

_ACCELERATION_SIZE = 3
_FINITE_DIFFERENCE_STEP = 1e-7


def compute_transition_matrices(
    model: mujoco.MjModel, data: mujoco.MjData, motor_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return A and B for one substep at `data`, with zero rows for the acceleration. Changes the solver tolerance."""
    model.opt.tolerance = 0  # early termination would make the step discontinuous
    state_matrix, input_matrix = np.zeros((2 * model.nv, 2 * model.nv)), np.zeros((2 * model.nv, model.nu))
    mujoco.mjd_transitionFD(model, data, _FINITE_DIFFERENCE_STEP, True, state_matrix, input_matrix, None, None)
    return (
        np.pad(state_matrix, (0, _ACCELERATION_SIZE)),
        np.pad(input_matrix[:, :motor_count], ((0, _ACCELERATION_SIZE), (0, 0))),
    )


def compute_segway_basis(robot: Robot, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Return the state change for a unit of forward speed, pitch rate, yaw rate and pitch, shape (states, 4).

    The wheels roll without slipping. The kinematics in `data` must be current.
    """
    dof_count, body_to_world = model.nv, data.xmat[1].reshape(3, 3)
    wheel_position_m = data.geom_xpos[[model.geom(wheel.geom).id for wheel in robot.wheels]]
    axle_centre_m = wheel_position_m.mean(axis=0)
    left, up, axle_to_base_m = body_to_world[:, 1], np.array([0, 0, 1.0]), data.xpos[1] - axle_centre_m
    basis = np.zeros((4, 2 * dof_count + _ACCELERATION_SIZE))
    speed, pitch_rate, yaw_rate, pitch = basis
    speed[dof_count : dof_count + 3] = np.cross(left, up)
    pitch[:6] = pitch_rate[dof_count : dof_count + 6] = *np.cross(left, axle_to_base_m), 0, 1, 0
    yaw_rate[dof_count : dof_count + 6] = *np.cross(up, axle_to_base_m), *up @ body_to_world
    for wheel, offset_m in zip(robot.wheels, wheel_position_m - axle_centre_m, strict=True):
        wheel_rates = np.array([1 / wheel.radius_m, -1, -offset_m @ left / wheel.radius_m])
        basis[:3, dof_count + model.joint(str(wheel.wheel_joint)).dofadr[0]] = wheel.wheel_sign * wheel_rates
    return basis.T


def perturb_outputs(model: mujoco.MjModel, outputs: MujocoOutputs, perturbation: float) -> MujocoOutputs:
    """Return one world's `outputs` with `perturbation` added to each state in turn, and then subtracted."""
    identity = np.eye(2 * model.nv + _ACCELERATION_SIZE)
    changes = perturbation * np.vstack([identity, -identity])
    position_changes, velocity_changes, accelerations = np.split(changes, [model.nv, 2 * model.nv], axis=1)
    repeated = MujocoOutputs._make(np.tile(values, (len(changes), 1)) for values in outputs)
    for qpos, position_change in zip(repeated.qpos, position_changes, strict=True):
        mujoco.mj_integratePos(model, qpos, position_change, 1.0)
    return repeated._replace(qvel=repeated.qvel + velocity_changes, acceleration_m_s2=accelerations)

"""The motor commands of the LQR and the hip PD loop, which a network can be trained to imitate."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.actions.leg_posture import compute_leg_setpoints
from surefoot.controller.signals import Signals
from surefoot.controller.terms import Memory, TermContext

# Gains for torque-controlled hips. They are stable at 50 Hz, unlike the gains of the motor drivers.
_HIP_KP, _HIP_KD = 30.0, 0.5


def compute_teacher_torque_nm(context: TermContext, memory: Memory, signals: Signals) -> jax.Array:
    """Return the torque that the network must add to the nominal targets to match the teacher; (batch, motors)."""
    torque_nm = jnp.asarray(memory[memory_keys.LQR_TORQUE])
    if context.settings.residual:  # the nominal targets already include the LQR's torque
        torque_nm = jnp.zeros_like(torque_nm)
    leg_model = context.signals.leg_model
    if not leg_model or context.settings.hips != "torque":
        return torque_nm

    leg_indices = np.array(context.robot.leg_motor_indices)
    angles_rad, holding_torque_nm = compute_leg_setpoints(context, memory)
    stiffness_torque_nm = _HIP_KP * (angles_rad[:, leg_indices] - leg_model.select_angles_rad(signals))
    pd_torque_nm = stiffness_torque_nm - _HIP_KD * leg_model.select_velocities_rad_s(signals)
    hip_torque_nm = holding_torque_nm[:, leg_indices] + context.robot.scale.torque * pd_torque_nm
    return torque_nm.at[:, leg_indices].set(hip_torque_nm)

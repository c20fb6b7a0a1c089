"""Reduces the MJCF actuators of a hinge to one motor: torque, speed and position limits, gains and rotor inertia."""

from dataclasses import dataclass

import mujoco
import numpy as np

from surefoot.importer.joint_ranges import UNLIMITED, narrow_range
from surefoot.importer.kinematic_tree import Joint
from surefoot.importer.repair_log import RepairLog
from surefoot.physics.actuators import KD, KP, MOTOR_CONSTANT, RESISTANCE, SUPPLY_VOLTS

type Interval = tuple[float, float]

_GAIN, _BIAS, _INPUT = mujoco.mjtGain, mujoco.mjtBias, mujoco.mjtCtrlInput
_JOINT_TRANSMISSIONS = int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
_INPUT_ORDER = _INPUT.mjINPUT_POS, _INPUT.mjINPUT_VEL, _INPUT.mjINPUT_FF, _INPUT.mjINPUT_VOLTAGE
_MAX_DISABLED_GROUP = 30


@dataclass
class _Actuator:
    """An actuator's limits and gains before its gear. `force` is the stall force, and `speed` the no-load speed."""

    force: Interval = UNLIMITED
    position: Interval = UNLIMITED
    speed: float = np.inf
    kp: float = 0.0
    kd: float = 0.0


def _scale_interval(interval: Interval, factor: float, offset: float = 0.0) -> Interval:
    lower, upper = sorted(factor * bound + offset if factor else offset for bound in interval)
    return float(lower), float(upper)


def _clip_interval(interval: Interval, bounds: Interval | np.ndarray) -> Interval:
    lower, upper = np.clip(interval, bounds[0], bounds[1])
    return float(lower), float(upper)


def _get_symmetric_limit(interval: Interval) -> float:
    """Return the largest magnitude that is available in both directions."""
    return max(min(-interval[0], interval[1]), 0.0)


def _get_control_ranges(model: mujoco.MjModel, actuator_id: int) -> list[Interval]:
    controls = model.actuator_ctrladr[actuator_id] + np.arange(model.actuator_ctrlnum[actuator_id])
    ranges = np.where(model.actuator_ctrllimited[controls, None], model.actuator_ctrlrange[controls], UNLIMITED)
    return [(float(lower), float(upper)) for lower, upper in ranges]


def _get_input_ranges(model: mujoco.MjModel, actuator_id: int) -> dict[mujoco.mjtCtrlInput, Interval]:
    inputs = [input_type for input_type in _INPUT_ORDER if model.actuator_ctrlspec[actuator_id] & int(input_type)]
    return dict(zip(inputs, _get_control_ranges(model, actuator_id), strict=True))


def _read_setpoint_controller(inputs: dict[mujoco.mjtCtrlInput, Interval], kp: float, kd: float) -> _Actuator:
    """Return the limits of the force kp (pos - length) + kd (vel - velocity) + ff."""
    actuator = _Actuator(kp=kp, kd=kd)
    if kp:
        actuator.position = inputs.get(_INPUT.mjINPUT_POS, UNLIMITED)
        return actuator
    velocity = inputs.get(_INPUT.mjINPUT_VEL, (0.0, 0.0))
    lower, upper = np.add(_scale_interval(velocity, kd), inputs.get(_INPUT.mjINPUT_FF, (0.0, 0.0)))
    actuator.force = lower, upper
    if kd:
        actuator.speed = _get_symmetric_limit(actuator.force) / kd
    return actuator


def _read_dc_motor(model: mujoco.MjModel, actuator_id: int) -> _Actuator:
    gain, inputs = model.actuator_gainprm[actuator_id], _get_input_ranges(model, actuator_id)
    volts = _get_symmetric_limit(inputs.pop(_INPUT.mjINPUT_VOLTAGE, (0.0, 0.0)))
    actuator = _read_setpoint_controller(inputs, gain[KP], gain[KD]) if inputs and not volts else _Actuator()
    if inputs:  # the controller's drive voltage adds to the voltage input
        volts += gain[SUPPLY_VOLTS] or np.inf
        actuator.kp, actuator.kd = gain[KP], gain[KD]
    if not gain[MOTOR_CONSTANT]:
        return _Actuator(force=(0.0, 0.0))
    stall_force = gain[MOTOR_CONSTANT] * volts / gain[RESISTANCE]
    actuator.force = _clip_interval(actuator.force, (-stall_force, stall_force))
    actuator.speed = min(actuator.speed, volts / gain[MOTOR_CONSTANT])
    return actuator


def _read_affine_actuator(model: mujoco.MjModel, actuator_id: int) -> _Actuator:
    """Return the limits of the force gain * input + offset - kp * length - kd * velocity."""
    input_range = _get_control_ranges(model, actuator_id)[0]
    if model.actuator_dyntype[actuator_id] == mujoco.mjtDyn.mjDYN_INTEGRATOR:
        input_range = UNLIMITED
    if model.actuator_actlimited[actuator_id]:
        input_range = _clip_interval(input_range, model.actuator_actrange[actuator_id])
    has_bias = model.actuator_biastype[actuator_id] == _BIAS.mjBIAS_AFFINE
    offset, kp, kd = model.actuator_biasprm[actuator_id, :3] * [1, -1, -1] if has_bias else np.zeros(3)
    force = _scale_interval(input_range, model.actuator_gainprm[actuator_id, 0], offset)
    if kp > 0 and force[0] < force[1]:
        return _Actuator(position=_scale_interval(force, 1 / kp), kp=kp, kd=kd)
    return _Actuator(force=force, speed=_get_symmetric_limit(force) / kd if kd > 0 else np.inf, kd=max(kd, 0.0))


def _read_actuator(model: mujoco.MjModel, actuator_id: int) -> _Actuator:
    gain_type = _GAIN(model.actuator_gaintype[actuator_id])
    if gain_type == _GAIN.mjGAIN_DCMOTOR:
        actuator = _read_dc_motor(model, actuator_id)
    elif gain_type == _GAIN.mjGAIN_PID:
        actuator = _read_setpoint_controller(
            _get_input_ranges(model, actuator_id), *-model.actuator_biasprm[actuator_id, 1:3]
        )
    elif gain_type in (_GAIN.mjGAIN_FIXED, _GAIN.mjGAIN_AFFINE) and model.actuator_plugin[actuator_id] < 0:
        actuator = _read_affine_actuator(model, actuator_id)
    else:
        actuator = _Actuator()
    if model.actuator_forcelimited[actuator_id]:
        actuator.force = _clip_interval(actuator.force, model.actuator_forcerange[actuator_id])
    return actuator


def find_enabled_actuators(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask of the actuators whose group is not in `actuatorgroupdisable`."""
    disabled = [group for group in range(_MAX_DISABLED_GROUP + 1) if model.opt.disableactuator >> group & 1]
    return ~np.isin(model.actuator_group, disabled)


def _combine_torques(
    torques_nm: list[Interval], actuators: list[_Actuator], joint: Joint, repairs: RepairLog
) -> Interval:
    """Return the joint's torque range. Motors are summed; servos are treated as terms of one control law."""
    is_servo = np.array([bool(actuator.kp or actuator.kd) for actuator in actuators])
    ranges_nm = np.array(torques_nm)
    if is_servo.any() and len(actuators) > 1:
        repairs.record("Merged several servos on a joint into one motor with the maximum of their limits", joint.name)
    ranges_nm = np.vstack([ranges_nm[is_servo], ranges_nm[~is_servo].sum(axis=0)])
    return float(ranges_nm[:, 0].min()), float(ranges_nm[:, 1].max())


def apply_actuators(joint: Joint, model: mujoco.MjModel, joint_id: int, repairs: RepairLog) -> None:
    """Set the motor fields of `joint`, the hinge `joint_id`, from its actuators and its `actuatorfrcrange`."""
    is_joint_actuator = np.isin(model.actuator_trntype, _JOINT_TRANSMISSIONS)
    is_attached = is_joint_actuator & (model.actuator_trnid[:, 0] == joint_id)
    gears = model.actuator_gear[model.actuator_outadr, 0]  # an actuator may have several outputs
    # MuJoCo applies damping and armature even if the actuator is disabled.
    squared_gears = gears[is_attached] ** 2
    joint.damping_nm_s += float(squared_gears @ model.actuator_damping[is_attached])
    rotor_inertia_kg_m2 = (joint.rotor_inertia_kg_m2 or 0.0) + squared_gears @ model.actuator_armature[is_attached]
    joint.rotor_inertia_kg_m2 = float(rotor_inertia_kg_m2) or None

    is_enabled = find_enabled_actuators(model)
    actuators, torques_nm, speeds_rad_s, targets_rad, kp, kd = [], [], [], [], 0.0, 0.0
    for actuator_id in np.flatnonzero(is_attached & is_enabled).tolist():
        actuator, gear = _read_actuator(model, actuator_id), gears[actuator_id]
        if not gear or actuator.force[0] == actuator.force[1]:
            repairs.record_ignored("actuator", "with no controllable torque", joint.name)
            continue
        actuators.append(actuator)
        torques_nm.append(_scale_interval(actuator.force, gear))
        speeds_rad_s.append(actuator.speed / abs(gear))
        kp, kd = kp + gear**2 * actuator.kp, kd + gear**2 * actuator.kd
        if actuator.kp:
            targets_rad.append(_scale_interval(actuator.position, 1 / gear))

    torque_nm = _combine_torques(torques_nm, actuators, joint, repairs) if actuators else UNLIMITED
    if model.jnt_actfrclimited[joint_id]:
        torque_nm = _clip_interval(torque_nm, model.jnt_actfrcrange[joint_id])
    limit_nm, speed_rad_s = _get_symmetric_limit(torque_nm), max(speeds_rad_s, default=np.inf)
    if not np.isclose(-torque_nm[0], torque_nm[1]):
        description = f"{joint.name} ({torque_nm[0]:g} to {torque_nm[1]:g} N m)"
        if limit_nm:
            repairs.record("Made torque ranges symmetric, at the smaller magnitude", description)
        else:
            limit_nm = max(map(abs, torque_nm))
            repairs.record("Made unidirectional motors bidirectional, at their maximum torque", description)
    joint.limit_nm = limit_nm if 0 < limit_nm < np.inf else None
    joint.speed_rad_s = float(speed_rad_s) if 0 < speed_rad_s < np.inf else None
    joint.is_actuated = bool(actuators) if (is_joint_actuator & is_enabled).any() else None
    if min(kp, kd) > 0:
        joint.gains = float(kp), float(kd)
    elif kp or kd:
        repairs.record_ignored("actuator", "kp without kv" if kp else "kv without kp", joint.name)
    if targets_rad:
        lower_rad, upper_rad = np.transpose(targets_rad)
        narrow_range(joint, (float(lower_rad.min()), float(upper_rad.max())), "servo ctrlrange", repairs)

"""Builds the motors and the stance of an imported robot from its `[motors]` settings."""

from collections.abc import Collection
from functools import partial
from typing import Literal

import mujoco
import numpy as np

from surefoot.robots.imported.settings import MotorSettings
from surefoot.robots.linkage import Linkage
from surefoot.robots.spec import Motor

type WheelMode = Literal["velocity", "torque"]

STALL_TO_LIMIT_TORQUE_RATIO = 2.0
"""Of a motor with a current limit. A servo has none, so its limit is its stall torque."""

_MIN_LATERAL_TO_FORWARD_OFFSET_RATIO = 5.0  # between the first joints of a left limb and its mirror limb
_MAX_CENTRE_OFFSET_M = 0.02
_AXIS_TOLERANCE = 0.02


def build_motors(
    model: mujoco.MjModel, settings: MotorSettings, wheel_joints: Collection[str], wheel_mode: WheelMode
) -> tuple[Motor, ...]:
    """Return the motors in the model's joint order. All but the wheel motors are position-controlled."""
    is_servo = settings.type == "servo"
    if is_servo and wheel_joints:
        raise ValueError('motors.type is "servo", which takes only positions and cannot drive wheels; expected "pd".')
    motors = []
    for pair_index, (left_joint, right_joint) in enumerate(zip(settings.left, settings.right, strict=True)):
        get_value = partial(settings.get_pair_value, pair_index=pair_index)
        is_wheel = left_joint in wheel_joints
        if not is_wheel and not get_value("kp"):
            raise ValueError(f"motors.kp is 0 for the leg joint {left_joint}; expected a value above 0.")
        mode = wheel_mode if is_wheel else "position"
        if mode == "velocity" and not get_value("kd"):
            raise ValueError(
                f"motors.kd is 0 for the velocity-controlled wheel {left_joint}; expected a value above 0."
            )
        if is_wheel and settings.is_pair_held(pair_index):
            raise ValueError(f"motors.held is true for the wheel {left_joint}; expected false.")
        for joint, mirror_joint in {left_joint: right_joint, right_joint: left_joint}.items():
            motor = Motor(
                joint=joint,
                mode=mode,
                kp=0.0 if is_wheel else get_value("kp"),
                kd=0.0 if mode == "torque" else get_value("kd"),
                limit_nm=get_value("limit_nm"),
                stall_torque_nm=(1.0 if is_servo else STALL_TO_LIMIT_TORQUE_RATIO) * get_value("limit_nm"),
                no_load_speed_rad_s=get_value("speed_rad_s"),
                rotor_inertia_kg_m2=get_value("rotor_inertia_kg_m2"),
                action_scale=get_value("action_scale"),
                position_step_rad=get_value("position_step_rad"),
                velocity_step_rad_s=get_value("velocity_step_rad_s"),
                mirror_joint=mirror_joint,
                mirror_sign=int(get_value("mirror_sign")),
                is_held=settings.is_pair_held(pair_index),
                backlash_rad=get_value("backlash_rad") if settings.backlash_rad and not is_wheel else 0.0,
            )
            motors.append(motor)
    if all(motor.is_held for motor in motors):
        raise ValueError("motors.held is true for every motor; expected false for those of the legs.")
    for joint in wheel_joints:
        if joint not in settings.left + settings.right:
            raise ValueError(f"The wheel joint {joint} has no motor. Add it to motors.left or motors.right.")
    return tuple(sorted(motors, key=lambda motor: model.joint(motor.joint).id))


def _is_own_mirror_image(linkage: Linkage, joint_id: int) -> bool:
    """Return whether the joint's axis is normal to the plane of symmetry or in it, and its subtree is centred on it."""
    data, lateral_cosine = linkage.data, abs(linkage.data.xaxis[joint_id, 1])
    is_centred = abs(data.subtree_com[linkage.model.jnt_bodyid[joint_id], 1]) < _MAX_CENTRE_OFFSET_M
    return bool(is_centred and min(lateral_cosine, 1 - lateral_cosine) < _AXIS_TOLERANCE)


def _validate_mirror_pairs(linkage: Linkage, settings: MotorSettings) -> None:
    """Check each left–right pair against the geometry. A wrong pair would silently break symmetric training."""
    model = linkage.model
    for pair_index, (left_name, right_name) in enumerate(zip(settings.left, settings.right, strict=True)):
        if settings.is_pair_held(pair_index):
            continue
        left_id, right_id = model.joint(left_name).id, model.joint(right_name).id
        expected_sign = linkage.compute_mirror_sign(left_id, right_id)
        if settings.get_pair_value("mirror_sign", pair_index) != expected_sign:
            raise ValueError(f"motors.mirror_sign must be {expected_sign} for {left_name}, given the two joint axes.")

        left_chain = linkage.get_ancestor_joints(model.jnt_bodyid[left_id])
        right_chain = linkage.get_ancestor_joints(model.jnt_bodyid[right_id])
        limb_root_ids = next(
            (list(ids) for ids in zip(left_chain, right_chain, strict=False) if ids[0] != ids[1]), None
        )
        if limb_root_ids:
            forward_m, lateral_m, _ = np.subtract(*linkage.data.xanchor[limb_root_ids])
            is_mirrored = lateral_m > _MIN_LATERAL_TO_FORWARD_OFFSET_RATIO * abs(forward_m)
        else:
            is_mirrored = _is_own_mirror_image(linkage, left_id)
        if len(left_chain) != len(right_chain) or not is_mirrored:
            raise ValueError(f"motors.right: {right_name} is not the mirror image of {left_name} in motors.left.")


def solve_stance_configuration(linkage: Linkage, settings: MotorSettings) -> np.ndarray:
    """Return the configuration at `motors.stance_rad` with zero pitch and closed loops, and set `linkage` to it.

    The model's keyframe is the initial guess, which selects the assembly mode of each kinematic loop.
    """
    model = linkage.model
    configuration = np.array([0, *model.key_qpos[0, 7:]])
    linkage.set_configuration(configuration)
    _validate_mirror_pairs(linkage, settings)

    motor_joint_ids = []
    for pair_index, (left_name, right_name) in enumerate(zip(settings.left, settings.right, strict=True)):
        get_value = partial(settings.get_pair_value, pair_index=pair_index)
        left_id, right_id = model.joint(left_name).id, model.joint(right_name).id
        configuration[left_id] = get_value("stance_rad")
        if right_id != left_id and settings.right_stance_rad:
            configuration[right_id] = get_value("right_stance_rad")
        elif right_id != left_id:
            configuration[right_id] = get_value("mirror_sign") * get_value("stance_rad")
        motor_joint_ids += [left_id, right_id]
    configuration = linkage.solve_configuration(configuration, linkage.get_passive_joints(motor_joint_ids))

    for joint_id, angle_rad in enumerate(configuration):
        lower_rad, upper_rad = linkage.lower_limit_rad[joint_id], linkage.upper_limit_rad[joint_id]
        if angle_rad < lower_rad or angle_rad > upper_rad:
            raise ValueError(
                f"motors.stance_rad puts {model.joint(joint_id).name} at {angle_rad:.3g} rad, "
                f"outside its limits of {lower_rad:.3g} to {upper_rad:.3g} rad."
            )
    if not linkage.is_closed:
        raise ValueError(f"The kinematic loops cannot close at motors.stance_rad = {list(settings.stance_rad)}.")
    return configuration

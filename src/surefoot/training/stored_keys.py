"""The keys under which a checkpoint stores each field, so that renaming a field cannot change the format.

A key is the path to an array, joined by slashes. The values in the tables below are released and never change.
"""

from collections.abc import Sequence
from typing import Any

import jax

_TASK_FIELDS = {
    "action": "action",
    "action_buffer": "sent",
    "action_change": "action_change",
    "actual_progress_m2_s": "made_m2_s",
    "biases": "biases",
    "command": "command",
    "commanded_progress_m2_s": "asked_m2_s",
    "curriculum_state": "standing",
    "foot_position_m": "foot_position_m",
    "hardware": "hardware",
    "heading_vector": "ahead",
    "latency_s": "latency_s",
    "level": "level",
    "max_distance_m": "farthest_m",
    "mean_acceleration": "mean_acceleration",
    "memory": "memory",
    "needs_reset": "ended",
    "origin_m": "origin_m",
    "raw_action_change": "raw_action_change",
    "spawn_pose": "place",
    "step_count": "steps",
    "term_states": "",
    "velocity": "velocity",
    "was_pushed": "pushed",
}
_TIMESTEP_FIELDS = {
    "observation": "features",
    "privileged_observation": "privileged",
    "reward": "reward",
    "teacher_action": "teacher_action",
    "terminated": "terminated",
    "truncated": "truncated",
    "valid": "valid",
}
_LEARNER_FIELDS = {
    "actor": "actor",
    "bias": "bias",
    "critic": "critic",
    "critic_optimiser_state": "critic_optimiser",
    "critics": "critics",
    "insert_count": "added",
    "log_std": "log_deviation",
    "log_temperature": "log_temperature",
    "networks": "networks",
    "optimiser_state": "optimiser",
    "parameters": "parameters",
    "policy": "policy",
    "policy_optimiser_state": "policy_optimiser",
    "recurrent_state": "recurrent",
    "replay_buffer": "replay",
    "rows": "rows",
    "target_actor": "target_actor",
    "target_critics": "target_critics",
    "weight": "weight",
}
_PHYSICS_FIELDS = {
    "base_contact": "base_contact",
    "body_angular_velocity_rad_s": "body_angular_velocity_rad_s",
    "centre_of_mass_m": "centre_of_mass_m",
    "contact_impulse": "contact_impulse",
    "damping_nm_s": "damping_nm_s",
    "dry_friction_nm": "dry_friction_nm",
    "foot_contact": "foot_contact",
    "foot_offset_m": "foot_offset_m",
    "ground_friction": "ground_friction",
    "inertia_kg_m2": "inertia_kg_m2",
    "joint_position_rad": "joint_position_rad",
    "joint_torque_nm": "joint_torque_nm",
    "joint_velocity_rad_s": "joint_velocity_rad_s",
    "kd_scale": "kd_scale",
    "kp_scale": "kp_scale",
    "mass_kg": "mass_kg",
    "motion": "motion",
    "motor_strength": "motor_strength",
    "non_foot_contact": "non_foot_contact",
    "orientation": "orientation",
    "outputs": "outputs",
    "position_m": "position_m",
    "rolling_drag_nm": "rolling_drag_nm",
    "stiffness_nm_rad": "stiffness_nm_rad",
    "world_acceleration_m_s2": "world_acceleration_m_s2",
    "world_velocity_m_s": "world_velocity_m_s",
}
_OPTAX_FIELDS = {
    "count": "count",
    "inner_state": "inner_state",
    "inner_states": "inner_states",
    "mu": "mu",
    "ns_coeffs": "ns_coeffs",
    "nu": "nu",
}
FIELD_KEYS = _TASK_FIELDS | _TIMESTEP_FIELDS | _LEARNER_FIELDS | _PHYSICS_FIELDS | _OPTAX_FIELDS
"""The stored key of each named-tuple or dataclass field. Every field that is checkpointed needs an entry.

An empty key adds no segment to the path.
"""

_TERM_STATE_KEYS = {"episode_frame": "course", "success_state": "settling"}
_CONTROLLER_MEMORY_KEYS = {
    "action_offset": "offset",
    "filter_0_z1": "filter_0_near",
    "filter_0_z2": "filter_0_far",
    "filter_1_z1": "filter_1_near",
    "filter_1_z2": "filter_1_far",
    "gait_amplitude": "vigour",
    "gait_phase": "phase",
    "heading_integral_rad_s": "steering_trim_rad_s",
    "heading_reading_count": "heading_readings",
    "observation_history": "past_frames",
    "rate_limited_command": "pace",
    "recurrent_state": "recurrent",
    "target_heading": "heading",
    "yaw_drift_rad": "strayed_rad",
}
DICTIONARY_KEYS = _TERM_STATE_KEYS | _CONTROLLER_MEMORY_KEYS
"""The stored key of each dictionary key that differs from it. The others are string literals, stored as they are."""


def _get_key_segment(entry: Any) -> str:
    if isinstance(entry, jax.tree_util.GetAttrKey):
        if entry.name not in FIELD_KEYS:
            raise LookupError(f"The field {entry.name} has no stored key. Add it to {__name__}.FIELD_KEYS.")
        return FIELD_KEYS[entry.name]
    name = jax.tree_util.keystr((entry,), simple=True)
    return DICTIONARY_KEYS.get(name, name)


def get_stored_key(path: Sequence[Any]) -> str:
    """Return the checkpoint key of the array at the pytree `path`."""
    segments = [_get_key_segment(entry) for entry in path]
    return "/".join(segment for segment in segments if segment)

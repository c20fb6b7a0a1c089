"""The sensors of a MuJoCo scene, and the order of their values in `sensordata`."""

from typing import NamedTuple, Self

import mujoco

from surefoot.core.arrays import Array
from surefoot.robots import Robot

_OBJECT, _SENSOR = mujoco.mjtObj, mujoco.mjtSensor
# A contact sensor's integer parameters: report the number of contacts, without reduction, in one slot.
_COUNT_CONTACTS = [1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND), 0, 1]


class SensorData(NamedTuple):
    """The parts of `sensordata`, in order, as NumPy or JAX arrays. Only contacts with the ground are counted."""

    foot_position_m: Array
    """(..., feet, 3), world frame."""
    foot_offset_m: Array
    """(..., feet, 3), base frame."""
    foot_contact_count: Array
    """(..., feet)"""
    base_contact_count: Array
    """(...)"""
    total_contact_count: Array
    """(...)"""

    @classmethod
    def from_array(cls, sensordata: Array) -> Self:
        """Split the last axis of `sensordata`. For a NumPy array, the parts are views of it."""
        *batch_shape, size = sensordata.shape
        foot_count = (size - 2) // 7
        vector_shape = (*batch_shape, foot_count, 3)
        return cls(
            foot_position_m=sensordata[..., : 3 * foot_count].reshape(vector_shape),
            foot_offset_m=sensordata[..., 3 * foot_count : 6 * foot_count].reshape(vector_shape),
            foot_contact_count=sensordata[..., 6 * foot_count : 7 * foot_count],
            base_contact_count=sensordata[..., -2],
            total_contact_count=sensordata[..., -1],
        )

    def to_array(self) -> Array:
        """Return the `sensordata` that `from_array` splits into these parts."""
        xp = self.foot_position_m.__array_namespace__()
        batch_shape = self.foot_position_m.shape[:-2]
        return xp.concatenate([part.reshape(*batch_shape, -1) for part in self], axis=-1)


def add_sensors(spec: mujoco.MjSpec, robot: Robot) -> None:
    """Add the sensors of `SensorData` to `spec`, in the order of its fields."""
    base_name = spec.worldbody.first_body().name
    in_base_frame = {"reftype": _OBJECT.mjOBJ_XBODY, "refname": base_name}
    against_ground = {"reftype": _OBJECT.mjOBJ_BODY, "refname": "world", "intprm": _COUNT_CONTACTS}
    for sensor_type, reference in (
        (_SENSOR.mjSENS_FRAMEPOS, {}),
        (_SENSOR.mjSENS_FRAMEPOS, in_base_frame),
        (_SENSOR.mjSENS_CONTACT, against_ground),
    ):
        for foot in robot.feet:
            spec.add_sensor(type=sensor_type, objtype=_OBJECT.mjOBJ_GEOM, objname=foot.geom, **reference)
    spec.add_sensor(type=_SENSOR.mjSENS_CONTACT, objtype=_OBJECT.mjOBJ_BODY, objname=base_name, **against_ground)
    spec.add_sensor(type=_SENSOR.mjSENS_CONTACT, **against_ground)

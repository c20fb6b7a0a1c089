"""Reads a compiled MuJoCo scene in terms of links, each of which one joint moves."""

import mujoco
import numpy as np

from surefoot.physics.engine import UnsupportedModelError
from surefoot.physics.engines.articulated.soft_constraint import SoftConstraint
from surefoot.robots import Robot

BASE_JOINT_ID = 0


class ReferencePose:
    """The kinematics of a robot's scene at its reference angles, with the base at the world's origin.

    Each held joint is welded at its stance angle.
    """

    def __init__(self, robot: Robot, model: mujoco.MjModel) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self.welded_joint_ids = [model.joint(motor.joint).id for motor in robot.motors if motor.is_held]
        for joint in map(model.joint, self.welded_joint_ids):
            self.data.qpos[joint.qposadr] = robot.stance.joints_rad[joint.name]
        self.data.qpos[:7] = (0, 0, 0, 1, 0, 0, 0)
        mujoco.mj_kinematics(model, self.data)

    def get_moving_joint(self, body_id: int) -> int:
        """Return the ID of the joint whose link the body belongs to. That is `BASE_JOINT_ID` for the base."""
        body_id = self.model.body_weldid[body_id]
        return self._skip_welded_joint(int(self.model.body_jntadr[body_id] + self.model.body_jntnum[body_id] - 1))

    def _skip_welded_joint(self, joint_id: int) -> int:
        return self.get_parent_joint(joint_id) if joint_id in self.welded_joint_ids else joint_id

    def get_parent_joint(self, joint_id: int) -> int:
        """Return the ID of the next joint towards the base."""
        body_id = self.model.jnt_bodyid[joint_id]
        if joint_id > self.model.body_jntadr[body_id]:
            return self._skip_welded_joint(joint_id - 1)
        return self.get_moving_joint(self.model.body_parentid[body_id])

    def get_root_joint(self, joint_id: int) -> int:
        """Return the ID of the joint that attaches the subtree with `joint_id` to the base."""
        parent_id = self.get_parent_joint(joint_id)
        return joint_id if parent_id == BASE_JOINT_ID else self.get_root_joint(parent_id)

    def to_link_frame(self, point_m: np.ndarray, joint_id: int) -> list[float]:
        """Convert a point from the base's frame to that of the link of `joint_id`."""
        return (point_m - self.data.xanchor[joint_id]).tolist()

    def build_soft_constraint(self, solref: np.ndarray, solimp: np.ndarray, inverse_inertia: float) -> SoftConstraint:
        """Convert the solver parameters of one of the model's constraints."""
        if solref[0] <= 0:
            raise UnsupportedModelError("a constraint with a negative solref")
        return SoftConstraint.from_mujoco(solref, solimp, inverse_inertia, self.model.opt.timestep)

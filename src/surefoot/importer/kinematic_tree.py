"""The format-neutral robot model that the URDF and MJCF readers produce.

All positions, axes and inertias are in one common frame, with each joint at its reference position.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.geometry import Frame, Shape

MAX_LINK_COUNT = 500


@dataclass(eq=False, kw_only=True)
class Joint:
    """A movable joint at its link's origin. A field is None if the file does not state it."""

    name: str
    type: str
    """One of "hinge", "slide", "ball" and "planar". Only a hinge can be part of a leg."""
    axis: np.ndarray
    angle_rad: float = 0.0
    """The reference position; in metres for a slide joint."""
    range_rad: tuple[float, float] | None = None
    damping_nm_s: float = 0.0
    friction_nm: float = 0.0
    stiffness_nm_rad: float = 0.0
    spring_rest_rad: float = 0.0
    is_actuated: bool | None = None
    limit_nm: float | None = None
    speed_rad_s: float | None = None
    rotor_inertia_kg_m2: float | None = None
    gains: tuple[float, float] | None = None
    """The servo's (kp, kd)."""


@dataclass(eq=False, kw_only=True)
class Link:
    """A link of the file, or a rigid body into which several links were merged."""

    name: str
    parent: Link | None
    origin_m: np.ndarray
    joint: Joint | None = None
    """None for the root, and for a link that is fixed to its parent."""
    mass_kg: float = 0.0
    centre_of_mass_m: np.ndarray
    inertia_kg_m2: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))
    """About the centre of mass."""
    shapes: list[Shape] = field(default_factory=list)
    """The collision shapes."""
    load_visual_shapes: Callable[[], list[Shape]] = list
    """Deferred, as visual meshes are slow to read and only replace missing collision shapes."""
    merged_links: list[Link] = field(default_factory=list)
    """The file's links that form this rigid body."""

    @property
    def chain(self) -> list[Link]:
        """The kinematic chain from the root to this link, both included."""
        chain: list[Link] = [self]
        while chain[-1].parent:
            chain.append(chain[-1].parent)
        return chain[::-1]

    @property
    def movable_joint(self) -> Joint:
        """`joint`, for a link that is known to have one."""
        assert self.joint
        return self.joint

    @property
    def points_m(self) -> np.ndarray:
        """The surface points of all collision shapes, with shape (points, 3)."""
        return np.vstack([np.zeros((0, 3)), *(shape.points_m for shape in self.shapes)])


class LoopClosure(NamedTuple):
    """A constraint that closes a kinematic loop: one point on each of two links must coincide."""

    link_names: tuple[str, str]
    points_m: np.ndarray
    """Shape (2, 3)."""


class JointCoupling(NamedTuple):
    """A constraint that sets the angle of the joint named `follower` from that of `leader`."""

    follower: str
    leader: str
    """Empty if the follower's angle is constant."""
    polynomial: np.polynomial.Polynomial
    """Maps the leader's angle to the follower's, in radians."""


@dataclass
class Mechanism:
    """A kinematic tree with its loop closures and joint couplings."""

    name: str
    links: list[Link]
    """In topological order: the root is first, and each link follows its parent."""
    loop_closures: list[LoopClosure] = field(default_factory=list)
    couplings: list[JointCoupling] = field(default_factory=list)
    is_mass_estimated: bool = False

    @property
    def base(self) -> Link:
        """The root link."""
        return self.links[0]

    @property
    def extent_m(self) -> float:
        """The diagonal of the box that bounds all link origins and centres of mass."""
        points_m = [point_m for link in self.links for point_m in (link.origin_m, link.centre_of_mass_m)]
        return float(np.linalg.norm(np.ptp(points_m, axis=0)))

    def get_body(self, link_name: str) -> Link:
        """Return the rigid body into which the file's link `link_name` was merged."""
        return next(body for body in self.links if any(link.name == link_name for link in body.merged_links))

    def get_loop_body_pairs(self) -> list[set[Link]]:
        """Return the rigid bodies that each loop closure connects."""
        return [set(map(self.get_body, closure.link_names)) for closure in self.loop_closures]

    def change_frame(self, frame: Frame) -> None:
        """Express all rigid bodies and loop closures in `frame`."""
        for body in self.links:
            body.origin_m = frame.to_local_points(body.origin_m)
            body.centre_of_mass_m = frame.to_local_points(body.centre_of_mass_m)
            body.inertia_kg_m2 = frame.axes.T @ body.inertia_kg_m2 @ frame.axes
            body.shapes = [
                Shape(shape.type, frame.to_local_points(shape.points_m), frame.axes.T @ shape.axes, shape.name)
                for shape in body.shapes
            ]
            if body.joint:
                body.joint.axis = body.joint.axis @ frame.axes
        self.loop_closures = [
            closure._replace(points_m=frame.to_local_points(closure.points_m)) for closure in self.loop_closures
        ]


def validate_link_count(link_count: int) -> None:
    """Raise RobotFileError if `link_count` exceeds `MAX_LINK_COUNT`."""
    if link_count > MAX_LINK_COUNT:
        raise RobotFileError(
            f"has {link_count} links, and the limit is {MAX_LINK_COUNT}. Keep only the robot's moving parts."
        )


def compute_centre_of_mass_m(links: Iterable[Link]) -> np.ndarray:
    """Return the combined centre of mass. If all links are massless, they have equal weights."""
    masses_kg, centres_m = zip(*((link.mass_kg + 1e-12, link.centre_of_mass_m) for link in links), strict=True)
    return np.asarray(np.average(centres_m, axis=0, weights=masses_kg))


def get_joint_names(links: Iterable[Link]) -> list[str]:
    """Return the names of the movable joints of `links`."""
    return [link.joint.name for link in links if link.joint]

"""The table that maps a limb layout to a morphology, and to each import step that depends on the morphology.

Another type of robot needs an entry in `core.morphology`, and a row here and in each other table that
docs/architecture.md lists.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surefoot.config.schema import Config
from surefoot.config.tables import Table
from surefoot.core.morphology import (
    BIPED,
    HEXAPOD,
    POINT_FOOT_BIPED,
    QUADRUPED,
    WHEELED_BIPED,
    WHEELED_PENDULUM,
    WHEELED_QUADRUPED,
    Morphology,
)
from surefoot.errors import RobotFileError
from surefoot.importer.balanced_stance import find_balanced_stance, find_balanced_workspace
from surefoot.importer.biped_stance import find_biped_stance, find_biped_workspace
from surefoot.importer.controller_summary import summarise_gait, summarise_lqr
from surefoot.importer.gains import (
    GainInputs,
    Gains,
    derive_balancing_gains,
    derive_biped_gains,
    derive_walking_gains,
    derive_wheeled_walking_gains,
)
from surefoot.importer.limbs import LimbPair, LimbType
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.stance import Stance, StanceProblem, Workspace
from surefoot.importer.static_stance import find_static_stance, find_static_workspace
from surefoot.importer.task_selection import (
    TaskRequest,
    select_flat_ground_task,
    select_walking_task,
    select_wheeled_task,
)
from surefoot.robots.imported.morphologies import get_reference_robot

MAX_LEG_JOINT_COUNT = 4
"""The maximum number of joints between the base and a foot, excluding a wheel's joint. It does not apply to a biped."""


@dataclass(frozen=True, kw_only=True)
class ImportProfile:
    """One row of the table: how to import robots of one morphology."""

    morphology: Morphology
    limb_types: tuple[LimbType, ...]
    """The type of each left-right pair of limbs, from front to rear. It identifies the row."""
    label: str
    """A noun phrase for messages, such as "a quadruped"."""
    find_stance: Callable[[StanceProblem, RepairLog], Stance]
    find_workspace: Callable[[StanceProblem, Stance, np.ndarray, RepairLog], Workspace]
    """Its third argument has the torque limit of each motor pair, in N m."""
    derive_gains: Callable[[GainInputs], Gains]
    select_task: Callable[[TaskRequest], Table]
    summarise_controller: Callable[[Config], list[str]]

    @property
    def reference_robot_name(self) -> str:
        """The built-in robot whose presets are scaled to the imported one. It is also the default preset's name."""
        return get_reference_robot(self.morphology).name


_QUADRUPED_PROFILE = ImportProfile(
    morphology=QUADRUPED,
    limb_types=(LimbType.LEG, LimbType.LEG),
    label="a quadruped",
    find_stance=find_static_stance,
    find_workspace=find_static_workspace,
    derive_gains=derive_walking_gains,
    select_task=select_walking_task,
    summarise_controller=summarise_gait,
)
_HEXAPOD_PROFILE = replace(_QUADRUPED_PROFILE, morphology=HEXAPOD, limb_types=(LimbType.LEG,) * 3, label="a hexapod")
_WHEELED_QUADRUPED_PROFILE = replace(
    _QUADRUPED_PROFILE,
    morphology=WHEELED_QUADRUPED,
    limb_types=(LimbType.WHEELED_LEG,) * 2,
    label="a quadruped on wheels",
    derive_gains=derive_wheeled_walking_gains,
    select_task=select_flat_ground_task,
)
_BIPED_PROFILE = ImportProfile(
    morphology=BIPED,
    limb_types=(LimbType.LEG_WITH_SOLE,),
    label="a biped with soles",
    find_stance=find_biped_stance,
    find_workspace=find_biped_workspace,
    derive_gains=derive_biped_gains,
    select_task=select_walking_task,
    summarise_controller=summarise_gait,
)
_POINT_FOOT_BIPED_PROFILE = replace(
    _BIPED_PROFILE, morphology=POINT_FOOT_BIPED, limb_types=(LimbType.LEG,), label="a biped with point feet"
)
_WHEELED_BIPED_PROFILE = ImportProfile(
    morphology=WHEELED_BIPED,
    limb_types=(LimbType.WHEELED_LEG,),
    label="a two-wheeled robot with legs",
    find_stance=find_balanced_stance,
    find_workspace=find_balanced_workspace,
    derive_gains=derive_balancing_gains,
    select_task=select_wheeled_task,
    summarise_controller=summarise_lqr,
)
_WHEELED_PENDULUM_PROFILE = replace(
    _WHEELED_BIPED_PROFILE,
    morphology=WHEELED_PENDULUM,
    limb_types=(LimbType.WHEEL,),
    label="a two-wheeled robot without legs",
)
_PROFILES = {
    profile.limb_types: profile
    for profile in (
        _QUADRUPED_PROFILE,
        _HEXAPOD_PROFILE,
        _WHEELED_QUADRUPED_PROFILE,
        _BIPED_PROFILE,
        _POINT_FOOT_BIPED_PROFILE,
        _WHEELED_BIPED_PROFILE,
        _WHEELED_PENDULUM_PROFILE,
    )
}


def is_supported_layout(pairs: Sequence[LimbPair]) -> bool:
    """Return whether the table has a row for `pairs`, assuming that each of their joints has a motor.

    That excludes the bipeds, which `find_biped_legs` must tell from a pair of arms.
    """
    limb_types = []
    for limb, _ in pairs:
        leg_joint_count = limb.joint_count - 1 if limb.has_wheel else limb.joint_count
        if leg_joint_count > MAX_LEG_JOINT_COUNT:  # such as a humanoid's arms and legs, which are two pairs too
            return False
        limb_types.append(LimbType.from_parts(has_wheel=limb.has_wheel, has_leg_joints=leg_joint_count > 0))
    profile = _PROFILES.get(tuple(limb_types))
    return profile is not None and not profile.morphology.balances_on_feet


def get_import_profile(limb_types: Sequence[LimbType]) -> ImportProfile:
    """Return the row for the types of a robot's limb pairs, from front to rear."""
    if tuple(limb_types) not in _PROFILES:
        raise RobotFileError(f"has legs without motors. {describe_supported_robots()}")
    return _PROFILES[tuple(limb_types)]


def describe_supported_robots() -> str:
    """Return a sentence that lists the table's morphologies, for error messages."""
    *labels, last_label = (profile.label for profile in _PROFILES.values())
    return f"Expected {', '.join(labels)} or {last_label}."

"""The scenarios and targets of each morphology. A new morphology needs one entry in `SUITES`."""

from collections.abc import Callable, Sequence
from functools import partial

from surefoot.controller.settings import GaitSettings
from surefoot.core.command_spec import CommandSpec
from surefoot.core.morphology import (
    BIPED,
    HEXAPOD,
    POINT_FOOT_BIPED,
    QUADRUPED,
    SEGWAY_MODEL,
    WHEELED_BIPED,
    WHEELED_PENDULUM,
    WHEELED_QUADRUPED,
)
from surefoot.evaluation.command_space import CommandRanges, CommandSpace
from surefoot.evaluation.suites.balancing import BalancingSuite, SegwayModelSuite
from surefoot.evaluation.suites.base import Suite
from surefoot.evaluation.suites.legged import BipedSuite, WalkingSuite, WheeledQuadrupedSuite, create_legged_suite
from surefoot.robots import Robot

__all__ = ["SUITES", "Suite", "create_suite"]

SUITES: dict[str, Callable[[Robot, CommandSpace, int, int, GaitSettings | None], Suite]] = {
    QUADRUPED.name: partial(create_legged_suite, WalkingSuite),
    HEXAPOD.name: partial(create_legged_suite, WalkingSuite),
    WHEELED_QUADRUPED.name: partial(create_legged_suite, WheeledQuadrupedSuite),
    BIPED.name: partial(create_legged_suite, BipedSuite),
    POINT_FOOT_BIPED.name: partial(create_legged_suite, BipedSuite),
    WHEELED_BIPED.name: BalancingSuite,
    WHEELED_PENDULUM.name: BalancingSuite,
    SEGWAY_MODEL.name: SegwayModelSuite,
}
"""A factory with the parameters of `Suite`, by morphology name."""

_DEFAULT_GAIT = GaitSettings()


def create_suite(
    robot: Robot,
    command_ranges: CommandRanges,
    episode_count: int,
    seed: int,
    gait: GaitSettings | None = _DEFAULT_GAIT,
    command_specs: Sequence[CommandSpec] | None = None,
) -> Suite:
    """Return the suite for the morphology of `robot`.

    Args:
        robot: The simulated robot.
        command_ranges: The range from which each command element is sampled.
        episode_count: The number of episodes in each scenario.
        seed: The seed of the commands, the randomised robots and the noise.
        gait: The gait that foot contacts are compared with. With None, gait metrics have no targets.
        command_specs: The controller's command elements, by default the robot's built-in ones.
    """
    command_space = CommandSpace(tuple(command_specs or robot.command_specs), command_ranges)
    return SUITES[robot.morphology.name](robot, command_space, episode_count, seed, gait)

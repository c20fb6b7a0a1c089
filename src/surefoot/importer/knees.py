"""Selects the direction in which the knees point, where the joint limits allow both."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from surefoot.errors import RobotFileError

FORWARD, BACKWARD = 1, -1
KNEE_DIRECTIONS = {
    "backward": (BACKWARD, BACKWARD),
    "forward": (FORWARD, FORWARD),
    "inward": (BACKWARD, FORWARD),
    "outward": (FORWARD, BACKWARD),
}
"""The values of `--knees`: where the front and the rear knees point. A hexapod's middle knees follow the front ones."""


class Knee(NamedTuple):
    """What a file states about the knees of one pair of legs."""

    leg_name: str
    allowed_directions: Collection[int]
    """The directions in which the leg can stand within its joint limits."""
    reference_direction: int
    """The direction in the keyframe or the zero pose; 0 if the leg is straight there."""

    def get_stated_direction(self) -> int:
        """Return the direction that the limits or the reference pose imply, or 0 if they imply none."""
        if len(self.allowed_directions) == 1:
            return next(iter(self.allowed_directions))
        return self.reference_direction if self.reference_direction in self.allowed_directions else 0


def choose_knee_directions(knees: Sequence[Knee], option: str | None) -> list[int]:
    """Return the knee direction of each pair of legs, front first.

    The order of precedence is `option`, the direction that the file implies, the other pair's direction, and backward.
    """
    if option is None:
        stated = [knee.get_stated_direction() for knee in knees]
        default = next((direction for direction in stated if direction), BACKWARD)
        return [direction or default for direction in stated]
    directions = list(KNEE_DIRECTIONS[option])
    if not any(knee.allowed_directions for knee in knees):
        raise RobotFileError(f"has no knees that bend forward or backward, so --knees {option} does not apply.")
    if len(knees) == 1 and len(set(directions)) > 1:
        raise RobotFileError(f"has one pair of legs, so --knees {option} does not apply. Use backward or forward.")
    directions = [directions[0]] * (len(knees) - 1) + [directions[1]]
    for knee, direction in zip(knees, directions, strict=True):
        if direction not in knee.allowed_directions:
            direction_name = "forward" if direction == FORWARD else "backward"
            raise RobotFileError(
                f"has no stance within its joint limits in which the knee of {knee.leg_name} points {direction_name}, "
                f"as --knees {option} requires."
            )
    return directions

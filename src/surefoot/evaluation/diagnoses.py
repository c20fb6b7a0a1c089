"""The category of each target, the meaning of its failure, and the settings that may correct it."""

from dataclasses import dataclass
from typing import Literal

Category = Literal["safety", "tracking", "gait"]
"""Safety and tracking targets decide the verdict. Gait targets are only reported."""


@dataclass(frozen=True)
class Diagnosis:
    """The interpretation of a missed target."""

    category: Category
    meaning: str
    remedy: str


FALLS = Diagnosis(
    "safety",
    "The robot tips over, or touches the ground with more than its feet or wheels.",
    "Increase training.steps, or narrow the ranges in [commands]. `surefoot report` replays an episode.",
)
ENDURANCE = Diagnosis(
    "safety",
    "The robot falls in continuous operation.",
    "Increase episode.duration_s and training.steps.",
)
SIMULATOR_TRANSFER = Diagnosis(
    "safety",
    "The controller depends on details of MuJoCo's contact model, which does not hold for a real robot.",
    "Widen the ranges in [randomisation], or decrease physics.timestep_s.",
)
REQUIREMENT = Diagnosis(
    "safety",
    "This is one of your [requirements].",
    "For a robustness limit, widen [randomisation] or [pushes]; for motor load, increase rewards.torque or "
    "rewards.action_change.",
)

VELOCITY_ERROR = Diagnosis(
    "tracking",
    "The robot does not move at the commanded velocity.",
    "Increase training.steps or rewards.track_velocity, or narrow commands.forward_velocity.",
)
SPEED_BAND_ERROR = Diagnosis(
    "tracking",
    "The robot cannot follow a part of its speed range; the errors by commanded speed show which.",
    "Narrow commands.forward_velocity to exclude that part, or increase training.steps.",
)
SLOW_ERROR = Diagnosis(
    "tracking",
    "The robot does not follow small commands.",
    "Increase commands.slow_share or training.steps.",
)
YAW_RATE_ERROR = Diagnosis(
    "tracking",
    "The robot does not turn at the commanded rate.",
    "Increase rewards.track_yaw_rate or training.steps, or narrow commands.yaw_rate.",
)
HEIGHT_ERROR = Diagnosis(
    "tracking",
    "The legs do not reach the commanded length.",
    "Increase rewards.track_height, or narrow commands.height.",
)
HEADING_ERROR = Diagnosis(
    "tracking",
    "The robot drifts off its heading.",
    "Increase controller.heading_gain or training.steps.",
)
STANDSTILL_DRIFT = Diagnosis(
    "tracking",
    "The robot moves at zero command.",
    "Increase commands.still_share or rewards.stand_still.",
)
SUCCESS_RATE = Diagnosis(
    "tracking",
    "The robot does not settle at its command within the episode.",
    "Increase training.steps.",
)
TERRAIN_TRAVERSAL = Diagnosis(
    "tracking",
    "The robot falls, stalls or leaves the route on this terrain.",
    "Increase training.steps, add a height scan with vision.layout, or decrease the sizes in [terrain].",
)

STANDSTILL_STEPPING = Diagnosis(
    "gait",
    "The robot steps in place at zero command.",
    "Increase rewards.stand_still or commands.still_share.",
)
SELF_COLLISION = Diagnosis(
    "gait",
    "The robot collides with itself.",
    "Increase rewards.leg_gap, reduce commands.sideways_velocity, or move the arms outward in [motors].",
)
FOOT_LIFT = Diagnosis(
    "gait",
    "A foot stays close to the ground in swing, and may catch on obstacles.",
    "Increase gait.swing_height_m or rewards.foot_drag.",
)
GAIT_TIMING = Diagnosis(
    "gait",
    "The feet do not keep the phase offsets of the gait.",
    "Increase rewards.foot_timing.",
)
SHORT_STANCE = Diagnosis(
    "gait",
    "A foot spends too little time on the ground: the robot hops or limps.",
    "Increase gait.duty_factor or rewards.foot_timing.",
)
LONG_STANCE = Diagnosis(
    "gait",
    "A foot spends too much time on the ground: the robot shuffles or drags it.",
    "Decrease gait.duty_factor, or increase rewards.foot_drag.",
)

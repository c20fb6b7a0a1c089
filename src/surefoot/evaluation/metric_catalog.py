"""The key, label, unit and meaning of every built-in metric.

Keys appear in `eval --json`, in stored evaluations and in sweep objectives, so they never change. A `{field}` in a key
or a label is filled in when the metric is measured.
"""

from typing import Literal, NamedTuple

MetricGroup = Literal["main", "faults", "wear"]
"""The table of a report in which a metric appears."""


class MetricDefinition(NamedTuple):
    """The description of a built-in metric."""

    key: str
    label: str
    unit: str
    meaning: str
    section: str
    """The heading under which the reference page lists it."""
    group: MetricGroup


def _define(section: str, *rows: tuple[str, str, str, str], group: MetricGroup = "main") -> list[MetricDefinition]:
    return [MetricDefinition(*row, section, group) for row in rows]


_TRACKING = _define(
    "Falls and command tracking",
    ("falls", "Falls", "%", "Episodes that end in a fall, in the scenario with the highest rate."),
    (
        "velocity_error",
        "Velocity error",
        "m/s",
        "Mean norm of the horizontal velocity error, averaged first over 0.5 s (a biped's stride), from 2 s on.",
    ),
    ("yaw_rate_error", "Yaw rate error", "rad/s", "As `velocity_error`, for the yaw rate."),
    (
        "worst_band_error",
        "Maximum speed band error",
        "m/s",
        "The largest of the five `velocity_error_band_{band}` metrics.",
    ),
    (
        "velocity_error_band_{band}",
        "Error at speeds {low} to {high}",
        "m/s",
        "Velocity error in one of five equal bands of the commanded forward velocity; settled for a balancing robot.",
    ),
    ("slow_error", "Error at {speed} m/s", "m/s", "Velocity error at a small forward command."),
    ("still_speed", "Speed at zero command", "m/s", "Velocity error at zero command. Half of the robots walk first."),
    (
        "still_lifts",
        "Foot lifts at zero command",
        "episodes",
        "Episodes in which a foot rises above 5 mm at zero command.",
    ),
    (
        "rolling_error",
        "Error at {speed} m/s, straight",
        "m/s",
        "For a wheeled quadruped, the velocity error at the fastest forward command, at which it does not step.",
    ),
    ("settled_velocity_error", "Settled velocity error", "m/s", "Forward velocity error over the last 2 s."),
    ("settled_yaw_rate_error", "Settled yaw rate error", "rad/s", "Yaw rate error over the last 2 s."),
    ("settled_height_error", "Settled height error", "m", "Error of the hip-to-axle distance over the last 2 s."),
    (
        "whole_episode_error",
        "Whole-episode error",
        "",
        "Norm of the forward velocity (m/s) and yaw rate (rad/s) errors together, from 0 s on.",
    ),
    ("jitter", "Wheel torque jitter", "N m", "Mean absolute change of the commanded wheel torque in 20 ms."),
)
_GAIT = _define(
    "Gait",
    (
        "foot_lift",
        "Minimum foot lift",
        "m",
        "The peak height of a foot in each second, averaged over an episode; the minimum over feet and episodes.",
    ),
    (
        "diagonal_agreement",
        "Diagonal contact agreement",
        "%",
        "For a trot, the time in which two diagonal feet have the same contact state; the minimum over pairs.",
    ),
    (
        "tripod_agreement",
        "Tripod contact agreement",
        "%",
        "For a hexapod, the time in which three feet of a tripod have the same contact state; the minimum of both.",
    ),
    (
        "phase_error",
        "Gait phase error, {gait}",
        "strides",
        "Mean absolute difference between a foot's contact phase and the gait's; the maximum over feet.",
    ),
    ("least_duty_factor", "Minimum duty factor", "", "Fraction of time in contact; the minimum over feet."),
    ("most_duty_factor", "Maximum duty factor", "", "Fraction of time in contact; the maximum over feet."),
    ("foot_clearance", "Mean foot lift", "m", "As `foot_lift`, but the mean over feet and episodes."),
    ("stride_frequency", "Stride frequency", "Hz", "The rate at which a foot rises above 2 cm."),
    ("stride_length", "Stride length", "m", "Mean speed divided by stride frequency."),
    ("slip", "Foot slip", "m/s", "Mean horizontal speed of the centres of feet in contact, including rolling."),
    ("joint_acceleration", "Joint acceleration", "rad/s²", "Mean absolute value, from joint angles 40 ms apart."),
    ("work_{foot}", "Leg work, {foot}", "%", "One leg's fraction of the positive mechanical work."),
    (
        "cost_of_transport",
        "Cost of transport",
        "",
        "Positive mechanical power divided by nominal weight and mean speed.",
    ),
)
_TERRAIN = _define(
    "Terrain",
    (
        "{route}",
        "Traversal of {terrain}",
        "%",
        "Episodes that complete a route in time without a fall. On terrain without a route, those without a fall.",
    ),
    (
        "{route}_feet_only",
        "Traversal of {terrain}, foot contact only",
        "%",
        "Successful traversals in which only the feet touch the ground.",
    ),
    (
        "{route}_{difficulty}",
        "Traversal of {terrain}",
        "%",
        "Successful traversals at 33 % or 67 % of the configured obstacle size.",
    ),
    (
        "{route}_travel",
        "Commanded distance covered, {terrain}",
        "%",
        "On terrain without a route, the actual forward travel divided by the commanded.",
    ),
)
_ROBUSTNESS = _define(
    "Robustness limits: the perturbation that 90 % of episodes survive",
    ("largest_push", "Maximum push", "m/s", "Horizontal impulse divided by mass, applied at zero command."),
    ("largest_latency", "Maximum latency", "ms", "Time from a sensor reading to the resulting action at the motors."),
    ("largest_jitter", "Maximum latency jitter", "ms", "Upper bound of a random additional delay of each reading."),
    ("most_dropped", "Maximum reading loss", "%", "Probability that a reading is lost and the previous one is reused."),
    ("largest_payload", "Maximum payload", "kg", "Mass added at the base's centre of mass."),
    ("largest_shift", "Maximum centre-of-mass shift", "m", "Horizontal displacement of the base's centre of mass."),
    ("largest_tilt_bias", "Maximum attitude bias", "rad", "Error of the measured attitude about a horizontal axis."),
    ("largest_gyro_bias", "Maximum gyro bias", "rad/s", "Error of the measured angular velocity about any axis."),
    ("largest_slope", "Maximum slope", "°", "Inclination of the ground, in any direction."),
    ("largest_step", "Maximum speed step", "m/s", "Step of the forward command that is tracked within 10 %."),
    (
        "hardest_turn",
        "Maximum lateral acceleration",
        "m/s²",
        "For a balancing robot, the turn at 1 m/s that is tracked within 10 %.",
    ),
    ("least_friction", "Minimum friction", "", "Friction coefficient between the feet and the ground."),
    ("least_strength", "Minimum motor strength", "%", "Delivered torque divided by commanded torque."),
)
_WEAR = _define(
    "Motor load and endurance",
    ("rms_torque", "RMS torque / limit", "%", "RMS torque divided by the torque limit; the maximum over motors."),
    (
        "saturation",
        "Time in saturation",
        "%",
        "Time within 2 % of the torque limit or the torque-speed curve; the maximum over motors.",
    ),
    (
        "torque_jitter",
        "Torque jitter / limit",
        "%",
        "Mean absolute change of torque in 20 ms divided by the torque limit; the maximum over motors.",
    ),
    ("self_collision", "Episodes with a self-collision", "%", "Episodes in which two parts touch before any fall."),
    (
        "upright_minutes",
        "Endurance: time upright",
        "min",
        "Time until a fall in one ten-minute episode with a new command every 6 s.",
    ),
    ("first_minute_error", "Endurance: first-minute error", "m/s", "Velocity error in that episode's first minute."),
    ("last_minute_error", "Endurance: last-minute error", "m/s", "The same in its last minute, with equal commands."),
    group="wear",
)
_SIM_TO_SIM = _define(
    "Sim-to-sim transfer",
    ("bullet_falls", "Falls of {episode_count} in PyBullet", "%", "`falls`, measured in PyBullet."),
    (
        "bullet_ratio",
        "Error ratio, PyBullet / MuJoCo",
        "",
        "The maximum over the mean tracking errors that have a target.",
    ),
)
_ANYMAL_REPORT = _define(
    "Reproduction of the ANYmal paper: one constant command for 20 s",
    ("speed", "Forward speed", "m/s", "Mean forward velocity from 2 s on."),
    ("heading_error", "Final heading error", "°", "Absolute difference from the integral of the commanded yaw rate."),
    ("on_heading", "Final heading within 1°", "%", "Episodes with a final heading error of at most 1°."),
    ("worst_heading_error", "Maximum final heading error", "°", "The maximum of `heading_error` over episodes."),
)
_THESIS_SECTION = "Reproduction of the SK8O thesis"
_THESIS_SCORES = _define(
    _THESIS_SECTION,
    ("momentary_error", "Instantaneous error", "", "As `whole_episode_error`, without the half-second averaging."),
    ("success", "Success rate (thesis)", "%", "Episodes in which the error and the acceleration become small."),
    ("success_time", "Median time to success", "s", "Time from the command step to the first success."),
    ("thesis_score", "Evaluation return (thesis)", "", "The evaluation reward, summed until a success or a fall."),
)
_THESIS_FAULTS = _define(
    _THESIS_SECTION,
    ("lean", "Lean into turns", "rad/g", "Roll into a turn per g of lateral acceleration. Negative is outward."),
    ("offset_drift", "Drift with a pitch offset", "m/s", "Settled speed at zero command with a 0.1 rad pitch bias."),
    ("offset_falls", "Falls with a pitch offset", "%", "Falls in the episodes of `offset_drift`."),
    ("stiff_height_error", "Height error, stiff knee", "m", "Settled height error at twice the knee stiffness."),
    ("stiff_height_ripple", "Height ripple, stiff knee", "m", "Standard deviation of the height in those episodes."),
    group="faults",
)

_DEFINITIONS = {
    definition.key: definition
    for definition in (
        *_TRACKING,
        *_GAIT,
        *_TERRAIN,
        *_ROBUSTNESS,
        *_WEAR,
        *_SIM_TO_SIM,
        *_ANYMAL_REPORT,
        *_THESIS_SCORES,
        *_THESIS_FAULTS,
    )
}


def list_built_in_metrics() -> list[MetricDefinition]:
    """Return the definitions of all metrics that a scorecard can contain without user terms, by section."""
    return list(_DEFINITIONS.values())


def get_metric_definition(key: str) -> MetricDefinition:
    """Return the definition of `key`, which is given with its `{fields}` unfilled."""
    return _DEFINITIONS[key]

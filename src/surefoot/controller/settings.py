"""The config sections of the controller and of the gait."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from surefoot.controller.first_order_filter import compute_filter_gain
from surefoot.core.settings import (
    NEEDS_LEARNER,
    NEEDS_ODOMETRY,
    NEEDS_POSITION_MOTORS,
    NEEDS_SOLES,
    LayerWidths,
    Requires,
    Settings,
)
from surefoot.robots.variants import HipMode

_NEEDS_DAMPING = Requires(
    lambda context: not context.controller.velocity_targets or any(motor.kd for motor in context.robot.motors),
    "every motor's kd is 0",
    "Increase controller.kd",
)
_NEEDS_SECOND_LAYER = Requires(
    lambda context: context.controller.network != "d2rl" or context.hidden_layer_count > 1,
    "no network has a second hidden layer",
    "Add one to controller.hidden",
)
_NEEDS_INCREMENTAL_ACTIONS = Requires(
    lambda context: context.controller.actions == "incremental",
    'controller.actions is "absolute"',
    'Set controller.actions = "incremental"',
)
_NEEDS_FILTER = Requires(
    lambda context: context.controller.filter_hz, "controller.filter_hz is 0", "Set controller.filter_hz"
)
_NEEDS_OBSERVED_GYRO = Requires(
    lambda context: context.controller.observation not in ("segway", "segway+"),
    "controller.observation has no gyro reading",
)
_NEEDS_GAIT_CLOCK = Requires(lambda context: context.active_gait, 'gait.name is "none"', "Choose another gait.name")

_NEEDS_FEED_FORWARD = Requires(
    lambda context: context.gait.feed_forward, "gait.feed_forward is false", "Set gait.feed_forward = true"
)

_NEEDS_CAPTURE_POINT = Requires(
    lambda context: context.gait.recovery_offset_m, "gait.recovery_offset_m is 0", "Set gait.recovery_offset_m"
)

_WALK_DEFAULTS = {"frequency_hz": 1.8, "duty_factor": 0.75}


class ControllerSettings(Settings):
    """The controller's observations, network and actions."""

    period_s: float = Field(default=0.02, ge=0.001, le=0.1)
    """Control period: the time between two evaluations of the network."""
    network: Annotated[Literal["mlp", "d2rl", "gru", "lstm"], NEEDS_LEARNER, _NEEDS_SECOND_LAYER] = "mlp"
    """Network type. With "d2rl", every hidden layer of the actor and the critics also takes the network's input.
    With "gru" or "lstm", the actor's first hidden layer is recurrent; these need ppo or a2c."""
    hidden: Annotated[LayerWidths, NEEDS_LEARNER] = (128, 128)
    """Widths of the actor's hidden layers. Each must be even, as units come in mirrored pairs."""
    observation: Annotated[Literal["measured", "segway", "segway+", "sensors", "all"], NEEDS_LEARNER] = "measured"
    """Set of observations. The default, "measured", is the scaled IMU and encoder signals.
    "segway", "segway+", "sensors" and "all" are the unscaled sets of the SK8O thesis."""
    history: Annotated[int, NEEDS_LEARNER] = Field(default=1, ge=1, le=32)
    """Number of consecutive readings in the observation, including the newest."""
    history_actions: Annotated[bool, NEEDS_LEARNER] = True
    """Observe the previous action together with each reading."""
    integrators: Annotated[bool, NEEDS_LEARNER] = True
    """Observe the estimated tracking errors and their integrals."""
    base_velocity: Annotated[bool, NEEDS_LEARNER] = False
    """Observe `linear_velocity`. The robot then needs a state estimator."""
    gyro_filter_s: Annotated[float, NEEDS_LEARNER, _NEEDS_OBSERVED_GYRO] = Field(default=0.0, ge=0, le=1)
    """Time constant of a first-order low-pass filter on the observed gyro reading; 0 for none.
    Without it, a light pelvis oscillates against a waist that training treats as rigid."""
    hips: HipMode = "position"
    """Hip mode of wheel legs: the network commands "position" or "torque", a "pd" loop holds the commanded height,
    or the hips are "locked"."""
    residual: Annotated[bool, NEEDS_LEARNER] = False
    """Add the network's wheel torques to the LQR's."""
    heading_gain: float = Field(default=0.0, ge=0, le=20)
    """Gain of a legged robot's heading hold, in rad/s for each radian of error; 0 for none. It reads `orientation`."""
    actions: Annotated[Literal["absolute", "incremental"], NEEDS_LEARNER] = "absolute"
    """With "incremental", the network's output is added to an offset from the nominal targets, which it observes."""
    increment: Annotated[float, NEEDS_LEARNER, _NEEDS_INCREMENTAL_ACTIONS] = Field(default=0.25, gt=0, le=1)
    """Change of that offset for one unit of output, as a fraction of an absolute action."""
    action_filter_s: Annotated[float, NEEDS_LEARNER] = Field(default=0.0, ge=0, le=1)
    """Time constant of a first-order low-pass filter on the network's output; 0 for none.
    It keeps the policy from exciting vibrations that training does not model."""
    velocity_targets: Annotated[bool, NEEDS_LEARNER, _NEEDS_DAMPING] = False
    """The network also outputs a velocity target for each position motor."""
    interpolate: bool = False
    """Interpolate the targets linearly over each period. The controller file is then called at every physics step."""
    filter_hz: float = Field(default=0.0, ge=0)
    """Cut-off of a Butterworth filter on the readings; 0 for none. The file is then called at every physics step."""
    filter_order: Annotated[int, _NEEDS_FILTER] = Field(default=1, ge=1, le=4)
    """Order of the Butterworth filter."""
    kp: Annotated[float | None, NEEDS_POSITION_MOTORS] = Field(default=None, gt=0, le=1e4)
    """Stiffness of the position motors, in N m/rad. The default is the robot's."""
    kd: Annotated[float | None, NEEDS_POSITION_MOTORS] = Field(default=None, ge=0, le=1e3)
    """Damping of the position motors, in N m s/rad. The default is the robot's."""

    @property
    def action_filter_gain(self) -> float:
        """The weight of the network's newest output in the filtered one."""
        return compute_filter_gain(self.period_s, self.action_filter_s) if self.action_filter_s else 1.0


class GaitSettings(Settings):
    """The gait clock of a legged robot. Its amplitude fades to zero when no velocity is commanded."""

    name: Literal["trot", "pace", "bound", "walk", "tripod", "alternate", "none"] = "trot"
    """The gait: "trot", "pace", "bound" or "walk" on four legs, "tripod" on six and "alternate" on two.
    With "none" there is no clock, and the gait is learned."""
    frequency_hz: Annotated[float, _NEEDS_GAIT_CLOCK] = Field(default=2.4, ge=0.2, le=10)
    """Strides per second."""
    duty_factor: Annotated[float, _NEEDS_GAIT_CLOCK] = Field(default=0.6, ge=0.2, le=0.9)
    """Fraction of a stride that each foot spends on the ground."""
    swing_height_m: Annotated[float, _NEEDS_GAIT_CLOCK] = Field(default=0.085, gt=0, le=1)
    """Nominal peak height of a foot during its swing."""
    swing_smoothing: Annotated[float, _NEEDS_GAIT_CLOCK] = Field(default=0.0, ge=0, le=1)
    """At 0, a foot swings at a constant speed along a half sine. At 1, it is at rest at lift-off and touchdown."""
    fade_s: Annotated[float, _NEEDS_GAIT_CLOCK] = Field(default=0.2, ge=0.02, le=5)
    """Time for the gait's amplitude to fall from 1 to 0 at zero command, and to rise again."""
    ease_s: Annotated[float, _NEEDS_GAIT_CLOCK] = Field(default=0.0, ge=0, le=5)
    """Rate limit on the velocity commands, as the time from the largest command to a stop; 0 for no limit."""
    feed_forward: Annotated[bool, _NEEDS_GAIT_CLOCK] = True
    """Add a nominal foot trajectory to the targets, so that the network learns only the corrections."""
    lead_s: Annotated[float, _NEEDS_GAIT_CLOCK, _NEEDS_FEED_FORWARD] = Field(default=0.0, ge=0, le=0.5)
    """The nominal trajectory is commanded this much earlier. A joint lags its target by the latency and kd/kp."""
    weight_support: Annotated[bool, _NEEDS_GAIT_CLOCK, _NEEDS_FEED_FORWARD] = False
    """The nominal trajectory also offsets the deflection of the stance legs' joints under the robot's weight."""
    odometry: Annotated[bool, _NEEDS_GAIT_CLOCK] = False
    """The policy observes its velocity error over the last stride, as the stance legs' encoders measure it."""
    trim_m_s: Annotated[float, _NEEDS_GAIT_CLOCK, NEEDS_ODOMETRY] = Field(default=0.0, ge=0, le=10)
    """Integral control: the most that the integral of the odometry's error adds to each linear velocity command."""
    step_in_place: Annotated[bool, _NEEDS_GAIT_CLOCK] = False
    """Keep the amplitude at 1 at zero command, as a biped with point feet must."""
    passive_stance: Annotated[bool, _NEEDS_GAIT_CLOCK, NEEDS_LEARNER] = False
    """The network's output fades with the gait's amplitude, so that the PD loops alone hold a standing robot."""
    recovery_offset_m: Annotated[float, _NEEDS_GAIT_CLOCK] = Field(default=0.0, ge=0, le=10)
    """At zero command, step while the estimated capture point is this far from its stance position; 0 for never.
    The policy also observes that estimate."""
    ankle_gain: Annotated[float, _NEEDS_GAIT_CLOCK, NEEDS_SOLES, _NEEDS_CAPTURE_POINT] = Field(default=0.0, ge=0, le=5)
    """While it stands, the ankles shift the centre of pressure by this multiple of the capture point's offset."""

    @model_validator(mode="before")
    @classmethod
    def _apply_walk_defaults(cls, table: object) -> object:
        """Give a walk the timing with which one foot is lifted at a time."""
        if isinstance(table, dict) and table.get("name") == "walk":
            return _WALK_DEFAULTS | table
        return table

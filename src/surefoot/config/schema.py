"""The schema of a run's config. Each section is declared in the package that reads it."""

import math
import operator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, create_model, field_validator, model_validator

from surefoot.config.cross_checks import find_config_errors
from surefoot.config.requirements import Requirements
from surefoot.config.sections import DEFAULT_LEARNER, LQR_LEARNER, get_section_usage
from surefoot.config.term_entries import RewardEntry, TermKind, ToggleEntry, get_entry_parameters, get_shorthand_value
from surefoot.controller.lqr_design import LqrSettings
from surefoot.controller.settings import ControllerSettings, GaitSettings
from surefoot.core.command_spec import HEIGHT
from surefoot.core.settings import Count, Requires, Settings
from surefoot.errors import format_unknown_name
from surefoot.learners.settings import LEARNER_SETTINGS, LearnerSettings, TeacherSettings
from surefoot.physics.settings import (
    NoiseSettings,
    PhysicsSettings,
    PushSettings,
    RandomisationSettings,
    SegwaySettings,
    StartSettings,
)
from surefoot.robots import ROBOTS, Robot
from surefoot.robots.identified_parameters import IdentifiedParameters
from surefoot.robots.imported import build_imported_robot
from surefoot.robots.imported.settings import ModelSettings, MotorSettings
from surefoot.sensors.settings import VisionSettings
from surefoot.tasks.settings import CommandSettings, EpisodeSettings, TaskSettings
from surefoot.terrain.settings import TerrainSettings

TERRAIN_FILE_STEM = "terrain"
MODEL_FILE_NAME = "model.xml"
MAX_WORLDS = 65536

_LQR_HORIZON = 50
_NEEDS_LQR_ACTIONS = Requires(
    lambda context: not context.learner or context.controller.residual or any(value for _, value in context.teacher),
    "every key of [teacher] is 0",
    "Set one",
)


if TYPE_CHECKING:
    _LearnerName = str
else:
    _LearnerName = Literal[*LEARNER_SETTINGS, LQR_LEARNER]


class TrainingSettings(Settings):
    """The learner and its budget. The budget is in steps, not seconds, so that a run is reproducible."""

    learner: _LearnerName = Field(
        default=DEFAULT_LEARNER,
        description=f"One of {', '.join(LEARNER_SETTINGS)}, each with a section of its name; or lqr, which runs the "
        "LQR and trains no network.",
    )
    steps: Count = Field(ge=1, le=10**11)
    """Total control steps over all worlds, rounded up to a multiple of the rollout size."""
    worlds: Count = Field(default=512, ge=1, le=MAX_WORLDS)
    """Number of environments that are simulated in parallel."""
    checkpoint_steps: Count = Field(default=200_000, ge=1)
    """Steps between checkpoints."""
    keep_checkpoints: Count = Field(default=2, ge=1)
    """Number of checkpoints to retain. Older ones are deleted."""
    started_from: str | None = None
    """Written by `--from` and `--log`: the SHA-256 of the controller and the logs that initialised the run."""

    def is_initialised_from(self, source_type: Literal["run", "log"]) -> bool:
        """Return whether `started_from` names a source of this type."""
        return any(source.startswith(f"{source_type} ") for source in (self.started_from or "").split(", "))


class RobotConfig(Settings):
    """The config keys that define the robot."""

    robot: str
    """The name of a built-in robot, or of the imported robot that [model] and [motors] describe."""
    model: ModelSettings | None = None
    motors: MotorSettings | None = None

    @property
    def robot_spec(self) -> Robot:
        """The robot without the changes of [fitted] and [controller]."""
        if self.model and self.motors:
            return build_imported_robot(self.robot, self.model, self.motors)
        return ROBOTS[self.robot]

    @model_validator(mode="after")
    def _validate_robot(self) -> Self:
        if bool(self.model) != bool(self.motors):
            raise ValueError("An imported robot needs both [model] and [motors].")
        if self.model and self.motors:
            build_imported_robot(self.robot, self.model, self.motors)  # raises if they are inconsistent
        elif self.robot not in ROBOTS:
            raise ValueError(f"robot: {format_unknown_name('robot', self.robot, ROBOTS)}")
        return self


def _define_optional_term_section() -> Any:
    """Define a field that every dump omits while it is empty."""
    return Field(default_factory=dict, exclude_if=operator.not_)


class _EnvironmentConfig(RobotConfig):
    """The sections that precede the learners' sections. Field order is the order in `surefoot show`."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    """The same seed gives the same controller on the same machine, with the same number of cores."""
    training: TrainingSettings
    commands: CommandSettings
    rewards: dict[str, RewardEntry]
    """The weight of each reward term; 0 disables it. `{weight = 2.0, PARAMETER = VALUE}` also sets its parameters."""
    observations: dict[str, ToggleEntry] = _define_optional_term_section()
    """Registered terms that extend the policy's observation: true, false or a table of parameters."""
    actions: dict[str, ToggleEntry] = _define_optional_term_section()
    """Registered terms that modify the motor targets, in this order: true, false or a table of parameters."""
    resets: dict[str, ToggleEntry] = _define_optional_term_section()
    """Registered terms that modify each episode's initial state, in order: true, false or a table of parameters."""
    metrics: dict[str, ToggleEntry] = _define_optional_term_section()
    """Registered terms that `surefoot eval` reports: true, false or a table of parameters."""
    controller: ControllerSettings = ControllerSettings()
    gait: GaitSettings | None = None
    vision: VisionSettings | None = None
    terrain: TerrainSettings | None = None
    episode: EpisodeSettings = EpisodeSettings()
    segway: SegwaySettings | None = None
    physics: PhysicsSettings | None = None
    start: StartSettings | None = None
    randomisation: RandomisationSettings | None = None
    noise: NoiseSettings | None = None
    pushes: PushSettings = PushSettings()


if TYPE_CHECKING:
    _LearnerConfig = _EnvironmentConfig
else:
    # One optional section for each learner, so that adding a learner needs no change here.
    _LearnerConfig = create_model(
        "_LearnerConfig",
        __base__=_EnvironmentConfig,
        **{name: (settings_type | None, None) for name, settings_type in LEARNER_SETTINGS.items()},
    )


class Config(_LearnerConfig):
    """The complete, validated settings of a run. A section that its robot and its learner do not use is None."""

    lqr: Annotated[LqrSettings | None, _NEEDS_LQR_ACTIONS] = None
    teacher: TeacherSettings | None = None
    fitted: IdentifiedParameters | None = None
    requirements: Requirements | None = None

    @property
    def learner(self) -> LearnerSettings | None:
        """The section that `training.learner` selects; None for the LQR."""
        return None if self.training.learner == LQR_LEARNER else getattr(self, self.training.learner)

    @property
    def active_gait(self) -> GaitSettings | None:
        """The [gait] section; None if it is absent or `gait.name` is "none"."""
        return self.gait if self.gait and self.gait.name != "none" else None

    @property
    def active_vision(self) -> VisionSettings | None:
        """The [vision] section; None if it is absent or `vision.layout` is "none"."""
        return self.vision if self.vision and self.vision.layout != "none" else None

    @property
    def reward_weights(self) -> dict[str, float]:
        """The weight of each term in [rewards], including those that are 0."""
        return {name: get_shorthand_value("rewards", entry) for name, entry in self.rewards.items()}

    @property
    def task_settings(self) -> TaskSettings:
        """The sections and term parameters that define the training task."""
        return TaskSettings(
            self.commands,
            self.episode,
            self.reward_weights,
            reward_parameters=self.get_term_parameters("rewards"),
            reset_parameters=self.get_term_parameters("resets"),
        )

    @property
    def ticks_per_period(self) -> int:
        """The number of calls to the controller file for each evaluation of the policy."""
        simulation, controller = self.physics or self.segway, self.controller
        assert simulation
        runs_at_physics_rate = controller.interpolate or controller.filter_hz
        return math.ceil(controller.period_s / simulation.timestep_s - 1e-6) if runs_at_physics_rate else 1

    @property
    def horizon(self) -> int:
        """The number of steps of each world in one rollout."""
        return self.learner.horizon if self.learner else _LQR_HORIZON

    @property
    def rollout_steps(self) -> int:
        """The number of steps over all worlds in one rollout."""
        return self.training.worlds * self.horizon

    @property
    def update_count(self) -> int:
        """The number of rollouts in the run."""
        return math.ceil(self.training.steps / self.rollout_steps)

    @property
    def total_steps(self) -> int:
        """`training.steps`, rounded up to a multiple of `rollout_steps`."""
        return self.update_count * self.rollout_steps

    @property
    def prefill_steps(self) -> int:
        """The replay buffer capacity that is reserved for the teacher's steps and for logged transitions."""
        teacher_steps = self.teacher.prefill_steps if self.teacher else 0
        log_steps = self.training.steps if self.training.is_initialised_from("log") else 0
        return teacher_steps + log_steps

    def get_term_entries(self, kind: TermKind) -> dict[str, Any]:
        """Return the entry of each term in the section `kind` as it is written, in shorthand or as a table."""
        if kind == "commands":
            return self.commands.model_extra or {}
        return getattr(self, kind)

    def get_term_parameters(self, kind: TermKind) -> dict[str, dict[str, Any]]:
        """Return the parameters that the config sets for each enabled term of `kind`, in config order.

        For "commands", only user-defined commands are included.
        """
        if kind == "endings":
            return self.episode.ending_parameters
        return {
            name: get_entry_parameters(kind, entry)
            for name, entry in self.get_term_entries(kind).items()
            if get_shorthand_value(kind, entry)
        }

    def get_command_ranges(self, robot: Robot) -> dict[str, tuple[float, float]]:
        """Return the (low, high) range of each command on `robot`, with user-defined commands last.

        A controller from the Segway model has no height range, so on a robot with legs it gets the stance length.
        """
        ranges = self.commands.ranges
        if robot.wheel_legs is None or HEIGHT.name in ranges:
            return ranges
        user_ranges = {name: ranges.pop(name) for name in self.get_term_parameters("commands")}
        return ranges | {HEIGHT.name: (robot.wheel_legs.stance_length_m,) * 2} | user_ranges

    def replace_file_paths(self, **paths_by_section: str) -> Self:
        """Return a copy in which the `file` key of each given section is replaced."""
        sections = {
            name: getattr(self, name).model_copy(update={"file": path}) for name, path in paths_by_section.items()
        }
        return self.model_copy(update=sections)

    def as_stored(self) -> Self:
        """Return a copy that names the model and terrain files of a run directory, so that the directory can move."""
        file_names = {"model": MODEL_FILE_NAME} if self.model else {}
        if self.terrain and self.terrain.file:
            file_names["terrain"] = TERRAIN_FILE_STEM + self.terrain.file_suffix
        return self.replace_file_paths(**file_names)

    def as_trained(self) -> Self:
        """Return `as_stored()` without [requirements], which training does not read."""
        return self.as_stored().model_copy(update={"requirements": None})

    @model_validator(mode="before")
    @classmethod
    def _resolve_optional_sections(cls, table: Any) -> Any:
        """Reject the sections that do not apply, and add the missing ones that do."""
        if not isinstance(table, dict):
            return table
        usage = get_section_usage(table)
        for section, cause in usage.unused.items():
            if table.get(section) is not None:
                raise ValueError(f"[{section}] would have no effect, as {cause}.")
        return table | {section: {} for section in usage.required if table.get(section) is None}

    @field_validator("rewards")
    @classmethod
    def _require_positive_weight(cls, entries: dict[str, Any]) -> dict[str, Any]:
        if not any(get_shorthand_value("rewards", entry) for entry in entries.values()):
            raise ValueError("at least one weight must be above 0.")
        return entries

    @model_validator(mode="after")
    def _run_cross_checks(self) -> Self:
        if first_error := next(find_config_errors(self), None):
            raise ValueError(first_error)
        return self

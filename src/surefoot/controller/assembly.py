"""Selects the terms that a controller's settings enable, and puts them in order.

Stored weights and controller files depend on the orders of the observation and of the memory. Do not change them.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from surefoot.controller import memory_keys
from surefoot.controller.actions.registry import ACTION_TERMS, PREVIOUS_TARGETS_SIGNAL
from surefoot.controller.joint_velocity_estimate import JointVelocityEstimate
from surefoot.controller.low_pass_filter import ButterworthFilter
from surefoot.controller.observations.history import ObservationHistory
from surefoot.controller.observations.proprioception import select_proprioceptive_terms
from surefoot.controller.observations.registry import OBSERVATION_TERMS
from surefoot.controller.ray_layout import RayLayout
from surefoot.controller.settings import ControllerSettings
from surefoot.controller.signals import SignalSet
from surefoot.controller.term_definition import TermDefinition
from surefoot.controller.terms import ActionTerm, ObservationTerm, Term, TermContext
from surefoot.controller.user_terms import UserTerms
from surefoot.errors import ConfigError, format_unknown_name
from surefoot.robots import Robot

# Each of these reads setpoints or memory that an earlier one has updated. All other terms are updated after them.
_UPDATE_ORDER = (
    "joint_velocity_estimate",
    "command_rate_limit",
    "heading_hold",
    "leg_posture",
    "lqr_handover",
    "lqr_feedback",
    "capture_point",
    "gait_clock",
    "leg_odometry",
    "tracking_error",
)
# The memory entries of all other terms are placed after these.
_MEMORY_ORDER = (
    "raw_action_limits",
    "tracking_error",
    "history",
    "gait_clock",
    "command_rate_limit",
    "leg_posture",
    "lqr_feedback",
    "incremental_action",
    "recurrent_state",
    "target_interpolation",
    "low_pass_filter",
    "heading_hold",
    "terrain",
)


def _select_observation_terms(context: TermContext) -> list[str]:
    """Return the names of the built-in terms that follow the history. A CNN requires the terrain to be last."""
    settings = context.settings
    is_enabled = {
        "command": True,
        "tracking_error": True,
        "gait_clock": context.gait is not None,
        "capture_point": context.gait is not None and context.gait.settings.recovery_offset_m > 0,
        "leg_odometry": context.gait is not None and context.gait.settings.odometry,
        "heading_hold": settings.heading_gain > 0,
        "action_offset": settings.actions == "incremental",
        "terrain": context.ray_layout is not None,
    }
    return [name for name in is_enabled if is_enabled[name]]


def _select_action_terms(
    context: TermContext, user_terms: UserTerms, bumpless_transfer: bool
) -> tuple[list[str], list[str]]:
    """Return the names of the built-in terms that are applied before the user's, and of those applied after them."""
    gait, has_wheel_legs = context.gait, context.signals.leg_model is not None
    before = {
        "command_rate_limit": gait is not None and gait.settings.ease_s > 0,
        "gait_feed_forward": gait is not None and gait.settings.feed_forward,
        "ankle_feedback": gait is not None and gait.has_ankle_feedback,
        "leg_posture": has_wheel_legs,
        "lqr_handover": bumpless_transfer,
        "lqr_feedback": context.lqr_gain is not None,
        "passive_stance": gait is not None and (gait.settings.passive_stance or gait.has_ankle_feedback),
        "raw_action_limits": True,
        "incremental_action": context.settings.actions == "incremental",
        "action_scaling": True,
    }
    after = {
        "target_limits": True,
        "leg_handover": bumpless_transfer and has_wheel_legs,
        "previous_targets": any(PREVIOUS_TARGETS_SIGNAL in term.signals for term in user_terms.actions.values()),
        "target_interpolation": context.ticks_per_period > 1,
    }
    return [name for name in before if before[name]], [name for name in after if after[name]]


def build_signal_set(
    robot: Robot, settings: ControllerSettings, user_terms: UserTerms, ray_layout: RayLayout | None = None
) -> SignalSet:
    """Return the signals for the terms that `settings` enable, and for `user_terms`."""
    built_in_names = select_proprioceptive_terms(robot, settings)
    read_wheel_angles = "joint_position" in built_in_names
    if settings.heading_gain:
        built_in_names.append("heading_hold")
    definitions = [OBSERVATION_TERMS[name] for name in built_in_names]
    user_definitions = [*user_terms.observations.values(), *user_terms.actions.values()]
    requested = {name for definition in (*definitions, *user_definitions) for name in definition.signals}
    return SignalSet(robot, requested, read_wheel_angles, ray_layout)


def _check_signals(term_label: str, requested: Iterable[str], supported: Collection[str]) -> None:
    for name in requested:
        if name not in supported:
            remedy = " It needs a matching vision.layout." if name in ("height_scan", "ray_fraction") else ""
            raise ConfigError(
                f"The {term_label} reads a signal that this controller cannot provide. "
                f"{format_unknown_name('signal', name, supported)}{remedy}"
            )


def _check_user_terms(context: TermContext, user_terms: UserTerms) -> None:
    """Raise ConfigError for a term that reads an unavailable signal, or that the settings enable as well."""
    command_signals = ["command", *(f"command.{name}" for name in context.commands.names)]
    supported = [*context.signals.list_supported_signals(), *command_signals]
    proprioceptive_names = select_proprioceptive_terms(context.robot, context.settings)
    for name, observation in user_terms.observations.items():
        if name in proprioceptive_names:
            raise ConfigError(f"observations.{name} would have no effect, as [controller] already enables it.")
        _check_signals(f"observation term {name}", observation.signals, supported)
    for name, action in user_terms.actions.items():
        _check_signals(f"action term {name}", action.signals, [*supported, PREVIOUS_TARGETS_SIGNAL])


def _create_terms[TermType](
    context: TermContext, definitions: Mapping[str, TermDefinition[TermType]]
) -> dict[str, TermType]:
    return {name: definition.create(context, **definition.parameters) for name, definition in definitions.items()}


def _sort_terms(terms: Mapping[str, Term], leading_names: Iterable[str]) -> list[Term]:
    """Return those of `terms` that are named in `leading_names`, in that order, followed by the others."""
    return [terms[name] for name in dict.fromkeys([*leading_names, *terms]) if name in terms]


class _RecurrentState(Term):
    """Reserves the memory of a recurrent network, which the actor reads and writes."""

    def __init__(self, size: int) -> None:
        self.memory_sizes = {memory_keys.RECURRENT_STATE: size}


@dataclass(frozen=True, kw_only=True)
class OrderedTerms:
    """The terms of one controller, in the order of each of its passes."""

    low_pass_filter: ButterworthFilter | None
    updates: list[Term]
    observations: list[ObservationTerm]
    actions: list[ActionTerm]
    user_observations: dict[str, ObservationTerm]
    user_actions: dict[str, ActionTerm]
    observation_sizes: dict[str, int]
    memory_sizes: dict[str, int]


def assemble_terms(
    context: TermContext, user_terms: UserTerms, recurrent_state_size: int, bumpless_transfer: bool
) -> OrderedTerms:
    """Create and order all terms. The user's observations are part of each frame of the history."""
    settings = context.settings
    _check_user_terms(context, user_terms)

    def create_observations(names: Iterable[str]) -> dict[str, ObservationTerm]:
        return _create_terms(context, {name: OBSERVATION_TERMS[name] for name in names})

    def create_actions(names: Iterable[str]) -> dict[str, ActionTerm]:
        return _create_terms(context, {name: ACTION_TERMS[name] for name in names})

    user_observations = _create_terms(context, user_terms.observations)
    frame_terms = create_observations(select_proprioceptive_terms(context.robot, settings)) | user_observations
    if settings.history_actions:
        frame_terms |= create_observations(["last_action"])
    history = ObservationHistory(frame_terms, settings.history)
    other_terms = create_observations(_select_observation_terms(context))
    observed_terms = {
        name: term for name, term in other_terms.items() if settings.integrators or name != "tracking_error"
    }
    observation_sizes = {name: len(term.mirror) for name, term in frame_terms.items()}
    if history.stored_size:
        observation_sizes["older frames"] = history.stored_size
    observation_sizes |= {name: len(term.mirror) for name, term in observed_terms.items()}

    user_actions = _create_terms(context, user_terms.actions)
    early_actions, late_actions = map(create_actions, _select_action_terms(context, user_terms, bumpless_transfer))

    low_pass_filter = ButterworthFilter(context) if settings.filter_hz else None
    built_in_terms: dict[str, Term] = {"history": history, **other_terms, **early_actions, **late_actions}
    if low_pass_filter:
        built_in_terms["low_pass_filter"] = low_pass_filter
    if context.robot.has_servos:
        built_in_terms["joint_velocity_estimate"] = JointVelocityEstimate(context)
    if recurrent_state_size:
        built_in_terms["recurrent_state"] = _RecurrentState(recurrent_state_size)
    remaining_terms = [*frame_terms.values(), *user_actions.values()]

    memory_sizes = {memory_keys.STARTED: 1}
    for term in (*_sort_terms(built_in_terms, _MEMORY_ORDER), *remaining_terms):
        memory_sizes |= term.memory_sizes
    return OrderedTerms(
        low_pass_filter=low_pass_filter,
        updates=[*_sort_terms(built_in_terms, _UPDATE_ORDER), *remaining_terms],
        observations=[history, *observed_terms.values()],
        actions=[*early_actions.values(), *user_actions.values(), *late_actions.values()],
        user_observations=user_observations,
        user_actions=user_actions,
        observation_sizes=observation_sizes,
        memory_sizes=memory_sizes,
    )

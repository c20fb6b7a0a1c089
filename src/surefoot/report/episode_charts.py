"""Charts of one recorded episode: contacts, joints, loads, rewards and sensor readings."""

import jax
import numpy as np

from surefoot.config.schema import Config
from surefoot.evaluation.demo_episode import ControllerTrace, DemoEpisode
from surefoot.evaluation.gait_metrics import find_contact_intervals_s
from surefoot.report.charts import (
    BLACK,
    GREY,
    Chart,
    ChartGrid,
    build_line,
    build_row_layout,
    build_scatter,
    get_colour,
    join_with_gaps,
)
from surefoot.runtime.signals import ACTION_UNITS, SCAN_SIGNALS, format_label, get_unit
from surefoot.sensors.terrain_sensor import attach_local_terrain
from surefoot.tasks.offline_rewards import compute_recorded_rewards
from surefoot.terrain.height_field import HeightField

_ZOOMED_LAYOUT = {"xaxis": {"range": [2, 4]}}
_ZOOM_NOTE = "The charts are zoomed to 2 s. Double-click a chart to see the whole episode."


def _plot_contacts(episode: DemoEpisode) -> ChartGrid:
    trajectories, feet = episode.trajectories, episode.controller_under_test.robot.feet
    legend = {foot.geom: get_colour(index) for index, foot in enumerate(feet)}
    footprints = [build_line("base", trajectories.qpos[:, 0, 0], trajectories.qpos[:, 0, 1], BLACK, width=1)]
    contact_bars = []
    for index, foot in enumerate(feet):
        in_contact = trajectories.foot_contact[:, 0, index]
        # A wheel leaves a continuous track, and a foot one mark at touchdown.
        is_marked = in_contact if foot.wheel_joint else in_contact & np.diff(in_contact, prepend=False)
        x_m, y_m = trajectories.foot_position_m[is_marked, 0, index, :2].T
        footprints.append(build_scatter(foot.geom, x_m, y_m, color=legend[foot.geom], size=6))
        time_s = join_with_gaps(find_contact_intervals_s(in_contact, trajectories.period_s))
        contact_bars.append(build_line(foot.geom, time_s, np.full_like(time_s, index), legend[foot.geom], width=22))
    contact_layout = build_row_layout(legend) | {"height": 320, "xaxis": {"range": [1.5, 5]}}
    charts = [
        Chart("Footprints from above, y (m)", footprints, "x (m)", {"yaxis": {"scaleanchor": "x"}, "height": 320}),
        Chart("Ground contact", contact_bars, layout=contact_layout),
    ]
    return ChartGrid(charts, legend | {"base": BLACK})


def _plot_joints(episode: DemoEpisode) -> ChartGrid:
    controller, trace, time_s = episode.controller_under_test.controller, episode.trace, episode.tick_times_s
    tick_count, substep_count = controller.ticks_per_period, trace.delayed_targets.shape[1]
    policy_targets = trace.action[tick_count - 1 :: tick_count]
    substep_time_s = controller.tick_s / substep_count * np.arange(len(time_s) * substep_count)
    legend = {"commanded": GREY, "at the motor": get_colour(1), "actual": get_colour(0)}
    charts = []
    for index, motor in enumerate(controller.robot.motors):
        actual = {
            "position": trace.truth.joint_position_rad,
            "velocity": trace.truth.joint_velocity_rad_s,
            "torque": trace.truth.joint_torque_nm,
        }[motor.mode]
        traces = [
            build_line("commanded", time_s[::tick_count], policy_targets[:, index], GREY, shape="hv"),
            build_line(
                "at the motor", substep_time_s, trace.delayed_targets[..., index].ravel(), get_colour(1), width=1
            ),
            build_line("actual", time_s + controller.tick_s, actual[:, index], get_colour(0)),
        ]
        charts.append(Chart(format_label(motor.joint, ACTION_UNITS[motor.mode]), traces, layout=_ZOOMED_LAYOUT))
    processing = (
        "interpolated, and then delayed" if controller.settings.interpolate else "held, not interpolated, and delayed"
    )
    return ChartGrid(charts, legend, f"Each motor target is {processing} by this robot's latency. {_ZOOM_NOTE}")


def _plot_rewards(episode: DemoEpisode, config: Config) -> ChartGrid:
    controller = episode.controller_under_test.controller
    tick_count = controller.ticks_per_period
    step_count = (len(episode.trace.action) - 2) // tick_count

    def compute_terms(trace: ControllerTrace, height_field: HeightField | None) -> dict[str, jax.Array]:
        step_ends = jax.tree.map(lambda series: series[tick_count - 1 :: tick_count][:step_count], trace)
        # A step's reward uses the memory after the next observation and before the next action.
        after_action = controller.unpack_memory(trace.memory[tick_count::tick_count][:step_count])
        after_reading = controller.unpack_memory(trace.memory[tick_count + 1 :: tick_count][:step_count])
        memory = controller.replace_last_action(after_reading, controller.get_last_action(after_action))
        state = attach_local_terrain(controller.robot, step_ends.truth, height_field)
        command, action = step_ends.inputs["command"], step_ends.action
        return compute_recorded_rewards(controller, config.task_settings, command, action, state, memory).terms

    terms = jax.jit(compute_terms)(episode.trace, episode.simulation.ground)
    time_s = controller.settings.period_s * np.arange(1, step_count + 1)
    names = [name for name in config.rewards if name in terms and name != "success"]
    charts = [Chart(name, [build_line(name, time_s, terms[name], get_colour(0))]) for name in names]
    return ChartGrid(charts, note="Each reward term times its weight, as training would compute it.")


def _plot_loads(episode: DemoEpisode) -> ChartGrid:
    robot, trace = episode.controller_under_test.robot, episode.trace
    time_s = episode.tick_times_s + episode.controller_under_test.file.period_s
    charts = []
    for motor, torque_nm in zip(robot.motors, trace.truth.joint_torque_nm.T, strict=True):
        traces = [
            build_line("limit", time_s[[0, -1]], [sign * motor.limit_nm] * 2, GREY, dash="dash") for sign in (1, -1)
        ]
        traces.append(build_line(motor.joint, time_s, torque_nm, get_colour(0)))
        charts.append(Chart(f"Torque of {motor.joint} (N m)", traces))
    if trace.foot_force_n is not None:
        for foot, force_n in zip(robot.feet, trace.foot_force_n.T, strict=True):
            charts.append(Chart(f"Force on {foot.geom} (N)", [build_line(foot.geom, time_s, force_n, get_colour(2))]))
    return ChartGrid(charts, {"torque": get_colour(0), "nominal limit": GREY, "normal contact force": get_colour(2)})


def _plot_readings(episode: DemoEpisode) -> ChartGrid:
    controller, trace, time_s = episode.controller_under_test.controller, episode.trace, episode.tick_times_s
    raw_signals = {name: trace.inputs[name] for name in controller.inputs if name not in SCAN_SIGNALS}
    series, legend = {"raw": raw_signals}, {"raw": get_colour(0)}
    note = "This controller has no filter, so its network receives the raw readings."
    if cutoff_hz := controller.settings.filter_hz:
        series["filtered"], _ = controller.filter_signals(controller.unpack_memory(trace.memory), raw_signals)
        legend = {"raw": GREY, "filtered": get_colour(0)}
        note = f"The filter's cutoff frequency is {cutoff_hz:g} Hz."
    charts = []
    for name in raw_signals:
        for index, element in enumerate(controller.inputs[name]):
            traces = [
                build_line(label, time_s, series[label][name][:, index], colour) for label, colour in legend.items()
            ]
            charts.append(
                Chart(format_label(f"{name}.{element}", get_unit(name, element)), traces, layout=_ZOOMED_LAYOUT)
            )
    return ChartGrid(charts, legend, f"{note} {_ZOOM_NOTE}")


def plot_episode(episode: DemoEpisode, config: Config) -> dict[str, ChartGrid]:
    """Return the charts of `episode`, keyed by tab title."""
    return {
        "Footprints and contacts": _plot_contacts(episode),
        "Joints": _plot_joints(episode),
        "Torques and forces": _plot_loads(episode),
        "Rewards": _plot_rewards(episode, config),
        "Readings": _plot_readings(episode),
    }

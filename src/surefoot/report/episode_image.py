"""Draws one evaluation episode as a PNG file: rendered frames, tracking plots, and a contact diagram for a gait."""

import io
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from surefoot.core.file_io import write_atomically
from surefoot.evaluation.gait_metrics import find_contact_intervals_s
from surefoot.evaluation.scorecard import Scorecard
from surefoot.report.charts import BLACK, get_colour
from surefoot.report.output_paths import check_picture_path
from surefoot.report.raycast import render_image
from surefoot.report.scenes import build_display_model, get_robot_size_m
from surefoot.terrain.layout import Terrain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

_FRAME_TIMES_S = (0.8, 1.3, 3.0, 3.1, 3.2)
_FRAME_SIDE_PX = 440


class _Frame(NamedTuple):
    title: str
    qpos: np.ndarray
    terrain: Terrain | None


def _select_episode(scorecard: Scorecard) -> int:
    """Return the index of the first episode with a fall, or else of the one with the largest command step."""
    trajectories = scorecard.trajectories
    if trajectories.fallen.any():
        return int(np.argmax(trajectories.fallen[-1]))
    command_change = np.abs(trajectories.command[-1] - trajectories.command[0])
    return int(np.argmax(np.sum(command_change / (command_change.max(axis=0) + 1e-9), axis=1)))


def _select_frames(scorecard: Scorecard, time_s: np.ndarray, episode_index: int) -> Iterator[_Frame]:
    """Yield frames of each terrain route at full difficulty, or of the selected episode if there is no terrain."""
    traversals = [traversal for traversal in scorecard.traversals if traversal.difficulty == 1]
    if not traversals:
        for frame_time_s in _FRAME_TIMES_S:
            qpos = scorecard.trajectories.qpos[np.searchsorted(time_s, frame_time_s), episode_index]
            yield _Frame(f"{frame_time_s} s", qpos, None)
    for traversal in traversals:
        title = ", ".join(filter(None, (traversal.route, traversal.size_label)))
        frame_count = max(1, len(_FRAME_TIMES_S) // len(traversals))
        for progress in np.linspace(0, 0.8, frame_count + 2)[1:-1]:
            yield _Frame(title, traversal.qpos[int(progress * len(traversal.qpos))], traversal.terrain)


def _draw_frames(figure: SubFigure, scorecard: Scorecard, frames: list[_Frame]) -> None:
    robot, size_m = scorecard.robot, get_robot_size_m(scorecard.robot)
    models = {terrain: build_display_model(robot, terrain) for terrain in {frame.terrain for frame in frames}}
    for axes, (title, qpos, terrain) in zip(figure.subplots(1, len(frames)), frames, strict=True):
        if terrain:
            camera_forward_ratio = (
                0.5 if "down" in title else -0.5
            )  # from downhill, where the risers of stairs are visible
            image = render_image(
                models[terrain], qpos, size_m, _FRAME_SIDE_PX, qpos[2] - robot.stance.height_m, camera_forward_ratio
            )
        else:
            image = render_image(models[terrain], qpos, size_m, _FRAME_SIDE_PX)
        axes.imshow(image, interpolation="antialiased")
        axes.set_title(title, fontsize=9, color=BLACK)
        axes.set_axis_off()


def _draw_contact_diagram(axes: Axes, scorecard: Scorecard, episode_index: int) -> None:
    feet, trajectories = scorecard.robot.feet, scorecard.trajectories
    for row in range(len(feet)):
        intervals_s = find_contact_intervals_s(trajectories.foot_contact[:, episode_index, row], trajectories.period_s)
        stances_s = [(start_s, end_s - start_s) for start_s, end_s in intervals_s]
        axes.broken_barh(stances_s, (row - 0.35, 0.7), color=get_colour(0), lw=0)
    axes.set_yticks(range(len(feet)), [foot.geom for foot in feet])
    axes.set(xlim=(0, 3.5), ylim=(len(feet) - 0.5, -0.5))
    axes.set_title("feet on the ground", fontsize=9)


def _draw_plots(figure: SubFigure, scorecard: Scorecard, time_s: np.ndarray, episode_index: int) -> None:
    trajectories, has_gait = scorecard.trajectories, scorecard.robot.morphology.has_gait
    specs = trajectories.command_specs
    plots = figure.subplots(1, len(specs) + 1 if has_gait else len(specs))
    for index, spec in enumerate(specs):
        axes = plots[index]
        axes.plot(time_s, trajectories.true_value[:, episode_index, index], color=get_colour(0), lw=1.2, label="true")
        axes.plot(time_s, trajectories.command[:, episode_index, index], "--", color=BLACK, lw=1, label="command")
        axes.set_title(f"{spec.name.replace('_', ' ')} ({spec.unit})", fontsize=9, parse_math=False)
    plots[0].legend(frameon=False, fontsize=8)
    if has_gait:
        _draw_contact_diagram(plots[-1], scorecard, episode_index)
    for axes in plots:
        axes.set_xlabel("time (s)", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)


def save_picture(scorecard: Scorecard, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Draw the scorecard's episode with the largest command step, or its first fall, as a PNG file.

    An existing file is overwritten only if `force` is true, and an input of the evaluation never is.
    """
    output_path = check_picture_path(path, scorecard.input_paths, force=force)
    from matplotlib.figure import Figure  # needs an extra

    episode_index = _select_episode(scorecard)
    time_s = scorecard.trajectories.period_s * np.arange(1, len(scorecard.trajectories.command) + 1)
    figure = Figure(figsize=(12, 4.9), dpi=110, layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(1.25, 1))[:, 0]
    _draw_frames(top, scorecard, list(_select_frames(scorecard, time_s, episode_index)))
    _draw_plots(bottom, scorecard, time_s, episode_index)

    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    write_atomically(output_path, buffer.getvalue())

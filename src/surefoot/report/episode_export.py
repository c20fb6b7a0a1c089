"""Exports a recorded episode as a CSV table or a video."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from surefoot.core.cpu_count import count_allowed_cores
from surefoot.core.file_io import write_atomically
from surefoot.evaluation.demo_episode import DemoEpisode
from surefoot.report.raycast import render_image
from surefoot.report.scenes import build_display_model, get_robot_size_m
from surefoot.sensors.terrain_sensor import attach_local_terrain
from surefoot.tasks.commands.built_in import measure_command_values

_FRAME_RATE_HZ = 25
_FRAME_SIDE_PX = 320


def save_csv(episode: DemoEpisode, path: Path) -> None:
    """Write a row for each controller call: its inputs, its action, and the true state one period later."""
    robot, trace, state = episode.controller_under_test.robot, episode.trace, episode.trace.truth
    foot_names = [foot.geom for foot in robot.feet]
    # Each heading starts with a fixed prefix, so that a spreadsheet cannot read a joint's name as a formula.
    input_elements = episode.controller_under_test.file.inputs
    true_values = dict(zip(robot.command_names, measure_command_values(robot, state).T, strict=True))
    if measurement_file := episode.controller_under_test.measurement_file:
        measurements = measurement_file.measure(attach_local_terrain(robot, state, episode.simulation.ground))
        true_values |= measurements.commands
    column_groups = {name: (elements, trace.inputs[name]) for name, elements in input_elements.items()} | {
        "action": (robot.joints, trace.action),
        "true": (true_values, np.column_stack(list(true_values.values()))),
        "true_position": ("xyz", state.position_m),
        "true_orientation": ("wxyz", state.orientation),
        "true_joint_position": (robot.joints, state.joint_position_rad),
        "true_torque": (robot.joints, state.joint_torque_nm),
        "true_contact": (foot_names, state.foot_contact),
    }
    if trace.foot_force_n is not None:
        column_groups["true_force"] = (foot_names, trace.foot_force_n)
    headings = [f"{name}.{element}" for name, (elements, _) in column_groups.items() for element in elements]
    table = np.column_stack([episode.tick_times_s, *(values for _, values in column_groups.values())])
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerow(["time", *headings])
    np.savetxt(buffer, table, "%.7g", ",")
    write_atomically(path, buffer.getvalue().encode())


def _encode_mp4(frames: list[Image.Image], buffer: io.BytesIO) -> None:
    import av  # needs an extra

    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", _FRAME_RATE_HZ, width=_FRAME_SIDE_PX, height=_FRAME_SIDE_PX, pix_fmt="yuv420p"
        )
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode(None))  # flushes the encoder


def save_video(episode: DemoEpisode, path: Path) -> None:
    """Render `episode` to an MP4 or a GIF file, by the suffix of `path`."""
    robot, trajectories = episode.controller_under_test.robot, episode.trajectories
    model, size_m = build_display_model(robot, episode.terrain), get_robot_size_m(robot)
    ground_heights_m = np.zeros(len(episode.trace.action))
    if local_terrain := attach_local_terrain(robot, episode.trace.truth, episode.simulation.ground).local_terrain:
        ground_heights_m = np.asarray(local_terrain.height_under_base_m)

    def render_frame(time_s: float) -> Image.Image:
        qpos = trajectories.qpos[int(time_s / trajectories.period_s), 0]
        ground_height_m = ground_heights_m[int(time_s / episode.controller_under_test.file.period_s)]
        image = render_image(model, qpos, size_m, _FRAME_SIDE_PX, ground_height_m, heading=(1, 0))
        return Image.fromarray(np.uint8(255 * image))

    frame_count = int((len(trajectories.qpos) - 1) * trajectories.period_s * _FRAME_RATE_HZ)
    frame_times_s = np.arange(frame_count) / _FRAME_RATE_HZ + 1e-6  # so that rounding cannot select the previous step
    with ThreadPoolExecutor(count_allowed_cores()) as pool:
        frames = list(pool.map(render_frame, frame_times_s))
    buffer = io.BytesIO()
    if path.suffix.lower() == ".mp4":
        _encode_mp4(frames, buffer)
    else:
        frames[0].save(buffer, "gif", save_all=True, append_images=frames[1:], duration=1000 // _FRAME_RATE_HZ, loop=0)
    write_atomically(path, buffer.getvalue())

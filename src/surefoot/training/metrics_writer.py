"""Writes a run's training metrics to metrics.jsonl and to a TensorBoard event file."""

import json
import time
from typing import Self

# tensorboardX would import any PyTorch that is installed, which takes a second.
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from surefoot.core.file_io import write_atomically
from surefoot.training.metrics_reader import MetricsRow, read_metrics, select_metric_values
from surefoot.training.run_directory import Run


class MetricsWriter:
    """Appends to the metrics of `run`, after discarding any rows beyond `start_steps`, where training resumes."""

    def __init__(self, run: Run, start_steps: int) -> None:
        retained_rows = [row for row in read_metrics(run) if row["steps"] <= start_steps]
        write_atomically(run.metrics_path, "".join(json.dumps(row) + "\n" for row in retained_rows).encode())
        self._jsonl_file = run.metrics_path.open("a", encoding="utf-8", buffering=1)

        run.tensorboard_path.mkdir(exist_ok=True)
        event_path = run.tensorboard_path / "events.out.tfevents.surefoot"
        self._event_writer = RecordWriter(event_path.open("wb", buffering=0))
        self._event_writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for row in retained_rows:
            self._write_event(row)

    def _write_event(self, row: MetricsRow) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in select_metric_values(row).items()]
        event = Event(wall_time=row["unix_time_s"], step=int(row["steps"]), summary=Summary(value=values))
        self._event_writer.write(event.SerializeToString())

    def write(self, steps: int, metrics: MetricsRow) -> None:
        """Append the `metrics` of the update that ended at `steps` control steps."""
        row = {"steps": steps, "unix_time_s": time.time(), **metrics}
        self._jsonl_file.write(json.dumps(row) + "\n")
        self._write_event(row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._jsonl_file.close()
        self._event_writer.close()

"""Writes and reads the runtime's log in MCAP format.

The file has no chunks, so every record that reached the disk can be read after a power failure.
"""

import json
import logging
import os
import queue
import struct
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mcap.exceptions import InvalidMagic, McapError
from mcap.records import Channel, Message, Metadata, Schema
from mcap.stream_reader import StreamReader
from mcap.writer import Writer
from pydantic_core import from_json, to_json

from surefoot.core.file_io import open_atomically
from surefoot.errors import LogError
from surefoot.runtime.controller_file import CallableController
from surefoot.runtime.hardware import MotorCommand
from surefoot.runtime.log import MOTOR_FIELDS, Log

LOG_FORMAT_VERSION = 1
_METADATA_NAME = "surefoot"
_TOPIC = "/tick"
_SYNC_INTERVAL_S = 0.2
_MAX_QUEUED_TICKS = 100_000
_MAX_RECORD_BYTES = 2**26

_logger = logging.getLogger(__name__)


class TickRecord(NamedTuple):
    """The data that is logged for one tick."""

    time_s: float
    tick_index: int
    state: str
    fault: str | None
    reading_time: float
    """The readings' timestamp, on the hardware's clock."""
    readings: np.ndarray
    """All signals, concatenated."""
    command: np.ndarray
    motor_command: MotorCommand
    uncovered: list[str]
    """The names of the readings that are outside the trained range."""


def _build_json_schema(signal_names: Iterable[str]) -> bytes:
    number_array = {"type": "array", "items": {"type": "number"}}
    properties = dict.fromkeys((*signal_names, "command", *MOTOR_FIELDS), number_array) | {
        "time": {"type": "number"},
        "reading_time": {"type": "number"},
        "state": {"type": "string"},
        "fault": {"type": "string"},
        "uncovered": {"type": "array", "items": {"type": "string"}},
    }
    return json.dumps({"type": "object", "properties": properties}).encode()


def _prepare_log_path(destination: Path) -> Path:
    """Return `destination` if it ends in .mcap, or else a timestamped path inside it. Create the parent directory."""
    path = destination
    if path.suffix != ".mcap":
        milliseconds = int(time.time() % 1 * 1000)
        path /= f"{time.strftime('%Y%m%d-%H%M%S')}-{milliseconds:03d}.mcap"
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        raise LogError(f"{path} exists. Choose another name for the log.")
    return path


class McapRecorder:
    """Writes ticks to a new file from a background thread. A write error ends the log, but not the control loop.

    Args:
        destination: A path that ends in .mcap, or a directory in which to create a timestamped file.
        controllers: The controller, then the fallback if there is one.
        signal_elements: The element names of each signal, in the order of `TickRecord.readings`.
        command_names: The element names of `TickRecord.command`.
        on_stand: The argument of `Runtime`, which is stored in the metadata.
        torque_share: The argument of `Runtime`, which is stored in the metadata.
    """

    def __init__(
        self,
        destination: str | os.PathLike[str],
        controllers: Sequence[CallableController],
        signal_elements: Mapping[str, Sequence[str]],
        command_names: Sequence[str],
        on_stand: bool,
        torque_share: float,
    ) -> None:
        self.path = _prepare_log_path(Path(destination))
        self.dropped_tick_count = 0
        self._signal_sizes = {name: len(elements) for name, elements in signal_elements.items()}
        self._start_time_s: float | None = None
        self._start_unix_time_s = 0.0

        self._file = self.path.open("xb")
        self._writer = Writer(self._file, use_chunking=False)
        self._writer.start()
        hashes = [getattr(controller, "sha256", "") for controller in controllers]
        logged_elements = {**signal_elements, "command": command_names}
        metadata = {
            "format": LOG_FORMAT_VERSION,
            "robot": controllers[0].metadata.get("robot"),
            "controller_sha256": hashes[0],
            "fallback_sha256": hashes[1] if len(hashes) > 1 else "",
            "on_stand": on_stand,
            "torque_share": torque_share,
            "elements": {name: list(elements) for name, elements in logged_elements.items()},
        }
        self._writer.add_metadata(_METADATA_NAME, {key: json.dumps(value) for key, value in metadata.items()})
        schema_id = self._writer.register_schema("surefoot.Tick", "jsonschema", _build_json_schema(signal_elements))
        self._channel_id = self._writer.register_channel(_TOPIC, "json", schema_id)

        self._queue: queue.SimpleQueue[TickRecord] = queue.SimpleQueue()
        self._close_event = threading.Event()
        self._thread = threading.Thread(target=self._write_until_closed, daemon=True)
        self._thread.start()

    def add_tick(self, tick: TickRecord) -> None:
        """Queue `tick` without blocking. It is dropped if the queue is full or the writer thread has ended."""
        if self._start_time_s is None:
            self._start_time_s = tick.time_s
            self._start_unix_time_s = time.time()
        if self._thread.is_alive() and self._queue.qsize() < _MAX_QUEUED_TICKS:
            self._queue.put(tick)
        else:
            self.dropped_tick_count += 1

    def _write_tick(self, tick: TickRecord) -> None:
        assert self._start_time_s is not None
        time_s = tick.time_s - self._start_time_s
        message = {
            "time": time_s,
            "state": tick.state,
            "fault": tick.fault or "",
            "uncovered": tick.uncovered,
            "reading_time": float(tick.reading_time),
        }
        readings, start = tick.readings.tolist(), 0
        for name, size in self._signal_sizes.items():
            message[name] = readings[start : start + size]
            start += size
        message["command"] = tick.command.tolist()
        for name in MOTOR_FIELDS:
            message[name] = getattr(tick.motor_command, name).tolist()
        unix_time_ns = round(1e9 * (self._start_unix_time_s + time_s))
        self._writer.add_message(
            self._channel_id,
            log_time=unix_time_ns,
            data=to_json(message, inf_nan_mode="null"),
            publish_time=unix_time_ns,
            sequence=tick.tick_index % 2**32,
        )

    def _write_until_closed(self) -> None:
        try:
            with self._file:
                is_closing = False
                while not is_closing:
                    is_closing = self._close_event.wait(_SYNC_INTERVAL_S)
                    for _ in range(self._queue.qsize()):
                        self._write_tick(self._queue.get())
                        time.sleep(0)  # releases the GIL, in case a tick is due
                    if is_closing:
                        self._writer.finish()
                    self._file.flush()
                    os.fsync(self._file.fileno())
        except OSError as error:
            _logger.error("Logging to %s stopped: %s", self.path, error)

    def close(self) -> None:
        """Write the queued ticks and the MCAP index, and close the file."""
        self._close_event.set()
        self._thread.join()
        if self.dropped_tick_count:
            _logger.warning("%d ticks are missing from %s.", self.dropped_tick_count, self.path)


class _TickColumns:
    """Collects tick messages by field. Numbers are packed as doubles, which use far less memory than parsed JSON."""

    def __init__(self) -> None:
        self.labels: dict[str, list[Any]] = {"state": [], "fault": [], "uncovered": []}
        self.is_uniform = True
        """Whether every message had every field, with the same shape."""
        self._buffers: dict[str, bytearray] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def add_message(self, message: dict[str, Any], signal_names: Iterable[str]) -> None:
        """Append the labels, the time, the signals in `signal_names` and the motor fields of `message`."""
        try:
            for name, labels in self.labels.items():
                labels.append(message[name])
            for name in ("time", *signal_names, *MOTOR_FIELDS):
                values = np.array(message[name], float)
                self.is_uniform &= self._shapes.setdefault(name, values.shape) == values.shape
                self._buffers.setdefault(name, bytearray()).extend(values.tobytes())
        except KeyError, TypeError, ValueError:
            self.is_uniform = False

    def to_array(self, name: str) -> np.ndarray:
        """Return the numeric field `name`, with the tick as its first axis."""
        return np.frombuffer(self._buffers[name]).reshape(len(self.labels["state"]), *self._shapes[name])


def read_flight_log(path: str | os.PathLike[str]) -> Log:
    """Read the MCAP log that `Runtime` wrote to `path`. A truncated file is read up to its last complete tick."""
    metadata: dict[str, Any] = {}
    columns = _TickColumns()
    tick_indices = []
    channel_ids = set()
    is_truncated = False
    try:
        with Path(path).open("rb") as file:
            for record in StreamReader(file, record_size_limit=_MAX_RECORD_BYTES).records:
                if isinstance(record, Metadata) and record.name == _METADATA_NAME:
                    metadata = {key: json.loads(value) for key, value in record.metadata.items()}
                elif isinstance(record, Channel) and record.topic == _TOPIC:
                    channel_ids.add(record.id)
                elif isinstance(record, Message) and record.channel_id in channel_ids:
                    columns.add_message(from_json(record.data), metadata.get("elements", ()))
                    tick_indices.append(record.sequence)
    except InvalidMagic:
        is_truncated = bool(metadata)
    except McapError, struct.error, ValueError:
        is_truncated = True
    except OSError as error:
        raise LogError(f"Cannot read {path}: {error.strerror}.") from error

    if metadata.get("format", LOG_FORMAT_VERSION) != LOG_FORMAT_VERSION:
        raise LogError(
            f"{path} has log format {metadata['format']}; expected format {LOG_FORMAT_VERSION}. Upgrade Surefoot."
        )
    if not (metadata and tick_indices):
        raise LogError(f"{path} contains no ticks from Surefoot's runtime. Convert any other log to CSV.")
    if not columns.is_uniform or "elements" not in metadata:
        raise LogError(f"{path} is corrupt: its ticks do not all have the same fields and shapes.")
    return Log(
        path=Path(path),
        time_s=columns.to_array("time"),
        elements=metadata["elements"],
        signals={name: columns.to_array(name) for name in metadata["elements"]},
        motors={name: columns.to_array(name) for name in MOTOR_FIELDS},
        state=np.array(columns.labels["state"]),
        tick_index=np.array(tick_indices),
        fault=columns.labels["fault"],
        uncovered=columns.labels["uncovered"],
        metadata=metadata,
        is_truncated=is_truncated,
    )


def recover_flight_log(path: str | os.PathLike[str], output_path: str | os.PathLike[str]) -> None:
    """Copy the complete records of the truncated log `path` to a new file, with the index that other readers need."""
    if os.path.lexists(output_path):
        raise LogError(f"{output_path} exists. Choose another name for the recovered log.")
    remaining_count = len(read_flight_log(path).time_s)
    with Path(path).open("rb") as source, open_atomically(Path(output_path)) as destination:
        writer = Writer(destination, use_chunking=False)
        writer.start()
        for record in StreamReader(source, record_size_limit=_MAX_RECORD_BYTES).records:
            if isinstance(record, Metadata):
                writer.add_metadata(record.name, record.metadata)
            elif isinstance(record, Schema):
                schema_id = writer.register_schema(record.name, record.encoding, record.data)
            elif isinstance(record, Channel):
                channel_id = writer.register_channel(record.topic, record.message_encoding, schema_id)
            elif isinstance(record, Message):
                writer.add_message(channel_id, record.log_time, record.data, record.publish_time, record.sequence)
                remaining_count -= 1
                if not remaining_count:
                    break
        writer.finish()

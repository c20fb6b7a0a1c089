"""Loads and runs an exported controller. docs/controller-file.md specifies the format."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from surefoot.core.command_spec import CommandSpec
from surefoot.core.migrations import migrate_controller_metadata
from surefoot.core.morphology import Morphology
from surefoot.errors import ControllerFileError

# Without this, importing ONNX Runtime creates a device ID and sends telemetry to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

CONTROLLER_FORMAT_VERSION = 1
METADATA_KEY = "surefoot"
_OUTPUT_NAMES = ["action", "next_memory"]
_FATAL_LOG_LEVEL = 4


class CallableController(Protocol):
    """The interface of `ControllerFile`, for controllers that are not stored as ONNX."""

    metadata: dict[str, Any]
    morphology: Morphology
    command_specs: tuple[CommandSpec, ...]
    period_s: float
    inputs: dict[str, list[str]]

    def create_initial_memory(self, batch: int = 1) -> np.ndarray:
        """Return the memory for the first call, shape (batch, memory size)."""

    def __call__(self, inputs: Mapping[str, ArrayLike], memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the action, shape (batch, motors), and the memory for the next call."""


class ControllerFile:
    """A `controller.onnx`, run on one thread. It is stateless: the caller passes the memory from call to call.

    `source` is the file's path or its content. Raises ControllerFileError if it is not a valid controller file.

    Attributes:
        content: The file's bytes.
        metadata: The parsed metadata, including the keys that an older file lacks and that can be inferred.
        morphology: The robot's type and capabilities.
        command_specs: The specification of each element of the `command` input.
        period_s: The time between calls.
        inputs: The element names of each input, except for `memory`.
        joints: The joint that each element of the action drives.
    """

    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        source_name = "The controller" if isinstance(source, bytes) else source
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_LOG_LEVEL  # errors are raised, so they need not also be printed
        try:
            self.content = source if isinstance(source, bytes) else Path(source).read_bytes()
            self._session = onnxruntime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])
        except OSError as error:
            raise ControllerFileError(f"{source_name} is missing or unreadable: {error.strerror}.") from error
        except Exception as error:  # ONNX Runtime's exceptions have no narrower common base class
            raise ControllerFileError(
                f"{source_name} is corrupt, not an ONNX file, or too new for ONNX Runtime {onnxruntime.__version__}, "
                f"which reports: {str(error).strip()}"
            ) from error

        try:
            stored_metadata = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY])
            if stored_metadata["format"] != CONTROLLER_FORMAT_VERSION:
                raise ControllerFileError(
                    f"{source_name} has controller format {stored_metadata['format']}; "
                    f"expected format {CONTROLLER_FORMAT_VERSION}. Upgrade Surefoot."
                )
            self.metadata: dict[str, Any] = migrate_controller_metadata(stored_metadata)
            self.morphology = Morphology.from_metadata(self.metadata["morphology"])
            self.command_specs = tuple(map(CommandSpec.from_metadata, self.metadata["commands"]))
            self.period_s = float(self.metadata["period"])
            self.inputs: dict[str, list[str]] = self.metadata["inputs"]
            self.joints: list[str] = [motor["joint"] for motor in self.metadata["motors"]]
            self._memory_size = {tensor.name: tensor.shape[1] for tensor in self._session.get_inputs()}["memory"]
            self._validate_names()
        except (KeyError, TypeError, ValueError) as error:
            raise ControllerFileError(
                f"{source_name} is not a Surefoot controller: its '{METADATA_KEY}' metadata is missing or invalid "
                f"({type(error).__name__}: {error})."
            ) from error

    def _validate_names(self) -> None:
        for name in self.inputs:
            if not (name.isascii() and name.isidentifier()):  # exports put these names into source code
                raise ValueError(f"the input name {name!r} is not an ASCII identifier")
        spec_names = [spec.name for spec in self.command_specs]
        if spec_names != self.inputs["command"]:
            raise ValueError(f"`commands` specifies {spec_names}; expected {self.inputs['command']}")

    @property
    def sha256(self) -> str:
        """The hexadecimal SHA-256 digest of the file."""
        return hashlib.sha256(self.content).hexdigest()

    def create_initial_memory(self, batch: int = 1) -> np.ndarray:
        """Return the memory for the first call: zeros of shape (batch, memory size)."""
        return np.zeros((batch, self._memory_size), np.float32)

    def __call__(self, inputs: Mapping[str, ArrayLike], memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the action, shape (batch, motors), and the memory for the next call.

        `inputs` holds the sensor signals and `command`, each with shape (batch, elements).
        """
        try:
            tensors = {name: np.asarray(inputs[name], np.float32) for name in self.inputs}
        except KeyError:
            missing_names = [name for name in self.inputs if name not in inputs]
            raise ControllerFileError(f"The controller also needs {', '.join(missing_names)}.") from None
        tensors["memory"] = memory
        action, next_memory = self._session.run(_OUTPUT_NAMES, tensors)
        return action, next_memory

"""Exports a directory that runs a controller on the robot's computer, with neither JAX nor MuJoCo."""

from importlib.metadata import metadata, requires
from importlib.resources import files
from pathlib import Path

from surefoot.evaluation.controller_under_test import ControllerUnderTest
from surefoot.export.fallback import export_fallback
from surefoot.export.templating import render_template
from surefoot.runtime import ControllerFile, Guards
from surefoot.runtime.calibration import find_built_in_calibration
from surefoot.runtime.commands import CommandFilter
from surefoot.runtime.simulation_client import DEFAULT_PORT

# The runtime, and every module of the package that it imports.
_BUNDLED_PATTERNS = (
    "errors.py",
    "core/__init__.py",
    "core/command_spec.py",
    "core/file_io.py",
    "core/migrations.py",
    "core/morphology.py",
    "core/settings.py",
    "runtime/*.py",
    "runtime/calibrations/*.toml",
)
_REQUIRED_LIBRARIES = ("mcap", "numpy", "onnxruntime", "pydantic")


def _read_runtime_sources() -> dict[str, bytes]:
    package_directory = Path(str(files("surefoot")))
    sources = {
        f"surefoot/{path.relative_to(package_directory).as_posix()}": path.read_bytes()
        for pattern in _BUNDLED_PATTERNS
        for path in package_directory.glob(pattern)
    }
    return sources | {"surefoot/__init__.py": b'"""The part of Surefoot that runs on a robot."""\n'}


def _get_min_python_version() -> str:
    return metadata("surefoot")["Requires-Python"].removeprefix(">=")


def _format_requirements() -> bytes:
    lines = [f"# For Python {_get_min_python_version()} or later"]
    lines += [line for line in requires("surefoot") or () if line.partition(">=")[0] in _REQUIRED_LIBRARIES]
    return "".join(f"{line}\n" for line in lines).encode()


def _build_calibration(robot_name: str, joints: list[str]) -> bytes:
    """Return the robot's built-in calibration file, or else an identity calibration for the user to edit."""
    if path := find_built_in_calibration(robot_name):
        return path.read_bytes()
    return render_template("calibration.toml", joints=joints)


def render_example(file: ControllerFile, has_fallback: bool) -> bytes:
    """Return example.py, the program that drives the robot of `file` from the keyboard."""
    return render_template(
        "example.py",
        joints=file.joints,
        input_names=list(file.inputs),
        command_descriptions=CommandFilter(file, Guards()).describe_commands(),
        has_servos=bool(file.metadata.get("servos")),
        has_fallback=has_fallback,
        port=DEFAULT_PORT,
        python_version=_get_min_python_version(),
    )


def build_python_bundle(controller: ControllerUnderTest) -> dict[str, bytes]:
    """Return the content of each file of the Python export, by its path relative to the output directory.

    The bundle includes a copy of `surefoot.runtime`, so the robot runs this version of it.
    """
    file = controller.onnx_file
    fallback_content = export_fallback(controller)
    bundle = _read_runtime_sources() | {
        "controller.onnx": file.content,
        "requirements.txt": _format_requirements(),
        "calibration.toml": _build_calibration(controller.robot.name, file.joints),
        "example.py": render_example(file, has_fallback=bool(fallback_content)),
    }
    if fallback_content:
        bundle["fallback.onnx"] = fallback_content
    return bundle

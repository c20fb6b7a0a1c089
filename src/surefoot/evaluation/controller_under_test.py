"""The controllers that can be evaluated: a run's controller file, its variants, and the LQR baselines."""

import logging
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
from numpy.typing import ArrayLike

from surefoot.config.loader import load_config
from surefoot.config.schema import Config
from surefoot.controller.controller import Controller, create_zero_actor
from surefoot.controller.lqr_design import (
    THESIS_WEIGHTS,
    TUNED_WEIGHTS,
    LqrSettings,
    compute_lqr_gain,
    get_default_weights,
)
from surefoot.controller.settings import ControllerSettings
from surefoot.controller.user_terms import UserTerms
from surefoot.core.command_spec import CommandSpec
from surefoot.errors import ConfigError, format_unknown_name
from surefoot.evaluation.command_space import CommandRanges, CommandSpace
from surefoot.evaluation.simulation import ClosedLoopSimulation, SimulationFactory
from surefoot.export.from_checkpoint import export_controller
from surefoot.export.measurements import MeasurementFile, export_measurements
from surefoot.export.onnx_file import build_metadata
from surefoot.robots import ROBOTS, SK8O, Robot
from surefoot.robots.variants import HipMode
from surefoot.runtime.controller_file import CallableController, ControllerFile
from surefoot.training.builders import build_controller, build_run_controller
from surefoot.training.integrity import check_controller_matches, check_run_unchanged
from surefoot.training.run_directory import Run

MAIN_BASELINE = "LQR 50 Hz"
_MAIN_BASELINE_PERIOD_S = 0.02
_THESIS_BASELINE = "LQR 1 kHz"
_THESIS_BASELINE_PERIOD_S = 0.001

_logger = logging.getLogger(__name__)


class _ZeroNetworkController:
    """A `CallableController` whose network outputs zeros, as an LQR's does. It runs in JAX, without an ONNX export."""

    def __init__(self, controller: Controller) -> None:
        self.metadata = build_metadata(controller, {})
        self.period_s = controller.tick_s
        self.morphology = controller.robot.morphology
        self.command_specs = tuple(controller.command_specs)
        self.inputs = {name: list(elements) for name, elements in self.metadata["inputs"].items()}
        self._memory_size = sum(controller.memory_sizes.values())
        output_size = len(controller.action_mirror) + controller.architecture.recurrent_state_size
        self._call = jax.jit(partial(controller.call_packed, create_zero_actor(output_size)))

    def create_initial_memory(self, batch: int = 1) -> np.ndarray:
        return np.zeros((batch, self._memory_size), np.float32)

    def __call__(self, inputs: Mapping[str, ArrayLike], memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        action, memory = self._call(dict(inputs), memory)
        return np.asarray(action), np.asarray(memory)


@dataclass(frozen=True)
class ControllerUnderTest:
    """A callable controller, with the robot that it drives and the commands that it is tested on."""

    file: CallableController
    controller: Controller
    """Its structure, without weights and without the code of user-defined terms. Evaluation never calls it."""
    command_ranges: CommandRanges
    measurement_file: MeasurementFile | None = None
    """Computes the true values of user-defined commands, and the metric terms."""

    @property
    def robot(self) -> Robot:
        """The simulated robot, with the controller's motor gains and any identified parameters."""
        return self.controller.robot

    @property
    def onnx_file(self) -> ControllerFile:
        """`file` for a run's controller. Baselines and untrained controllers have no ONNX file."""
        assert isinstance(self.file, ControllerFile)
        return self.file

    @property
    def build_simulation(self) -> SimulationFactory:
        """A factory of closed-loop simulations of this controller."""
        return partial(ClosedLoopSimulation, self.robot, self.file, measurement_file=self.measurement_file)

    @property
    def command_space(self) -> CommandSpace:
        """The file's command elements, with `command_ranges`."""
        return CommandSpace(self.file.command_specs, self.command_ranges)

    @property
    def user_command_specs(self) -> tuple[CommandSpec, ...]:
        """The command elements that are not built into the robot."""
        return tuple(spec for spec in self.file.command_specs if spec not in self.robot.command_specs)

    @property
    def neutral_command(self) -> np.ndarray:
        """The command for a robot at rest, shape (commands,)."""
        return self.command_space.neutral_command

    @property
    def command_bounds(self) -> np.ndarray:
        """The lower and the upper bounds of the command, shape (2, commands)."""
        return self.command_space.bounds

    def interpolate_command(self, fractions: Mapping[str, float]) -> np.ndarray:
        """Return the command with each element between its lower bound (-1), neutral (0) and its upper bound (1)."""
        return self.command_space.interpolate(fractions)

    def build_lqr(self, settings: LqrSettings, period_s: float) -> ControllerUnderTest:
        """Return an LQR for the same robot. It accepts the same command vector, and ignores user-defined elements."""
        lqr = build_lqr_under_test(
            self.controller.unmodified_robot,
            self.command_ranges,
            settings,
            period_s,
            self.controller.settings.hips,
            self.user_command_specs,
        )
        # Terms may read the state of each motor, so they apply only if the LQR has the same ones.
        return replace(lqr, measurement_file=self.measurement_file) if lqr.robot.joints == self.robot.joints else lqr

    def build_baselines(self) -> dict[str, ControllerUnderTest]:
        """Return the LQR baselines by name. A robot without a Segway model has none."""
        if not self.robot.morphology.balances_on_wheels:
            return {}
        return {
            _THESIS_BASELINE: self.build_lqr(THESIS_WEIGHTS, _THESIS_BASELINE_PERIOD_S),
            MAIN_BASELINE: self.build_lqr(_get_baseline_weights(self.robot), _MAIN_BASELINE_PERIOD_S),
        }


def _get_baseline_weights(robot: Robot) -> LqrSettings:
    return TUNED_WEIGHTS if robot.name == SK8O.name else get_default_weights(robot)


def build_lqr_under_test(
    robot: Robot,
    command_ranges: CommandRanges,
    settings: LqrSettings,
    period_s: float,
    hips: HipMode = "pd",
    user_command_specs: Sequence[CommandSpec] = (),
) -> ControllerUnderTest:
    """Return an LQR for a balancing `robot`. Hips that are not locked are held by the PD loop."""
    assert robot.segway
    controller_settings = ControllerSettings(
        period_s=period_s, observation="segway", hips="locked" if hips == "locked" else "pd", residual=True
    )
    controller = Controller(
        robot,
        controller_settings,
        lqr_gain=compute_lqr_gain(robot.segway, settings, period_s),
        user_terms=UserTerms(command_specs=tuple(user_command_specs)),
    )
    return ControllerUnderTest(_ZeroNetworkController(controller), controller, command_ranges)


def build_preset_lqr(robot_name: str) -> ControllerUnderTest:
    """Return the main baseline of a built-in robot, with the command ranges of the preset of the same name."""
    valid_names = [name for name, robot in ROBOTS.items() if robot.morphology.balances_on_wheels]
    if robot_name not in valid_names:
        raise ConfigError(format_unknown_name("balancing robot", robot_name, valid_names))
    robot, command_ranges = ROBOTS[robot_name], load_config(robot_name).commands.ranges
    return build_lqr_under_test(robot, command_ranges, _get_baseline_weights(robot), _MAIN_BASELINE_PERIOD_S)


def build_untrained_controller(config: Config, robot: str | None = None) -> ControllerUnderTest:
    """Return the controller of `config` with a network that outputs zeros. Its terms must be registered."""
    controller = build_controller(config, robot)
    measurements = export_measurements(
        controller.robot, config.get_term_parameters("commands"), config.get_term_parameters("metrics")
    )
    return ControllerUnderTest(
        _ZeroNetworkController(controller),
        controller,
        config.get_command_ranges(controller.robot),
        MeasurementFile(measurements) if measurements else None,
    )


def validate_seed(seed: int) -> int:
    """Return `seed` as a Python integer, or raise ConfigError if it is negative."""
    if seed < 0:
        raise ConfigError(f"seed = {seed}: should be 0 or more.")
    return operator.index(seed)


def _load_measurement_file(run: Run, robot: Robot) -> MeasurementFile | None:
    if not (run.config.get_term_parameters("commands") or run.config.get_term_parameters("metrics")):
        return None
    if robot.name != run.config.robot:
        _logger.warning(
            "The run's command and metric terms are not measured: they were traced for %s, not for %s.",
            run.config.robot,
            robot.name,
        )
        return None
    return MeasurementFile(run.measurements_path)


def load_controller_under_test(
    run: Run, robot: str | None = None, hips_to_pd: bool = False, on: Config | None = None
) -> ControllerUnderTest:
    """Load the controller file of `run`, without the code of its user-defined terms.

    Args:
        run: A finished run.
        robot: The rigid-body robot, such as "sk8o", for a network that was trained on its Segway model.
        hips_to_pd: Whether the PD loop holds the hips, so that the network drives only the wheels.
        on: A config with a [fitted] section, whose robot the controller drives in place of its own.
    """
    if on and not on.fitted:
        raise ConfigError("--on takes a config with a [fitted] section, as `surefoot identify` writes.")
    if on and robot not in (None, on.robot):
        raise ConfigError(f"--on is a fit of {on.robot}, but --robot is {robot}. Omit --robot.")
    check_run_unchanged(run)
    controller = build_run_controller(run, on.robot if on else robot, hips_to_pd, on.fitted if on else None)
    if hips_to_pd or controller.robot.name != run.config.robot:
        file = ControllerFile(export_controller(run, robot=controller.robot.name, hips_to_pd=hips_to_pd))
    else:
        file = run.load_controller()
        check_controller_matches(run, file, build_run_controller(run) if on else controller)
    command_ranges = run.config.get_command_ranges(controller.robot)
    return ControllerUnderTest(file, controller, command_ranges, _load_measurement_file(run, controller.robot))


def load_deployable_controller(run: Run, robot: str | None = None, hips_to_pd: bool = False) -> ControllerUnderTest:
    """Load a controller like `load_controller_under_test`, and export it again if it lacks the guards' metadata."""
    loaded = load_controller_under_test(run, robot, hips_to_pd)
    metadata = loaded.file.metadata
    excludes_standing = not np.array_equal(loaded.neutral_command, loaded.command_space.clip(loaded.neutral_command))
    lacks_standing_flag = excludes_standing and "trained_to_stand" not in metadata
    if "load" not in metadata or (lacks_standing_flag and run.list_checkpoints()):
        return replace(loaded, file=ControllerFile(export_controller(run)))
    return loaded

"""Runs a controller file on a robot, with safety guards and logging. It imports neither JAX nor MuJoCo."""

from surefoot.runtime.bring_up import bring_up
from surefoot.runtime.calibration import Calibrated, Calibration
from surefoot.runtime.control_loop import Runtime
from surefoot.runtime.controller_file import ControllerFile
from surefoot.runtime.excitation import excite
from surefoot.runtime.guards import Guards
from surefoot.runtime.hardware import Hardware, MotorCommand
from surefoot.runtime.mcap_log import read_flight_log, recover_flight_log
from surefoot.runtime.simulation_client import SimulatedHardware
from surefoot.runtime.supervisor import State

__all__ = [
    "Calibrated",
    "Calibration",
    "ControllerFile",
    "Guards",
    "Hardware",
    "MotorCommand",
    "Runtime",
    "SimulatedHardware",
    "State",
    "bring_up",
    "excite",
    "read_flight_log",
    "recover_flight_log",
]

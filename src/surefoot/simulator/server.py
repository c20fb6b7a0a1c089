"""Runs a simulated robot in real time, for a control loop in another process."""

import contextlib
import json
import logging
import os
import socket
import time
from typing import Any, Literal

import numpy as np

from surefoot.config.tables import Overrides
from surefoot.core.jax_config import use_cpu
from surefoot.errors import HardwareError, validate_port
from surefoot.runtime.hardware import MotorCommand
from surefoot.runtime.log import MOTOR_FIELDS
from surefoot.runtime.simulation_client import DEFAULT_PORT, HOST, MAX_MESSAGE_BYTES
from surefoot.simulator.simulated_robot import SimulatedRobot
from surefoot.training.builders import build_controller, load_rigid_body_config

# Without a message, the simulation advances at this interval.
_RECEIVE_TIMEOUT_S = 0.002
# Real time beyond this, such as while the process was suspended, is not simulated.
_MAX_ADVANCE_S = 1.0

_logger = logging.getLogger(__name__)


def _handle_message(robot: SimulatedRobot, message: dict[str, Any]) -> bytes | None:
    """Carry out one request of `SimulatedHardware`, and return the response to a "read"."""
    if "read" in message:
        response = {name: np.asarray(values).tolist() for name, values in robot.read().items()}
        response["joint_torque"] = robot.true_state.joint_torque_nm[0].tolist()
        return json.dumps(response | {"read": message["read"], "joints": robot.joints}).encode()
    if "hand" in message:
        robot.start_operator_action(message["hand"], message["joint"])
    else:
        arrays = np.array(message["write"], float).reshape(len(MOTOR_FIELDS), len(robot.joints))
        robot.write(MotorCommand._make([*arrays, float(message["valid_s"])]))
    return None


def _serve_forever(robot: SimulatedRobot, server_socket: socket.socket) -> None:
    """Advance `robot` in real time, and handle each message at its time of arrival."""
    previous_s = time.monotonic()
    while True:
        packet = None
        with contextlib.suppress(TimeoutError, ConnectionError):
            packet, client_address = server_socket.recvfrom(MAX_MESSAGE_BYTES)
        now_s = time.monotonic()
        robot.sleep(min(now_s - previous_s, _MAX_ADVANCE_S))
        previous_s = now_s
        try:
            if packet and (response := _handle_message(robot, json.loads(packet))):
                server_socket.sendto(response, client_address)
        except (HardwareError, KeyError, TypeError, ValueError) as error:
            _logger.warning("An invalid message was dropped: %s", error)


@use_cpu()
def simulate(
    robot: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    port: int = DEFAULT_PORT,
    stand: Literal["upright", "upside-down"] | None = None,
) -> None:
    """Serve a simulated robot to `SimulatedHardware` on the loopback interface, until Ctrl-C.

    Args:
        robot: A preset name, a config file or a run directory.
        overrides: Changes to the config keys that describe the robot and its sensors.
        port: The UDP port, or 0 for any free one. The port in use is printed.
        stand: Fixes the base in the air, in this orientation.
    """
    validate_port(port)
    controller = build_controller(load_rigid_body_config(robot, overrides))
    metadata = controller.ray_layout.metadata if controller.ray_layout else None
    simulated_robot = SimulatedRobot(controller.robot, metadata)
    if stand:
        simulated_robot.start_operator_action("stand" if stand == "upright" else "upside down")
    with socket.socket(type=socket.SOCK_DGRAM) as server_socket, contextlib.suppress(KeyboardInterrupt):
        server_socket.bind((HOST, port))
        server_socket.settimeout(_RECEIVE_TIMEOUT_S)
        _, bound_port = server_socket.getsockname()
        print(f"A simulated {controller.robot.name} is on port {bound_port}. Ctrl-C ends it.", flush=True)
        _serve_forever(simulated_robot, server_socket)

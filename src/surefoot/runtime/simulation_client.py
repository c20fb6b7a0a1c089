"""The client of `surefoot simulate`, which runs a simulated robot in another process on this machine."""

import contextlib
import json
import socket
import weakref
from typing import Any

from surefoot.errors import HardwareError
from surefoot.runtime.hardware import MotorCommand, Readings

HOST = "127.0.0.1"
DEFAULT_PORT = 8470
MAX_MESSAGE_BYTES = 65507
_FIRST_RESPONSE_TIMEOUT_S = 2.0
_RESPONSE_TIMEOUT_S = 0.015


class SimulatedHardware:
    """Hardware that exchanges JSON messages with the simulated robot, over UDP on the loopback `port`."""

    def __init__(self, port: int = DEFAULT_PORT) -> None:
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._request_id = 0
        weakref.finalize(self, self._socket.close)
        self._socket.connect((HOST, port))
        self._socket.settimeout(_FIRST_RESPONSE_TIMEOUT_S)
        if (response := self.read()) is None:
            raise HardwareError(f"No simulated robot responds on port {port}. Start one with `surefoot simulate`.")
        self.joints: list[str] = response["joints"]
        self._socket.settimeout(_RESPONSE_TIMEOUT_S)

    def _send_message(self, **message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # the guard on stale readings detects a stopped server
            self._socket.send(json.dumps(message).encode())

    def read(self) -> Readings | None:
        """Request the latest readings, and return them, or None if the server does not respond in time."""
        self._request_id += 1
        self._send_message(read=self._request_id)
        with contextlib.suppress(TimeoutError, ConnectionError):
            while True:
                response = json.loads(self._socket.recv(MAX_MESSAGE_BYTES))
                if response["read"] == self._request_id:  # late responses to earlier requests are discarded
                    return dict(response)
        return None

    def write(self, command: MotorCommand) -> None:
        """Send `command` to the simulated motor drivers."""
        self._send_message(write=[array.tolist() for array in command[:6]], valid_s=command.valid_s)

    def apply_operator_action(self, action: str, joint: str = "") -> None:
        """Make the simulated operator perform `action`: that of an `OperatorInstruction`, "lift" or "let go".

        `joint` is the joint to move, for the action "move".
        """
        self._send_message(hand=action, joint=joint)

"""Serves the viewer's page, and simulates one robot in real time for each WebSocket connection."""

import contextlib
import ipaddress
import json
import os
import socket
import time
import webbrowser
from collections.abc import Generator, Mapping
from http import HTTPStatus
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

from pydantic import ValidationError
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from surefoot.core.jax_config import use_cpu
from surefoot.errors import ConfigError, SurefootError, format_unknown_name, validate_port
from surefoot.evaluation.controller_under_test import (
    MAIN_BASELINE,
    ControllerUnderTest,
    build_preset_lqr,
    load_controller_under_test,
)
from surefoot.report.templates import render_page
from surefoot.robots import Robot
from surefoot.terrain.generators import TERRAIN_GENERATORS
from surefoot.terrain.loaders import load_height_map
from surefoot.terrain.settings import TerrainSettings
from surefoot.training.run_directory import Run, RunLike, open_run
from surefoot.viewer.controls import describe_sliders, select_key_bindings
from surefoot.viewer.teleoperation import TeleopInput, TeleopSession

_WEBSOCKET_PATH = "/drive"
_MAX_MESSAGE_BYTES = 4096
_MAX_CLOSE_REASON_BYTES = 120
_MAX_LAG_S = 0.2
"""The maximum delay behind real time that the simulation recovers by running faster."""
_INVALID_INPUT_MESSAGE = "The server received invalid input. Reload the page."

type ControllerChoices = Mapping[str, ControllerUnderTest]
type TerrainChoices = Mapping[str, TerrainSettings | None]
"""None is flat ground."""


def _is_loopback(host: str | None) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def _is_trusted_request(request: Request, bind_host: str) -> bool:
    """Return False for a cross-origin request, or a non-loopback Host on a loopback server (DNS rebinding)."""
    host_header = request.headers.get("Host", "")
    if urlsplit(request.headers.get("Origin", f"//{host_header}")).netloc != host_header:
        return False
    return not _is_loopback(bind_host) or _is_loopback(urlsplit(f"//{host_header}").hostname)


def _load_controllers(run: Run | None, lqr: bool, robot_name: str | None) -> ControllerChoices:
    """Return the selectable controllers by name, starting with the requested one."""
    if run is None:
        if not lqr:
            raise ConfigError("A run directory or --lqr is required.")
        return {MAIN_BASELINE: build_preset_lqr(robot_name or "sk8o")}
    controller_under_test = load_controller_under_test(run, robot_name)
    baselines = dict(reversed(controller_under_test.build_baselines().items()))
    if lqr and not baselines:
        raise ConfigError(f"--lqr needs a balancing robot, and {controller_under_test.robot.name} is not one.")
    run_entry = {f"{run.name} (run)" if run.name in baselines else run.name: controller_under_test}
    return baselines | run_entry if lqr else run_entry | baselines


def _load_terrains(run: Run | None, requested: str | os.PathLike[str] | None, robot: Robot) -> TerrainChoices:
    """Return the selectable terrains by name, starting with `requested` (a type or a file) or else with the run's."""
    settings = run.config.terrain if run and run.config.terrain else TerrainSettings(kinds=("flat",))
    initial_name = str(requested or next((name for name in settings.kinds if name != "flat"), "flat"))
    terrains: dict[str, TerrainSettings | None] = {"flat": None}
    if robot.morphology.is_rigid_body:
        for name in TERRAIN_GENERATORS:
            terrains.setdefault(name, settings.model_copy(update={"kinds": (name,), "file": None}))
        if settings.file:
            terrains["file"] = settings
        if initial_name not in terrains and Path(initial_name).suffix:
            file_settings = settings.model_copy(update={"kinds": ("file",), "file": initial_name})
            load_height_map(file_settings)  # reports an invalid file before the server starts
            terrains["file"], initial_name = file_settings, "file"
    if initial_name not in terrains:
        raise ConfigError(format_unknown_name("terrain", initial_name, terrains))
    return {initial_name: terrains[initial_name]} | terrains


@use_cpu()
def _run_session(connection: ServerConnection, controllers: ControllerChoices, terrains: TerrainChoices) -> None:
    """Send frames in real time, and apply each message of the page, until the connection closes."""
    teleop_input = TeleopInput.model_validate_json(connection.recv())
    selection = None
    next_frame_time_s = 0.0
    while True:
        if selection != (teleop_input.controller, teleop_input.terrain):
            selection = teleop_input.controller, teleop_input.terrain
            if teleop_input.controller not in controllers or teleop_input.terrain not in terrains:
                raise ConfigError(_INVALID_INPUT_MESSAGE)
            session = TeleopSession(controllers[teleop_input.controller], terrains[teleop_input.terrain], seed=0)
            connection.send(json.dumps(session.description))
        if teleop_input.reset:
            session.reset()
        if teleop_input.push_m_s:
            session.push(*teleop_input.push_m_s)
        teleop_input.reset, teleop_input.push_m_s = False, None  # one-shot events; the other fields persist
        try:
            message = connection.recv(timeout=max(next_frame_time_s - time.monotonic(), 0))
        except TimeoutError:
            connection.send(json.dumps(session.advance(teleop_input.key_inputs, teleop_input.slider_values)))
            next_frame_time_s = max(next_frame_time_s + session.frame_s, time.monotonic() - _MAX_LAG_S)
        else:
            teleop_input = TeleopInput.model_validate_json(message)


@contextlib.contextmanager
def serve_viewer(
    run: RunLike | None = None,
    *,
    lqr: bool = False,
    terrain: str | os.PathLike[str] | None = None,
    robot: str | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
) -> Generator[str]:
    """Serve the page in a background thread until the block ends, and yield its URL. See `play` for the arguments."""
    validate_port(port)
    with use_cpu():
        run = None if run is None else open_run(run)
        controllers = _load_controllers(run, lqr, robot)
        initial_controller = next(iter(controllers.values()))
        terrains = _load_terrains(run, terrain, initial_controller.robot)
    key_bindings = select_key_bindings(initial_controller.command_space)
    page = render_page(
        "play.html",
        controllers=list(controllers),
        terrains=list(terrains),
        key_bindings={name: binding._asdict() for name, binding in key_bindings.items()},
        sliders=describe_sliders(initial_controller.command_space),
    )

    def handle_request(connection: ServerConnection, request: Request) -> Response | None:
        if not _is_trusted_request(request, host):
            return connection.respond(HTTPStatus.FORBIDDEN, "Open the address that `surefoot play` printed.\n")
        if request.path == _WEBSOCKET_PATH:
            return None  # continue with the WebSocket handshake
        response = connection.respond(HTTPStatus.OK, page)
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "text/html; charset=utf-8"
        return response

    def handle_connection(connection: ServerConnection) -> None:
        try:
            _run_session(connection, controllers, terrains)
        except ConnectionClosed:
            pass
        except ValidationError:
            connection.close(CloseCode.INVALID_DATA, _INVALID_INPUT_MESSAGE)
        except SurefootError as error:
            reason = str(error).encode()[:_MAX_CLOSE_REASON_BYTES].decode(errors="ignore")
            connection.close(CloseCode.INVALID_DATA, reason)

    is_ipv6 = ":" in host
    listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    with serve(
        handle_connection, sock=listener, process_request=handle_request, max_size=_MAX_MESSAGE_BYTES, compression=None
    ) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url_host = f"[{host}]" if is_ipv6 else host
        yield f"http://{url_host}:{listener.getsockname()[1]}"


def play(
    run: RunLike | None = None,
    *,
    lqr: bool = False,
    terrain: str | os.PathLike[str] | None = None,
    robot: str | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    browser: bool = True,
) -> None:
    """Command a simulated robot from a browser, until Ctrl-C. Each command element has keys or a slider.

    Args:
        run: The run whose controller file is used. It may be omitted with `lqr`.
        lqr: Start with the LQR baseline in place of the run's controller.
        terrain: The initial terrain: a type, or the path of a height map or mesh. By default it is the run's.
        robot: The simulated robot, as for `export_controller`. Without a run, the LQR's robot (by default "sk8o").
        host: The address to listen on.
        port: The port to listen on; 0 selects a free one.
        browser: Whether to open the page in the default browser.
    """
    with serve_viewer(run, lqr=lqr, terrain=terrain, robot=robot, host=host, port=port) as url:
        print(f"The viewer is at {url}. Press Ctrl-C to stop it.", flush=True)
        if not _is_loopback(host):
            print("Anyone who can reach this machine can open that page.", flush=True)
        if browser:
            webbrowser.open(url)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)

"""The viewer's page, its server, and the simulation behind it."""

import http.client
import json
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

import surefoot
from surefoot.core.command_spec import FORWARD_VELOCITY, HEIGHT, SIDEWAYS_VELOCITY, CommandSpec
from surefoot.evaluation.command_space import CommandSpace
from surefoot.evaluation.controller_under_test import build_preset_lqr, load_controller_under_test
from surefoot.terrain.settings import TerrainSettings
from surefoot.viewer.controls import describe_sliders, select_key_bindings
from surefoot.viewer.server import serve_viewer
from surefoot.viewer.teleoperation import TeleopSession


def test_page_sends_keys_pushes_and_terrain_selection(get_trained_run, browser_page):
    with serve_viewer(get_trained_run("sk8o")) as url:
        browser_page.set_viewport_size({"width": 640, "height": 400})
        browser_page.goto(url)
        browser_page.wait_for_selector(".gauge")
        browser_page.keyboard.down("w")
        browser_page.wait_for_selector("#position:text-matches('^x [1-9]')")
        assert "of 1.00 m/s" in browser_page.inner_text(".gauge")
        browser_page.keyboard.up("w")
        expect(browser_page.locator(".gauge").first).to_contain_text("of 0.00 m/s", timeout=30_000)
        browser_page.locator("#push").fill("2")
        browser_page.keyboard.press("j")
        browser_page.wait_for_selector("#status:text('Fallen')")
        browser_page.select_option("#terrain", "uneven")
        browser_page.wait_for_selector("#position:text-matches('y [23]\\\\.')")
        browser_page.goto("about:blank")


def test_server_rejects_untrusted_host_cross_origin_request_and_invalid_input():
    with serve_viewer(lqr=True, robot="segway") as url:
        address, websocket_url = urlsplit(url), url.replace("http", "ws") + "/drive"
        assert address.hostname == "127.0.0.1"
        for host_header, expected_status in ((address.netloc, 200), ("elsewhere.invalid", 403)):
            connection = http.client.HTTPConnection(address.netloc)
            connection.request("GET", "/", headers={"Host": host_header})
            assert connection.getresponse().status == expected_status
        with pytest.raises(InvalidStatus):
            connect(websocket_url, origin="http://elsewhere.invalid", proxy=None)
        for invalid_fields in ({"key_inputs": {"yaw_rate": 9}}, {"slider_values": {"yaw_rate": float("nan")}}):
            with connect(websocket_url, origin=url, proxy=None) as client:
                client.send(json.dumps({"controller": "LQR 50 Hz", "terrain": "flat", **invalid_fields}))
                with pytest.raises(ConnectionClosedError, match="invalid input"):
                    client.recv()


def test_every_command_has_either_keys_or_a_slider():
    body_pitch = CommandSpec(name="body_pitch", unit="rad", mirror_sign=1, neutral_value=0.0, on_timeout="neutral")
    ranges = {
        "forward_velocity": (0, 1),
        "sideways_velocity": (-1, 1),
        "height": (0.25, 0.75),
        "body_pitch": (0.1, 0.3),
    }
    command_space = CommandSpace((FORWARD_VELOCITY, SIDEWAYS_VELOCITY, HEIGHT, body_pitch), ranges)
    # The height has the same keys as the sideways velocity.
    assert list(select_key_bindings(command_space)) == ["forward_velocity", "sideways_velocity"]
    assert describe_sliders(command_space) == [
        {"name": "height", "label": "Height", "unit": "m", "low": 0.25, "high": 0.75, "value": 0.5},
        {"name": "body_pitch", "label": "Body pitch", "unit": "rad", "low": 0.1, "high": 0.3, "value": 0.1},
    ]


def test_session_follows_the_keys_and_holds_the_height():
    session = TeleopSession(build_preset_lqr("sk8o"), None, 0)
    for key_inputs in [{"height": 1}] * 40 + [{"yaw_rate": -1}] * 150:
        frame = session.advance(key_inputs)
    np.testing.assert_allclose(frame["command"], [0, -2, 0.32], atol=1e-6)
    _, yaw_rate_rad_s, height_m = frame["true_value"]
    assert height_m == pytest.approx(0.32, abs=0.01)
    assert yaw_rate_rad_s < -1


def test_terrain_sensor_hit_points_lie_on_the_ground(tmp_path):
    overrides = {"training.steps": 1, "training.worlds": 8, "vision.layout": "both"}
    controller_under_test = load_controller_under_test(surefoot.train("anymal", overrides, out=tmp_path))
    session = TeleopSession(controller_under_test, TerrainSettings(kinds=("stairs",)), 0)
    x_m, _, z_m = np.array(session.advance({})["hit_points"]).T
    assert len(x_m) > 140
    assert np.abs(z_m[x_m < 2.2]).max() < 0.08
    assert z_m[x_m > 2.4].min() > 0.08

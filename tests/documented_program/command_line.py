"""Runs the installed `surefoot` command in this process, so that the libraries are imported only once."""

import contextlib
import io
import re
import shlex
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import entry_points
from unittest import mock


def make_text_stream():
    return io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)


def read_text_stream(stream):
    return stream.buffer.getvalue().decode()


def call_command(command):
    """Return the exit status of `command`, a line as typed in a shell."""
    program, *arguments = shlex.split(command)
    [entry_point] = entry_points(group="console_scripts", name=program)
    with mock.patch.object(sys, "argv", [program, *arguments]):
        try:
            return entry_point.load()() or 0
        except SystemExit as exit_request:
            return exit_request.code or 0


def run_command(command, status=0):
    """Assert that `command` exits with `status`. Return its standard error for status 1 or 2, and else its output."""
    output, errors = make_text_stream(), make_text_stream()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        actual_status = call_command(command)
    output_text, error_text = read_text_stream(output), read_text_stream(errors)
    assert actual_status == status, f"`{command}` exited with {actual_status}, not {status}:\n{output_text}{error_text}"
    return error_text if status in (1, 2) else output_text


def assert_help_lists(command, *options):
    """For options that need a cluster, an account or a long computation."""
    listed_options = re.findall(r"--[a-z-]+", run_command(f"{command} --help"))
    assert set(options) <= set(listed_options), f"`{command}` has only {listed_options}."


def find_free_port(socket_type):
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def serve_until_done(command, port, run_client):
    """Run the server `command`. When it has printed `port`, call `run_client` and then send it Ctrl-C.

    Return the result of `run_client`.
    """
    output, has_exited = make_text_stream(), threading.Event()

    def run_client_and_interrupt():
        while str(port) not in read_text_stream(output):
            assert not has_exited.wait(0.05), f"`{command}` exited before it printed its port."
        try:
            return run_client()
        finally:
            signal.raise_signal(signal.SIGINT)

    with ThreadPoolExecutor(1) as executor, contextlib.redirect_stdout(output):
        client = executor.submit(run_client_and_interrupt)
        try:
            status = call_command(command)
        finally:
            has_exited.set()
    assert status == 0, f"`{command}` exited with {status}."
    return client.result()

"""Tests of the Python and C exports, run as they would be on a robot."""

import json
import re
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import surefoot
from surefoot.export.templating import render_template
from surefoot.runtime import SimulatedHardware, read_flight_log

from c_controller import CompiledController
from helpers import COMMAND, TINY_OVERRIDES, wait_until

# Runs example.py with JAX and MuJoCo unavailable, and with timeouts long enough for a busy test machine.
LAUNCHER = """
import functools, runpy, sys
sys.modules.update(jax=None, mujoco=None, scipy=None)
import surefoot.runtime as runtime
assert "bundle" in runtime.__file__
runtime.Runtime = functools.partial(runtime.Runtime, guards=runtime.Guards(late_s=0.3, stale_s=0.3, easing_s=1.0))
runpy.run_path("example.py", run_name="__main__")
"""
# A stationary robot, whose arming lasts longer than any test. Each read calls `block`, which a test may replace.
MOCK_HARDWARE = """
import ctypes, functools, runpy, threading, time
import surefoot.runtime as runtime
stance = runtime.ControllerFile("controller.onnx").metadata["stance"]["joints"]
class Hardware:
    joints, block = list(stance), lambda self: None
    def __init__(self, port=None): pass
    def read(self):
        self.block()
        imu = {"time": time.monotonic(), "gravity": [0, 0, -1], "angular_velocity": [0, 0, 0]}
        return imu | {"joint_position": list(stance.values()), "joint_velocity": [0] * len(stance)}
    def write(self, command): pass
runtime.SimulatedHardware = Hardware
runtime.Runtime = functools.partial(runtime.Runtime, guards=runtime.Guards(late_s=60.0, stale_s=60.0, easing_s=600.0))
"""
MOCK_EXAMPLE = [
    sys.executable,
    "-c",
    MOCK_HARDWARE + 'runpy.run_path("example.py", run_name="__main__")',
    "--simulated",
]
BLOCKED_READ = """
def block(self):
    print("blocked", flush=True)
    {statement}
lock = ctypes.create_string_buffer(64)
with runtime.Runtime("controller.onnx", Hardware(), log=None) as control_loop:
    control_loop.run(0.1)
    Hardware.block = block
    Hardware.write = lambda self, command: print("driven" if command.kp.any() else "damped", flush=True)
    control_loop.run()
"""


@pytest.fixture(scope="module")
def bundle(tiny_anymal_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bundle")
    surefoot.export_to(tiny_anymal_run, directory, "python", force=True)
    return directory


@pytest.mark.realtime
@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
def test_example_drives_simulated_robot_and_torque_is_off_after_signal(bundle, signal_number):
    options = {"text": True, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*COMMAND, "simulate", "anymal", "--port", "0"], **options) as server:
        try:
            port = re.search(r"port (\d+)", server.stdout.readline())[1]
            with subprocess.Popen(
                [sys.executable, "-c", LAUNCHER, "--simulated", port, "--seconds", "15"], cwd=bundle, **options
            ) as process:
                log_path = process.stdout.readline().removeprefix("Logging to ").strip()
                assert [process.stdout.readline() for _ in range(2)] == ["arming\n", "running\n"]
                print("forward_velocity=0.5", file=process.stdin, flush=True)
                time.sleep(1.5)
                process.send_signal(signal_number)
                assert process.wait() in (128 + signal_number, -signal.SIGKILL)
            time.sleep(1)
            client = SimulatedHardware(int(port))
            assert np.abs(wait_until(client.read)["joint_torque"]).max() < 1e-3
        finally:
            server.terminate()
    log = read_flight_log(bundle / log_path)
    assert log.signals["command"][:, 0].max() == 0.5
    assert log.is_truncated == (signal_number == signal.SIGKILL)
    if signal_number != signal.SIGKILL:
        assert (log.state[-1], log.fault[-1]) == ("damping", "exit")


def test_example_stops_at_end_of_input(bundle):
    options = {"text": True, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*MOCK_EXAMPLE, "--seconds", "60"], cwd=bundle, **options) as process:
        log_path = process.stdout.readline().removeprefix("Logging to ").strip()
        assert process.stdout.readline() == "arming\n"
        process.stdin.close()
        assert "Standard input is closed" in process.stdout.read()
        assert process.wait() == 1
    log = read_flight_log(bundle / log_path)
    assert (log.state[-1], log.fault[-1]) == ("damping", "stop")


@pytest.mark.parametrize("redirection", ["</dev/null", "<&-"])
def test_example_stops_without_standard_input(bundle, redirection):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *MOCK_EXAMPLE]
    result = subprocess.run(command, cwd=bundle, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "Standard input is closed" in result.stderr
    assert read_flight_log(bundle / result.stdout.removeprefix("Logging to ").strip()).fault[-1] == "stop"


@pytest.mark.parametrize(
    ("arguments", "exit_status"),
    [(["--seconds=0"], 0), (["--seconds=0", "--excite"], 0), (["--seconds=-1"], 2), (["--seconds=nan"], 2)],
)
def test_example_does_not_run_without_positive_duration(bundle, arguments, exit_status):
    result = subprocess.run([*MOCK_EXAMPLE, *arguments], cwd=bundle, capture_output=True, input=b"", timeout=60)
    assert (result.returncode, result.stdout) == (exit_status, b"")


@pytest.mark.parametrize(
    ("signal_number", "statement", "expected_writes"),
    [
        (signal.SIGTERM, "threading.Event().wait()", {"damped"}),
        (signal.SIGINT, "threading.Event().wait()", {"damped"}),
        # A deadlock in C, where Python's signal handlers never run. The drivers' own timeout removes the torque.
        (signal.SIGTERM, "[ctypes.CDLL(None).pthread_mutex_lock(lock) for _ in range(2)]", set()),
    ],
)
def test_signal_terminates_process_whose_read_is_blocked(bundle, signal_number, statement, expected_writes):
    command = [sys.executable, "-c", MOCK_HARDWARE + BLOCKED_READ.format(statement=statement)]
    with subprocess.Popen(command, cwd=bundle, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "blocked\n"
            time.sleep(0.5)
            process.send_signal(signal_number)
            assert process.wait(60) in (128 + signal_number, -signal_number)
        finally:
            process.kill()
        assert set(process.stdout.read().split()) == expected_writes


def test_terminating_forked_child_leaves_runtime_running(bundle):
    program = """
import multiprocessing, surefoot.runtime.termination as termination
termination._EXIT_TIMEOUT_S = 0.1
with runtime.Runtime("controller.onnx", Hardware(), log=None) as control_loop:
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
    child.start()
    child.terminate()
    child.join()
    control_loop.run(0.5)
    print(control_loop.state, child.exitcode)
"""
    command = [sys.executable, "-c", MOCK_HARDWARE + program]
    assert subprocess.check_output(command, cwd=bundle, text=True, timeout=100) == "arming -15\n"


def load_example(joints):
    """Render example.py for `joints`, execute it as a module, and return its globals."""
    source = render_template(
        "example.py",
        joints=joints,
        input_names=[],
        command_descriptions=[],
        has_servos=False,
        has_fallback=True,
        port=1,
        python_version=3,
    )
    example_globals = {"__file__": "example.py", "__name__": "example"}
    exec(source, example_globals)
    return example_globals


def test_end_of_input_after_stop_is_not_second_stop(tmp_path, monkeypatch):
    runtime = Mock(state="running")
    (tmp_path / "input.txt").write_text("stop\n")
    with (tmp_path / "input.txt").open() as input_file:
        monkeypatch.setattr(sys, "stdin", input_file)
        load_example(joints=[])["KeyboardInput"](runtime).thread.join()
    assert runtime.stop.call_count == 1


def test_joint_names_are_escaped_in_generated_toml_and_python():
    joints = ["右 wheel 🛞", '=1+1,"*/"""\\', "it's\ta\nb\x7f\u2028", "{{7*7}}", "a.b"]
    table = tomllib.loads(render_template("calibration.toml", joints=joints).decode())["joints"]
    assert {joint: entry["motor"] for joint, entry in table.items()} == dict(zip(joints, joints, strict=True))
    assert load_example(joints)["MyRobot"].joints == joints


def test_every_bundled_module_imports_without_the_training_libraries(bundle):
    program = """
import importlib, pathlib, sys
sys.modules.update(jax=None, mujoco=None, scipy=None)
for path in pathlib.Path("surefoot").rglob("[!_]*.py"):
    module = importlib.import_module(".".join(path.with_suffix("").parts))
    assert pathlib.Path(module.__file__) == path.resolve()
"""
    subprocess.run([sys.executable, "-c", program], cwd=bundle, check=True, timeout=60)


USER_TERMS_TRAINING = """
import sys
import surefoot

@surefoot.command_term(unit="rad", mirror_sign=1, neutral_value=0.05)
def body_pitch(step):
    return step.truth.gravity[:, 0]

@surefoot.observation_term(signals=["gravity"], mirror_signs=[1])
def squared_pitch(signals):
    return signals["gravity"][:, :1] ** 2

overrides = ["commands.body_pitch=[-0.1, 0.2]", "observations.squared_pitch=true", *sys.argv[2:]]
surefoot.train("sk8o", overrides, out=sys.argv[1])
"""


@pytest.mark.long
def test_run_with_user_terms_exports_to_every_target_without_their_code(tmp_path):
    run_path = tmp_path / "run"
    subprocess.run([sys.executable, "-c", USER_TERMS_TRAINING, run_path, *TINY_OVERRIDES], check=True, timeout=300)
    for target in ("onnx", "python"):
        surefoot.export_to(run_path, tmp_path / target, target, force=True)
        assert (tmp_path / target / "controller.onnx").read_bytes() == (run_path / "controller.onnx").read_bytes()
    compiled = CompiledController(surefoot.Run(run_path))
    assert compiled.library.surefoot_self_test() < 1e-4
    header = compiled.sources["src/surefoot.h"].decode()
    assert "SUREFOOT_COMMAND_BODY_PITCH, /* body_pitch (rad): -0.1 to 0.2; ramps to 0.05 on timeout */" in header


def test_onnx_runtime_writes_no_telemetry_files(bundle, tmp_path):
    program = "import surefoot.runtime as runtime; runtime.ControllerFile('controller.onnx')"
    subprocess.run([sys.executable, "-c", program], cwd=bundle, env={"HOME": str(tmp_path)}, check=True, timeout=60)
    assert not list(tmp_path.iterdir())


def test_bundle_lists_its_requirements_and_is_not_overwritten(bundle, tiny_anymal_run):
    assert re.findall(r"(\w+)>=", (bundle / "requirements.txt").read_text()) == [
        "mcap",
        "numpy",
        "onnxruntime",
        "pydantic",
    ]
    assert (bundle / "controller.onnx").read_bytes() == tiny_anymal_run.controller_path.read_bytes()
    with pytest.raises(surefoot.SurefootError, match="exists"):
        surefoot.export_to(tiny_anymal_run, bundle, "python")


def test_sk8o_c_export_fits_cortex_m7_and_passes_self_test(get_trained_run, tmp_path):
    surefoot.export_to(get_trained_run("sk8o"), tmp_path, "c", force=True)
    benchmark = Path(__file__).parents[2] / "benchmarks/microcontroller.py"
    measurements = json.loads(subprocess.check_output([sys.executable, benchmark, tmp_path]))
    assert measurements["self_test_billionths"] <= 100_000
    assert measurements["is_running"]
    assert not measurements["uses_heap"]
    # Linked as on the Teensy 4, where the weights' 33 kB would count as RAM unless they are marked for flash.
    assert measurements["flash_bytes"] <= 128_000
    assert measurements["ram_bytes"] <= 16_000
    assert 8132 < measurements["instructions"] <= 300_000  # at least one for each weight

    (tmp_path / "Arduino.h").write_text(
        "enum { INPUT_PULLUP, OUTPUT, LOW, LED_BUILTIN }; void pinMode(int, int), digitalWrite(int, int), delay(int);"
        "int digitalRead(int); unsigned micros();"
        "extern struct Port { void begin(int), println(int), println(const char *); } Serial;"
    )
    compiler = ["arm-none-eabi-g++", "-Wall", "-Werror", "-fsyntax-only", "-include", "Arduino.h", "-Isrc", "-xc++"]
    subprocess.run([*compiler, "examples/teensy40/teensy40.ino"], cwd=tmp_path, check=True)

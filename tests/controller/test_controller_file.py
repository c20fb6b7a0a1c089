"""The controller file, against its documented format and in a simulation that uses nothing but that format."""

import json
import subprocess
import sys

import mujoco
import numpy as np
import onnx
import onnxruntime
import pytest

import surefoot
from surefoot.errors import ControllerFileError
from surefoot.robots import ROBOTS
from surefoot.robots.kinematics import compute_pose_qpos

COMMANDS_BY_PRESET = {"anymal": [0.7, -0.2, 0.4], "sk8o": [0.7, 1.0, 0.22]}


def read_metadata(model):
    return json.loads({entry.key: entry.value for entry in model.metadata_props}["surefoot"])


@pytest.mark.parametrize("run_fixture", ["tiny_run", "tiny_anymal_run"])
def test_controller_file_follows_the_documented_format(run_fixture, request):
    model = onnx.load(request.getfixturevalue(run_fixture).controller_path, load_external_data=False)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (8, [18])
    assert not model.functions
    assert not any(tensor.external_data for tensor in model.graph.initializer)

    metadata = read_metadata(model)
    sizes = {}
    for tensor in [*model.graph.input, *model.graph.output]:
        batch_dimension, size_dimension = tensor.type.tensor_type.shape.dim
        assert tensor.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        assert batch_dimension.dim_param
        sizes[tensor.name] = size_dimension.dim_value
    assert sizes["memory"] == sum(entry["size"] for entry in metadata["memory_layout"])
    assert sizes.pop("memory") == sizes.pop("next_memory") >= 1
    assert sizes.pop("action") == len(metadata["motors"])
    assert sizes == {name: len(elements) for name, elements in metadata["inputs"].items()}
    assert set(sizes) == {"angular_velocity", "gravity", "joint_position", "joint_velocity", "command"}

    assert (metadata["format"], metadata["period"]) == (1, 0.02)
    assert [spec["name"] for spec in metadata["commands"]] == metadata["inputs"]["command"]
    assert list(metadata["stance"]["joints"]) == [motor["joint"] for motor in metadata["motors"]]
    for name, elements in metadata["inputs"].items():
        for element in elements:
            low, high = metadata["ranges"][name][element]
            assert low < high
    assert metadata["ranges"]["command"]["forward_velocity"] == [-1, 1]
    assert metadata["trained_to_stand"] is True
    assert metadata["ranges"]["gravity"]["z"][0] == pytest.approx(-1, abs=1e-3)
    assert 0 < metadata["max_tilt"] < np.pi / 2


def test_sk8o_metadata_has_the_documented_names_and_signs(tiny_run):
    metadata = read_metadata(onnx.load(tiny_run.controller_path))
    assert (metadata["morphology"]["name"], metadata["morphology"]["requires_balance"]) == ("wheeled_biped", True)
    assert metadata["inputs"]["joint_position"] == ["hip_left", "hip_right"]
    assert metadata["inputs"]["command"] == ["forward_velocity", "yaw_rate", "height"]
    assert [spec["on_timeout"] for spec in metadata["commands"]] == ["neutral", "neutral", "hold"]
    assert metadata["motors"][0] == {"joint": "hip_left", "mode": "position", "kp": 150, "kd": 2, "limit": 16.5}
    assert metadata["motors"][2] == {"joint": "wheel_left", "mode": "torque", "limit": 1.0}
    assert metadata["stance"]["height"] == pytest.approx(0.34, abs=0.002)
    assert metadata["stance"]["joints"]["hip_left"] == pytest.approx(0.764, abs=1e-3)
    assert metadata["yaw_per_wheel"] == pytest.approx({"wheel_left": -0.08 / 0.29, "wheel_right": 0.08 / 0.29})
    np.testing.assert_allclose(np.degrees(metadata["joint_limits"]["hip_right"]), [20, 64])


def create_standing_robot(robot):
    """Return the MuJoCo model and data of `robot` in its stance, with the default solver and a timestep of 1 ms."""
    spec = robot.build_spec()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    spec.option.timestep = 0.001
    for motor in robot.motors:
        spec.joint(motor.joint).armature = motor.rotor_inertia_kg_m2
    model = spec.compile()
    data = mujoco.MjData(model)
    data.qpos = compute_pose_qpos(model, robot.stance)
    mujoco.mj_forward(model, data)
    return model, data


def apply_motor_law(data, motors, action):
    """Apply the torque that docs/controller-file.md specifies for each motor."""
    for motor, target in zip(motors, action, strict=True):
        joint, torque_nm = data.joint(motor["joint"]), target
        if motor["mode"] == "position":
            torque_nm = motor["kp"] * (target - joint.qpos[0]) - motor["kd"] * joint.qvel[0]
        joint.qfrc_applied = np.clip(torque_nm, -motor["limit"], motor["limit"])


@pytest.mark.parametrize("preset", COMMANDS_BY_PRESET)
def test_program_that_uses_only_the_documented_format_tracks_a_command(get_trained_run, preset):
    session = onnxruntime.InferenceSession(get_trained_run(preset).controller_path)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["surefoot"])
    model, data = create_standing_robot(ROBOTS[preset])

    memory, velocities = np.zeros((1, session.get_inputs()[-1].shape[1])), []
    for _ in range(250):
        body_to_world = data.body("base").xmat.reshape(3, 3)
        inputs = {
            "angular_velocity": data.qvel[3:6],
            "gravity": -body_to_world[2],
            "joint_position": [data.joint(name).qpos[0] for name in metadata["inputs"]["joint_position"]],
            "joint_velocity": [data.joint(name).qvel[0] for name in metadata["inputs"]["joint_velocity"]],
            "command": COMMANDS_BY_PRESET[preset],
            "memory": memory[0],
        }
        feed = {name: np.float32([values]) for name, values in inputs.items()}
        action, memory = session.run(["action", "next_memory"], feed)
        for _ in range(20):
            apply_motor_law(data, metadata["motors"], action[0])
            mujoco.mj_step(model, data)
        velocities.append((data.qvel[:3] @ body_to_world[:, 0], (body_to_world @ data.qvel[3:6])[2]))
    command = dict(zip(metadata["inputs"]["command"], COMMANDS_BY_PRESET[preset], strict=True))
    expected = [command["forward_velocity"], command["yaw_rate"]]
    np.testing.assert_allclose(np.mean(velocities[125:], axis=0), expected, atol=0.06)


def test_newer_format_is_rejected_with_its_version(tiny_run, tmp_path):
    model = onnx.load(tiny_run.controller_path)
    onnx.helper.set_model_props(model, {"surefoot": json.dumps(read_metadata(model) | {"format": 2})})
    onnx.save(model, tmp_path / "newer.onnx")
    with pytest.raises(ControllerFileError, match="format 2"):
        surefoot.ControllerFile(tmp_path / "newer.onnx")


def test_load_error_quotes_onnx_runtime(tiny_run):
    model = onnx.load(tiny_run.controller_path)
    model.ir_version = 99
    with pytest.raises(ControllerFileError, match="Unsupported model IR version: 99"):
        surefoot.ControllerFile(model.SerializeToString())


def test_loading_a_file_imports_neither_jax_nor_mujoco(tiny_run):
    program = "import sys, surefoot; surefoot.ControllerFile(sys.argv[1]); print({'jax', 'mujoco'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program, tiny_run.controller_path], text=True) == "set()\n"

"""Each MJCF element is used as MuJoCo simulates it, reported as ignored, or rejected with its cause."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
import trimesh

import surefoot
from surefoot.errors import RobotFileError
from surefoot.importer.loader import read_mechanism
from surefoot.importer.repair_log import RepairLog

INPUTS = Path(__file__).parents[1] / "inputs"


def build_mjcf(sections="", joint="", geom="", body="", children=""):
    """Return a free base with one hinge. `joint`, `geom` and `body` are attributes of the hinge's elements."""
    return f"""<mujoco><compiler angle="radian"/><worldbody><geom name="floor" type="plane" size="1 1 1"/>
      <body name="base" pos="0 0 1"><freejoint/><geom size="0.1" mass="2"/><site name="mount"/>{children}
        <body name="arm" pos="0.3 0 0" {body}><joint name="hinge" {joint}/>
          <geom name="tip" size="0.05" mass="1" {geom}/>
      </body></body></worldbody>{sections}</mujoco>"""


@pytest.fixture
def read_mjcf(tmp_path):
    """Return a function from MJCF text to its mechanism and its repair log as text."""

    def read_text(text):
        (tmp_path / "robot.xml").write_text(text)
        repairs = RepairLog()
        return read_mechanism(tmp_path / "robot.xml", repairs), "\n".join(repairs.lines)

    return read_text


def simulate_torque_nm(model, joint, control, angle_rad=0.0, speed_rad_s=0.0):
    """Return MuJoCo's actuator torque on `joint` once the activations have settled, with the joint's state fixed."""
    data = mujoco.MjData(model)
    data.ctrl = control
    for _ in range(300 if model.na else 1):
        data.qpos, data.qvel = model.qpos0, 0
        data.joint(joint).qpos, data.joint(joint).qvel = angle_rad, speed_rad_s
        mujoco.mj_step(model, data)
    return data.joint(joint).qfrc_actuator[0]


def simulate_torque_limit_nm(model, joint):
    """Return the torque magnitude that MuJoCo reaches in both directions."""
    return min(abs(simulate_torque_nm(model, joint, control)) for control in (-1e4, 1e4))


@pytest.mark.parametrize(("name", "expected_nm"), [("disabled-actuator-group.xml", 12), ("dcmotor-voltage.xml", 5.4)])
def test_imported_torque_limit_matches_mujoco(name, expected_nm, tmp_path):
    assert simulate_torque_limit_nm(mujoco.MjModel.from_xml_path(str(INPUTS / name)), "fl_1") == pytest.approx(
        expected_nm
    )
    robot = surefoot.import_robot(INPUTS / name, tmp_path / "robot.toml").config.robot_spec
    assert [motor.limit_nm for motor in robot.motors] == pytest.approx([expected_nm] * 12)


TORQUE_LIMITED_ACTUATORS = [
    '<motor gear="-3" ctrlrange="-2 2"/>',
    '<motor gear="3" ctrlrange="-2 2" forcerange="-1.5 1.5"/>',
    '<motor ctrlrange="-2 5"/>',
    '<motor ctrlrange="-2 2"/><motor ctrlrange="-3 3"/>',
    '<motor ctrlrange="0 4"/><motor ctrlrange="-3 0"/>',
    '<motor ctrlrange="-80 80"/>',
    '<motor ctrlrange="-2 2"/><damper kv="1" ctrlrange="0 1"/>',
    '<general gainprm="4" ctrlrange="-1 1" biastype="affine" biasprm="1"/>',
    '<general gainprm="4" ctrlrange="-1 1" biasprm="0 -9 -1"/>',
    '<general gainprm="4" ctrlrange="-1 1" dyntype="filterexact" dynprm="0.01" actrange="-0.5 0.5"/>',
    '<general gainprm="4" ctrlrange="-9 9" dyntype="integrator" actrange="-2 2"/>',
    '<position kp="30" kv="1" gear="2" forcerange="-6 6"/>',
    '<velocity kv="0.5" gear="2" ctrlrange="-10 10"/>',
    '<pid kp="30" kv="1" forcerange="-7 7"/>',
    '<pid kp="0" kv="0.5" input="vel ff" velrange="-4 4" ffrange="-3 3"/>',
    '<cylinder area="2" timeconst="0.01" ctrlrange="-3 3"/>',
    '<dcmotor nominal="24 0.6 180" gear="9" ctrlrange="-12 12"/>',
    '<dcmotor nominal="24 0.6 180" gear="9" ctrlrange="-24 24" saturation="0.4"/>',
    '<dcmotor nominal="24 0.6 180" gear="9" input="pos vel ff" controller="2 0 0.1 0 0 18"/>',
    '<dcmotor nominal="24 0.6 180" gear="9" input="ff" ctrlrange="-0.2 0.2" controller="0 0 0 0 0 24"/>',
]


def build_actuated_mjcf(actuators, joint=""):
    """Return the result of `build_mjcf` with each of the `actuators` elements attached to the hinge."""
    return build_mjcf(f"<actuator>{actuators.replace('/>', ' joint="hinge"/>')}</actuator>", joint)


@pytest.mark.parametrize("actuators", TORQUE_LIMITED_ACTUATORS)
def test_torque_limit_matches_simulation(actuators, read_mjcf):
    text = build_actuated_mjcf(actuators, 'actuatorfrcrange="-50 50"')
    expected_nm = simulate_torque_limit_nm(mujoco.MjModel.from_xml_string(text), "hinge")
    assert read_mjcf(text)[0].links[-1].joint.limit_nm == pytest.approx(expected_nm)


@pytest.mark.parametrize(
    "actuator",
    ['<velocity kv="0.5" gear="2" ctrlrange="-10 10"/>', '<dcmotor nominal="24 .6 180" gear="9" ctrlrange="-12 12"/>'],
)
def test_simulated_torque_vanishes_at_the_speed_limit(actuator, read_mjcf):
    text = build_actuated_mjcf(actuator)
    speed_rad_s = read_mjcf(text)[0].links[-1].joint.speed_rad_s
    torque_nm = simulate_torque_nm(mujoco.MjModel.from_xml_string(text), "hinge", 1e4, speed_rad_s=speed_rad_s)
    assert torque_nm == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    "actuator",
    [
        '<position kp="30" kv="1" gear="-2" ctrlrange="-0.4 1"/>',
        '<general gainprm="15" biastype="affine" biasprm="3 -30 -1" ctrlrange="-1 1"/>',
        '<intvelocity kp="30" kv="1" ctrlrange="-9 9" actrange="-0.4 0.6"/>',
        '<pid kp="30" kv="1" input="pos" posrange="-0.4 0.6"/>',
        '<dcmotor nominal="24 0.6 180" gear="9" input="pos" ctrlrange="-2 3" controller="2 0 0.1"/>',
    ],
)
def test_servo_range_and_gains_match_simulation(actuator, read_mjcf):
    text = build_actuated_mjcf(actuator, 'range="-2 2"')
    model, joint = mujoco.MjModel.from_xml_string(text), read_mjcf(text)[0].links[-1].joint
    torques_nm = [simulate_torque_nm(model, "hinge", control) for control in (-1e4, 1e4)]
    kp = simulate_torque_nm(model, "hinge", 0) - simulate_torque_nm(model, "hinge", 0, angle_rad=1)
    kd = simulate_torque_nm(model, "hinge", 0) - simulate_torque_nm(model, "hinge", 0, speed_rad_s=1)
    assert joint.gains == pytest.approx((kp, kd))
    assert joint.range_rad == pytest.approx(np.sort(torques_nm) / kp)


def test_gear_is_read_after_an_actuator_with_several_outputs(read_mjcf):
    actuators = '<orientation joint="neck" kp="1"/><motor joint="hinge" gear="3" ctrlrange="-2 2"/>'
    head = '<body><joint name="neck" type="ball"/><geom size="0.02"/></body>'
    assert read_mjcf(build_mjcf(f"<actuator>{actuators}</actuator>", children=head))[0].links[-1].joint.limit_nm == 6


def test_servo_ctrlrange_limits_the_imported_joint(tmp_path):
    imported = surefoot.import_robot(INPUTS / "servo-ctrlrange.xml", tmp_path / "robot.toml")
    assert mujoco.MjModel.from_xml_path(str(imported.model_path)).joint("fl_1").range.tolist() == [-0.3, 0.3]


@pytest.mark.parametrize("disabled_group", [0, 1])
def test_actuator_damping_and_armature_match_simulation(disabled_group, read_mjcf):
    actuator = '<motor joint="hinge" gear="3" damping="0.01" armature="0.002"/>'
    sections = f'<option actuatorgroupdisable="{disabled_group}"/><actuator>{actuator}</actuator>'
    text = build_mjcf(sections, 'damping="0.2" armature="0.01"')
    model, joint = mujoco.MjModel.from_xml_string(text), read_mjcf(text)[0].links[-1].joint
    data = mujoco.MjData(model)
    data.joint("hinge").qvel = 1
    mujoco.mj_forward(model, data)
    assert joint.damping_nm_s == pytest.approx(-data.qfrc_passive[-1])
    assert joint.rotor_inertia_kg_m2 == pytest.approx(data.M[-1] - 0.4 * 0.05**2)


@pytest.mark.parametrize(
    "compiler",
    ['settotalmass="20"', 'inertiafromgeom="true"', 'boundmass="1.5"', 'fusestatic="true"', 'balanceinertia="true"'],
)
def test_masses_follow_the_compiler_frames_and_copies(compiler, read_mjcf):
    inertia = "1e-3 1e-3 5e-3" if "balance" in compiler else "1e-3 1e-3 1e-3"
    children = f"""<frame pos="0 0.1 0" euler="0 0 1"><replicate count="3" offset="0.1 0 0"><body name="weight">
      <inertial pos="0 0 0.1" mass="0.3" diaginertia="{inertia}"/><geom size="0.02"/></body></replicate></frame>"""
    text = build_mjcf(f"<compiler {compiler}/>", children=children)
    model, links = mujoco.MjModel.from_xml_string(text), read_mjcf(text)[0].links
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    masses_kg = [link.mass_kg for link in links]
    assert sum(masses_kg) == pytest.approx(model.body_mass.sum())
    centre_m = np.average([link.centre_of_mass_m for link in links], axis=0, weights=masses_kg)
    np.testing.assert_allclose(centre_m, data.subtree_com[1] - data.xpos[1], atol=1e-9)


def test_geom_that_collides_only_in_a_pair_is_a_collision_shape(read_mjcf):
    text = build_mjcf('<contact><pair geom1="floor" geom2="tip"/></contact>', geom='contype="0" conaffinity="0"')
    assert [shape.name for shape in read_mjcf(text)[0].links[-1].shapes] == ["tip"]


def test_unreadable_visual_mesh_is_skipped(tmp_path):
    imported = surefoot.import_robot(INPUTS / "unreadable-visual.xml", tmp_path / "robot.toml")
    spec = mujoco.MjSpec.from_file(str(INPUTS / "unreadable-visual.xml"))
    for element in (*(geom for geom in spec.geoms if geom.meshname), *spec.meshes):
        spec.delete(element)
    assert mujoco.MjModel.from_xml_path(str(imported.model_path)).body_mass.sum() == pytest.approx(
        spec.compile().body_mass.sum()
    )
    assert any("unreadable-visual.stl" in line for line in imported.repairs)


PART = '<body name="part"><geom type="mesh" mesh="block"/></body>'
MESH_LAYOUTS = {
    "attached with a meshdir": (
        '<asset><model name="part" file="parts/part.xml"/></asset>',
        '<attach model="part" body="part" prefix="left/"/>',
        f'<compiler meshdir="meshes"/><asset><mesh file="block.stl"/></asset><worldbody>{PART}</worldbody>',
    ),
    "included from a directory": (
        '<include file="parts/part.xml"/>',
        PART,
        '<asset><mesh file="meshes/block.stl"/></asset>',
    ),
    "stripped path": (
        '<compiler strippath="true" assetdir="parts/meshes"/><asset><mesh file="a/b/block.stl"/></asset>',
        PART,
        "",
    ),
}


@pytest.mark.parametrize("layout", MESH_LAYOUTS)
def test_mesh_paths_resolve_as_in_mujoco(layout, read_mjcf, tmp_path):
    sections, children, part = MESH_LAYOUTS[layout]
    (tmp_path / "parts/meshes").mkdir(parents=True)
    trimesh.creation.box((0.1, 0.2, 0.3)).export(tmp_path / "parts/meshes/block.stl")
    (tmp_path / "parts/part.xml").write_text(f"<mujoco>{part}</mujoco>")
    mechanism, repair_text = read_mjcf(build_mjcf(sections, children=children))
    (link,) = (link for link in mechanism.links if link.name.endswith("part"))
    assert link.mass_kg == pytest.approx(6) and "mesh" not in repair_text
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml")).body(link.name).mass == pytest.approx(6)
    np.testing.assert_allclose(np.ptp(link.points_m, axis=0), (0.1, 0.2, 0.3), atol=1e-6)


def test_ascii_stl_is_a_collision_shape(read_mjcf, tmp_path):
    trimesh.creation.box((0.1, 0.2, 0.3)).export(tmp_path / "block.stl", file_type="stl_ascii")
    link = read_mjcf(build_mjcf('<asset><mesh file="block.stl"/></asset>', children=PART))[0].links[1]
    np.testing.assert_allclose(np.ptp(link.points_m, axis=0), (0.1, 0.2, 0.3), atol=1e-6)


def test_home_keyframe_sets_the_stance(tmp_path):
    robot = surefoot.import_robot(INPUTS / "handstand-keyframe.xml", tmp_path / "robot.toml").config.robot_spec
    assert [robot.stance.joints_rad[name] for name in ("fl_3", "hl_3")] == pytest.approx([-1.6, -1.6], abs=0.05)


@pytest.mark.parametrize(
    "names",
    [
        ("handstand", "home"),
        ("hand_stand", "home"),
        ("standby", "Stand"),
        ("footstand", "go2/homePose"),
        ("sit", "default"),
    ],
)
def test_keyframe_selection_matches_complete_words(names, read_mjcf):
    keys = "".join(f'<key name="{name}" qpos="0 0 1 0 1 0 0 {index}"/>' for index, name in enumerate(names))
    mechanism, repair_text = read_mjcf(build_mjcf(f"<keyframe>{keys}</keyframe>"))
    assert mechanism.links[-1].joint.angle_rad == 1 and f"Ignored <key>: {names[0]}" in repair_text
    np.testing.assert_allclose(mechanism.links[-1].joint.axis, (0, 0, 1))


def test_defaults_and_appearance_are_not_reported(read_mjcf):
    sections = (
        '<default><default class="unused"><geom friction="2"/></default></default><visual><map force="1"/></visual>'
    )
    sections += '<actuator><position joint="hinge" kp="9" kv="1" inheritrange="1" forcerange="-2 2"/></actuator>'
    text = build_mjcf(sections, 'range="-1 1" stiffness="1" frictionloss="0.1"', 'rgba="1 0 0 1" group="3"')
    assert "Ignored" not in read_mjcf(text)[1]


IGNORED_CONTENT = {
    '<option> gravity="0 0 -1.62"': build_mjcf('<option gravity="0 0 -1.62"/>'),
    'density="1000", viscosity="0.1", wind="1 0 0"': build_mjcf(
        '<option density="1000" viscosity="0.1" wind="1 0 0"/>'
    ),
    '<option> cone="elliptic"': build_mjcf('<option cone="elliptic"/>'),
    '<flag> limit="disable", override="enable"': build_mjcf(
        '<option><flag limit="disable" override="enable"/></option>'
    ),
    '<body> gravcomp="1": arm': build_mjcf(body='gravcomp="1"'),
    '<joint> margin="0.1", solreflimit="0.01 1": hinge': build_mjcf(joint='margin="0.1" solreflimit="0.01 1"'),
    "<joint> nonlinear stiffness: hinge": build_mjcf(joint='stiffness="1 2"'),
    '<joint> armature="0.5"': build_mjcf().replace("<freejoint/>", '<joint type="free" armature="0.5"/>'),
    '<geom> condim="6", friction="0.4 0.005 0.0001": tip': build_mjcf(geom='condim="6" friction="0.4"'),
    '<geom> margin="0.01"': build_mjcf('<default><geom margin="0.01"/></default>'),
    '<geom> contype="0" conaffinity="2": tip': build_mjcf(geom='contype="0" conaffinity="2"'),
    '<actuator> delay="0.01": hinge': build_actuated_mjcf('<motor delay="0.01" nsample="5"/>'),
    '<actuator> dyntype="filterexact"': build_actuated_mjcf('<position kv="1" timeconst="0.02"/>'),
    "<actuator> kp without kv: hinge": build_actuated_mjcf('<position kp="20"/>'),
    'ki="2"': build_actuated_mjcf('<pid kp="20" kv="1" ki="2"/>'),
    "cogging": build_actuated_mjcf('<dcmotor nominal="24 0.6 180" cogging="0.1 6 0"/>'),
    'gaintype="muscle"': build_actuated_mjcf('<muscle lengthrange="-1 1"/>'),
    "<actuator> with a site transmission": build_mjcf('<actuator><motor site="mount"/></actuator>'),
    "<actuator> with a body transmission": build_mjcf('<actuator><adhesion body="arm" ctrlrange="0 1"/></actuator>'),
    "<contact> exclude: base with arm": build_mjcf('<contact><exclude body1="base" body2="arm"/></contact>'),
    "<contact> pair parameters: floor with tip": build_mjcf('<contact><pair geom1="floor" geom2="tip"/></contact>'),
    '<equality> with active="false": brake': build_mjcf(
        '<equality><joint name="brake" joint1="hinge" active="false"/></equality>'
    ),
    "<tendon>: probe": build_mjcf('<tendon><fixed name="probe"><joint joint="hinge" coef="1"/></fixed></tendon>'),
    "<sensor>: gyro": build_mjcf('<sensor><gyro name="gyro" site="mount" delay="0.01" nsample="5"/></sensor>'),
    "<flex>: flag": build_mjcf(
        children='<flexcomp name="flag" count="2 2 1" dim="2" spacing=".1 .1 .1"><pin id="0"/></flexcomp>'
    ),
}


@pytest.mark.parametrize("expected", IGNORED_CONTENT)
def test_unused_content_is_reported(expected, read_mjcf):
    assert any(
        line.startswith("Ignored") and expected in line for line in read_mjcf(IGNORED_CONTENT[expected])[1].split("\n")
    )


REJECTED_FILES = {
    "tendon belt": build_mjcf(
        '<tendon><fixed name="belt" armature="1"><joint joint="hinge" coef="1"/></fixed></tendon>'
    ),
    "nests its elements too deeply": build_mjcf(children="<frame>" * 5000 + "</frame>" * 5000),
    "no angle in common": build_actuated_mjcf('<position ctrlrange="2 3"/>', 'range="-1 1"'),
    "takes the mass of part from block.stl": build_mjcf('<asset><mesh file="block.stl"/></asset>', children=PART),
    "attaches robot.xml within itself": build_mjcf('<asset><model file="robot.xml"/></asset>'),
}


@pytest.mark.parametrize("cause", REJECTED_FILES)
def test_invalid_file_is_rejected_with_its_cause(cause, read_mjcf):
    with pytest.raises(RobotFileError, match=cause):
        read_mjcf(REJECTED_FILES[cause])


def test_radians_without_the_compiler_setting_are_rejected(tmp_path):
    text = (INPUTS / "dcmotor-voltage.xml").read_text().replace('angle="radian"', "")
    (tmp_path / "robot.xml").write_text(text)
    with pytest.raises(RobotFileError, match='<compiler angle="radian"/>'):
        surefoot.import_robot(tmp_path / "robot.xml", tmp_path / "robot.toml")


def test_massless_wrapper_and_planar_joints_are_treated_as_floating_base(read_mjcf):
    joints = '<joint type="slide" axis="1 0 0"/><joint axis="0 1 0"/>'
    text = build_mjcf().replace("<freejoint/>", joints).replace("</worldbody>", "</body></worldbody>")
    mechanism, _ = read_mjcf(text.replace('<body name="base"', '<body><body name="base" euler="0 0 3"'))
    np.testing.assert_allclose(mechanism.links[-1].origin_m, [0.3, 0, 0], atol=1e-12)


def test_unidirectional_motor_retains_maximum_torque(read_mjcf):
    mechanism, repair_text = read_mjcf(
        build_mjcf('<actuator><motor joint="hinge" gear="12" ctrlrange="0 1"/></actuator>')
    )
    assert mechanism.links[-1].joint.limit_nm == 12 and "unidirectional" in repair_text

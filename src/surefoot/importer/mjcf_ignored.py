"""Reports the MJCF attributes that differ from MuJoCo's defaults and that the importer does not use.

The tables list what is used or has no effect. Any other attribute is reported, including one that a later MuJoCo adds.
"""

from collections.abc import Collection, Iterator
from typing import Any

import mujoco
import numpy as np

from surefoot.importer.mjcf_actuators import find_enabled_actuators
from surefoot.importer.repair_log import RepairLog
from surefoot.physics.actuators import KD, KP, MOTOR_CONSTANT, RESISTANCE, SUPPLY_VOLTS

_METADATA_ATTRIBUTES = {"id", "signature", "classname", "group", "userdata"}
_USED_ATTRIBUTES = {
    "option": {"disableactuator", "disableflags", "enableflags"},  # the flags are reported one by one
    "body": {"pos", "quat", "mass", "ipos", "iquat", "inertia", "fullinertia", "explicitinertial", "simple", "fuse"},
    "joint": {"type", "pos", "axis", "ref", "align", "limited", "range", "actfrclimited", "actfrcrange"}
    | {"stiffness", "springref", "springdamper", "damping", "armature", "frictionloss"},
    "geom": {"type", "pos", "quat", "fromto", "size", "fitscale", "mass", "density", "typeinertia"}
    | {"contype", "conaffinity", "rgba", "castshadow"},
    "equality": {"type", "objtype", "data", "active"},
    "actuator": {
        "type",
        "trntype",
        "gear",
        "damping",
        "armature",
        "ctrllimited",
        "ctrlrange",
        "forcelimited",
        "forcerange",
    }
    | {"actlimited", "actrange", "inheritrange", "ctrlspec", "ffrange", "actdim", "actearly", "nsample", "lengthrange"}
    # `_find_ignored_force_terms` covers these.
    | {"gaintype", "gainprm", "biastype", "biasprm", "dyntype", "dynprm"},
}
_XML_NAMES = {
    "actgravcomp": "actuatorgravcomp",
    "solref_limit": "solreflimit",
    "solimp_limit": "solimplimit",
    "solref_friction": "solreffriction",
    "solimp_friction": "solimpfriction",
    "fluid_ellipsoid": "fluidshape",
    "fluid_coefs": "fluidcoef",
}
# The bindings return these options as integers.
_OPTION_ENUMS = {
    "cone": mujoco.mjtCone,
    "integrator": mujoco.mjtIntegrator,
    "jacobian": mujoco.mjtJacobian,
    "solver": mujoco.mjtSolver,
}
_GAIN, _BIAS = mujoco.mjtGain, mujoco.mjtBias
_SUPPORTED_EQUALITIES = mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD, mujoco.mjtEq.mjEQ_JOINT


def get_name(element: Any, tag: str) -> str:
    """Return the name of a model or specification element, or `tag` and its id if it has none."""
    return str(element.name or f"{tag}{element.id}")


def _create_default_elements() -> mujoco.MjSpec:
    """Return a specification with one unmodified element of each type."""
    spec = mujoco.MjSpec()
    body = spec.worldbody.add_body()
    body.add_joint()
    body.add_geom()
    spec.add_actuator()
    spec.add_equality()
    return spec


def _get_keyword(value: Any) -> str:
    return str(value.name.partition("_")[2].lower())


def _find_changed_attributes(element: Any, default: Any, used: Collection[str]) -> Iterator[str]:
    """Yield `name="value"` for each numeric or keyword attribute of `element` that differs from that of `default`."""
    for name in dir(default):
        if name.startswith("_") or name in used or name in _METADATA_ATTRIBUTES:
            continue
        value, default_value = getattr(element, name), getattr(default, name)
        if name in _OPTION_ENUMS:
            text = _get_keyword(_OPTION_ENUMS[name](value))
        elif hasattr(value, "__members__"):
            text = _get_keyword(value)
        elif isinstance(value, int | float | np.ndarray):
            text = " ".join(f"{number:g}" for number in np.ravel(value).astype(float))
        else:
            continue
        if not np.array_equal(np.asarray(value, float), np.asarray(default_value, float), equal_nan=True):
            yield f'{_XML_NAMES.get(name, name)}="{text}"'


def _find_changed_flags(option: mujoco.MjOption) -> Iterator[str]:
    for bits, flags, state in (
        (mujoco.mjtDisableBit, option.disableflags, "disable"),
        (mujoco.mjtEnableBit, option.enableflags, "enable"),
    ):
        for name, bit in bits.__members__.items():
            if "_" in name and flags & int(bit):  # the member without an underscore is the count
                yield f'{_get_keyword(bit)}="{state}"'


def _find_ignored_force_terms(actuator: mujoco.MjsActuator) -> Iterator[str]:
    """Yield the parts of the actuator's force law that `apply_actuators` does not represent."""
    gain, bias = np.array(actuator.gainprm), np.array(actuator.biasprm)
    if actuator.gaintype == _GAIN.mjGAIN_DCMOTOR:
        gain[[RESISTANCE, MOTOR_CONSTANT, KP, KD, SUPPLY_VOLTS]] = 0
        if gain.any() or bias.any() or np.any(actuator.dynprm):
            yield "dcmotor inductance, thermal, cogging, lugre, ki or slewmax"
        return
    if actuator.dyntype != mujoco.mjtDyn.mjDYN_NONE:
        yield f'dyntype="{_get_keyword(actuator.dyntype)}" (dynprm or timeconst {actuator.dynprm[0]:g})'
    if actuator.gaintype == _GAIN.mjGAIN_PID:
        if gain[0]:
            yield f'ki="{gain[0]:g}"'
        if np.any(actuator.ffrange) and bias[1]:
            yield "ffrange"
    elif actuator.gaintype != _GAIN.mjGAIN_FIXED:
        yield f'gaintype="{_get_keyword(actuator.gaintype)}"'
    if actuator.biastype not in (_BIAS.mjBIAS_NONE, _BIAS.mjBIAS_AFFINE):
        yield f'biastype="{_get_keyword(actuator.biastype)}"'
    elif actuator.biastype == _BIAS.mjBIAS_AFFINE and (bias[0] or bias[1] > 0):
        yield f'biasprm="{bias[0]:g} {bias[1]:g} {bias[2]:g}"'


def _report_actuators(
    spec: mujoco.MjSpec, model: mujoco.MjModel, base_id: int, defaults: mujoco.MjSpec, repairs: RepairLog
) -> None:
    is_enabled = find_enabled_actuators(model)
    for actuator in spec.actuators:
        name = actuator.name or actuator.target
        if not is_enabled[actuator.id]:
            ignored = [f"of group {actuator.group}, which actuatorgroupdisable disables"]
        elif actuator.trntype not in (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT):
            ignored = [f"with a {_get_keyword(actuator.trntype)} transmission"]
        elif model.jnt_bodyid[model.actuator_trnid[actuator.id, 0]] == base_id:
            ignored = ["on the base's joint"]
        else:
            ignored = [*_find_changed_attributes(actuator, defaults.actuators[0], _USED_ATTRIBUTES["actuator"])]
            ignored += _find_ignored_force_terms(actuator)
            if np.any(actuator.damping[1:]):
                ignored.append("nonlinear damping")
            if model.actuator_plugin[actuator.id] >= 0:
                ignored.append("plugin")
        for attribute in ignored:
            repairs.record_ignored("actuator", attribute, name)


def _report_body(body: mujoco.MjsBody, is_base: bool, defaults: mujoco.MjSpec, repairs: RepairLog) -> None:
    for attribute in _find_changed_attributes(body, defaults.bodies[1], _USED_ATTRIBUTES["body"]):
        repairs.record_ignored("body", attribute, get_name(body, "body"))
    for joint in body.joints:
        # The base's joints are replaced by a free joint without passive forces.
        used = {"type", "pos", "axis", "align", "limited", "actfrclimited"} if is_base else _USED_ATTRIBUTES["joint"]
        ignored = [*_find_changed_attributes(joint, defaults.joints[0], used)]
        ignored += [f"nonlinear {name}" for name in ("stiffness", "damping") if np.any(getattr(joint, name)[1:])]
        for attribute in ignored:
            repairs.record_ignored("joint", attribute, get_name(joint, "joint"))
    for geom in body.geoms:
        if not (geom.contype or geom.conaffinity or geom.fluid_ellipsoid):
            continue
        ignored = [*_find_changed_attributes(geom, defaults.geoms[0], _USED_ATTRIBUTES["geom"])]
        if (geom.contype, geom.conaffinity) != (1, 1):
            ignored.append(f'contype="{geom.contype}" conaffinity="{geom.conaffinity}"')
        if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:
            ignored.append('type="plane"')
        for attribute in ignored:
            repairs.record_ignored("geom", attribute, geom.name or get_name(body, "body"))


def report_ignored(spec: mujoco.MjSpec, model: mujoco.MjModel, base_id: int, repairs: RepairLog) -> None:
    """Report the unused content of `spec`, compiled to `model`. `base_id` is the robot's root body."""
    defaults = _create_default_elements()
    for attribute in _find_changed_attributes(spec.option, defaults.option, _USED_ATTRIBUTES["option"]):
        repairs.record_ignored("option", attribute)
    for flag in _find_changed_flags(model.opt):
        repairs.record_ignored("flag", flag)
    for body in spec.bodies:
        if model.body_rootid[body.id] == base_id:
            _report_body(body, body.id == base_id, defaults, repairs)
    _report_actuators(spec, model, base_id, defaults, repairs)
    for equality in spec.equalities:
        if not equality.active:
            ignored = ['with active="false"']
        elif equality.type not in _SUPPORTED_EQUALITIES:
            ignored = [f"of type {_get_keyword(equality.type)}"]
        else:
            ignored = [*_find_changed_attributes(equality, defaults.equalities[0], _USED_ATTRIBUTES["equality"])]
        for attribute in ignored:
            repairs.record_ignored("equality", attribute, equality.name or equality.name1)
    for exclude in spec.excludes:
        repairs.record_ignored("contact", "exclude", f"{exclude.bodyname1} with {exclude.bodyname2}")
    for tag, elements in (("tendon", spec.tendons), ("flex", spec.flexes)):
        for element in elements:
            repairs.record_ignored(tag, "", get_name(element, tag))
    for plugin in spec.plugins:
        repairs.record_ignored("plugin", "", plugin.plugin_name or plugin.name)

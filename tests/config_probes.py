"""Measures whether a config key has an effect, without reading the conditions that the settings declare.

A fingerprint is a dictionary of arrays: what a config's environment samples, simulates and computes.
"""

import itertools
from typing import Literal, get_args, get_origin

import jax
import numpy as np
from jax.extend.core import Literal as JaxprLiteral
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from surefoot.core.random import RandomSampler, count_random_columns
from surefoot.physics.engine import ControlInput
from surefoot.robots.identified_parameters import BODY_PARAMETERS, JOINT_PARAMETERS, MOTOR_PARAMETERS
from surefoot.tasks.commands.sampling import CommandSampler
from surefoot.tasks.offline_rewards import compute_recorded_rewards
from surefoot.training.builders import build_controller, build_environment

RANDOM_COLUMN_COUNT = 4096  # more than any step takes; counting them would cost a second trace

# Alternative values for the keys whose type is not enough to generate a valid one.
CANDIDATES = {
    "controller.period_s": [0.06],
    "controller.heading_gain": [2.0],
    "controller.filter_hz": [10.0],
    "controller.kp": [50.0],
    "controller.kd": [1.0],
    "commands.sideways_velocity": [[-0.1, 0.1]],
    "commands.height": [[0.2, 0.3]],
    "start.leg_length_m": [[0.2, 0.3]],
    "start.hip_rad": [[0.5, 0.9]],
    "physics.timestep_s": [0.001],
    "segway.timestep_s": [0.002],
    "terrain.kinds": [["slopes", "flat"]],
    "terrain.mesh_up": ["y"],
    "terrain.ceiling_m": [0.05],
    "motors.backlash_rad": [[0.02]],
    "motors.right_stance_rad": [[0.01, 0.8, -1.5]],
    **{f"fitted.{name}": [{"base": 0.9}] for name in BODY_PARAMETERS},
    **{f"fitted.{name}": [{"LF_KFE": 0.5}] for name in (*JOINT_PARAMETERS, *MOTOR_PARAMETERS)},
    "fitted.latency_s": [0.03],
    "fitted.rolling_drag_nm": [0.1],
}


def list_candidates(config, key):
    """Return values for `key` other than its value in `config`, the most preferred first."""
    section_name, name = key.split(".")
    section = getattr(config, section_name)
    if section_name == "rewards":
        return [config.reward_weights.get(name, 0) + 1]
    value, annotation = getattr(section, name), type(section).model_fields[name].annotation
    if key in CANDIDATES:
        candidates = CANDIDATES[key]
    elif get_origin(annotation) is Literal:
        candidates = get_args(annotation)
    elif isinstance(value, bool):
        candidates = [not value]
    elif isinstance(value, int):
        candidates = [2 * value or 100, value + 1]
    elif isinstance(value, float):
        candidates = [0.9 * value or 0.05]
    elif isinstance(value, tuple) and value and isinstance(value[0], float):
        candidates = [[*(0.97 * entry for entry in value[:-1]), 0.99 * value[-1] or 0.05]]
    elif isinstance(value, tuple) and value and isinstance(value[0], int):
        candidates = [[2 * entry for entry in value]]
    else:
        candidates = []
    return [candidate for candidate in candidates if candidate != value]


def _sample_command_vectors(config, controller, count, rng):
    command_sampler = CommandSampler(config.commands, controller.command_names, config.controller.period_s)
    column_count = count_random_columns(command_sampler.sample_command, count)
    return np.asarray(command_sampler.sample_command(RandomSampler(rng.random((count, column_count), np.float32))))


def sample_commands(config):
    """Return the commands that a fixed block of random numbers gives, with any resampling interval."""
    commands = _sample_command_vectors(config, build_controller(config), 2000, np.random.default_rng(0))
    # Resampling a constant command changes nothing.
    return {"commands": commands, "hold_s": config.commands.mean_hold_s if np.ptp(commands, axis=0).any() else None}


def sample_pushes(config):
    """Return the pushes that a fixed block of random numbers gives."""
    environment, sample_count = build_environment(config, 1), 500
    hardware_model = environment.task.hardware
    arguments = environment.state.hardware, environment.state.action
    arguments = jax.tree.map(lambda leaf: np.repeat(leaf, sample_count, axis=0), arguments)
    # Pushes are rare, so the random numbers are spaced logarithmically.
    random_block = np.tile(np.geomspace(1e-5, 1, sample_count, dtype=np.float32)[:, None], 3)
    _, control_input = hardware_model.send_action(*arguments, RandomSampler(random_block))
    return {"pushes": control_input.push_m_s2}


def _is_segway_engine(engine):
    return engine.name == "segway"


def _build_stance_input(environment):
    """Return a control input with targets near the stance, for one period of the Segway model or two substeps."""
    robot, engine = environment.task.robot, environment.engine
    substep_count = engine.substep_count if _is_segway_engine(engine) else 2
    targets = np.float32(robot.stance_rad) * robot.is_position_controlled + 0.02
    return ControlInput(
        np.tile(targets, (engine.world_count, substep_count, 1)), np.zeros((engine.world_count, 2), np.float32)
    )


def compute_simulation_fingerprint(environment):
    """Return the sampled parameters and initial states, a step of MuJoCo, the terrain and the network's shape."""
    engine, controller, rng = environment.engine, environment.task.controller, np.random.default_rng(0)
    engine.reset(np.arange(environment.world_count), rng)
    arrays = {f"reset/{name}": np.array(array) for name, array in engine.get_snapshot().items()}
    if not _is_segway_engine(engine):
        engine.step(_build_stance_input(environment), rng)
        arrays |= {"step": engine.qpos.copy(), "geoms": engine.model.geom_contype.copy()}
    for index, leaf in enumerate(jax.tree.leaves(environment.terrain_data)):
        arrays[f"terrain/{index}"] = np.asarray(leaf)
    shapes = controller.architecture, len(controller.observation_mirror), len(controller.action_mirror)
    return arrays | {"network": repr(shapes), "ticks": controller.ticks_per_period}


def _walk_jaxpr(jaxpr, structure, literals):
    for equation in jaxpr.eqns:
        structure.append((equation.primitive.name, *(variable.aval.shape for variable in equation.outvars)))
        literals += [np.ravel(atom.val) for atom in equation.invars if isinstance(atom, JaxprLiteral)]
        for inner in jaxprs_in_params(equation.params):
            _walk_jaxpr(inner, structure, literals)


def compute_step_fingerprint(environment):
    """Return the operations and constants of the traced step, after dead code is eliminated."""
    task, engine = environment.task, environment.engine
    # The step closes over NumPy hyperparameters, so only those that it reads become constants of the trace.
    hyperparameters = jax.device_get(task.hyperparameters)

    def step(state, robot_state, random_block, terrain_data):
        shared_arguments = terrain_data, hyperparameters
        state, physics = task.start_step(state, state.raw_action_change, RandomSampler(random_block), *shared_arguments)
        state, timestep = task.finish_step(state, robot_state, RandomSampler(random_block), *shared_arguments)
        if _is_segway_engine(engine):
            noise = random_block[None, :, :4].repeat(engine.substep_count, axis=0)
            physics = engine.integrate_period(
                *engine.get_snapshot().values(),
                physics,
                noise,
                engine.motor_strength,
                jax.device_get(engine.hyperparameters),
            )
        return state, physics, timestep

    random_block = np.zeros((environment.world_count, RANDOM_COLUMN_COUNT), np.float32)
    closed_jaxpr = jax.make_jaxpr(step)(environment.state, engine.read_state(), random_block, environment.terrain_data)
    jaxpr, _ = dce_jaxpr(closed_jaxpr.jaxpr, [True] * len(closed_jaxpr.jaxpr.outvars))
    used_ids = {id(atom) for equation in jaxpr.eqns for atom in equation.invars}
    structure = []
    constants = [
        np.ravel(constant)
        for variable, constant in zip(closed_jaxpr.jaxpr.constvars, closed_jaxpr.consts, strict=True)
        if id(variable) in used_ids
    ]
    _walk_jaxpr(jaxpr, structure, constants)
    return {"operations": repr(structure), "constants": np.concatenate(constants, dtype=float)}


def compute_fingerprint(config):
    """Return the simulation and step fingerprints of `config`, in one dictionary."""
    environment = build_environment(config, 4)
    return compute_simulation_fingerprint(environment) | compute_step_fingerprint(environment)


def compare_fingerprints(reference, other):
    """Return a flag for each element of the arrays of `reference`: whether it differs in `other`."""
    flags = []
    for name, array in reference.items():
        has_same_shape = name in other and np.shape(other[name]) == np.shape(array)
        flags.append(np.ravel(np.asarray(array) != other[name]) if has_same_shape else np.ones(np.size(array), bool))
    return np.concatenate(flags)


def has_effect(reference, config):
    """Return whether the fingerprint of `config` differs from `reference`. Tracing is the slow part, and comes last."""
    environment = build_environment(config, 4)
    probes = compute_simulation_fingerprint, compute_step_fingerprint
    return any(compare_fingerprints(probe(environment), reference).any() for probe in probes)


def find_effective_keys(reference, keys, build_config):
    """Return those of `keys` that group testing shows to have an effect. `build_config` changes the keys it is given.

    Each key is changed in a unique set of three rounds. An element that differs in exactly those three rounds depends
    on that key, and on no other.
    """
    round_count = next(count for count in itertools.count(3) if len(list(_list_round_combinations(count))) >= len(keys))
    rounds = dict(zip(keys, _list_round_combinations(round_count), strict=False))
    patterns = 0
    for index in range(round_count):
        fingerprint = compute_fingerprint(build_config([key for key in keys if index in rounds[key]]))
        patterns = patterns + 2**index * compare_fingerprints(reference, fingerprint)
    observed = set(np.unique(patterns).tolist())
    return {key for key in keys if sum(2**index for index in rounds[key]) in observed}


def _list_round_combinations(round_count):
    return itertools.combinations(range(round_count), 3)


def find_varying_terms(config, names):
    """Return those of the reward terms `names` whose value varies among robots with random motor targets."""
    world_count, rng = 32, np.random.default_rng(0)
    environment = build_environment(config.model_copy(update={"terrain": None, "vision": None}), world_count)
    engine, controller = environment.engine, environment.task.controller
    robot, stance_input = controller.robot, _build_stance_input(environment)
    engine.reset(np.arange(world_count), rng)
    motor_scales = np.where(robot.is_position_controlled, 1, robot.limit_nm / 1.5)
    amplitudes = np.linspace(0, 1.5, world_count)[:, None, None] * motor_scales
    offsets = amplitudes * rng.uniform(-1, 1, (world_count, 1, len(robot.motors)))
    targets = np.float32(stance_input.motor_targets + offsets)
    step_count = 30 if _is_segway_engine(engine) else round(0.5 / config.physics.timestep_s / 2)
    states = []
    for index in range(step_count):
        sign = 1 if index < step_count - 1 else -1  # the reversal saturates the motors
        engine.step(stance_input._replace(motor_targets=sign * targets), rng)
        states.append(engine.read_state())
    state = jax.tree.map(lambda *leaves: np.concatenate(leaves), states[0], states[step_count // 2], states[-1])

    row_count = 3 * world_count
    memory = {name: rng.random((row_count, size), np.float32) for name, size in controller.memory_sizes.items()}
    command = _sample_command_vectors(config, controller, row_count, rng)
    action = rng.random((row_count, len(robot.motors)), np.float32)
    settings = config.task_settings._replace(reward_weights=dict.fromkeys(names, 1.0))
    rewards = compute_recorded_rewards(controller, settings, command, action, state, memory)
    return {name for name, values in rewards.terms.items() if np.ptp(values) > 1e-3}

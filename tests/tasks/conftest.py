"""Fixtures for the tests of tasks."""

import jax
import numpy as np
import pytest

from surefoot.core.random import RandomSampler


@pytest.fixture(scope="session")
def compile_finish_step():
    """Return a function that compiles an environment's `finish_step`, with every random number equal to 0.5.

    The compiled function takes a `TaskState` and a `RobotState`. It returns the timestep, and the first world's
    weighted reward terms by name.
    """

    def compile_for_environment(environment):
        task = environment.task
        random_block = np.full((environment.world_count, environment.random_column_counts.finish), 0.5, np.float32)

        @jax.jit
        def compute_timestep(state, robot_state):
            return task.finish_step(state, robot_state, RandomSampler(random_block), None, task.hyperparameters)[1]

        def finish_step(state, robot_state):
            timestep = compute_timestep(state, robot_state)
            return timestep, dict(zip(task.reward_weights, timestep.extras["terms"][0].tolist(), strict=True))

        return finish_step

    return compile_for_environment

"""The measurements on a stored run that `stored/record.py` records and `test_stored_runs.py` repeats."""

from pathlib import Path

import numpy as np

import surefoot

STORED_DIRECTORY = Path(__file__).resolve().parent / "stored"
METRIC_NAMES = ("falls", "success", "whole_episode_error", "velocity_error", "yaw_rate_error", "settled_height_error")


def compute_actions(controller, inputs):
    """Return the action of each call, starting from zero memory and feeding each `next_memory` back.

    `inputs` maps each input's name to an array with shape (calls, 1, elements).
    """
    memory, actions = controller.create_initial_memory(), []
    for call_index in range(len(inputs["command"])):
        action, memory = controller({name: values[call_index] for name, values in inputs.items()}, memory)
        actions.append(action)
    return np.array(actions)


def compute_metrics(run):
    """Return those of `METRIC_NAMES` that the run's scorecard has, on fixed episodes."""
    metrics = surefoot.evaluate(run, episodes=2, seed=0, baselines=False).figures
    return {name: metrics[name].value for name in METRIC_NAMES if name in metrics}


def resume_and_read_metrics(run):
    """Train `run` to the end of its budget, and return all of its training metrics."""
    return surefoot.read_metrics(surefoot.resume(run.path))

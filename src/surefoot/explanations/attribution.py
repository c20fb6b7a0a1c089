"""Model-agnostic attributions: the effect of each signal on each motor's action."""

from typing import Any, NamedTuple

import numpy as np

from surefoot.explanations.controller_function import ControllerFunction

_GRID_POINT_COUNT = 13
_NEIGHBOUR_COUNT = 2000
_NEIGHBOURHOOD_SCALE = 0.2  # as a fraction of each signal's standard deviation
_MIN_STD = 1e-3
_MAX_TREE_DEPTH = 4
_MIN_LEAF_FRACTION = 0.01


class PartialDependence(NamedTuple):
    """The action as a function of one signal, averaged over the sampled values of the others."""

    grid: np.ndarray
    """Each signal's values from its 1st to its 99th percentile, shape (points, scalar signals)."""
    mean: np.ndarray
    """Shape (points, scalar signals, motors)."""
    low: np.ndarray
    """The 10th percentile over the samples, in the shape of `mean`."""
    high: np.ndarray
    """The 90th percentile."""


def compute_partial_dependence(
    function: ControllerFunction, samples: np.ndarray, reference_values: np.ndarray
) -> PartialDependence:
    """Vary each scalar signal of `samples` over the range of `reference_values`, shape (rows, scalar signals)."""
    low, high = np.percentile(reference_values, [1, 99], axis=0)
    grid, signal_count = np.linspace(low, high, _GRID_POINT_COUNT), len(function.scalar_signals)
    offsets = (grid[:, None] - function.get_scalar_values(samples)).reshape(-1, signal_count)
    repeated_samples = np.tile(samples, (_GRID_POINT_COUNT, 1))
    actions_by_signal = [
        function.compute_actions(function.add_offsets(repeated_samples, offsets * signal_mask))
        for signal_mask in np.eye(signal_count)
    ]
    actions = np.stack(actions_by_signal, axis=1).reshape(_GRID_POINT_COUNT, len(samples), signal_count, -1)
    return PartialDependence(grid, actions.mean(axis=1), *np.percentile(actions, [10, 90], axis=1))


def compute_shapley_values(
    function: ControllerFunction, samples: np.ndarray, background: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Estimate Shapley values by permutation sampling, and return them with shape (samples, signals, motors).

    The signals of each row of `background` are replaced by the sample's, in a random order. A sample's values sum to
    its action minus the mean action of `background`.
    """
    sample_rows, rows = np.repeat(samples, len(background), axis=0), np.tile(background, (len(samples), 1))
    signal_count = len(function.signals)
    column_masks = np.zeros((signal_count, samples.shape[1]), bool)
    for index, signal in enumerate(function.signals):
        column_masks[index, signal.columns] = True

    previous_actions = function.compute_actions(rows)
    contributions = np.zeros((len(rows), signal_count, previous_actions.shape[1]))
    for signal_indices in rng.random((signal_count, len(rows))).argsort(axis=0):
        rows = np.where(column_masks[signal_indices], sample_rows, rows)
        actions = function.compute_actions(rows)
        contributions[np.arange(len(rows)), signal_indices] = actions - previous_actions
        previous_actions = actions
    return np.asarray(contributions.reshape(len(samples), len(background), signal_count, -1).mean(axis=1))


class LocalModel(NamedTuple):
    """A linear model of the actions near one sample (LIME)."""

    gains: np.ndarray
    """The change in the action for one unit of each signal, shape (scalar signals, motors)."""
    fidelity: np.ndarray
    """R² for each motor."""


def _compute_r_squared(actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.asarray(1 - np.mean((actual - predicted) ** 2, axis=0) / (actual.var(axis=0) + 1e-12))


def fit_local_model(
    function: ControllerFunction, sample: np.ndarray, signal_stds: np.ndarray, rng: np.random.Generator
) -> LocalModel:
    """Fit a linear model by least squares to Gaussian perturbations of `sample`, scaled by `signal_stds`."""
    unit_offsets = rng.standard_normal((_NEIGHBOUR_COUNT, len(signal_stds)))
    scales = _NEIGHBOURHOOD_SCALE * np.maximum(signal_stds, _MIN_STD)
    actions = function.compute_actions(function.add_offsets(sample[None], unit_offsets * scales))
    design_matrix = np.column_stack([unit_offsets, np.ones(_NEIGHBOUR_COUNT)])
    coefficients = np.linalg.lstsq(design_matrix, actions)[0]
    return LocalModel(coefficients[:-1] / scales[:, None], _compute_r_squared(actions, design_matrix @ coefficients))


class SurrogateTree(NamedTuple):
    """A shallow decision tree that approximates one motor's action."""

    root: dict[str, Any]
    """A branch has `signal`, `threshold`, `below` and `above`. A leaf has `action` and `share` (of all samples)."""
    fidelity: float
    """R² on the test samples."""


def fit_surrogate_tree(
    function: ControllerFunction, scalar_values: np.ndarray, actions: np.ndarray, is_test_sample: np.ndarray
) -> SurrogateTree:
    """Fit a tree from `scalar_values`, shape (samples, scalar signals), to one motor's `actions`, shape (samples,).

    The samples for which `is_test_sample` is true are used only to compute its fidelity.
    """
    from sklearn.tree import DecisionTreeRegressor  # an optional dependency

    regressor = DecisionTreeRegressor(max_depth=_MAX_TREE_DEPTH, min_samples_leaf=_MIN_LEAF_FRACTION, random_state=0)
    tree = regressor.fit(scalar_values[~is_test_sample], actions[~is_test_sample]).tree_

    def convert_node(index: int) -> dict[str, Any]:
        if tree.children_left[index] < 0:
            sample_fraction = tree.n_node_samples[index] / tree.n_node_samples[0]
            return {"action": tree.value[index].item(), "share": float(sample_fraction)}
        return {
            "signal": function.scalar_signals[tree.feature[index]].title,
            "threshold": float(tree.threshold[index]),
            "below": convert_node(tree.children_left[index]),
            "above": convert_node(tree.children_right[index]),
        }

    fidelity = _compute_r_squared(actions[is_test_sample], regressor.predict(scalar_values[is_test_sample]))
    return SurrogateTree(convert_node(0), float(fidelity))

"""Compares a controller's metrics in PyBullet with those in MuJoCo, on the same episodes."""

from surefoot.evaluation import diagnoses
from surefoot.evaluation.estimates import Estimate
from surefoot.evaluation.metric import Metrics, Target, create_metrics

_MAX_FALLS_PERCENT = 2
_MAX_ERROR_RATIO = 2
_MIN_ERROR_FRACTION = 0.1
"""An error in MuJoCo counts as at least this fraction of its target, so that a negligible error cannot fail."""
_MEAN_ERROR_KEYS = (
    "velocity_error",
    "yaw_rate_error",
    "slow_error",
    "heading_error",
    "settled_velocity_error",
    "settled_yaw_rate_error",
    "settled_height_error",
)


def compare_simulators(mujoco_metrics: Metrics, bullet_metrics: Metrics) -> Metrics:
    """Return the fall rate in PyBullet, and the maximum ratio of a mean tracking error there to that in MuJoCo.

    Only the errors that have a target are compared.
    """
    targets = {"bullet_falls": Target(diagnoses.SIMULATOR_TRANSFER, at_most=_MAX_FALLS_PERCENT)}
    ratios = []
    for key in _MEAN_ERROR_KEYS:
        mujoco_error = mujoco_metrics.get(key)
        if mujoco_error is None or mujoco_error.at_most is None:
            continue
        targets["bullet_ratio"] = Target(diagnoses.SIMULATOR_TRANSFER, at_most=_MAX_ERROR_RATIO)
        if mujoco_error.value is None or (bullet_value := bullet_metrics[key].value) is None:
            continue
        reference_error = max(mujoco_error.value, _MIN_ERROR_FRACTION * mujoco_error.at_most)
        if reference_error > 0:
            ratios.append(bullet_value / reference_error)

    falls = bullet_metrics["falls"]
    estimates = {
        "bullet_falls": Estimate(falls.value, falls.episode_count, falls.confidence_interval),
        "bullet_ratio": Estimate(max(ratios, default=None)),
    }
    return create_metrics(estimates, targets, episode_count=falls.episode_count)

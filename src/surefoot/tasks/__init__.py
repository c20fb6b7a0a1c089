"""Task definitions (commands, rewards, terminations, resets) and the batched environments that run them.

Importing this package registers the built-in terms.
"""

from surefoot.tasks import metrics, terminations
from surefoot.tasks.commands import built_in
from surefoot.tasks.reproductions import anymal_report, sk8o_thesis
from surefoot.tasks.rewards import actuation, base_motion, feet, standing, survival, tracking

__all__ = [
    "actuation",
    "anymal_report",
    "base_motion",
    "built_in",
    "feet",
    "metrics",
    "sk8o_thesis",
    "standing",
    "survival",
    "terminations",
    "tracking",
]

"""Surefoot's tasks as Gymnasium environments, and Surefoot's learners for Gymnasium environments.

Importing this package registers `surefoot/PRESET-v0` for every preset.
"""

import gymnasium

from surefoot.config.presets import presets
from surefoot.gym.environments import SurefootEnv, SurefootVectorEnv
from surefoot.gym.training import learn

__all__ = ["SurefootEnv", "SurefootVectorEnv", "learn"]

for _preset in presets():
    gymnasium.register(
        id=f"surefoot/{_preset.replace(':', '-')}-v0",
        entry_point="surefoot.gym:SurefootEnv",
        vector_entry_point="surefoot.gym:SurefootVectorEnv",
        kwargs={"config": _preset},
    )

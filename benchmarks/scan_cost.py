"""The fraction of an environment step that vision takes: the same task with and without it, timed alternately."""

import time

import jax
import numpy as np

import surefoot
from surefoot.core.jax_config import configure_jax
from surefoot.training.builders import build_environment

from common import describe_machine

VARIANTS = {
    "blind": {"vision.layout": "none"},
    "the preset's height scan": {},
    "a height scan of 17 × 11": {"vision.rows": 17, "vision.columns": 11},
    "a fan": {"vision.layout": "fan"},
}


def main() -> None:
    print(describe_machine())
    configure_jax()
    for worlds in (64, 512, 4096):
        environments = {
            name: build_environment(surefoot.load_config("anymal-rough", overrides), worlds, "jax", max_shard_count=1)
            for name, overrides in VARIANTS.items()
        }
        rng, action = np.random.default_rng(0), np.zeros((worlds, 12), np.float32)
        times_s = {name: [] for name in environments}
        for environment in environments.values():
            environment.reset(rng)
        for _ in range(max(30, 60_000 // worlds)):
            for name in rng.permutation(list(environments)):
                start_s = time.perf_counter()
                jax.block_until_ready(environments[name].step(action, rng))
                times_s[name].append(time.perf_counter() - start_s)
        blind_s = np.median(times_s.pop("blind"))
        fractions = [
            f"{name} {100 * (1 - blind_s / np.median(step_times_s)):.0f} %" for name, step_times_s in times_s.items()
        ]
        print(f"{worlds} worlds, {1e6 * blind_s / worlds:.1f} µs a blind step: {', '.join(fractions)}")


if __name__ == "__main__":
    main()

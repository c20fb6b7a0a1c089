"""Finds the weights of the tuned 50 Hz LQR baseline: the lowest whole-episode error on the rigid-body SK8O, with no
more falls than the recommended weights have on the same episodes.

An evolution strategy searches with a physics timestep of 5 ms, starting from `TUNED_WEIGHTS`. Those weights and its
best candidates are then compared with the evaluation's timestep of 2 ms, on other episodes.
"""

import numpy as np

from surefoot.controller.lqr_design import RECOMMENDED_WEIGHTS, TUNED_WEIGHTS, LqrSettings
from surefoot.core.jax_config import configure_jax
from surefoot.evaluation.controller_under_test import build_preset_lqr
from surefoot.evaluation.suites import create_suite
from surefoot.evaluation.tracking_metrics import compute_whole_episode_error

GENERATIONS, POPULATION, PARENTS, FINALISTS = 6, 12, 4, 5
EXCESS_FALL_COST = 2.0


class LqrEvaluator:
    def __init__(self, episodes: int, seed: int, timestep_s: float) -> None:
        self._lqr = build_preset_lqr("sk8o")
        self._suite = create_suite(self._lqr.robot, self._lqr.command_ranges, episodes, seed)
        self._simulation = self._lqr.build_simulation(episodes, self._lqr.command_ranges, timestep_s)
        self.recommended_error_and_falls = self.measure_error_and_falls(RECOMMENDED_WEIGHTS.state_weights)

    def measure_error_and_falls(self, weights: tuple[float, ...]) -> tuple[float, float]:
        self._simulation.controller = self._lqr.build_lqr(LqrSettings(state_weights=weights), 0.02).file
        episodes = self._simulation.run(self._suite.main_scenario, self._suite.seed)
        falls = float(episodes.fallen[-1].mean())
        return compute_whole_episode_error(episodes) if falls < 1 else np.inf, falls

    def compute_cost(self, weights: tuple[float, ...]) -> float:
        error, falls = self.measure_error_and_falls(weights)
        return error + EXCESS_FALL_COST * max(0.0, falls - self.recommended_error_and_falls[1])


def main() -> None:
    configure_jax()
    rng, evaluator, costs = np.random.default_rng(0), LqrEvaluator(250, 1000, 0.005), {}
    centre, log_std = np.log(TUNED_WEIGHTS.state_weights), 0.8
    for _ in range(GENERATIONS):
        for sample in np.exp(rng.normal(centre, log_std, (POPULATION, 6))):
            weights = tuple(float(f"{weight:.2g}") for weight in sample)
            costs[weights] = evaluator.compute_cost(weights)
        ranked = sorted(costs, key=costs.get)
        centre, log_std = np.log(ranked[:PARENTS]).mean(axis=0), 0.85 * log_std
        print(f"cost {costs[ranked[0]]:.4f} at {ranked[0]}", flush=True)

    evaluator = LqrEvaluator(600, 1001, 0.002)
    results = {
        weights: evaluator.measure_error_and_falls(weights)
        for weights in (*ranked[:FINALISTS], TUNED_WEIGHTS.state_weights)
    }
    results[RECOMMENDED_WEIGHTS.state_weights] = evaluator.recommended_error_and_falls
    for weights, (error, falls) in results.items():
        print(f"error {error:.4f}, falls {falls:.1%} at {weights}")
    allowed = [weights for weights, (_, falls) in results.items() if falls <= evaluator.recommended_error_and_falls[1]]
    print("Tuned:", min(allowed, key=results.get))


if __name__ == "__main__":
    main()

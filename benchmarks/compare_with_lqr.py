"""Compares a `sk8o` run with the better of the two LQRs on each metric, over 500 episodes. Fails on a missed target."""

import argparse
import sys

import surefoot

# For each metric: whether higher is better, the factor on the better LQR's value, and an absolute bound.
TARGETS = {
    "falls": (False, 1.0, None),
    "settled_velocity_error": (False, None, 0.02),
    "settled_yaw_rate_error": (False, None, 0.04),
    "whole_episode_error": (False, 0.75, None),
    "momentary_error": (False, None, None),
    "largest_push": (True, 1.3, None),
    "largest_step": (True, 1.3, None),
    "offset_drift": (False, None, 0.03),
    "offset_falls": (False, 1.0, None),
    "lean": (True, None, 0.1),
    "hardest_turn": (True, 1.3, None),
    "stiff_height_error": (False, None, 0.005),
    "stiff_height_ripple": (False, None, 0.001),
    "jitter": (False, 1.0, None),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a directory that `surefoot train sk8o` made")
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    scorecard = surefoot.evaluate(arguments.run, episodes=500, seed=arguments.seed, limits=True, baselines="all")

    print(f"| Evaluation seed {scorecard.seed} | Learned | {' | '.join(scorecard.baselines)} | Target | |")
    print("|---" * (len(scorecard.baselines) + 4) + "|")
    passed = True
    for key, (is_higher_better, factor, bound) in TARGETS.items():
        metric, lqr_values = scorecard.figures[key], [metrics[key].value for metrics in scorecard.baselines.values()]
        measured_lqr_values = [value for value in lqr_values if value is not None]
        if factor and measured_lqr_values:
            bound = factor * (max if is_higher_better else min)(measured_lqr_values)
        verdict = " | "
        if bound is not None:
            met = metric.value is not None and (metric.value >= bound if is_higher_better else metric.value <= bound)
            verdict = f"{'≥' if is_higher_better else '≤'} {bound:.3g} | {'met' if met else 'MISSED'}"
            passed &= met
        label = f"{metric.label} ({metric.unit})".removesuffix(" ()")
        cells = ["none" if value is None else f"{value:.3g}" for value in (metric.value, *lqr_values)]
        print(f"| {label} | {' | '.join(cells)} | {verdict} |")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()

"""Prints each run's robustness limits, its metrics in MuJoCo and PyBullet, and any linear stability margins."""

import argparse

import surefoot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    for run in map(surefoot.Run, parser.parse_args().runs):
        print(f"\n{run.path}")
        scorecard = surefoot.evaluate(run, limits=True)
        for name, metric in scorecard.figures.items():
            if metric.limit:
                baseline_result = [
                    metrics[name].value_text for metrics in scorecard.baselines.values() if name in metrics
                ]
                print(f"| {metric.title} | {metric.value_text} ({metric.interval_text}) |", *baseline_result)
        comparison = surefoot.evaluate(run, simulator="bullet", baselines=False)
        for name, metric in comparison.bullet.items():
            print(
                f"| {metric.title} | {comparison.bullet_reference[name].value_text} | PyBullet {metric.value_text} |",
                flush=True,
            )
        if run.config.robot_spec.morphology.balances_on_wheels:
            for name, stability in surefoot.explain(run, episodes=20).as_dict()["stability"].items():
                print(name, stability and {key: value for key, value in stability.items() if "margin" in key})


if __name__ == "__main__":
    main()

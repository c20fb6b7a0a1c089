"""Times `surefoot train` at the working tree and at an earlier commit, alternately, with cold and warm caches."""

import argparse
import compileall
import io
import statistics
import subprocess
import tarfile
import tempfile
from pathlib import Path

from common import describe_machine, print_row, time_command

REPOSITORY = Path(__file__).parent.parent


def extract_source(commit: str, directory: Path) -> Path:
    """Return a copy of the commit's src/ in `directory`."""
    archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", commit, "src"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(directory)
    compileall.compile_dir(directory, quiet=1)
    return directory / "src"


def compare_config(config: str, sources: dict[str, Path], warm_run_count: int, directory: Path) -> None:
    """Print the cold time and the median warm time of each source. `config` is a preset with any overrides."""
    times_s = {name: [] for name in sources}
    peak_memory_mb = dict.fromkeys(sources, 0.0)
    for index in range(1 + warm_run_count):
        # The order alternates, so that a drift in the machine's speed affects both alike.
        for name in list(sources)[:: -1 if index % 2 else 1]:
            arguments = ["train", *config.split(), "--device", "cpu", "--out", directory / name / str(index)]
            timing = time_command(*arguments, cache=directory / name / "cache", source=sources[name])
            times_s[name].append(timing.wall_s)
            peak_memory_mb[name] = max(peak_memory_mb[name], timing.peak_memory_mb)
    rows = {"cold": [times[:1] for times in times_s.values()], "warm": [times[1:] for times in times_s.values()]}
    for cache_state, (release_times_s, current_times_s) in rows.items():
        if release_times_s:
            cells = [", ".join(f"{time_s:.1f}" for time_s in times) for times in (release_times_s, current_times_s)]
            speed_up = statistics.median(release_times_s) / statistics.median(current_times_s)
            print_row(f"`{config}`", cache_state, *cells, f"{speed_up:.2f}", f"{peak_memory_mb['current']:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+", help="presets, each with any overrides, in quotes")
    parser.add_argument("--commit", default="348bbc5")
    parser.add_argument("--warm-runs", type=int, default=3)
    arguments = parser.parse_args()
    print(describe_machine())
    print_row("Config", "Cache", f"{arguments.commit} (s)", "Working tree (s)", "Speed-up", "Peak memory (MB)")
    with tempfile.TemporaryDirectory() as scratch_directory:
        sources = {"release": extract_source(arguments.commit, Path(scratch_directory)), "current": REPOSITORY / "src"}
        for index, config in enumerate(arguments.configs):
            compare_config(config, sources, arguments.warm_runs, Path(scratch_directory, str(index)))


if __name__ == "__main__":
    main()

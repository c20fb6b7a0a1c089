"""The `surefoot` command. Each subcommand imports what it needs when it runs, so that `--help` is fast."""

import atexit
import gc
import logging
import sys

from cyclopts import App, Parameter

from surefoot.cli.analyse import explain, play, report
from surefoot.cli.deploy import export, identify, simulate
from surefoot.cli.evaluate import FAILED_STATUS, evaluate
from surefoot.cli.import_robot import import_robot
from surefoot.cli.sweep import sweep
from surefoot.cli.train import presets, show, train
from surefoot.errors import SurefootError, VerdictError

app = App(
    name="surefoot",
    help="From a robot's description to a verified controller, in about a minute.",
    default_parameter=Parameter(negative=()),
)
app.command(import_robot, name="import")
app.command(evaluate, name="eval")
for _command in (train, presets, show, report, play, explain, export, simulate, identify, sweep):
    app.command(_command)


def main() -> None:
    """Run the command line. A user error is printed without a traceback."""
    gc.set_threshold(100_000)  # imports and tracing create a million objects, which the default scans too often
    atexit.register(gc.freeze)  # and again at exit
    sys.setswitchinterval(0.0005)  # so that a thread that imports does not stall the training loop
    logging.basicConfig(format="%(message)s")
    try:
        app()
    except (SurefootError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(FAILED_STATUS if isinstance(error, VerdictError) else 1)

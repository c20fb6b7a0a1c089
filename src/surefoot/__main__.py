"""Runs the command line, for `python -m surefoot`."""

from surefoot.cli import main

main()

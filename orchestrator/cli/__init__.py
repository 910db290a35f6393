"""The command line. Commands import what they need when they run, so that --help is instant."""

from orchestrator.cli.commands import cli
from orchestrator.cli.exits import run_and_exit


def main() -> None:
    run_and_exit(cli)

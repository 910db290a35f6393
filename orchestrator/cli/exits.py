"""Exit statuses: 0 done, 1 failed, 2 bad input, 128 + the signal when interrupted."""

import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import click

from orchestrator.errors import Interrupted, StorageError, SweepFailed
from orchestrator.runtime.start import quiet_environment
from widin.errors import InputError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_and_exit(command: click.Command) -> NoReturn:
    quiet_environment()
    for number in STOP_SIGNALS:
        signal.signal(number, _interrupt)
    status = _status_of(command)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # Threads may still be waiting on a cluster that is gone, and tearing down torch takes a second.
    os._exit(status)


def _interrupt(number: int, frame: object) -> None:
    # A second signal ends the process at once, which loses nothing either.
    for one in STOP_SIGNALS:
        signal.signal(one, signal.SIG_DFL)
    raise Interrupted(number)


def _status_of(command: click.Command) -> int:
    try:
        command.main(prog_name="widin-orch")
    except SystemExit as done:
        return done.code if isinstance(done.code, int) else 1
    except Interrupted as stop:
        click.echo("Stopped. The same command goes on from here.", err=True)
        return 128 + stop.signal_number
    except InputError as error:
        key = f"{error.key}: " if error.key else ""
        click.echo(f"Error: {key}{error}", err=True)
        return 2
    except (SweepFailed, ArithmeticError, OSError, StorageError) as error:
        click.echo(f"Failed: {error}", err=True)
    except Exception:
        traceback.print_exc()
    return 1

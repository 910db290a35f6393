"""Exit statuses: 0 done, 1 failed, 2 bad input, 128 + the signal when interrupted."""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from typing import NoReturn

import click

from orchestrator.errors import StorageError, SweepFailed
from orchestrator.runtime.start import collect_garbage_rarely, quiet_environment
from widin.core.errors import InputError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
STOP_SECONDS = 20
RESUMING = ("sweep", "run", "study", "audit")
ON_WINDOWS = (
    "This command needs Linux or macOS. On Windows, install and run widin-orch inside WSL, "
    "which `wsl --install` sets up: https://learn.microsoft.com/windows/wsl/install"
)
_received: list[int] = []


def run_and_exit(command: click.Command) -> NoReturn:
    quiet_environment()
    collect_garbage_rarely()
    for number in STOP_SIGNALS:
        signal.signal(number, _interrupt)
    status = _status_of(command)
    if _received:  # A library may have turned the interruption into another error.
        status = 128 + _received[0]
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # Threads may still be waiting on a cluster that is gone, and tearing down torch takes a second.
    os._exit(status)


def _interrupt(number: int, frame: object) -> None:
    if _received:  # The way out may have put this handler back.
        os._exit(128 + number)
    # A second signal ends the process at once, which loses nothing either.
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_DFL)
    _received.append(number)
    # Python drops an exception that happens to be raised in a finaliser, and a storage can hang.
    threading.Timer(STOP_SECONDS, os._exit, [128 + number]).start()
    raise KeyboardInterrupt  # for SIGTERM too: Ray waits on through any other exception


def _resumes(arguments: list[str]) -> bool:
    if arguments[:1] == ["predict"]:
        return any(argument.startswith("--output") for argument in arguments)
    return any(command in RESUMING for command in arguments[:1])


def _status_of(command: click.Command) -> int:
    try:
        return int(command.main(prog_name="widin-orch", standalone_mode=False) or 0)
    except SystemExit as done:
        return done.code if isinstance(done.code, int) else 1
    except (click.Abort, KeyboardInterrupt):
        click.echo("Stopped." + " The same command goes on from here." * _resumes(sys.argv[1:]), err=True)
        return 128 + signal.SIGINT
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except InputError as error:
        key = f"{error.key}: " if error.key else ""
        click.echo(f"Error: {key}{error}", err=True)
        return 2
    except (SweepFailed, ArithmeticError, OSError, StorageError) as error:
        click.echo(f"Failed: {error}", err=True)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "fcntl":
            click.echo(f"Error: {ON_WINDOWS}", err=True)
            return 2
        traceback.print_exc()
    return 1

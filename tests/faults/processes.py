"""Commands as real processes, and ways to wait for what they do."""

import os
import subprocess
import time
from contextlib import suppress

import psutil

PATIENCE_SECONDS = 600


class Command:
    """It runs in a process group of its own, as under a shell."""

    def __init__(self, arguments, log, env):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*map(str, arguments)],
                cwd=log.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def until(self, condition, pause=0.1):
        """Gives the condition's first true value. Fails if the command ends before that."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            ended = self.process.poll() is not None
            if value := condition():
                return value
            assert not ended, f"It ended with {self.process.returncode}:\n{self.output}"
            assert time.monotonic() < deadline, f"It never happened:\n{self.output}"
            time.sleep(pause)

    def until_said(self, text):
        self.until(lambda: text in self.output)

    def ends_with(self, status):
        """Gives the output."""
        self.until(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output

    def stop(self, number, status, *, whole_group=False):
        """Sends the signal, and sees that the command and all that it started come to an end."""
        family = psutil.Process(self.process.pid).children(recursive=True)
        (os.killpg if whole_group else os.kill)(self.process.pid, number)
        output = self.ends_with(status)
        assert_all_end(family)
        return output


def descendants(title, pid=None):
    """Those of this process, or of `pid`, whose command line holds `title`. Ray names its workers so."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if title in " ".join(process.cmdline()):
                found.append(process)
    return found


def assert_all_end(processes):
    deadline = time.monotonic() + 45  # Left to themselves, Ray's agents outlive a kill by a minute.
    while (alive := [*filter(_is_alive, processes)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert alive == []


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Gate:
    """Turns an image into a pipe, which holds up the stage that reads it for as long as a test likes.

    Make it after the driver has indexed the data.
    """

    def __init__(self, file):
        self._file, self._content, self._pipe = file, file.read_bytes(), None
        file.unlink()
        os.mkfifo(file)

    def reached(self):
        if self._pipe is None:
            with suppress(OSError):  # There is no reader yet.
                self._pipe = os.open(self._file, os.O_WRONLY | os.O_NONBLOCK)
        return self._pipe is not None

    def open(self):
        self._file.unlink()
        self._file.write_bytes(self._content)
        with suppress(BrokenPipeError):
            os.write(self._pipe, self._content)
        os.close(self._pipe)

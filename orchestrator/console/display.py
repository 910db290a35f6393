"""Progress for people: a live view on a terminal, and plain lines anywhere else."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.console.terminal import duration, new_console, trial_line, trials_table
from orchestrator.errors import StorageError
from orchestrator.storage.records import TrialRecord

if TYPE_CHECKING:
    from orchestrator.stages.pipeline import Job

POLL_SECONDS, PLAIN_LINE_SECONDS, JOBS_POLLED, BARS_SHOWN = 1, 30, 8, 6
# Any other stage is shown only when it turns out to be slow.
STAGE_NAMES = {
    "embed": "Embedding images",
    "detect": "Detecting objects",
    "align": "Aligning the towers",
    "finetune": "Fine-tuning the image tower",
    "word": "Training the projector",
}
SLOW_SECONDS = 20


@dataclass(eq=False)
class Activity:
    label: str
    major: bool = True
    pending: list["Job"] = field(default_factory=list)
    jobs: int = 0
    fraction: float = 0
    detail: str = ""
    began: float = field(default_factory=time.monotonic)
    mentioned: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def poll(self) -> None:
        partly = 0.0
        for job in self.pending[:JOBS_POLLED]:
            if (progress := job.store.progress(job.id)) is None:
                continue
            if progress.done == progress.total:
                self.pending.remove(job)
                continue
            partly += progress.done / progress.total
            if progress.loss is not None:
                self.detail = f"epoch {progress.done}/{progress.total}, loss {progress.loss:.3f}"
        if self.jobs:
            self.fraction = (self.jobs - len(self.pending) + partly) / self.jobs


class Display:
    def __init__(self, console: Console | None = None) -> None:
        self.console = console or new_console()
        self._activities: list[Activity] = []
        self._trials: dict[int, TrialRecord] = {}
        self._total = 0
        self._closed = threading.Event()
        self._drawing = threading.RLock()
        self._live = Live(
            console=self.console,
            get_renderable=self._render,
            auto_refresh=False,
            transient=True,
            redirect_stdout=not self.console.stderr,
            redirect_stderr=False,
        )

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self._live.start()
        threading.Thread(target=self._poll, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        with self._drawing:
            self._live.stop()

    def say(self, text: str, style: str = "") -> None:
        if not self._closed.is_set():
            self._draw(Text(text, style), soft_wrap=True)

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}", "yellow")

    @contextmanager
    def counting(self, label: str) -> Iterator[Callable[[int, int], None]]:
        """For work in this process, which reports (done, total) itself."""
        activity = Activity(label, major=False)

        def advance(done: int, total: int) -> None:
            activity.fraction = done / total if total else 0

        with self._shown(activity):
            yield advance

    @contextmanager
    def watching(self, jobs: Sequence["Job"], workers: int) -> Iterator[None]:
        name = jobs[0].stage.name
        label = STAGE_NAMES.get(name, f"Stage '{name}'")
        if images := sum(len(job.inputs.get("pictures", ())) for job in jobs):
            label += f" ({images:,} images)" if "images" not in label else f" ({images:,})"
        label += f" on {workers} Ray Train workers" if workers > 1 else ""
        with self._shown(Activity(label, name in STAGE_NAMES or workers > 1, list(jobs), len(jobs))):
            yield

    def show_trials(self, trials: Sequence[TrialRecord], total: int) -> None:
        self._trials = {trial.number: trial for trial in trials if trial.finished}
        self._total = max(total, len(trials))
        if self._trials:
            self.say(f"{len(self._trials)} of {self._total} trial(s) are finished already")

    def trial_changed(self, trial: TrialRecord) -> None:
        self._trials = self._trials | {trial.number: trial}
        if trial.finished and (trial.error or not self.console.is_terminal):
            self.say(trial_line(trial), "red" if trial.error else "")

    def end_trials(self) -> None:
        trials, self._trials = list(self._trials.values()), {}
        if self.console.is_terminal and len(trials) > 1:
            self._draw(trials_table(trials, self._total, most=20))

    @contextmanager
    def _shown(self, activity: Activity) -> Iterator[None]:
        if activity.major and not self.console.is_terminal:
            self.say(f"{activity.label} ...")
        self._activities.append(activity)
        try:
            yield
        finally:
            self._activities.remove(activity)
        if activity.major:
            self.say(f"{activity.label}: done in {duration(activity.seconds)}")

    def _draw(self, *lasting: RenderableType, soft_wrap: bool = False) -> None:
        """One at a time: a print that overlaps a refresh erases the lines above the live view."""
        with self._drawing:
            if self._live.is_started:
                self._live.refresh()
            for activity in lasting:
                self.console.print(activity, soft_wrap=soft_wrap)

    def _poll(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            self._draw()
            for activity in list(self._activities):
                with suppress(StorageError):
                    activity.poll()
                due = time.monotonic() - activity.mentioned > PLAIN_LINE_SECONDS
                if due and activity.fraction and not self.console.is_terminal:
                    activity.mentioned = time.monotonic()
                    self.say(f"{activity.label}: {activity.fraction:.0%} {activity.detail}".rstrip())

    def _render(self) -> RenderableType:
        bars = Table.grid(padding=(0, 2))
        shown = (
            activity
            for activity in list(self._activities)
            if activity.major or activity.fraction or activity.seconds > SLOW_SECONDS
        )
        for activity in islice(shown, BARS_SHOWN):
            bar = ProgressBar(total=1, completed=activity.fraction, width=20, pulse=not activity.fraction)
            bars.add_row(Text(activity.label), bar, duration(activity.seconds), Text(activity.detail, "dim"))
        trials = list(self._trials.values())
        return Group(bars, trials_table(trials, self._total, most=12)) if trials else bars

"""Progress for people: a live view on a terminal, and plain lines anywhere else."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.console.terminal import duration, new_console, trial_line, trials_table
from orchestrator.errors import StorageError
from orchestrator.storage.activity import Activity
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
class Work:
    """Something that this process does, or a batch of jobs that it waits for."""

    label: str
    major: bool = True
    pending: list["Job"] = field(default_factory=list)
    jobs: int = 0
    fraction: float = 0
    images: int = 0
    """Where the jobs are shards of one pass over them."""
    began: float = field(default_factory=time.monotonic)
    mentioned: float = field(default_factory=time.monotonic)
    first_seen: tuple[float, float] = (0, 0)
    """The seconds and the fraction at its first progress. Until then it may have waited for a free worker."""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    @property
    def detail(self) -> str:
        since, first = self.first_seen
        if self.fraction == first or self.seconds == since:
            return f"{self.fraction:.0%}" if self.fraction else ""
        pace = (self.fraction - first) / (self.seconds - since)
        speed = f"{pace * self.images:,.1f} images/s, " * bool(self.images)
        return f"{self.fraction:.0%}, {speed}{duration((1 - self.fraction) / pace)} left"

    def reach(self, fraction: float) -> None:
        """It never falls, though a job goes uncounted between its last post and its output."""
        if not self.fraction:
            self.first_seen = self.seconds, fraction
        self.fraction = max(self.fraction, fraction)

    def poll(self, running: Mapping[str, Activity]) -> None:
        for job in [job for job in self.pending if job.id not in running][:JOBS_POLLED]:
            if job.store.is_finished(job.id):
                self.pending.remove(job)
        partly = sum(_fraction(running[job.id]) for job in self.pending if job.id in running)
        if self.jobs:
            self.reach((self.jobs - len(self.pending) + partly) / self.jobs)


def _fraction(activity: Activity) -> float:
    return activity.done / activity.total if activity.total else 0


def _label(stage: str) -> str:
    return STAGE_NAMES.get(stage, f"Stage '{stage}'")


def _described(activity: Activity, turn: str | None) -> tuple[str, str]:
    """Whose stage it is, and how it is going."""
    latest = {name: line[-1][1] for name, line in activity.curves.items() if line}
    parts = [f"{'epoch' if activity.curves else 'image'} {activity.done}/{activity.total}"] * bool(
        activity.total
    )
    for name, form in (("loss", "loss {:.3f}"), ("val_accuracy", "validation accuracy {:.1f}")):
        parts += [form.format(latest[name])] if name in latest else []
    if activity.images_a_second is not None and activity.seconds_left is not None:
        parts += [f"{activity.images_a_second:,.1f} images/s", f"{duration(activity.seconds_left)} left"]
    whose = "; ".join(filter(None, [activity.owner, turn]))
    return f"{_label(activity.stage)} ({whose})", ", ".join(parts) or "starting"


class Display:
    def __init__(self, console: Console | None = None) -> None:
        self.console = console or new_console()
        self._works: list[Work] = []
        self._running: dict[str, Activity] = {}
        self._turns: Mapping[str, str] = {}
        self._mentioned: dict[str, float] = {}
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
        work = Work(label, major=False)

        def advance(done: int, total: int) -> None:
            work.reach(done / total if total else 0)

        with self._shown(work):
            yield advance

    @contextmanager
    def watching(self, jobs: Sequence["Job"], workers: int) -> Iterator[None]:
        name = jobs[0].stage.name
        label = _label(name)
        if images := sum(len(job.inputs.get("pictures", ())) for job in jobs):
            label += f" ({images:,} images)" if "images" not in label else f" ({images:,})"
        label += f" on {workers} Ray Train workers" if workers > 1 else ""
        work = Work(label, name in STAGE_NAMES or workers > 1)
        if jobs[0].stage.per_picture:
            work.pending, work.jobs, work.images = list(jobs), len(jobs), images
        with self._shown(work):
            yield

    def show_running(self, activities: Sequence[Activity], turns: Mapping[str, str]) -> None:
        """`turns` has words such as `2 of 6`, by a stage's id."""
        self._running, self._turns = {activity.id: activity for activity in activities}, turns
        self._mentioned = {name: at for name, at in self._mentioned.items() if name in self._running}
        for activity in () if self.console.is_terminal else self._stages():
            last = self._mentioned.get(activity.id)
            if activity.images_a_second if last is None else time.monotonic() - last > PLAIN_LINE_SECONDS:
                self._mentioned[activity.id] = time.monotonic()
                self.say(self._line(activity))

    def now(self) -> list[str]:
        """A line for each thing that is running."""
        works = [f"{work.label}: {work.detail or 'starting'}" for work in self._major_works()]
        return [*works, *map(self._line, self._stages())]

    def _line(self, activity: Activity) -> str:
        return ": ".join(_described(activity, self._turns.get(activity.id)))

    def _major_works(self) -> list[Work]:
        """Without those that have a line for each of their jobs."""
        told = {_label(activity.stage) for activity in self._stages()}
        return [
            work
            for work in list(self._works)
            if (work.major or work.fraction or work.seconds > SLOW_SECONDS)
            and (work.jobs or not work.label.startswith(tuple(told)))
        ]

    def _stages(self) -> list[Activity]:
        """Shards are shown together, as their batch."""
        shards = {job.id for work in list(self._works) for job in list(work.pending)}
        return [
            activity
            for activity in self._running.values()
            if activity.id not in shards
            and (activity.stage in STAGE_NAMES or activity.seconds > SLOW_SECONDS)
        ]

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
    def _shown(self, work: Work) -> Iterator[None]:
        if work.major and not self.console.is_terminal:
            self.say(f"{work.label} ...")
        self._works.append(work)
        try:
            yield
        finally:
            self._works.remove(work)
        if work.major:
            self.say(f"{work.label}: done in {duration(work.seconds)}")

    def _draw(self, *lasting: RenderableType, soft_wrap: bool = False) -> None:
        """One at a time: a print that overlaps a refresh erases the lines above the live view."""
        with self._drawing:
            if self._live.is_started:
                self._live.refresh()
            for renderable in lasting:
                self.console.print(renderable, soft_wrap=soft_wrap)

    def _poll(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            self._draw()
            for work in list(self._works):
                with suppress(StorageError):
                    work.poll(self._running)
                due = time.monotonic() - work.mentioned > PLAIN_LINE_SECONDS
                if due and work.fraction and not self.console.is_terminal:
                    work.mentioned = time.monotonic()
                    self.say(f"{work.label}: {work.detail}")

    def _render(self) -> RenderableType:
        bars = Table.grid(padding=(0, 2))
        rows = [(work.label, work.fraction, work.seconds, work.detail) for work in self._major_works()]
        for activity in self._stages():
            label, detail = _described(activity, self._turns.get(activity.id))
            rows.append((label, _fraction(activity), activity.seconds, detail))
        for label, fraction, seconds, detail in rows[:BARS_SHOWN]:
            bar = ProgressBar(total=1, completed=fraction, width=12, pulse=not fraction)
            bars.add_row(Text(label), bar, duration(seconds), Text(detail, "dim"))
        trials = list(self._trials.values())
        return Group(bars, trials_table(trials, self._total, most=12)) if trials else bars

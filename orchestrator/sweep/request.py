"""From what a command or a program asks for to a plan, and from that to a finished sweep."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from orchestrator.console.display import Display
from orchestrator.errors import StorageError
from orchestrator.spec.document import Document, as_yaml
from orchestrator.spec.reading import APPLY_WITHOUT_SEARCH, GivenSpec, read_spec
from orchestrator.spec.schema import Spec
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.tracking.mirror import chosen_uri, notice_of
from widin.core.errors import InputError

if TYPE_CHECKING:
    from orchestrator.spec.plan import Plan
    from widin.data import Index


@dataclass(frozen=True)
class Request:
    spec: GivenSpec
    assignments: Sequence[str]
    storage: Place
    address: str | None
    tracking_uri: str
    began: float
    """What time limits count from."""

    @classmethod
    def of(
        cls,
        spec: GivenSpec,
        overrides: Mapping[str, Any] | Sequence[str] | None,
        trials: int | None,
        storage: str | os.PathLike[str],
        address: str | None,
        tracking_uri: str | None,
        began: float,
    ) -> Self:
        if not isinstance(spec, str | os.PathLike | Mapping):
            raise InputError(
                f"A spec is a path, a bundled name or a dictionary, and not {type(spec).__name__}."
            )
        place = Place.parse(os.fspath(storage))
        uri = chosen_uri(place, tracking_uri)
        request = cls(spec, as_assignments(overrides or {}), place, address, uri, began)
        return request if trials is None else request.with_values({"search.trials": trials})

    def with_values(self, values: Mapping[str, Any]) -> Self:
        return replace(self, assignments=[*self.assignments, *as_assignments(values)])

    def sweep(self, name: str) -> SweepFolder:
        return SweepFolder(self.storage / "sweeps" / name)

    def plan(self, display: Display, search: bool = True, index: "Index | None" = None) -> "Plan":
        spec, document, note = self.settled(search)
        if note:
            display.say(f"Note: {note}")
        return planned(spec, document, display, index, self.sweep(spec.name))

    def settled(self, search: bool = True) -> tuple[Spec, Document, str | None]:
        """The spec to go on under, and a note if that is a stored sweep's."""
        spec, document = read_spec(self.spec, self.assignments, search=search)
        from orchestrator.sweep.resuming import resumed  # Only a valid spec waits for torch.

        # A storage that cannot be read is refused further on, with the reason.
        with suppress(StorageError):
            stored = resumed(spec, document, self.sweep(spec.name))
            if stored.kept:
                return stored.spec, document, stored.note
        return spec, document, None

    def announce_tracking(self, display: Display) -> None:
        if notice := notice_of(self.tracking_uri, self.storage):
            display.say(notice)

    def run(self, plan: "Plan", display: Display) -> SweepFolder:
        # Only now, so that a bad spec is refused before Ray is even imported.
        from orchestrator.sweep.lifecycle import run_sweep

        return run_sweep(plan, self.storage, self.address, self.tracking_uri, display, self.began)


def carry_out(request: Request, search: bool) -> SweepFolder:
    with Display() as display:
        if not search and (idle := _search_keys(request.assignments)):
            display.warn(f"`run` does not search, so it ignores {', '.join(idle)}. To search, use `sweep`.")
        request.announce_tracking(display)
        return request.run(request.plan(display, search), display)


def planned(
    spec: Spec,
    document: Document,
    display: Display,
    index: "Index | None" = None,
    sweep: SweepFolder | None = None,
) -> "Plan":
    from orchestrator.spec.plan import make_plan
    from orchestrator.spec.warnings import data_warnings, spec_warnings

    with display.counting("Reading the images") as advance:
        plan = make_plan(spec, document, advance, index, sweep)
    index = plan.index
    counts = index.counts()
    splits = {
        source: ", ".join(f"{n:,} {split}" for split, n in counts[source].items()) for source in index.sources
    }
    sources = ", ".join(f"{name} ({sizes})" for name, sizes in splits.items())
    targets = ", ".join(f"{name} ({counts[name]['test']:,})" for name in index.targets) or "none"
    display.say(spec.name, "bold")
    display.say(
        f"Data: {len(index.classes):,} classes. Source{'s' * (len(splits) > 1)}: {sources}. Targets: {targets}"
    )
    for note in plan.notes:
        display.say(f"Note: {note}", "dim")
    for warning in (*data_warnings(plan), *spec_warnings(plan)):
        display.warn(warning)
    return plan


def as_assignments(overrides: Mapping[str, Any] | Sequence[str]) -> list[str]:
    if isinstance(overrides, Mapping):
        return [f"{key}={as_yaml(value)}" for key, value in overrides.items()]
    if not isinstance(overrides, list | tuple) or not all(
        isinstance(override, str) for override in overrides
    ):
        raise InputError('Give overrides as {"head.lr": 3e-4} or as ["head.lr=3e-4"].')
    return list(overrides)


def _search_keys(assignments: Sequence[str]) -> list[str]:
    keys = dict.fromkeys(assignment.partition("=")[0].strip() for assignment in assignments)
    return [
        "--trials" if key == "search.trials" else key
        for key in keys
        if key.startswith("search.") and key.removeprefix("search.") not in APPLY_WITHOUT_SEARCH
    ]

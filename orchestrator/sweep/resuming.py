"""A stored sweep goes on under its stored settings, so defaults and bundled specs are free to change."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from orchestrator.spec import imbalance
from orchestrator.spec.candidates import forget_encoders, settle
from orchestrator.spec.document import EXTENDS, Document, Tree, by_key, by_path
from orchestrator.spec.schema import Spec
from orchestrator.storage.records import SweepFolder, SweepRecord
from orchestrator.sweep.identity import changed_settings, digests_of
from widin.core.settings import UNHASHED, flatten, is_within, later_fields, section_at
from widin.data.names import some

# These describe the machine at hand, and not the sweep.
OF_THIS_START = (
    *("name", "resources", "plugin_path"),
    *("search.concurrency", "search.time_budget_minutes", "search.time_limit_minutes"),
)
KEYS_NAMED = 3

Path = tuple[str, ...]


class Resumed(NamedTuple):
    spec: Spec
    kept: list[str]
    """The keys at which the stored value was kept, although a new sweep would have another."""

    @property
    def note(self) -> str:
        return (
            f"The sweep '{self.spec.name}' goes on under its stored settings. A new one would differ in "
            f"{some(self.kept, KEYS_NAMED)}. For that, give it another name with --set name=NAME."
        )


def resumed(spec: Spec, document: Document, sweep: SweepFolder) -> Resumed:
    """The sweep's stored settings, with whatever the user has changed since its last start."""
    if (record := sweep.record()) is None:
        return Resumed(spec, [])
    written = digests_of(document)
    if record.given is None:  # All that the user writes now is then compared with the stored values.
        edited = written.keys() - {EXTENDS}
    else:
        edited = {key for key, _ in written.items() ^ record.given.items()}
    # Another bundled spec, or changes that do not fit the stored settings, make this another sweep.
    with suppress(ValueError):
        stored = as_stored(spec, sweep, record, edited)
        was, now = (by_key(settings.model_dump(mode="json")) for settings in (stored, spec))
        kept = [key for key in {**was, **now} if was.get(key) != now.get(key)]
        if spec.search.balance:  # The plan makes these changes again.
            kept = [key for key in kept if key not in imbalance.KEYS]
        fits = EXTENDS not in edited & written.keys() and not any(is_within(key, edited) for key in kept)
        if kept and fits and (sweep.has_results() or not changed_settings(record, stored)):
            return Resumed(stored, kept)
    return Resumed(spec, [])


def as_stored(spec: Spec, sweep: SweepFolder, record: SweepRecord, edited: Collection[str] = ()) -> Spec:
    today = spec.model_dump(mode="json")
    now, stored = dict(by_path(today)), _stored_values(record, sweep, today)
    values = dict(by_path(spec.model_dump(mode="json", exclude_unset=True)))
    free = () if record.settings.get("align.batch_norm") == "train" else UNHASHED
    for path in {**stored, **now}:
        if stored.get(path, ...) != now.get(path, ...) and _follows_the_store(path, edited, free):
            values[path] = stored.get(path, ...)
    tree: Tree = {"data": {}}
    for path, value in values.items():
        if value is not ...:
            section_at(tree, path[:-1])[path[-1]] = value
    search = tree.pop("search", {})
    if tree.get("candidates"):
        forget_encoders(tree)
        settle(tree)
    return spec.rebuilt(tree | {"search": search})


def _follows_the_store(path: Path, edited: Collection[str], free: Collection[str]) -> bool:
    key = ".".join(path)
    touched = is_within(key, edited) or any(is_within(other, [key]) for other in edited)
    return not (touched or is_within(key, OF_THIS_START) or path[-1] in free)


def _stored_values(record: SweepRecord, sweep: SweepFolder, today: Tree) -> dict[Path, Any]:
    """The record has every value, but by dotted key. `spec.yaml` says where the dots are parts of a name."""
    written: Tree = {}
    with suppress(FileNotFoundError, YAMLError):
        written = YAML(typ="safe").load((sweep / "spec.yaml").read()) or {}
    settings, values = later_fields(Spec) | record.settings, {}
    for path, value in [*by_path(today), *by_path(written)]:
        key = ".".join(path)
        if key in settings and settings[key] != {}:
            values[path] = settings[key]
        elif isinstance(value, dict) and all(
            settings.get(inner, ...) == item for inner, item in flatten(value, f"{key}.").items()
        ):
            values[path] = value
    return values

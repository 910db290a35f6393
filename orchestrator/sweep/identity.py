"""What makes a sweep the same sweep. Trials of different specs or data must never mix under one name."""

import json
import platform
import time
import uuid
from importlib import metadata
from typing import Any

from orchestrator.spec.document import Document
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import Spec
from orchestrator.stages.store import StageStore
from orchestrator.storage.records import SweepFolder, SweepRecord
from orchestrator.sweep.origin import code_versions
from widin.core.errors import InputError
from widin.core.hashing import digest_of, file_digest
from widin.core.settings import UNHASHED, flatten, is_within, later_fields
from widin.fitting.lab import Task
from widin.plugins import data_files
from widin.recipe.encoders import KEYS
from widin.recipe.ensemble import EnsembleSettings

PACKAGES = ("widin-orch", "torch", "ray", "optuna", "mlflow", "transformers", "open_clip_torch", "timm")
WORDING = "data.class_names"
# These change how much is run, where, or what follows the search, but no trial.
FREE = (
    *("name", "resources", "compare", "published", "origin", "refit", "final_fit", "study", "plugin_path"),
    *("search.trials", "search.concurrency", "search.time_budget_minutes", "search.time_limit_minutes"),
    *("search.average", "search.max_encoders", "search.max_model_mb", "search.min_images_per_second"),
)
# These may say where something lies. They count only when its fingerprint has changed.
BY_CONTENT = (
    *("data", "encoders.image", "encoders.text", "encoders.image_weights"),
    *("cropping.detector", "prompts.descriptions"),
)


class AnotherSweep(InputError):
    """The name belongs to a sweep with another spec or other data."""


def new_record(plan: Plan) -> SweepRecord:
    return SweepRecord(
        id=uuid.uuid4().hex,
        name=plan.spec.name,
        selection=plan.spec.search.select,
        trials=plan.trials,
        settings=flatten(plan.spec.model_dump(mode="json")),
        given=digests_of(plan.document),
        data=plan.index.fingerprints(),
        encoders=_fingerprints(plan),
        versions={"python": platform.python_version()}
        | {name: metadata.version(name) for name in PACKAGES}
        | code_versions(),
        revisions=plan.revisions,
        started=time.time(),
    )


def digests_of(document: Document) -> dict[str, str]:
    return {key: digest_of(json.dumps(value, default=str))[:12] for key, value in document.given.items()}


def continued(stored: SweepRecord, new: SweepRecord, plan: Plan) -> SweepRecord:
    """The record to go on with. Raises InputError, with the differences, if this is another sweep."""
    contents = _changed_contents(stored, new)
    if differences := changed_settings(stored, plan.spec, bool(contents)) + contents:
        raise AnotherSweep(
            f"The sweep '{new.name}' exists already, with another spec or other data:\n"
            + "".join(f"  {line}\n" for line in differences)
            + "Undo that, or give this one a new name with --set name=NAME. Stored stages are shared either way."
        )
    kept = {"id", "replaces", "started", "stages", "precision", "int8"}
    return new.model_copy(update=stored.model_dump(include=kept))


def check_data_files(sweep: SweepFolder) -> None:
    """Raises InputError if a plug-in read a file for the sweep's trials that has other contents now."""
    store, stages = StageStore(sweep.storage), {stage for trial in sweep.trials() for stage in trial.stages}
    for output in store.get_each(stages, verify=False).values():
        if edited := [file for file, digest in data_files.changed(output.data_files).items() if digest]:
            raise AnotherSweep(
                f"The sweep '{sweep.place.name}' exists already, and its plug-in read an earlier {edited[0]}. "
                "Undo that, or give this one a new name with --set name=NAME."
            )


def changed_settings(stored: SweepRecord, spec: Spec, contents_changed: bool = False) -> list[str]:
    now, chosen = (flatten(spec.model_dump(mode="json", exclude_defaults=skip)) for skip in (False, True))
    # A key that the stored sweep's release did not have counts only where it is not at its default.
    was = flatten(later_fields(Spec)) | stored.settings
    return [
        f"{key}: {_shown(was.get(key))} -> {_shown(now.get(key))}"
        for key in {**was, **chosen}
        if was.get(key) != now.get(key) and _counts(key, spec, contents_changed)
    ]


def _changed_contents(stored: SweepRecord, new: SweepRecord) -> list[str]:
    def changes(was: dict[str, str], now: dict[str, str]) -> dict[str, str]:
        return {
            name: "changed" if name in was and name in now else "removed" if name in was else "added"
            for name in {**was, **now}
            if was.get(name) != now.get(name)
        }

    domains, others = changes(stored.data, new.data), changes(stored.encoders, new.encoders)
    lines = [f"the images or labels of {name}: {change}" for name, change in domains.items()]
    # The fingerprint of the classes' wording also moves with the classes themselves.
    worded = any(
        is_within(key, [WORDING]) and value
        for record in (stored, new)
        for key, value in record.settings.items()
    )
    if (domains or not worded) and WORDING in others:
        del others[WORDING]
        lines.append("the classes: one was added, removed or renamed")
    return lines + [f"the contents of {name}: {change}" for name, change in others.items()]


def _counts(key: str, spec: Spec, contents_changed: bool) -> bool:
    if key.startswith("align.") and spec.align.batch_norm == "train":
        return True
    if is_within(key, FREE) or (key.count(".") == 1 and key.partition(".")[2] in UNHASHED):
        return False
    if key.startswith("candidates."):
        key = KEYS.get(key.rpartition(".")[2], key)
    return contents_changed or not is_within(key, BY_CONTENT)


def _shown(value: Any) -> str:
    return "(not set)" if value in (None, {}) else str(value)


def _fingerprints(plan: Plan) -> dict[str, str]:
    own = _contents(plan.spec.ensemble, plan.task)
    variants = (_contents(settings, plan.task) for settings in plan.variants)
    searched = {content for contents in variants for content in contents.values()} - {*own.values()}
    found = own | {WORDING: digest_of(list(plan.task.names))}
    return found | ({"search.space": digest_of(sorted(searched))} if searched else {})


def _contents(settings: EnsembleSettings, task: Task) -> dict[str, str]:
    towers = task.towers[settings.encoders]
    found = {"encoders.image": towers.image.fingerprint}
    if towers.text:
        found["encoders.text"] = towers.text.fingerprint
    if settings.cropping.guide == "detector":
        found["cropping.detector"] = task.detectors[settings.cropping.detector].fingerprint
    if settings.prompts.descriptions:
        found["prompts.descriptions"] = file_digest(settings.prompts.descriptions)
    named = (
        name
        for part in settings.components
        for name in (part.recipe.method, *(term.function for term in part.recipe.loss.terms.values()))
    )
    return found | {name: settings.loaded[name].fingerprint for name in named if name in settings.loaded}

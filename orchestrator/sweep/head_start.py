"""`search.start_from`: what a new search may take from earlier sweeps."""

from orchestrator.spec.messages import located
from orchestrator.spec.plan import Plan
from orchestrator.spec.space import Params
from orchestrator.storage.place import Place
from orchestrator.storage.records import HeadStart, SweepFolder, SweepRecord, TrialRecord, ranked
from orchestrator.sweep.identity import new_record
from orchestrator.sweep.scope import Scope
from widin.core.errors import InputError, suggest
from widin.core.settings import UNHASHED, flatten, is_within
from widin.data.names import some

HEAD_START, KEY, KEYS_NAMED = "head-start.json", "search.start_from", 4


def head_start(plan: Plan, sweep: SweepFolder) -> HeadStart:
    """Once a trial has a result, the stored one stands: the earlier sweeps may have changed, or be gone."""
    if not plan.spec.search.start_from:
        return HeadStart()
    if sweep.has_results() and (stored := HeadStart.read(sweep / HEAD_START)):
        return stored
    start, record = HeadStart(), new_record(plan)
    with located(plan.document):
        for name in dict.fromkeys(plan.spec.search.start_from):
            _take_from(_earlier(name, sweep), plan, record, start)
    return start


def _earlier(name: str, sweep: SweepFolder) -> SweepFolder:
    earlier = SweepFolder(Place.parse(name) if "/" in name else sweep.storage / "sweeps" / name)
    if str(earlier.place) == str(sweep.place):
        raise InputError(
            "A sweep cannot start from itself. Give the new one a name with --set name=NAME.", KEY
        )
    if earlier.record() is None:
        others = [other.place.name for other in SweepFolder.all_in(sweep.storage)]
        raise InputError(f"{earlier.place} holds no sweep. {suggest(name, others)}", KEY)
    return earlier


def _take_from(earlier: SweepFolder, plan: Plan, new: SweepRecord, start: HeadStart) -> None:
    old, space = earlier.record(), plan.spec.space
    assert old is not None
    if old.selection == "oracle" != new.selection:
        raise InputError(
            f"The sweep '{old.name}' chose by the targets' test images, which this one must not see.", KEY
        )
    if not (trials := ranked(earlier.trials())):
        raise InputError(f"The sweep '{old.name}' has no complete trial.", KEY)

    def as_point(trial: TrialRecord) -> Params:
        return space.point({**space.own, **old.settings, **trial.params}.__getitem__)

    moved = [
        trial.model_copy(update={"params": as_point(trial), "curves": {}, "stages": []}) for trial in trials
    ]
    inside = [trial for trial in moved if not space.outside(trial.params)]
    if outside := space.outside(moved[0].params):
        start.notes.append(
            f"The best trial of '{old.name}' lies outside the search space, in {some(outside, KEYS_NAMED)}."
        )
    if not inside:
        start.notes.append(f"No trial of '{old.name}' lies inside it, so that sweep is not used.")
        return
    best = inside[0]
    start.firsts += [best.params] * (best.params not in start.firsts)
    was = old.settings | next(trial.params for trial in trials if trial.number == best.number)
    now = flatten(plan.spec.ensemble.with_values(best.params).model_dump(mode="json"))
    changed = [
        key
        for key, value in now.items()
        if was.get(key, value) != value and key.rpartition(".")[2] not in UNHASHED
    ]
    start.notes.append(
        f"Trial {start.firsts.index(best.params)} takes its values from trial {best.number} of '{old.name}'"
        + (f", but has this spec's {some(changed, KEYS_NAMED)}." if changed else ".")
    )
    if difference := _difference(old, new) or (Scope.of(earlier) != Scope() and "sample of the images"):
        start.notes.append(f"The scores of '{old.name}' are not used, since it had another {difference}.")
    else:
        start.trials += inside
        start.notes.append(
            f"The sampler knows the scores of {len(inside)} of its {len(trials)} complete trials."
        )


def _difference(old: SweepRecord, new: SweepRecord) -> str | None:
    """What keeps their scores from being compared."""
    sources = [record.settings.get("data.source") for record in (old, new)]
    judged_on = [
        key for key in new.settings if key.startswith("restyle.select_") or is_within(key, ["restyle.assign"])
    ]
    if old.data != new.data or sources[0] != sources[1]:
        return "set of images, or other splits"
    if old.selection != new.selection or any(
        old.settings.get(key, ...) not in (..., new.settings[key]) for key in judged_on
    ):
        return "selection rule"
    return "image encoder" if old.encoders["encoders.image"] != new.encoders["encoders.image"] else None

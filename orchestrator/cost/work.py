"""The stages that a sweep has yet to run, read from its graphs. It needs no cluster, and computes nothing."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

from orchestrator.errors import StorageError
from orchestrator.search.pace import most_projectors
from orchestrator.search.projectors import Projectors
from orchestrator.spec.plan import Plan
from orchestrator.spec.space import Space, cells_of
from orchestrator.stages.per_picture import PictureStage
from orchestrator.stages.store import StageStore
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.results import BEST, Results
from widin.core.errors import InputError
from widin.core.graph import Computation, Node, Step
from widin.core.pictures import Pictures
from widin.core.settings import UNHASHED, flatten, is_within
from widin.core.stage import Runner, Stage, Tensors
from widin.fitting.lab import Lab, Task
from widin.methods import method_of
from widin.methods.ensemble import Ensemble
from widin.model.towers import ANCHORS, EMBED
from widin.recipe.ensemble import EnsembleSettings
from widin.recipe.schedule import Schedule

Phase = Literal["shared", "search", "winner", "rows"]


@dataclass(frozen=True)
class Work:
    step: Step
    """Where trials differ in it, one that stands for the others."""
    lab: Lab
    candidate: str | None
    phase: Phase
    runs: float
    images: int
    """That one run embeds or trains on."""

    def passes(self, share: float = 1) -> int:
        """How many times an image goes through one run, on that share of the images."""
        images = max(1, round(share * self.images))
        return images * _epochs(self.step, images)


def _epochs(step: Step, images: int) -> int:
    schedule = next((value for value in step.inputs.values() if isinstance(value, Schedule)), None)
    start = step.inputs.get("start")
    return schedule.epochs_for(images) - (_epochs(start, images) if start else 0) if schedule else 1


def runs_by_stage(works: Iterable[Work]) -> dict[str, int]:
    runs: defaultdict[str, float] = defaultdict(float)
    for work in works:
        runs[work.step.stage.name] += work.runs
    return {name: math.ceil(round(total, 6)) for name, total in runs.items()}


def most_scorings(plan: Plan) -> int:
    """Each model is scored once, or twice where a first pass guides its crops. Calibrating takes two more."""
    tuned = (method_of(plan.spec.ensemble.with_values(row)).tuning for row in plan.rows.values())
    cells = sum(math.prod(map(len, grid.values())) for grid in tuned)
    judged = (plan.trials * (1 + len(plan.searched[0].rungs())) + cells) * len(
        plan.selection.tasks(plan.task)
    )
    scored = plan.spec.compare.seeds * (1 + len(plan.rows)) * max(1, len(plan.spec.candidates))
    return (judged + scored + 2) * (1 + any(recipe.cropping.active for recipe in plan.recipes))


def kind_of(step: Step, lab: Lab) -> Hashable:
    """Steps of one kind take as long as each other for each image."""
    prompts = len(lab.recipe.prompts.templates) if "prompts.use" in step.depends_on else None
    return (
        step.stage.name,
        lab.recipe.encoders,
        "method" in step.reads and lab.recipe.method,
        prompts,
        step.workers,
    )


def planned_work(
    plan: Plan, task: Task, sweep: SweepFolder, slots: int | None, most_trials: int | None = None
) -> list[Work]:
    """At most this, less what is stored. Without the number of slots, it is the most on any cluster."""
    trials = sweep.trials() if sweep.has_results() else []
    left = max(0, plan.trials - sum(trial.finished for trial in trials))
    planner = _Planner(plan, task, StageStore(sweep.storage))
    trained = Projectors(plan.spec)
    for trial in trials:
        # `check` also plans specs that differ from the stored one.
        if trial.state == "complete" and trial.params.keys() <= plan.spec.space.dimensions.keys():
            trained.note(trial)
    slots = slots or plan.spec.search.concurrency or plan.trials
    planner.add_search(min(left, most_trials or left), slots, trained.started)
    results = None if left else Results.read(sweep / "results.json")
    planner.add_comparison({name: row.settings for name, row in results.methods.items()} if results else {})
    return planner.works


class _NotStored(Exception):
    pass


@dataclass(frozen=True)
class _StoredOnly(Runner):
    """A runner that computes nothing."""

    store: StageStore

    def run(self, stage: Stage, /, workers: int = 1, **inputs: Any) -> Tensors:
        if (output := self.store.get(stage.id(inputs), verify=False)) is None:
            raise _NotStored
        return output


@dataclass
class _Planner:
    """A stage's id needs its inputs' contents. Until those exist, a step is known by the settings that it reads."""

    plan: Plan
    task: Task
    store: StageStore
    works: list[Work] = field(default_factory=list)
    _seen: set[Hashable] = field(default_factory=set)
    _missing: set[Hashable] = field(default_factory=set)
    _embedded: defaultdict[Hashable, set[str]] = field(default_factory=lambda: defaultdict(set))
    _identities: dict[Node[Any], Hashable] = field(default_factory=dict)

    def add_search(self, trials: int, slots: int, trained: int) -> None:
        """`trained` is how many projectors the search has already."""
        plan, searched = self.plan, defaultdict[str, dict[Hashable, list[Work]]](dict)
        for settings in plan.variants:
            own = defaultdict[tuple[str, Hashable], list[Work]](list)
            for step, lab in self._steps_of_a_trial(settings):
                if not self._differs_by_trial(step, lab):
                    self._add(step, lab, settings, "shared")
                elif work := self._unseen(step, lab, settings, "search", may_be_stored=False):
                    own[step.stage.name, kind_of(step, lab)].append(work)
            for (name, kind), works in own.items():
                searched[name].setdefault(kind, works)
        for kinds in searched.values() if trials else ():
            works = [work for some in kinds.values() for work in some]
            runs = min(trials, self._most_distinct(works, slots, trained)) / len(kinds)
            self.works += [replace(work, runs=runs) for work in works]

    def add_comparison(self, settled: Mapping[str, Mapping[str, Any]]) -> None:
        """`settled` has each row's changes to the spec, where the search is over."""
        plan, spec = self.plan, self.plan.spec
        final = plan.final_task(self.task)
        tests = [images.without_annotations() for images in plan.index.test_sets().values()]
        searched = set() if settled else spec.search.space.keys() - {"candidate"}

        def over_seeds(
            settings: EnsembleSettings, phase: Phase, open_keys: Iterable[str], heads: int = 1
        ) -> None:
            for seed in range(spec.seed, spec.seed + spec.compare.seeds):
                for step, lab in _steps(settings.with_values({"seed": seed}), final, tests):
                    is_open = any(is_within(key, step.depends_on) for key in open_keys)
                    runs = heads if is_open and not step.stage.heavy else 1
                    self._add(step, lab, settings, phase, not is_open, runs)

        winners = [spec.ensemble.with_values(settled[BEST])] if settled else self._costliest_winners()
        for winner in winners:
            over_seeds(winner, "winner", searched, spec.search.average)
            # Folds calibrate by the models that the search has trained, and the saved one lends its embeddings.
            calibrated = final if plan.selection.folds else self.task
            calibration = [eval_set.pictures for eval_set in plan.calibration_sets]
            everything = self.task.on(plan.index.of_sources("train", "val", "test"))
            for task, sets in [(calibrated, calibration), *[(everything, [])] * spec.final_fit]:
                for step, lab in _steps(winner, task, sets):
                    is_open = any(is_within(key, step.depends_on) for key in searched)
                    self._add(step, lab, winner, "rows", not is_open)
        for name, winner in product(plan.rows, winners):
            row = spec.ensemble.with_values(settled[name]) if name in settled else self._row(name, winner)
            grid = {} if name in settled or not plan.eval_sets else plan.tuning_of(name)
            left_open = set() if name in spec.compare.rows else searched - plan.rows[name].keys()
            inherited = [key for key in left_open if is_within(key, ["encoders", "align", "prompts.use"])]
            cells = [*map(row.with_values, cells_of(grid))]
            for cell in cells if grid else ():
                for step, lab in self._steps_of_a_trial(cell):
                    self._add(
                        step, lab, cell, "rows", not any(is_within(key, step.depends_on) for key in inherited)
                    )
            over_seeds(cells[0], "rows", [*inherited, *grid])

    def _costliest_winners(self) -> list[EnsembleSettings]:
        """One on each candidate, since the winner may mix them all."""

        def weight(ensemble: Ensemble) -> tuple[int, int]:
            costly = [step for step in ensemble.steps if step.stage.costly]
            return sum(step.stage.heavy for step in costly), len(costly)

        winners: dict[str | None, EnsembleSettings] = {}
        for ensemble in sorted(self.plan.searched, key=weight, reverse=True):
            winners.setdefault(ensemble.settings.candidate, ensemble.settings)
        return list(winners.values())

    def _row(self, name: str, winner: EnsembleSettings) -> EnsembleSettings:
        row = self.plan.spec.ensemble.with_values(self.plan.rows[name])
        if name not in self.plan.spec.compare.rows:
            with suppress(InputError):
                towers = winner.model_dump(include={"candidate", "encoders", "align"})
                Ensemble(on_winners := row.with_values(towers), self.task).check()
                return on_winners
        return row

    def _steps_of_a_trial(self, settings: EnsembleSettings) -> Iterator[tuple[Step, Lab]]:
        pictures = [eval_set.pictures for eval_set in self.plan.eval_sets.values()]
        for task in self.plan.selection.tasks(self.task):
            yield from _steps(settings, task, pictures)

    def _differs_by_trial(self, step: Step, lab: Lab) -> bool:
        """Frozen towers come in a few kinds, and each embeds before the search."""
        return any(map(self.plan.is_searched, lab.tower.steps if step.stage.per_picture else [step]))

    def _most_distinct(self, works: Sequence[Work], slots: int, trained: int) -> float:
        """How many trials can differ in these steps."""
        plan, space = self.plan, self.plan.spec.space

        def values_of(keys: Iterable[str]) -> float:
            """The spec's own values are tried too, wherever they lie."""
            dimensions = {key: space.dimensions[key].model_copy(update={"when": {}}) for key in keys}
            outside = any(not dimension.holds(space.own[key]) for key, dimension in dimensions.items())
            return Space(dimensions, space.own).size({}) + outside

        def reaching(steps: Iterable[Step]) -> set[str]:
            read = {"candidate", *(key for step in steps for key in step.depends_on)}
            return {key for key in space.dimensions if is_within(key, read)}

        keys = reaching(work.step for work in works)
        costly = reaching(step for ensemble in plan.searched for step in ensemble.steps if step.stage.costly)
        methods = len({work.lab.recipe.method for work in works}) if "method" in keys else 1
        most = methods * values_of(keys - {"method"})
        if keys <= costly:
            heads = values_of(space.dimensions.keys() - costly)
            return min(most, max(1, most_projectors(plan.spec, plan.trials, slots, heads) - trained))
        return most

    def _add(
        self,
        step: Step,
        lab: Lab,
        settings: EnsembleSettings,
        phase: Phase,
        may_be_stored: bool = True,
        runs: int = 1,
    ) -> None:
        if work := self._unseen(step, lab, settings, phase, may_be_stored):
            self.works.append(replace(work, runs=runs))

    def _unseen(
        self, step: Step, lab: Lab, settings: EnsembleSettings, phase: Phase, may_be_stored: bool
    ) -> Work | None:
        """None for a step that is counted already, or stored."""
        if (identity := self._identity(step, lab)) in self._seen:
            return None
        self._seen.add(identity)
        if step.stage == EMBED:
            images = self._new_images(step, lab, may_be_stored)
        else:
            images = 0 if may_be_stored and self._stored(step, lab) is not None else lab.rows
            images = min(images, len(lab.task.train)) if step.stage.heavy else images
        return Work(step, lab, settings.candidate, phase, 1, images) if images else None

    def _new_images(self, step: Step, lab: Lab, may_be_stored: bool) -> int:
        pictures = step.inputs["pictures"]
        if isinstance(pictures, Node):
            pictures = Computation(_StoredOnly(self.store))(pictures)
        counted = self._embedded[self._identity(lab.tower, lab)]
        new = {digest: at for at, digest in enumerate(pictures.digests) if digest not in counted}
        counted |= new.keys()
        if new and may_be_stored and (tower := self._stored(lab.tower, lab)) is not None:
            rest = pictures if len(new) == len(pictures) else pictures.take(list(new.values()))
            return PictureStage(self.store, EMBED, {"tower": tower}).count_new(rest)
        return len(new)

    def _stored(self, node: Node[Any], lab: Lab) -> Any:
        if not any(self._identity(step, lab) in self._missing for step in node.steps):
            with suppress(_NotStored, StorageError):
                return Computation(_StoredOnly(self.store))(node)
        self._missing.add(self._identity(node, lab))
        return None

    def _identity(self, node: Node[Any], lab: Lab) -> Hashable:
        if node not in self._identities:
            sections = {key.partition(".")[0] for key in node.depends_on}
            values = {
                key: value
                for key, value in flatten(lab.recipe.model_dump(mode="json", include=sections)).items()
                if is_within(key, node.depends_on) and key.rpartition(".")[2] not in UNHASHED
            }
            stage = node.stage if isinstance(node, Step) else None
            pictures = node.inputs.get("pictures") if stage == EMBED else None
            data = lab.task.train if pictures is None or isinstance(pictures, Node) else pictures
            self._identities[node] = (
                stage and stage.name,
                json.dumps(values),
                node.inputs.get("seed"),
                None if stage in (None, ANCHORS) else data.fingerprint,
                tuple(self._identity(step, lab) for step in node.steps if step is not node),
            )
        return self._identities[node]


def _steps(settings: EnsembleSettings, task: Task, scored: Sequence[Pictures]) -> Iterator[tuple[Step, Lab]]:
    """Of fitting a model, and of embedding the pictures that it is scored on."""
    ensemble = Ensemble(settings, task)
    for lab, head in zip(ensemble.labs, ensemble.heads, strict=True):
        nodes = [head, *map(lab.embedded, scored)]
        yield from ((step, lab) for node in nodes for step in node.steps if not step.stage.brief)

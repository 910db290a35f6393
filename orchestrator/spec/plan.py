"""Everything that can be known and checked before Ray starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

from orchestrator.spec.document import Document
from orchestrator.spec.imbalance import for_imbalance
from orchestrator.spec.indexing import index_for
from orchestrator.spec.messages import located
from orchestrator.spec.schema import Spec
from orchestrator.spec.variants import blaming, changed, variants_of
from orchestrator.storage.records import SweepFolder
from widin.core.errors import InputError
from widin.core.graph import Step
from widin.core.settings import is_within
from widin.cropping import resolve_detector
from widin.data import Index
from widin.encoders import load_image, load_text, resolve
from widin.encoders.files import Files
from widin.evaluation.calibrating import calibration_sets
from widin.evaluation.folds import folds_of
from widin.evaluation.selection import VAL, Selection
from widin.fitting.lab import Task
from widin.methods import method_of
from widin.methods.checks import SINGLE_LABEL
from widin.methods.ensemble import Ensemble
from widin.model.kinds import ONE_CLASS, SEVERAL_CLASSES
from widin.model.scoring import EvalSet
from widin.recipe.ensemble import DEFAULT_BASELINES, PLAIN, EnsembleSettings
from widin.recipe.rules import RULES
from widin.recipe.sections import Recipe

DEFAULT_TRIALS, MOST_CELLS = 20, 100_000


@dataclass(frozen=True)
class Plan:
    spec: Spec
    document: Document
    index: Index
    task: Task
    variants: Sequence[EnsembleSettings]
    """The spec's own model, and one for each listed value and each end of a range."""
    rows: Mapping[str, Mapping[str, Any]]
    """The comparison's rows other than the winner, each as its changes to the spec."""

    @cached_property
    def selection(self) -> Selection:
        rule = RULES[self.spec.search.select]
        folds = folds_of(self.index, self.spec.restyle, self.fine_tunes) if rule.images == "folds" else []
        return Selection(rule, self.task.kind, folds)

    @cached_property
    def eval_sets(self) -> dict[str, EvalSet]:
        return self.selection.eval_sets(self.index, self.spec.restyle)

    @cached_property
    def calibration_sets(self) -> list[EvalSet]:
        return calibration_sets(self.index, self.spec.restyle, self.selection)

    @cached_property
    def ensembles(self) -> list[Ensemble]:
        """Of each variant, and then of each row."""
        rows = map(self.spec.ensemble.with_values, self.rows.values())
        return [Ensemble(settings, self.task) for settings in (*self.variants, *rows)]

    @property
    def searched(self) -> list[Ensemble]:
        """Of each variant."""
        return self.ensembles[: len(self.variants)]

    @property
    def steps(self) -> list[Step]:
        return [step for ensemble in self.ensembles for step in ensemble.steps]

    @cached_property
    def recipes(self) -> list[Recipe]:
        return [component.recipe for ensemble in self.ensembles for component in ensemble.components]

    @property
    def fine_tunes(self) -> bool:
        return any(recipe.align.mode == "finetune" for recipe in self.recipes)

    @cached_property
    def refits(self) -> bool:
        """A tower that was fine-tuned on the validation images could not be calibrated on them."""
        return self.spec.refit and not self.fine_tunes and len(self.index.of_sources("val")) > 0

    def final_task(self, task: Task) -> Task:
        """What the saved model and the comparison's rows train on."""
        return task.on(self.index.of_sources("train", "val")) if self.refits else task

    @cached_property
    def trials(self) -> int:
        space = self.spec.space
        wanted = self.spec.search.trials or (
            DEFAULT_TRIALS if self.spec.search.samples_some_key else MOST_CELLS
        )
        if not space.finite:
            return wanted
        starts = self.spec.starts
        others = (cell for cell in space.cells() if cell not in starts)
        return sum(1 for _ in islice(chain(starts, others), wanted))

    @property
    def model_files(self) -> list[Files]:
        refs = [ref for towers in self.task.towers.values() for ref in (towers.image, towers.text) if ref]
        return [
            *dict.fromkeys(files for ref in (*refs, *self.task.detectors.values()) for files in ref.files)
        ]

    @property
    def revisions(self) -> dict[str, str]:
        """The commit of each model on the hub."""
        return {files.location: files.revision for files in self.model_files if files.revision}

    def tuning_of(self, row: str) -> dict[str, Sequence[Any]]:
        """Its method's grid, over the keys that the row leaves open."""
        tuning = method_of(self.spec.ensemble.with_values(self.rows[row])).tuning
        return {key: values for key, values in tuning.items() if key not in self.rows[row]}

    def is_searched(self, step: Step) -> bool:
        """Whether trials can differ in it, other than by their candidate."""
        return any(is_within(key, step.depends_on) for key in self.spec.search.space.keys() - {"candidate"})

    def needs_of_a_trial(self) -> tuple[int, bool]:
        """Its number of workers, and whether it trains a tower, for which each takes a whole GPU."""
        steps = [step for ensemble in self.searched for step in ensemble.steps if self.is_searched(step)]
        heavy = any(step.stage.heavy and step.stage.costly for step in steps)
        return max((step.workers for step in steps), default=1), heavy

    @property
    def notes(self) -> list[str]:
        files = ", ".join(dict.fromkeys(str(plugin.file) for plugin in self.spec.loaded.values()))
        outside = ", ".join(self.spec.space.outside(self.spec.space.own_point()))
        first = [f"One trial has the spec's own values, which lie outside the search space in {outside}."]
        return [
            *self.index.notes,
            *first * bool(outside),
            *([f"This spec runs Python code from {files}."] if files else []),
        ]


def make_plan(
    spec: Spec,
    document: Document,
    progress: Callable[[int, int], None] | None = None,
    index: Index | None = None,
    sweep: SweepFolder | None = None,
) -> Plan:
    """Raises InputError for whatever would fail later. A `sweep` that has trials keeps its splits."""
    with located(document):
        variants = [spec.ensemble, *variants_of(spec)]
        rows = {
            name: changed(spec.ensemble, row, f"compare.rows.{name}")
            for name, row in spec.compare.rows.items()
        }
        models = *variants, *rows.values()
        with blaming("members" if spec.members else "blend.average_with"):
            recipes = [component.recipe for settings in models for component in settings.components]
        index = index or index_for(spec.data, sweep, progress)
        if (adapted := for_imbalance(spec, variants, index)) is not None:
            return make_plan(adapted, document, index=index)
        guides = {recipe.cropping.detector for recipe in recipes if recipe.cropping.guide == "detector"}
        with document.downloading():
            towers = {
                config: resolve(config)
                for config in dict.fromkeys(recipe.encoders for recipe in (*variants, *recipes))
            }
            detectors = {name: resolve_detector(name) for name in guides}
        task = Task(
            train=index.of_sources("train"),
            classes=index.classes,
            names=index.names,
            sources=index.sources,
            targets=index.targets,
            towers=towers,
            detectors=detectors,
            validation=Selection(RULES[spec.search.select]).eval_sets(index, spec.restyle).get(VAL),
            kind=SEVERAL_CLASSES if index.multi_label else ONE_CLASS,
            pauses=spec.search.prune,
        )
        for settings in variants:
            Ensemble(settings, task).check()
        for name, settings in rows.items():
            with blaming(f"compare.rows.{name}"):
                Ensemble(settings, task).check()
        plan = Plan(spec, document, index, task, variants, _baselines(spec, task) | spec.compare.rows)
        _check_evidence(plan)
        _check_checkpoints(plan)
        return plan


def _check_evidence(plan: Plan) -> None:
    if plan.spec.search.select == "oracle" and not plan.index.targets:
        raise InputError("Oracle selection needs a target domain.", "search.select")
    if not plan.task.kind.exclusive:
        _check_multi_label(plan)
    if plan.selection.holds_out and len(plan.index.sources) < 2:
        raise InputError(
            "This rule holds out one source at a time, so data.source must list several.", "search.select"
        )
    if (plan.selection.holds_out or plan.selection.folds) and plan.spec.search.prune:
        raise InputError(
            "Trials cannot be pruned under a rule that trains each several times.", "search.prune"
        )
    if not plan.eval_sets and plan.trials > 1:
        raise InputError("A search needs validation images, and the source has none.", "data.val_fraction")


def _check_checkpoints(plan: Plan) -> None:
    """Only building a tower shows whether a user's own weights fit it."""
    labs = [lab for ensemble in plan.ensembles for lab in ensemble.labs if lab.recipe.encoders.image_weights]
    try:
        for image in {lab.towers.image for lab in labs}:
            load_image(image)
        for text in {lab.towers.text for lab in labs if lab.uses_text and lab.towers.joint}:
            assert text is not None
            load_text(text)
    except InputError as error:
        error.key = error.key if error.key == "encoders.image_size" else "encoders.image_weights"
        raise


def _check_multi_label(plan: Plan) -> None:
    spec = plan.spec
    if not len(plan.task.train):
        raise InputError(
            "A multi-label model needs training images, to learn when a class is present.",
            "data.test_fraction",
        )
    given = {
        "search.select": plan.selection.rule.images in ("restyled", "folds") or plan.selection.rule.balanced,
        "search.prune": spec.search.prune,
        "data.long_tail": spec.data.long_tail,
        "compare.details": spec.compare.details,
    }
    if key := next((key for key, value in given.items() if value), None):
        raise InputError(SINGLE_LABEL, key)


def _baselines(spec: Spec, task: Task) -> dict[str, Mapping[str, Any]]:
    rows: dict[str, Mapping[str, Any]] = {}
    for method in DEFAULT_BASELINES if spec.compare.baselines is None else spec.compare.baselines:
        settings = spec.ensemble.with_values(row := {"method": method, **PLAIN})
        if method_of(settings).lacks(task):
            continue
        try:
            with blaming("compare.baselines"):
                Ensemble(settings, task).check()
            rows[method] = row
        except InputError:
            if spec.compare.baselines is not None:
                raise
    return rows

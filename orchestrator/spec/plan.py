"""Everything that can be known and checked before Ray starts."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from orchestrator.spec.bundled import locate
from orchestrator.spec.candidates import settle
from orchestrator.spec.document import Document
from orchestrator.spec.imbalance import for_imbalance
from orchestrator.spec.messages import located
from orchestrator.spec.plugins import load_plugins
from orchestrator.spec.schema import Spec
from orchestrator.spec.variants import blaming, changed, variants_of
from orchestrator.storage.results import MEAN_PRECISION
from widin.core.errors import InputError, suggest
from widin.core.keys import UNHASHED
from widin.core.settings import is_within
from widin.cropping import resolve_detector
from widin.data import Index, build_index
from widin.encoders import resolve
from widin.evaluation.calibrating import calibration_sets
from widin.evaluation.imbalance import class_extremes
from widin.evaluation.selection import RULES, VAL, Rule, eval_set_of
from widin.fitting.class_names import read_alike
from widin.fitting.lab import Task
from widin.methods import method_named
from widin.methods.base import Step
from widin.methods.checks import SINGLE_LABEL
from widin.methods.recipe import DEFAULT_BASELINES, PLAIN, Recipe, matters_at_zero
from widin.model.scoring import EvalSet
from widin.plugins.loading import LOADED, Plugin

GivenSpec = str | os.PathLike[str] | Mapping[str, Any]
"""A file, the name of a bundled spec, or the keys themselves."""
DEFAULT_TRIALS, MOST_CELLS = 20, 100_000


@dataclass(frozen=True)
class Plan:
    spec: Spec
    document: Document
    index: Index
    task: Task
    variants: Sequence[Recipe]
    """The spec's recipe, and one for each listed value and each end of a range."""
    rows: Mapping[str, Mapping[str, Any]]
    """The comparison's rows other than the winner, each as its changes to the spec."""
    download_seconds: float = 0
    """The time that fetching and fingerprinting the models took."""

    @property
    def rule(self) -> Rule:
        rule = RULES[self.spec.search.select]
        if self.index.multi_label:
            return replace(rule, sentence=re.sub("(mean )?accuracy", MEAN_PRECISION, rule.sentence))
        return rule

    @cached_property
    def eval_sets(self) -> dict[str, EvalSet]:
        return self.rule.eval_sets(self.index, self.spec.restyle)

    @cached_property
    def calibration_sets(self) -> list[EvalSet]:
        if self.index.multi_label:
            images = self.index.of_sources("val")
            return [eval_set_of(images if len(images) else self.task.train)]
        return calibration_sets(self.index, self.spec.restyle, self.rule)

    @cached_property
    def recipes(self) -> list[Recipe]:
        """Each variant and row, with the heads and members that it is made of."""
        rows = [self.spec.recipe.with_values(row) for row in self.rows.values()]
        return [part for one in (*self.variants, *rows) for part in one.parts]

    @cached_property
    def refits(self) -> bool:
        """A tower that was fine-tuned on the validation images could not be calibrated on them."""
        fine_tunes = any(recipe.align.mode == "finetune" for recipe in self.recipes)
        return self.spec.refit and not fine_tunes and len(self.index.of_sources("val")) > 0

    @cached_property
    def trials(self) -> int:
        search, space = self.spec.search, self.spec.space
        is_grid = search.sampler == "grid" or all(one.grid for one in space.dimensions.values())
        wanted = search.trials or (MOST_CELLS if is_grid else DEFAULT_TRIALS)
        if not space.finite:
            return wanted
        own = space.own_point()
        return 1 + sum(1 for _ in islice((cell for cell in space.cells() if cell != own), wanted - 1))

    def searched_steps(self, recipe: Recipe) -> list[Step]:
        """The first step that a searched key touches, and all after it. Each candidate has a chain of its own."""
        steps = recipe.steps()
        touched = (
            at
            for at, step in enumerate(steps)
            if any(is_within(key, step.keys) for key in self.spec.search.space.keys() - {"candidate"})
        )
        return steps[next(touched, len(steps)) :]

    @cached_property
    def plugins(self) -> list[Plugin]:
        return list(LOADED.values())

    @property
    def notes(self) -> list[str]:
        files = ", ".join(dict.fromkeys(str(plugin.file) for plugin in self.plugins))
        return [*self.index.notes, *([f"This spec runs Python code from {files}."] if files else [])]

    @cached_property
    def cautions(self) -> list[str]:
        """Warnings about the data, which go at the top of the report."""
        texts = {self.task.towers[one.encoders].text for one in self.recipes if one.uses_text}
        alike = {text.name: read_alike(text, self.task.names) for text in texts if text}
        return self._imbalance() + [
            f"The text tower {name} reads these class names as the same tokens, so it cannot tell them apart: "
            f"{'; '.join(', '.join(group[:8]) for group in groups[:4])}. Word them with data.class_names."
            for name, groups in sorted(alike.items())
            if groups
        ]

    def _imbalance(self) -> list[str]:
        if (extremes := class_extremes(self.task.train)) is None:
            return []
        sizes = " and ".join(f"'{self.index.classes[label]}' has {count:,}" for label, count in extremes)
        advice = (
            "so trials are chosen by balanced accuracy, in which every class counts the same."
            if self.rule.balanced
            else "so plain accuracy hides the rare ones. To choose by balanced accuracy, use --set search.balance=true."
        )
        return [f"The classes are imbalanced ({sizes} training images), {advice}"]

    @cached_property
    def warnings(self) -> list[str]:
        read = {key for recipe in self.variants for step in recipe.steps() for key in step.keys}
        idle = [
            key
            for key, dimension in self.spec.search.space.items()
            if not (is_within(key, read) or (0 in (dimension.values or ()) and matters_at_zero(key, read)))
            or key.split(".")[-1] in UNHASHED
            or key not in self.spec.space.point_with({key: dimension.samples[0]})
        ]
        warnings = [f"{key} is searched, but cannot change a result with these settings." for key in idle]
        if self.spec.search.trials and self.trials < self.spec.search.trials:
            warnings.append(f"The search space holds only {self.trials} distinct trial(s).")
        left_out = defaultdict(list)
        for name in self.spec.compare.baselines or ():
            if name not in self.rows:
                left_out[method_named(name).lacks(self.task)].append(name)
        warnings += [
            f"With {lack}, these are left out: {', '.join(names)}." for lack, names in left_out.items()
        ]
        domains = self.index.domains
        if any(method_named(recipe.method).told_target for recipe in self.recipes):
            warnings += [
                f"prompts.domains.{name} is unused: there is no such domain. {suggest(name, domains)}"
                for name in self.spec.prompts.domains
                if name not in domains
            ]
        names = [plugin.name for plugin in self.plugins]
        warnings += [
            f"plugins.{name} is unused: the spec names no such method. {suggest(name, names)}"
            for name in self.spec.plugins
            if name not in names
        ]
        read = {key for recipe in self.recipes for step in recipe.steps() for key in step.keys}
        terms = (f"loss.terms.{name}" for name in self.spec.loss.terms)
        warnings += [
            f"{key} is unused: no method here trains that stage." for key in terms if key not in read
        ]
        if self.spec.search.select == "oracle":
            warnings.append(self.rule.note)
        return warnings


def read_spec(
    given: GivenSpec, assignments: Sequence[str] = (), *, search: bool = True
) -> tuple[Spec, Document]:
    """Without `search`, the spec's own values alone, under the name `<name>-run`."""
    document = Document()
    if isinstance(given, Mapping):
        document.include_values(given)
    else:
        document.include(locate(os.fspath(given), Path.cwd()))
    for assignment in assignments:
        document.set(assignment)
    with located(document):
        settle(document.tree)
        load_plugins(document)
        spec = Spec.model_validate(document.tree)
        if not search:
            own_values = {
                "name": f"{spec.name}-run",
                "search": spec.search.model_dump(include={"select", "balance"}, exclude_defaults=True),
            }
            spec = Spec.model_validate(document.tree | own_values)
    return spec, document


def make_plan(
    spec: Spec,
    document: Document,
    progress: Callable[[int, int], None] | None = None,
    index: Index | None = None,
) -> Plan:
    """Raises InputError for whatever would fail later."""
    with located(document):
        variants = [spec.recipe, *variants_of(spec)]
        rows = {
            name: changed(spec.recipe, row, f"compare.rows.{name}") for name, row in spec.compare.rows.items()
        }
        with blaming("members" if spec.members else "blend.average_with"):
            parts = spec.recipe.parts
        index = index or build_index(spec.data, progress, user_cache_path("widin-orch") / "index")
        if (adapted := for_imbalance(spec, variants, index)) is not None:
            return make_plan(adapted, document, index=index)
        recipes = [*variants, *rows.values(), *parts]
        detectors = {one.cropping.detector for one in recipes if one.cropping.guide == "detector"}
        began = time.monotonic()
        task = Task(
            train=index.of_sources("train"),
            classes=index.classes,
            names=index.names,
            sources=index.sources,
            targets=index.targets,
            towers={config: resolve(config) for config in dict.fromkeys(one.encoders for one in recipes)},
            detectors={name: resolve_detector(name) for name in detectors},
            precision="fp32",
            validation=RULES[spec.search.select].eval_sets(index, spec.restyle).get(VAL),
            multi_label=index.multi_label,
        )
        download_seconds = time.monotonic() - began
        for recipe in (*variants, *parts):
            recipe.check(task)
        for name, recipe in rows.items():
            with blaming(f"compare.rows.{name}"):
                recipe.check(task)
        plan = Plan(
            spec,
            document,
            index,
            task,
            variants,
            _baselines(spec, task) | spec.compare.rows,
            download_seconds,
        )
        _check_evidence(plan)
        return plan


def _check_evidence(plan: Plan) -> None:
    if plan.spec.search.select == "oracle" and not plan.index.targets:
        raise InputError("Oracle selection needs a target domain.", "search.select")
    if plan.index.multi_label:
        _check_multi_label(plan)
    if plan.rule.holds_out and len(plan.index.sources) < 2:
        raise InputError(
            "This rule holds out one source at a time, so data.source must list several.", "search.select"
        )
    if plan.rule.holds_out and plan.spec.search.prune:
        raise InputError(
            "Trials cannot be pruned under a rule that trains each several times.", "search.prune"
        )
    if not plan.eval_sets and plan.trials > 1:
        raise InputError("A search needs validation images, and the source has none.", "data.val_fraction")


def _check_multi_label(plan: Plan) -> None:
    spec = plan.spec
    if not len(plan.task.train):
        raise InputError(
            "A multi-label model needs training images, to learn when a class is present.",
            "data.test_fraction",
        )
    given = {
        "search.select": plan.rule.steady or plan.rule.balanced,
        "search.prune": spec.search.prune,
        "data.long_tail": spec.data.long_tail,
        "compare.details": spec.compare.details,
    }
    if key := next((key for key, value in given.items() if value), None):
        raise InputError(SINGLE_LABEL, key)


def _baselines(spec: Spec, task: Task) -> dict[str, Mapping[str, Any]]:
    rows: dict[str, Mapping[str, Any]] = {}
    for method in DEFAULT_BASELINES if spec.compare.baselines is None else spec.compare.baselines:
        if method_named(method).lacks(task):
            continue
        row = {"method": method, **PLAIN}
        try:
            with blaming("compare.baselines"):
                spec.recipe.with_values(row).check(task)
            rows[method] = row
        except InputError:
            if spec.compare.baselines is not None:
                raise
    return rows

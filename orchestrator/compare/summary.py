"""From the rows' scores to `results.json` and `predictions.parquet`."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from statistics import fmean, stdev
from typing import Any

import pyarrow as pa
import torch

from orchestrator.compare.cautions import class_name_warnings, convergence_warnings, near_copy_warnings
from orchestrator.compare.predictions import predictions_of
from orchestrator.compare.rows import Repeat, Row, held_out_sets
from orchestrator.runtime.session import Session
from orchestrator.storage.records import TrialRecord, ranked
from orchestrator.storage.results import (
    BEST,
    MEAN_PRECISION,
    MethodResult,
    Results,
    SavedEncoder,
    SavedHead,
    SavedModel,
    Spread,
    TrialSummary,
)
from widin.core.intervals import images_worth
from widin.core.settings import flatten
from widin.evaluation import metrics
from widin.evaluation.imbalance import class_extremes
from widin.evaluation.probing import can_probe, probe_figures
from widin.evaluation.selection import truth_of
from widin.methods import method_named
from widin.methods.recipe import PLAIN, Recipe
from widin.model.scoring import Scores, percent
from widin.model.towers import embed

MOST_COLUMNS = 12


class Summary:
    def __init__(self, session: Session, rows: Mapping[str, Row]) -> None:
        self._session, self._rows = session, rows
        self._spec, self._index = session.plan.spec, session.plan.index
        self._tests = held_out_sets(self._index)
        self._labels = {domain: truth_of(images) for domain, images in self._tests.items()}
        self._task = session.final_task
        self._extremes = class_extremes(session.task.train)

    def results(self, trials: list[TrialRecord], notes: Sequence[str], warnings: Sequence[str]) -> Results:
        spec, index, published = self._spec, self._index, self._spec.published
        return Results(
            name=spec.name,
            selection=spec.search.select,
            selection_note=self._session.plan.rule.note if len(trials) > 1 else self._no_search_note(),
            source=index.source,
            sources=index.sources,
            targets=index.targets,
            classes=index.classes,
            counts=index.counts(),
            skipped_images=index.skipped,
            notes=[*self._session.plan.notes, *notes, *self._unequal_footings(), *self._training_notes()],
            warnings=[
                *warnings,
                *near_copy_warnings(self._session, self._rows),
                *convergence_warnings(self._rows[BEST].repeats[0].curves),
                *class_name_warnings(self._session, self._rows[BEST].repeats[0].recipe),
            ],
            exact_copies={domain: count for domain, count in index.copies_of_training().items() if count},
            majority_share=self._majority_share(),
            balanced_images=self._balanced_images(),
            ranked_by=MEAN_PRECISION
            if index.multi_label
            else "balanced accuracy"
            if self._extremes and self._session.plan.rule.balanced
            else "accuracy",
            chosen=self._chosen(),
            best_trial=ranked(trials)[0].number,
            trials=[TrialSummary(**one.model_dump(include=set(TrialSummary.model_fields))) for one in trials],
            saved_model=self._accuracies(self._rows[BEST].repeats[0].scores),
            methods={name: self._method(name, row) for name, row in self._rows.items()},
            published=published.rows if published else {},
            published_in=published.where if published else None,
            curves=self._rows[BEST].repeats[0].curves,
        )

    def predictions(self) -> pa.Table:
        return predictions_of(self._rows, self._labels, self._index.multi_label)

    def members(self, trials: Sequence[Sequence[int]]) -> list[SavedEncoder]:
        """`trials` are as in Winner. A spec that names its own members has one trial for them all."""
        winner, runner = self._rows[BEST].repeats[0].recipe, self._session.pipeline()
        weights = [one.weight for one in winner.members] or [1]

        def described(member: Recipe, weight: float, numbers: Sequence[int]) -> SavedEncoder:
            heads = [
                SavedHead(
                    trial=numbers[at * len(numbers) // len(member.averaged)],
                    kind=method_named(one.method).noun,
                    blended=one.zero_shot_share(one.lab(self._task, runner)) > 0
                    and method_named(one.method).training_images != "none",
                )
                for at, one in enumerate(member.averaged)
            ]
            return SavedEncoder(
                encoder=member.encoders.image,
                fine_tuned=member.align.mode == "finetune",
                weight=weight / sum(weights),
                heads=heads,
            )

        return list(map(described, winner.mixed, weights, cycle(trials)))

    def _chosen(self) -> dict[str, Any]:
        recipes = self._spec.recipe, self._rows[BEST].repeats[0].recipe
        own, winners = (flatten(one.model_dump(mode="json")) for one in recipes)
        return {key: value for key, value in winners.items() if value != own.get(key)}

    def _unequal_footings(self) -> list[str]:
        winner = self._rows[BEST].repeats[0].recipe
        return [
            f"The baseline {name} cannot run with the winner's `{section}` settings, so it has the spec's own."
            for name, row in self._rows.items()
            for section in ("encoders", "align")
            if name in self._session.plan.rows
            and name not in self._spec.compare.rows
            and getattr(row.repeats[0].recipe, section) != getattr(winner, section)
        ]

    def _training_notes(self) -> list[str]:
        refitted = "Once the settings were chosen, every row was trained on the validation images too."
        return [refitted] * self._session.plan.refits

    def _no_search_note(self) -> str:
        tuned = any(
            method_named(row.repeats[0].recipe.method).tuning
            for name, row in self._rows.items()
            if name != BEST
        )
        tuning = self._session.plan.rule.explain("the baselines' settings")
        return "There was no search." + (f" {tuning}" if tuned and self._session.plan.eval_sets else "")

    def _by_role(
        self, figures: Mapping[str, float], pool: Callable[[list[float]], float] = fmean
    ) -> dict[str, float]:
        """A figure for each domain, pooled as `source` and as `target`."""
        roles = {"source": self._index.sources, "target": self._index.targets}
        found = {role: [figures[one] for one in some if one in figures] for role, some in roles.items()}
        return {role: pool(some) for role, some in found.items() if some}

    def _accuracies(self, scores: Mapping[str, Scores]) -> SavedModel:
        accuracy = {domain: metrics.headline(one, self._labels[domain]) for domain, one in scores.items()}
        overall = self._by_role(accuracy)
        targets = {domain: one for domain, one in accuracy.items() if domain in self._index.targets}
        return SavedModel(source=overall.get("source"), target=overall.get("target"), domains=targets)

    def _balanced(self, repeat: Repeat) -> dict[str, float]:
        return self._by_role(
            {
                domain: metrics.mean_class_accuracy(repeat.scores[domain].correct(labels), labels)
                for domain, labels in self._labels.items()
            }
        )

    def _majority_share(self) -> dict[str, float]:
        if self._extremes is None:
            return {}
        (largest, _), _ = self._extremes
        return self._by_role({domain: percent(labels == largest) for domain, labels in self._labels.items()})

    def _balanced_images(self) -> dict[str, float]:
        if self._extremes is None:
            return {}
        worth = {
            domain: images_worth(labels.unique(return_counts=True)[1].tolist())
            for domain, labels in self._labels.items()
        }
        return self._by_role(worth, lambda some: some[0] if len(some) == 1 else images_worth(some))

    def _method(self, name: str, row: Row) -> MethodResult:
        recipe = row.repeats[0].recipe
        each = [self._accuracies(repeat.scores) for repeat in row.repeats]
        overall = _spreads([one.model_dump(include={"source", "target"}, exclude_none=True) for one in each])
        source, target = overall.get("source"), overall.get("target")
        details = [self._details(repeat) for repeat in row.repeats]
        plans = [scores.crops for scores in row.repeats[0].scores.values() if scores.crops]
        return MethodResult(
            label=self._label(name, row),
            method=recipe.method,
            baseline=name != BEST and name not in self._spec.compare.rows,
            settings={
                key: value for key, value in row.changes.items() if key not in PLAIN or value != PLAIN[key]
            },
            told_target=any(method_named(part.method).told_target for part in recipe.parts),
            seeds=len(each),
            source=source.mean if source else None,
            source_std=source.std if source else None,
            target=target.mean if target else None,
            target_std=target.std if target else None,
            domains=_spreads([one.domains for one in each]),
            balanced=_spreads([*map(self._balanced, row.repeats)]) if self._extremes else {},
            details={title: _spreads([one[title] for one in details]) for title in details[0]},
            by_object_size=self._by_object_size(row),
            uncropped_images=sum(int((~plan.found).sum()) for plan in plans)
            if row.repeats[0].model.detector
            else None,
        )

    def _label(self, name: str, row: Row) -> str:
        if name in self._spec.compare.rows:
            return name
        recipe = row.repeats[0].recipe
        method = method_named(recipe.method)
        label = (recipe.align.mode != "none" and method.aligned_label) or method.label
        if recipe.blend.average_with:
            label = f"average of {len(recipe.averaged)} heads"
        if recipe.members:
            label = f"mix of {len(recipe.members)} encoders"
        elif "candidate" in self._spec.search.space:
            label += f" on {recipe.candidate}"
        label += ", cropped" if recipe.cropping.active else ""
        if name == BEST:
            label = self._spec.compare.label or label
        return f"best ({label})" if name == BEST and self._spec.search.space else label

    def _details(self, repeat: Repeat) -> dict[str, dict[str, float]]:
        index, wanted, scores = self._index, self._spec.compare.details, repeat.scores
        tables: dict[str, dict[str, float]] = {}
        sources = [domain for domain in index.sources if domain in scores]
        if len(sources) > 1:
            title = f"{'Mean average precision' if index.multi_label else 'Accuracy'} (%) on each source"
            tables[title] = {one: metrics.headline(scores[one], self._labels[one]) for one in sources}
        if index.multi_label:
            return tables | self._by_class(scores) if scores else {}
        correct = {domain: one.correct(self._labels[domain]) for domain, one in scores.items()}
        for domain in scores if "top_k" in wanted else ():
            figures = metrics.top_k(scores[domain], self._labels[domain])
            named = (
                figures
                if domain == index.source
                else {f"{domain} {name}": one for name, one in figures.items()}
            )
            tables.setdefault("Top-k accuracy (%), and mean similarity of the right answers", {}).update(
                named
            )
        if "class_frequency" in wanted and sources:
            tables["Accuracy (%) by the class's training images"] = metrics.by_class_frequency(
                torch.cat([correct[domain] for domain in sources]),
                torch.cat([self._labels[domain] for domain in sources]),
                torch.tensor(self._task.train.labels),
                len(index.classes),
            )
        if grouped := {domain: images.groups for domain, images in self._tests.items() if images.groups}:
            groups = [group for some in grouped.values() for group in some]
            tables["Accuracy (%) by group"] = metrics.by_group(
                torch.cat([correct[domain] for domain in grouped]), groups, index.group_weights
            )
        if "probes" in wanted and (figures := self._probes(repeat)):
            tables["Accuracy (%) of linear probes on each kind of embedding"] = figures
        return tables

    def _by_class(self, scores: Mapping[str, Scores]) -> dict[str, dict[str, float]]:
        index = self._index
        domains = index.targets or list(scores)
        each = [metrics.average_precisions(scores[one].by_class, self._labels[one]) for one in domains]
        figures = zip(index.classes, torch.stack(each).nanmean(0).tolist(), strict=True)
        title = f"Average precision (%) by class, on the {'targets' if index.targets else 'source'}"
        shown = len(index.classes) <= MOST_COLUMNS
        return {title: {name: one for name, one in figures if not math.isnan(one)}} if shown else {}

    def _probes(self, repeat: Repeat) -> dict[str, float]:
        session, runner = self._session, self._session.pipeline()
        heads = repeat.recipe.representations(self._task, runner, session.rungs)
        if not can_probe(heads):
            return {}
        lab = repeat.recipe.lab(self._task, runner)
        embedded = embed(runner, lab.tower, *([images] for images in self._tests.values()))
        tests = {
            domain: (one, self._labels[domain]) for domain, one in zip(self._tests, embedded, strict=True)
        }
        return probe_figures(
            runner, heads, (lab.embeddings, lab.labels), tests, self._index.sources, repeat.recipe.seed
        )

    def _by_object_size(self, row: Row) -> list[tuple[float, int, float]]:
        sizes = {
            domain: one.object_sizes for domain, one in self._tests.items() if domain in self._index.sources
        }
        sized = {domain: torch.tensor(one) for domain, one in sizes.items() if one is not None}
        if not sized:
            return []
        correct = [
            torch.cat([one.scores[name].correct(self._labels[name]) for name in sized]) for one in row.repeats
        ]
        return metrics.by_object_size(torch.stack(correct).double().mean(0), torch.cat(list(sized.values())))


def _spreads(repeats: Sequence[Mapping[str, float]]) -> dict[str, Spread]:
    columns = {name: [one[name] for one in repeats if name in one] for name in repeats[0]}
    return {
        name: Spread(mean=fmean(values), std=stdev(values) if len(values) > 1 else 0.0)
        for name, values in columns.items()
    }

"""From the rows' scores to `results.json` and `predictions.parquet`."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import torch

from orchestrator.compare.cautions import class_name_warnings, convergence_remarks, near_copy_warnings
from orchestrator.compare.rows import Repeat, Row
from orchestrator.compare.trainings import saved_head, trainings_of
from orchestrator.runtime.session import Session
from orchestrator.spec.collapse import nothing_learnt
from orchestrator.storage.records import TrialRecord, ranked
from orchestrator.storage.results import (
    BEST,
    MethodResult,
    Results,
    SavedEncoder,
    SavedModel,
    Spread,
    TrialSummary,
)
from widin.core.graph import Computation
from widin.core.intervals import images_worth
from widin.core.settings import flatten
from widin.evaluation import metrics
from widin.evaluation.imbalance import class_extremes
from widin.evaluation.probing import can_probe, probe_figures
from widin.methods import method_of
from widin.model.kinds.several_classes import average_precisions
from widin.model.scores import Scores, mean_class_accuracy, percent
from widin.model.towers import embed
from widin.recipe.ensemble import PLAIN

MOST_COLUMNS = 12
REFITTED = "Once the settings were chosen, every row was trained on the validation images too."


class Summary:
    def __init__(self, session: Session, rows: Mapping[str, Row]) -> None:
        self._session, self._rows = session, rows
        self._spec, self._index = session.plan.spec, session.plan.index
        self._tests = self._index.test_sets()
        self._kind, self._winner = session.task.kind, rows[BEST].repeats[0].ensemble
        self._labels = {domain: self._kind.truth(images) for domain, images in self._tests.items()}
        self._extremes = class_extremes(session.task.train)

    def results(
        self,
        trials: list[TrialRecord],
        saved: list[TrialRecord],
        notes: Sequence[str],
        warnings: Sequence[str],
    ) -> Results:
        """`saved` are the trials that the model is made of. A budget or a mix may have dropped a better one."""
        spec, index, published = self._spec, self._index, self._spec.published
        first = saved[0].number
        trainings = trainings_of(self._winner, self._session.pipeline(), first)
        falling, undertrained = convergence_remarks(trainings, self._winner)
        return Results(
            name=spec.name,
            selection=spec.search.select,
            selection_note=self._session.plan.selection.explain()
            if len(trials) > 1
            else self._no_search_note(),
            source=index.source,
            sources=index.sources,
            targets=index.targets,
            classes=index.classes,
            counts=index.counts(),
            training_images=index.training_images(),
            skipped_images=index.skipped,
            notes=[
                *self._session.plan.notes,
                *notes,
                *self._unequal_footings(),
                *[REFITTED] * self._session.plan.refits,
                *falling,
            ],
            warnings=[
                *(unlearnt := nothing_learnt(self._session.plan, trials)),
                *warnings,
                # To a tower that has collapsed, all images are alike.
                *([] if unlearnt else near_copy_warnings(self._session, self._rows)),
                *undertrained,
                *class_name_warnings(self._session, self._winner),
            ],
            exact_copies={domain: count for domain, count in index.copies_of_training().items() if count},
            **self._guessing(),
            ranked_by="balanced accuracy"
            if self._extremes and self._session.plan.selection.rule.balanced
            else self._kind.measure,
            members=self._members(first),
            chosen=self._chosen(),
            best_trial=ranked(saved)[0].number,
            trials=[
                TrialSummary(**trial.model_dump(include=set(TrialSummary.model_fields))) for trial in trials
            ],
            saved_model=self._accuracies(self._rows[BEST].repeats[0].scores),
            methods={name: self._method(name, row) for name, row in self._rows.items()},
            published=published.rows if published else {},
            published_in=published.where if published else None,
            trainings=trainings,
        )

    def _members(self, only_trial: int) -> list[SavedEncoder]:
        runner, components = self._session.pipeline(), self._winner.components
        weights = Computation(runner)(self._winner.weights)

        def described(positions: Sequence[int]) -> SavedEncoder:
            heads = [
                saved_head(
                    components[at], only_trial, at + 1 in positions and components[at + 1].is_blended_in
                )
                for at in [at for at in positions if not components[at].is_blended_in] or positions
            ]
            recipe = components[positions[0]].recipe
            return SavedEncoder(
                encoder=recipe.encoders.image,
                fine_tuned=recipe.align.mode == "finetune",
                weight=sum(weights[at] for at in positions),
                heads=heads,
            )

        return [*map(described, self._winner.by_member(runner))]

    def _chosen(self) -> dict[str, Any]:
        own, winners = (
            flatten(settings.model_dump(mode="json"))
            for settings in (self._spec.ensemble, self._winner.settings)
        )
        return {key: value for key, value in winners.items() if value != own.get(key)}

    def _unequal_footings(self) -> list[str]:
        return [
            f"The baseline {name} cannot run with the winner's `{section}` settings, so it has the spec's own."
            for name, row in self._rows.items()
            for section in ("encoders", "align")
            if name in self._session.plan.rows
            and name not in self._spec.compare.rows
            and row.repeats[0].ensemble.settings.section(section) != self._winner.settings.section(section)
        ]

    def _no_search_note(self) -> str:
        tuned = any(
            method_of(row.repeats[0].ensemble.settings).tuning
            for name, row in self._rows.items()
            if name != BEST
        )
        tuning = self._session.plan.selection.explain("the baselines' settings")
        return "There was no search." + (f" {tuning}" if tuned and self._session.plan.eval_sets else "")

    def _by_role(
        self, figures: Mapping[str, float], pool: Callable[[list[float]], float] = fmean
    ) -> dict[str, float]:
        """A figure for each domain, pooled as `source` and as `target`."""
        roles = {"source": self._index.sources, "target": self._index.targets}
        found = {
            role: [figures[domain] for domain in some if domain in figures] for role, some in roles.items()
        }
        return {role: pool(some) for role, some in found.items() if some}

    def _accuracies(self, scores: Mapping[str, Scores]) -> SavedModel:
        accuracy = {
            domain: self._kind.headline(scored, self._labels[domain]) for domain, scored in scores.items()
        }
        overall = self._by_role(accuracy)
        targets = {domain: figure for domain, figure in accuracy.items() if domain in self._index.targets}
        return SavedModel(source=overall.get("source"), target=overall.get("target"), domains=targets)

    def _balanced(self, repeat: Repeat) -> dict[str, float]:
        return self._by_role(
            {
                domain: mean_class_accuracy(repeat.scores[domain].correct(labels), labels)
                for domain, labels in self._labels.items()
            }
        )

    def _guessing(self) -> dict[str, Any]:
        """What imbalanced results are read against."""
        if self._extremes is None:
            return {}
        (largest, _), tests = self._extremes[0], self._labels.items()
        shares = {domain: percent(labels == largest) for domain, labels in tests}
        worth = {
            domain: images_worth(labels.unique(return_counts=True)[1].tolist()) for domain, labels in tests
        }
        return {
            "majority_share": self._by_role(shares),
            "balanced_images": self._by_role(worth, images_worth),
        }

    def _method(self, name: str, row: Row) -> MethodResult:
        ensemble = row.repeats[0].ensemble
        each = [self._accuracies(repeat.scores) for repeat in row.repeats]
        overall = _spreads(
            [saved.model_dump(include={"source", "target"}, exclude_none=True) for saved in each]
        )
        source, target = overall.get("source"), overall.get("target")
        details = [self._details(repeat) for repeat in row.repeats]
        plans = [scores.crops for scores in row.repeats[0].scores.values() if scores.crops]
        return MethodResult(
            label=self._label(name, row),
            method=ensemble.settings.method,
            baseline=name != BEST and name not in self._spec.compare.rows,
            settings={
                key: value for key, value in row.changes.items() if key not in PLAIN or value != PLAIN[key]
            },
            told_target=any(method_of(part.recipe).told_target for part in ensemble.components),
            seeds=len(each),
            source=source.mean if source else None,
            source_std=source.std if source else None,
            target=target.mean if target else None,
            target_std=target.std if target else None,
            domains=_spreads([saved.domains for saved in each]),
            balanced=_spreads([*map(self._balanced, row.repeats)]) if self._extremes else {},
            details={title: _spreads([by_title[title] for by_title in details]) for title in details[0]},
            by_object_size=self._by_object_size(row),
            uncropped_images=sum(int((~plan.found).sum()) for plan in plans)
            if row.repeats[0].model.detector
            else None,
        )

    def _label(self, name: str, row: Row) -> str:
        if name in self._spec.compare.rows:
            return name
        first = row.repeats[0]
        settings = first.ensemble.settings
        heads = sum(not part.is_blended_in for part in first.ensemble.components)
        method = method_of(settings)
        label = (settings.align.mode != "none" and method.aligned_label) or method.label
        if heads > 1:
            label = f"average of {heads} heads"
        if len(first.model.members) > 1:
            label = f"mix of {len(first.model.members)} encoders"
        elif "candidate" in self._spec.search.space:
            label += f" on {settings.candidate}"
        label += ", cropped" if settings.cropping.active else ""
        if name == BEST:
            label = self._spec.compare.label or label
        return f"best ({label})" if name == BEST and self._spec.search.space else label

    def _details(self, repeat: Repeat) -> dict[str, dict[str, float]]:
        index, wanted, scores = self._index, self._spec.compare.details, repeat.scores
        tables: dict[str, dict[str, float]] = {}
        sources = [domain for domain in index.sources if domain in scores]
        if len(sources) > 1:
            title = f"{self._kind.measure.capitalize()} (%) on each source"
            tables[title] = {
                source: self._kind.headline(scores[source], self._labels[source]) for source in sources
            }
        if not self._kind.exclusive:
            return tables | self._by_class(scores) if scores else {}
        correct = {domain: scored.correct(self._labels[domain]) for domain, scored in scores.items()}
        if "top_k" in wanted and scores:
            tables["Top-k accuracy (%), and mean similarity of the right answers"] = {
                name if domain == index.source else f"{domain} {name}": figure
                for domain, scored in scores.items()
                for name, figure in metrics.top_k(scored, self._labels[domain]).items()
            }
        if "class_frequency" in wanted and sources:
            tables["Accuracy (%) by the class's training images"] = metrics.by_class_frequency(
                torch.cat([correct[domain] for domain in sources]),
                torch.cat([self._labels[domain] for domain in sources]),
                torch.tensor(repeat.ensemble.task.train.labels),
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
        each = [average_precisions(scores[domain].by_class, self._labels[domain]) for domain in domains]
        figures = zip(index.classes, torch.stack(each).nanmean(0).tolist(), strict=True)
        title = f"Average precision (%) by class, on the {'targets' if index.targets else 'source'}"
        shown = len(index.classes) <= MOST_COLUMNS
        return {title: {name: figure for name, figure in figures if not math.isnan(figure)}} if shown else {}

    def _probes(self, repeat: Repeat) -> dict[str, float]:
        runner, lab = self._session.pipeline(), repeat.ensemble.shown
        if not can_probe(heads := repeat.ensemble.representations(runner)):
            return {}
        compute = Computation(runner)
        embedded = embed(runner, compute(lab.tower), *([images] for images in self._tests.values()))
        tests = dict(zip(self._tests, zip(embedded, self._labels.values(), strict=True), strict=True))
        train = compute(lab.embeddings), compute(lab.labels)
        return probe_figures(runner, heads, train, tests, self._index.sources, lab.recipe.seed)

    def _by_object_size(self, row: Row) -> list[tuple[float, int, float]]:
        sizes = {
            domain: self._tests[domain].object_sizes
            for domain in self._index.sources
            if domain in self._tests
        }
        sized = {domain: torch.tensor(own) for domain, own in sizes.items() if own is not None}
        if not sized:
            return []
        correct = [
            torch.cat([repeat.scores[name].correct(self._labels[name]) for name in sized])
            for repeat in row.repeats
        ]
        return metrics.by_object_size(torch.stack(correct).double().mean(0), torch.cat(list(sized.values())))


def _spreads(repeats: Sequence[Mapping[str, float]]) -> dict[str, Spread]:
    columns = {name: [repeat[name] for repeat in repeats if name in repeat] for name in repeats[0]}
    return {
        name: Spread(mean=fmean(values), std=stdev(values) if len(values) > 1 else 0.0)
        for name, values in columns.items()
    }

"""Judges a model by a selection rule. A rule's evaluation sets are all the labelled images that a search can see."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import torch

from widin.core.stage import Runner
from widin.data import Index
from widin.evaluation.folds import Fold, out_of_fold, truth_of
from widin.evaluation.steadiness import STEADINESS
from widin.fitting.lab import Task
from widin.model.kinds import ONE_CLASS, Evaluation, Kind
from widin.model.scores import Scores, beats_guessing
from widin.model.scoring import EvalSet, Model, embedded, member_inputs, score
from widin.recipe.rules import Rule
from widin.recipe.sections import RestyleSettings
from widin.restyle import Restyled
from widin.training.loop import seeded

VAL, HELD_OUT = "val", "held out "
_SENTENCES = {
    "validation": "{What} were chosen by {measure} on the source's validation split, with ties broken by loss.",
    "restyled": "{What} were chosen by {measure} on the source's validation images, plain and restyled, times how "
    "steady the scores stay under restyling.",
    "folds": "{What} were chosen by cross-validated {measure} on the source's training and validation images. "
    "The spec's own settings stand unless others beat them by more than noise.",
    "held out": "{What} were chosen by {measure} on each source in turn, after training on the other sources.",
    "targets": "Oracle selection: {what} were chosen by {measure} on the target test images, so target figures are "
    "an upper bound and not an estimate.",
    "loss": "{What} were chosen by cross-entropy on the source's validation split. The objective is its negative.",
}


@dataclass(frozen=True)
class Validation:
    objective: float
    """Higher is better."""
    loss: float
    """It breaks ties."""
    metrics: dict[str, float]
    earned: torch.Tensor = field(default_factory=torch.Tensor, compare=False)
    """[N] under cross-validation, what each plain image adds to the accuracy."""


@dataclass(frozen=True)
class Selection:
    rule: Rule
    kind: Kind = ONE_CLASS
    folds: Sequence[Fold] = ()
    """Under a rule that cross-validates."""

    @property
    def steady(self) -> bool:
        """The sets are looks of the first one's images, and their agreement multiplies the objective."""
        return self.rule.images == "restyled"

    @property
    def holds_out(self) -> bool:
        """Each source is scored by a model that was trained without it."""
        return self.rule.images == "held out"

    def learnt(
        self, metrics: Mapping[str, float], eval_sets: Mapping[str, EvalSet], clearly: bool = True
    ) -> bool:
        """Whether a trial with these metrics beats guessing on the plain validation images, if that can be told."""
        if not (self.kind.exclusive and f"{VAL}/class_accuracy" in metrics):
            return True
        truth = truth_of(self.folds) if self.folds else eval_sets[VAL].truth
        return beats_guessing(metrics[f"{VAL}/accuracy"], metrics[f"{VAL}/class_accuracy"], truth, clearly)

    def noise(self, objective: float) -> float:
        """What a departure from the spec's own settings must gain: under cross-validation, two standard errors."""
        if not self.folds:
            return 0
        images = len(truth_of(self.folds))
        right = (images * objective / 100 + 1) / (images + 2)
        return 200 * math.sqrt(right * (1 - right) / images)

    def explain(self, what: str = "trials") -> str:
        measure = "balanced " * self.rule.balanced + self.kind.measure
        sentence = _SENTENCES["loss" if self.rule.by_loss else self.rule.images]
        return sentence.format(what=what, What=what.capitalize(), measure=measure)

    def eval_sets(self, index: Index, settings: RestyleSettings) -> dict[str, EvalSet]:
        if self.rule.images == "targets":
            return target_sets(index)
        if self.steady or not len(validation := index.of_sources("val")):
            return shifted_validation(index, settings)
        # A source that is held out lends its training images too. Its test images stay unseen.
        return {VAL: EvalSet.of(validation)} | {
            HELD_OUT + source: EvalSet.of(replace(index, sources=[source]).of_sources("train", "val"))
            for source in index.sources
            if self.holds_out
        }

    def unseen(self, eval_sets: Mapping[str, EvalSet]) -> Mapping[str, EvalSet]:
        """The sets that a model of all the sources has not trained on."""
        return {VAL: eval_sets[VAL]} if self.holds_out else eval_sets

    def tasks(self, task: Task) -> list[Task]:
        """Each that `judge` trains on."""
        if self.folds:
            return [task.on(fold.train) for fold in self.folds]
        return [*(task.without(source) for source in task.sources if self.holds_out), task]

    def judge(
        self, runner: Runner, fit: Callable[[Task], Model], task: Task, eval_sets: Mapping[str, EvalSet]
    ) -> Validation:
        """Trains with `fit`, as often as the rule needs, and validates."""
        if self.folds:
            return self._cross_validated(out_of_fold(runner, fit, task, self.folds))
        held_out: dict[str, Evaluation] = {}
        for source in task.sources if self.holds_out else ():
            name = HELD_OUT + source
            held_out |= evaluate(
                runner, fit(task.without(source)), {name: eval_sets[name]}, self.rule.balanced
            )
        # Last, so that a trial's curves are those of the model that would be saved.
        model = fit(task)
        whole = evaluate(runner, model, self.unseen(eval_sets), self.rule.balanced)
        metrics = _metrics(whole | held_out)
        counted = held_out or whole
        objective = self.objective(counted)
        if self.steady:
            agreements = _agreements(runner, model, eval_sets)
            metrics |= {f"{name}/agreement": value for name, value in agreements.items()}
            objective *= max(0, fmean(agreements.values()))
        return Validation(objective, fmean(evaluation.loss for evaluation in counted.values()), metrics)

    def _cross_validated(self, looks: Sequence[Scores]) -> Validation:
        truth, names = truth_of(self.folds), [VAL, *(f"view {number}" for number in range(1, len(looks)))]
        found = {
            name: self.kind.evaluate(scores, truth, self.rule.balanced)
            for name, scores in zip(names, looks, strict=True)
        }
        worth = 1 / truth.bincount()[truth] if self.rule.balanced else torch.ones(len(truth))
        return Validation(
            self.objective(found),
            fmean(look.loss for look in found.values()),
            _metrics(found),
            earned=looks[0].correct(truth) * worth / worth.sum(),
        )

    def objective(self, evaluations: Mapping[str, Evaluation]) -> float:
        if self.rule.by_loss:
            return -fmean(evaluation.loss for evaluation in evaluations.values())
        # A style may send every image to one class. By class, that scores the same whichever class it is.
        return fmean(
            evaluation.class_accuracy
            if self.rule.balanced or (self.steady and name != VAL)
            else evaluation.accuracy
            for name, evaluation in evaluations.items()
        )


def _metrics(evaluations: Mapping[str, Evaluation]) -> dict[str, float]:
    return {
        f"{name}/{figure}": value
        for name, evaluation in evaluations.items()
        for figure, value in evaluation.figures.items()
    }


def _agreements(runner: Runner, model: Model, eval_sets: Mapping[str, EvalSet]) -> dict[str, float]:
    looks = embedded(runner, model, [eval_set.pictures for eval_set in eval_sets.values()])
    members = [
        {"head": member.head, "plain": plain, "restyled": restyled}
        for member, (plain, *restyled) in zip(model.members, looks, strict=True)
    ]
    found = runner.run(STEADINESS, **member_inputs(members))["agreement"]
    return dict(zip(list(eval_sets)[1:], found.tolist(), strict=True))


def evaluate(
    runner: Runner, model: Model, eval_sets: Mapping[str, EvalSet], balanced: bool = False
) -> dict[str, Evaluation]:
    """With `balanced`, the loss is a mean over classes."""
    scored = zip(eval_sets.items(), score(runner, model, list(eval_sets.values())), strict=True)
    return {
        name: model.kind.evaluate(scores, eval_set.truth, balanced) for (name, eval_set), scores in scored
    }


def target_sets(index: Index) -> dict[str, EvalSet]:
    return {domain: EvalSet.of(index.select(domain, "test")) for domain in index.targets}


def shifted_validation(index: Index, settings: RestyleSettings) -> dict[str, EvalSet]:
    images = index.of_sources("val")
    if not len(images):
        return {}
    if settings.assign == "position":
        order = torch.randperm(len(images), generator=seeded(0)).tolist()
    else:
        order = sorted(range(len(images)), key=images.digests.__getitem__)
    drawn = sorted(order[: settings.select_images])
    sample = EvalSet.of(images.take(drawn))
    return {VAL: sample} | {
        family: EvalSet(Restyled(sample.pictures, [family] * len(drawn), seed=0), sample.labels)
        for family in settings.select_families
    }

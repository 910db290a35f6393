"""The rules that choose between trials. A rule's exams are all the labelled images that a search can see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean

import torch

from widin.data import ImageSet, Index
from widin.embedding import embed
from widin.metrics import mean_class_accuracy
from widin.restyle import Restyled
from widin.scoring import Exam, Model, percent, score
from widin.sections import RestyleSettings
from widin.stages import Runner
from widin.steadiness import STEADINESS
from widin.training.loop import seeded

VAL = "val"


@dataclass(frozen=True)
class Grade:
    accuracy: float
    class_accuracy: float
    loss: float


@dataclass(frozen=True)
class Judgement:
    objective: float
    """Higher is better."""
    loss: float
    """It breaks ties."""
    metrics: dict[str, float]


@dataclass(frozen=True)
class Rule:
    note: str
    exams: Callable[[Index, RestyleSettings], dict[str, Exam]]
    objective: Callable[[Mapping[str, Grade]], float]
    steady: bool = False
    """The exams are looks of the first one's images, and the objective is multiplied by their agreement."""

    def judge(self, runner: Runner, model: Model, exams: Mapping[str, Exam]) -> Judgement:
        grades = grade(runner, model, exams)
        metrics = {
            f"{name}/{kind}": value for name, one in grades.items() for kind, value in vars(one).items()
        }
        objective = self.objective(grades)
        if self.steady:
            agreements = _agreements(runner, model, exams)
            metrics |= {f"{name}/agreement": value for name, value in agreements.items()}
            objective *= max(0, fmean(agreements.values()))
        return Judgement(objective, fmean(one.loss for one in grades.values()), metrics)


def _agreements(runner: Runner, model: Model, exams: Mapping[str, Exam]) -> dict[str, float]:
    plain, *restyled = embed(runner, model.tower, *([exam.pictures] for exam in exams.values()))
    found = runner.run(STEADINESS, head=model.head, plain=plain, restyled=restyled)["agreement"]
    return dict(zip(list(exams)[1:], found.tolist(), strict=True))


def grade(runner: Runner, model: Model, exams: Mapping[str, Exam]) -> dict[str, Grade]:
    grades = {}
    for (name, exam), scores in zip(exams.items(), score(runner, model, list(exams.values())), strict=True):
        assert exam.labels is not None
        assert scores.loss is not None
        correct, loss = scores.correct(exam.labels), scores.loss.double().mean().item()
        grades[name] = Grade(percent(correct), mean_class_accuracy(correct, exam.labels), loss)
    return grades


def exam_of(images: ImageSet) -> Exam:
    return Exam(images.without_annotations(), torch.tensor(images.labels))


def target_exams(index: Index) -> dict[str, Exam]:
    return {domain: exam_of(index.select(domain, "test")) for domain in index.targets}


def _validation(index: Index, _: RestyleSettings) -> dict[str, Exam]:
    images = index.select(index.source, "val")
    return {VAL: exam_of(images)} if len(images) else {}


def _shifted_validation(index: Index, settings: RestyleSettings) -> dict[str, Exam]:
    images = index.select(index.source, "val")
    if not len(images):
        return {}
    drawn = torch.randperm(len(images), generator=seeded(0))[: settings.select_images]
    sample = exam_of(images.take(drawn.sort().values.tolist()))
    return {VAL: sample} | {
        family: Exam(Restyled(sample.pictures, [family] * len(drawn), seed=0), sample.labels)
        for family in settings.select_families
    }


def _mean_accuracy(grades: Mapping[str, Grade]) -> float:
    return fmean(one.accuracy for one in grades.values())


def _shifted_accuracy(grades: Mapping[str, Grade]) -> float:
    """A style may send every image to one class. By class, that scores the same whichever class it is."""
    return fmean(one.accuracy if name == VAL else one.class_accuracy for name, one in grades.items())


RULES = {
    "source_val": Rule(
        "Trials were chosen by accuracy on the source's validation split, with ties broken by loss.",
        _validation,
        _mean_accuracy,
    ),
    "source_val_loss": Rule(
        "Trials were chosen by cross-entropy on the source's validation split. The objective is its negative.",
        _validation,
        lambda grades: -grades[VAL].loss,
    ),
    "shifted_val": Rule(
        "Trials were chosen by accuracy on the source's validation images, plain and restyled, times how "
        "steady the scores stay under restyling.",
        _shifted_validation,
        _shifted_accuracy,
        steady=True,
    ),
    "oracle": Rule(
        "Oracle selection: trials were chosen by accuracy on the target test images, so target figures are "
        "an upper bound and not an estimate.",
        lambda index, _: target_exams(index),
        _mean_accuracy,
    ),
}

"""A multi-label model's results on labelled images."""

from collections.abc import Callable

import torch
from pydantic import BaseModel
from torch.nn import functional as F

from widin.core.errors import InputError
from widin.data import ImageSet, Index, by_class
from widin.data.names import some
from widin.evaluation.scorecard import answers_on, notes_on, seen_by
from widin.model.classifier import Classifier
from widin.model.kinds.several_classes import PRESENT, average_precisions


class ClassFigures(BaseModel):
    images: int
    average_precision: float
    precision: float | None
    """Of the images that the model gave this class. None where it gave it to none."""
    recall: float


class Seen(BaseModel):
    images: int
    mean_average_precision: float


class MultiLabelCard(BaseModel):
    """Percentages."""

    images: int
    mean_average_precision: float
    exact: float
    """The share of images whose classes were all given, with no other."""
    classes: dict[str, ClassFigures]
    seen: Seen | None
    only_seen: bool
    """Both are as in a `Scorecard`."""
    notes: list[str]


def multi_label_card(
    classifier: Classifier, index: Index, progress: Callable[[int, int], None]
) -> MultiLabelCard:
    number_of = by_class({name: at for at, name in enumerate(classifier.classes)})
    unknown = [name for name in index.classes if number_of(name) is None]
    if unknown == index.classes:
        raise InputError(
            f"The model has none of these classes: {some(unknown)}. It has: {some(classifier.classes)}."
        )
    images = ImageSet(index.table, index.root)
    flags = images.present
    given = (
        F.one_hot(torch.tensor(images.labels), len(index.classes)).bool()
        if flags is None
        else torch.tensor(flags)
    )
    truth = torch.zeros(len(images), len(classifier.classes), dtype=torch.bool)
    for at, name in enumerate(index.classes):
        if name not in unknown:
            truth[:, number_of(name)] = given[:, at]
    probabilities = torch.cat([answers.probabilities for answers in answers_on(classifier, index, progress)])
    is_seen, seen = torch.from_numpy(seen_by(classifier, index)), None
    if count := int(is_seen.sum()):
        on_seen = average_precisions(probabilities[is_seen], truth[is_seen])
        seen = Seen(images=count, mean_average_precision=on_seen.nanmean().item())
    if count < len(images):
        probabilities, truth = probabilities[~is_seen], truth[~is_seen]
    said, precisions = probabilities >= PRESENT, average_precisions(probabilities, truth)
    hits = (100 * (said & truth).sum(0)).tolist()
    claimed = said.sum(0).tolist()
    there = truth.sum(0).tolist()
    return MultiLabelCard(
        images=len(truth),
        mean_average_precision=precisions.nanmean().item(),
        exact=100 * (said == truth).all(1).double().mean().item(),
        classes={
            name: ClassFigures(
                images=there[at],
                average_precision=precisions[at].item(),
                precision=hits[at] / claimed[at] if claimed[at] else None,
                recall=hits[at] / there[at],
            )
            for at, name in enumerate(classifier.classes)
            if there[at]
        },
        seen=seen,
        only_seen=count == len(images),
        notes=[
            *notes_on(classifier, index, count, len(images)),
            *([f"Classes that the model lacks are not counted: {some(unknown)}."] if unknown else []),
        ],
    )

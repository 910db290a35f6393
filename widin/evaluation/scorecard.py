"""A saved model's results on labelled images. Every accuracy is a percentage."""

from collections import Counter
from collections.abc import Callable, Iterator
from statistics import fmean

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from widin.core.errors import InputError
from widin.core.intervals import accuracy_interval, images_worth
from widin.data import ImageSet, Index, by_class
from widin.data.advice import set_option
from widin.data.names import some
from widin.encoders.prefetch import in_batches
from widin.evaluation.against import Against, against
from widin.evaluation.calibrating import calibration_error
from widin.model.classifier import IMAGES_AT_ONCE, Classifier
from widin.model.kinds import Answers
from widin.model.seen import marks_of

WORST_MISTAKES = 20


class Accuracy(BaseModel):
    images: int
    accuracy: float
    interval: tuple[float, float]
    """95%, over the choice of images."""


class WrongAnswer(BaseModel):
    path: str
    label: str
    predicted: str
    score: float


class Unknown(BaseModel):
    """A class that the model lacks."""

    images: int
    predicted: dict[str, int]
    sure: float | None


class Scorecard(Accuracy):
    """All but `unknown_classes` is over the images of classes that the model has."""

    balanced_accuracy: float
    balanced_interval: tuple[float, float]
    calibration_error: float
    """From 0 to 1."""
    sure: float | None
    sure_accuracy: float | None
    domains: dict[str, Accuracy]
    classes: dict[str, Accuracy]
    confusion: dict[str, dict[str, int]]
    """True class -> predicted class -> images. Zeros are left out."""
    mistakes: list[WrongAnswer]
    """Those with the highest scores."""
    unknown_classes: dict[str, Unknown]
    seen: Accuracy | None = None
    """On the images that the model was trained or chosen on. The rest leaves them out, unless there is no other."""
    only_seen: bool = False
    against: Against | None = None
    notes: list[str]


def scorecard(
    classifier: Classifier,
    index: Index,
    progress: Callable[[int, int], None],
    other: Classifier | None = None,
) -> Scorecard:
    known = by_class({name: name for name in classifier.classes})
    if not any(map(known, index.classes)):
        raise InputError(
            f"The model has none of these classes: {some(index.classes)}. It has: {some(classifier.classes)}. "
            f"Map one to the other as in {set_option('data.relabel', {index.classes[0]: classifier.classes[0]})}."
        )
    names = [known(name) or name for name in index.classes]
    shared = _shared_with(other, classifier, index) if other else None
    every = _answers(classifier, index, progress)
    every["truth"] = [names[label] for label in index.table["label"].to_pylist()]
    every["right"] = every["label"] == every["truth"]
    is_known = every["truth"].isin(classifier.classes)
    is_seen = is_known & seen_by(classifier, index)
    only_seen = is_seen.equals(is_known)
    rows = every[is_known if only_seen else is_known & ~is_seen]
    rows_of = dict(iter(rows.groupby("truth")))
    classes = {name: accuracy_of(rows_of[name]["right"]) for name in classifier.classes if name in rows_of}
    balanced = fmean(part.accuracy for part in classes.values())
    wrong = rows[~rows["right"]].nlargest(WORST_MISTAKES, "score")
    compared: Against | None = None
    left_out: list[str] = []
    if other and shared is not None:
        theirs = [known(label) or label for label in _answers(other, index, progress)["label"]]
        compared, left_out = _compared(
            every.assign(other=theirs)[shared], (is_seen | seen_by(other, index))[shared]
        )
        if lacking := int((is_known & ~shared).sum()):
            left_out.append(
                f"The comparison leaves out {lacking:,} images of classes that the other model lacks."
            )
    return Scorecard(
        **accuracy_of(rows["right"]).model_dump(),
        balanced_accuracy=balanced,
        balanced_interval=accuracy_interval(
            balanced, images_worth([part.images for part in classes.values()])
        ),
        calibration_error=calibration_error(
            *(torch.tensor(rows[name].tolist()) for name in ("score", "right"))
        ),
        sure=_sure(rows),
        sure_accuracy=100 * rows["right"][rows["sure"]].mean() if _sure(rows) else None,
        domains={domain: accuracy_of(part["right"]) for domain, part in rows.groupby("domain")},
        classes=classes,
        confusion={name: _predicted(rows_of[name]) for name in classes},
        mistakes=[
            WrongAnswer(path=row.path, label=row.truth, predicted=row.label, score=row.score)
            for row in wrong.itertuples()
        ],
        unknown_classes={
            name: Unknown(images=len(part), predicted=_predicted(part), sure=_sure(part))
            for name, part in every[~is_known].groupby("truth")
        },
        seen=accuracy_of(every[is_seen]["right"]) if is_seen.any() else None,
        only_seen=only_seen,
        against=compared,
        notes=notes_on(classifier, index, int(is_seen.sum()), int(is_known.sum())) + left_out,
    )


def answers_on(
    classifier: Classifier, index: Index, progress: Callable[[int, int], None]
) -> Iterator[Answers]:
    """A batch at a time, in the index's order."""
    images = ImageSet(index.table, index.root)
    for batch in in_batches(len(images), IMAGES_AT_ONCE):
        yield classifier.answer(images.take(batch).without_annotations())
        progress(batch.stop, len(images))


def seen_by(classifier: Classifier, index: Index) -> NDArray[np.bool_]:
    """[N] which of the images the model was trained or chosen on."""
    seen = classifier.opened.seen
    return np.isin(marks_of(index.table["digest"].to_pylist()), [] if seen is None else seen)


def notes_on(classifier: Classifier, index: Index, seen: int, images: int) -> list[str]:
    """For a score on `images`, of which the model has `seen` some."""
    note = None
    if classifier.opened.seen is None:
        note = "This model does not record which images it was trained on. Run its sweep again to add that."
    elif seen == images:
        note = "The model was trained or chosen on all of these images, so they say nothing about new ones."
    elif seen:
        note = f"The model was trained or chosen on {seen:,} of these images, which are scored apart."
    return [*index.notes, *filter(None, [note, classifier.opened.precision_note])]


def _shared_with(other: Classifier, classifier: Classifier, index: Index) -> pd.Series:
    """For each image, whether both models have its class."""
    finders = [by_class({name: name for name in model.classes}) for model in (classifier, other)]
    in_both = [all(find(name) for find in finders) for name in index.classes]
    if not any(in_both):
        raise InputError(f"The two models share none of these classes: {some(index.classes)}.")
    return pd.Series([in_both[label] for label in index.table["label"].to_pylist()])


def _compared(answers: pd.DataFrame, is_seen: pd.Series) -> tuple[Against, list[str]]:
    if is_seen.all():
        return against(answers), [
            "One model or the other was trained on each of these images, so the comparison is not fair."
        ]
    note = f"The comparison leaves out {int(is_seen.sum()):,} images that one of the models was trained or chosen on."
    return against(answers[~is_seen]), [note] if is_seen.any() else []


def _answers(classifier: Classifier, index: Index, progress: Callable[[int, int], None]) -> pd.DataFrame:
    cuts = classifier.cuts() if classifier.opened.calibration else None
    parts = [pd.DataFrame(answers.columns(1, cuts)) for answers in answers_on(classifier, index, progress)]
    return pd.concat(parts, ignore_index=True).assign(
        path=ImageSet(index.table, index.root).paths, domain=index.table["domain"].to_pylist()
    )


def accuracy_of(right: pd.Series | Tensor) -> Accuracy:
    accuracy = 100 * (int(right.sum()) / len(right))
    return Accuracy(images=len(right), accuracy=accuracy, interval=accuracy_interval(accuracy, len(right)))


def _predicted(rows: pd.DataFrame) -> dict[str, int]:
    return dict(Counter(rows["label"]).most_common())


def _sure(rows: pd.DataFrame) -> float | None:
    return 100 * rows["sure"].mean() if "sure" in rows else None

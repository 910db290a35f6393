"""Cross-validation over the source's training and validation images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from widin.core.stage import Runner
from widin.data import ImageSet, Index, class_key
from widin.fitting.lab import Task, training_views
from widin.model.scores import Scores
from widin.model.scoring import EvalSet, Model, score
from widin.recipe.sections import RestyleSettings

FOLDS = 5
MOST_JUDGED = 2000
"""About this many images are held out in all, so large data need fewer folds."""


@dataclass(frozen=True)
class Fold:
    train: ImageSet
    looks: Sequence[EvalSet]
    """The images that are held out, and then each view of them. Other folds train on those, so they cost nothing."""

    @classmethod
    def of(cls, train: ImageSet, held_out: ImageSet, restyle: RestyleSettings) -> "Fold":
        held_out = held_out.take(range(0, len(held_out), math.ceil(len(held_out) / (2 * MOST_JUDGED))))
        plain = EvalSet.of(held_out)
        views = training_views(
            held_out.without_annotations(), restyle.model_copy(update={"train_images": None})
        )
        return cls(train, [plain, *(EvalSet(view, plain.labels) for view in views)])


def folds_of(index: Index, restyle: RestyleSettings, only_validation: bool = False) -> list[Fold]:
    """With `only_validation`, for what is too slow to train again, the validation split is the one fold."""
    if not len(validation := index.of_sources("val")):
        return []
    images, numbers = index.of_sources("train", "val"), _fold_numbers(index)
    if only_validation or numbers.max() < 0:
        return [Fold.of(index.of_sources("train"), validation, restyle)]

    def part(chosen: np.ndarray) -> ImageSet:
        return images.take(np.flatnonzero(chosen).tolist())

    return [
        Fold.of(part(numbers != fold), part(numbers == fold), restyle) for fold in range(numbers.max() + 1)
    ]


def _fold_numbers(index: Index) -> np.ndarray:
    """-1 for an image that always trains. Copies of a file stay together, and so do the images of a group."""
    rows: pd.DataFrame = index.table.select(["domain", "split", "label", "digest", "split_group"]).to_pandas()
    rows = rows[rows["domain"].isin(index.sources) & (rows["split"] != "test")]
    groups = rows["split_group"].map(class_key, na_action="ignore")
    rows = rows.assign(unit=rows["digest"].where(groups.isna(), groups))
    units = rows.sort_values("digest").groupby("unit", sort=False)["label"].agg(["first", "size"])
    # A class's only unit cannot be judged: nothing would be left to learn the class from.
    units = units[units.duplicated("first", keep=False)]
    judged = units[units["size"].cumsum() - units["size"] < MOST_JUDGED].sort_values("first", kind="stable")
    count = math.ceil(FOLDS * min(1, MOST_JUDGED / len(rows)))
    numbers = pd.Series(np.arange(len(judged)) % count, judged.index)
    return np.array(rows["unit"].map(numbers).fillna(-1), dtype=int)


def out_of_fold(
    runner: Runner, fit: Callable[[Task], Model], task: Task, folds: Sequence[Fold], top: int | None = None
) -> list[Scores]:
    """For each look, every image's scores from the model that did not train on it."""
    by_fold = [score(runner, fit(task.on(fold.train)), fold.looks, top) for fold in folds]
    fields = "classes", "logits", "confidence", "loss"
    return [
        Scores(**{name: torch.cat([getattr(part, name) for part in look]) for name in fields}, crops=None)
        for look in zip(*by_fold, strict=True)
    ]


def truth_of(folds: Sequence[Fold]) -> torch.Tensor:
    return torch.cat([fold.looks[0].truth for fold in folds])

"""A saved model, ready to classify images."""

import math
import os
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from widin.core.devices import pick_device, true_fp32
from widin.core.errors import InputError
from widin.core.pictures import Pictures
from widin.core.stage import Context, MemoryRunner
from widin.encoders.pixels import DecodedOnce, Reader
from widin.model.calibration import Cuts
from widin.model.folder import VectorKind, open_model
from widin.model.given import Given, Images, each_of
from widin.model.kinds import Answers
from widin.model.layers import unit
from widin.model.scoring import EvalSet, embedded, score
from widin.model.towers import embed
from widin.recipe.encoders import Precision

IMAGES_AT_ONCE = 256


class Classifier:
    """An image is a path, a file's bytes, a PIL image or an RGB array. Each method takes one, or several."""

    classes: list[str]

    def __init__(
        self,
        folder: str | os.PathLike[str],
        device: str | None = None,
        trust_code: bool = False,
        precision: Precision | None = None,
    ) -> None:
        if precision not in (None, "fp32", "bf16", "int8"):
            raise InputError(f"precision is 'fp32', 'bf16' or 'int8', not {precision!r}.")
        where = torch.device(device) if device else pick_device()
        self.opened = open_model(folder, where, trust_code, precision)
        self.classes = self.opened.description.classes
        self._runner = MemoryRunner(Context(where))

    @property
    def multi_label(self) -> bool:
        return not self.opened.model.kind.exclusive

    def predict(self, images: Images) -> list[Any]:
        """Each image's most probable label, as a `Prediction`. A multi-label model gives a list of them for each."""
        return [prediction for answers in self.answer_all(images) for prediction in answers.predictions()]

    def predict_proba(self, images: Images) -> NDArray[np.float64]:
        """[images, classes] probabilities, in the order of `classes`."""
        batches = [answers.probabilities.numpy() for answers in self.answer_all(images)]
        return np.concatenate([np.empty((0, len(self.classes))), *batches])

    def is_sure(
        self, images: Images, *, min_score: float | None = None, max_distance: float | None = None
    ) -> NDArray[np.bool_]:
        """False for each image that is doubtful, or like none of the classes. The cuts default to the model's."""
        cuts = self.cuts(min_score, max_distance)
        batches = [answers.sure(cuts).numpy() for answers in self.answer_all(images)]
        return np.concatenate([np.empty(0, dtype=bool), *batches])

    def embed(self, images: Images, kind: VectorKind = "image") -> NDArray[np.float32]:
        """[images, width] vectors of length 1, of whole images. Only WIDIn has `worded` and `invariant` ones."""
        member, rows = self.opened.embedder(kind), []
        for given in self.batches(images):
            with true_fp32:
                (found,) = embed(self._runner, member.tower, [given])
                given.raise_first_fault()
                rows.append(unit(member.head.on_stored(found, self._runner.context.device)).numpy())
        return np.concatenate(rows) if rows else np.empty((0, 0), np.float32)

    def cuts(self, min_score: float | None = None, max_distance: float | None = None) -> Cuts:
        if self.multi_label:
            raise InputError(
                "This model gives every class that is present, and does not say which answers are sure."
            )
        if self.opened.calibration is None:
            raise InputError(
                "This model has no calibration, so it cannot say which answers are sure. "
                "Run its sweep's command again to add one. The source must have validation images."
            )
        if any(cut is not None and math.isnan(cut) for cut in (min_score, max_distance)):
            raise InputError("The lowest score and the greatest distance must be numbers, not nan.")
        own = self.opened.calibration.fitted
        return Cuts(
            min_score=own.min_score if min_score is None else min_score,
            max_distance=own.max_distance if max_distance is None else max_distance,
        )

    def batches(self, images: Images) -> Iterator[Given]:
        """The images are not read ahead, so there may be any number of them."""
        numbered = enumerate(each_of(images))
        while some := list(islice(numbered, IMAGES_AT_ONCE)):
            yield Given.of(some, self.opened.description.pixel_range)

    def answer_all(self, images: Images) -> Iterator[Answers]:
        return map(self.answer_readable, self.batches(images))

    def answer_readable(self, given: Given) -> Answers:
        """Raises the error of the first image that cannot be read."""
        answers = self.answer(given)
        given.raise_first_fault()
        return answers

    def answer(self, pictures: Pictures) -> Answers:
        model, calibration = self.opened.model, self.opened.calibration or self.opened.description.presence
        readers = [Reader(member.tower.load(), member.tower.precision) for member in model.members]
        with true_fp32:
            whole = embedded(self._runner, model, [DecodedOnce(pictures, readers)])
            (scores,) = score(self._runner, model, [EvalSet(pictures)], top=len(self.classes), whole=whole)
        return model.kind.answers(
            self.classes, scores.by_class.double(), [sets[0]["x"] for sets in whole], calibration
        )

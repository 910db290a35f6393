"""Pictures for the report, stored as `exhibits.json` so that it can be written without the data set."""

import base64
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL.Image import Image
from pydantic import BaseModel, Field, StringConstraints

from orchestrator.storage.records import Stored
from orchestrator.storage.results import saved_answers
from widin.core.pictures import Pictures, reduced

if TYPE_CHECKING:
    from widin.data import Index

MISTAKES_SHOWN = 6
Thumbnail = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9+/=]+$")]
"""A JPEG in base64."""
Box = tuple[float, float, float, float]
"""Left, top, right, bottom."""
Point = tuple[float, float]


class Mistake(BaseModel):
    image: Thumbnail
    domain: str
    predicted: str


class WorstClass(BaseModel):
    name: str
    accuracy: float
    images: int
    confused_with: str
    mistakes: list[Mistake]


class Projection(BaseModel):
    points: list[Point]
    anchors: list[Point]
    """One for each class of the plot, or none."""


class EmbeddingPlot(BaseModel):
    classes: list[str]
    labels: list[int]
    """For each image, into `classes`."""
    domains: list[str]
    """For each image."""
    kinds: dict[str, Projection]


class ViewStrip(BaseModel):
    family: str
    role: str
    """What the family was used for, such as `training` or `selection`."""
    images: list[Thumbnail]


class CropExample(BaseModel):
    image: Thumbnail
    label: str
    primary_box: Box | None
    """As shares of the image's width and height, like `crop_box`."""
    crop_box: Box | None
    before: list[tuple[str, float]]
    after: list[tuple[str, float]]


class Exhibits(Stored):
    worst: list[WorstClass] = Field(default_factory=list)
    embedding: EmbeddingPlot | None = None
    views: list[ViewStrip] = Field(default_factory=list)
    crops: list[CropExample] = Field(default_factory=list)


def worst_classes(index: "Index", predictions: pa.Table, count: int = 6) -> list[WorstClass]:
    """The classes that the saved model gets wrong most often on the targets, or else on the source."""
    rows = saved_answers(predictions, domains := index.targets or index.sources)
    labels, predicted = rows["label"].to_numpy(), rows["predicted"].to_numpy()
    wrong = labels != predicted
    images = np.bincount(labels, minlength=len(index.classes))
    errors = np.bincount(labels[wrong], minlength=len(index.classes))
    order = np.lexsort((-errors, -errors / np.maximum(images, 1)))
    pictures = {domain: index.select(domain, "test") for domain in domains}
    worst = []
    for label in (label for label in order[:count] if errors[label]):
        answer = int(np.bincount(predicted[wrong & (labels == label)]).argmax())
        missed = np.flatnonzero((labels == label) & (predicted == answer))
        # Rows come domain by domain, so even steps show every domain that has many mistakes.
        shown = missed[np.linspace(0, len(missed) - 1, min(MISTAKES_SHOWN, len(missed))).round().astype(int)]
        mistakes = [
            Mistake(
                image=thumbnail(pictures[row["domain"]], row["position"], 160),
                domain=row["domain"],
                predicted=index.classes[row["predicted"]],
            )
            for row in rows.take(shown).to_pylist()
        ]
        worst.append(
            WorstClass(
                name=index.classes[label],
                accuracy=100 * (1 - errors[label] / images[label]),
                images=images[label],
                confused_with=index.classes[answer],
                mistakes=mistakes,
            )
        )
    return worst


def embedding_plot(
    vectors: dict[str, NDArray[Any]],
    labels: NDArray[Any],
    domains: list[str],
    anchors: NDArray[Any] | None,
    classes: Sequence[str],
) -> EmbeddingPlot:
    """Projects each kind of embedding, with the anchors, on its own two principal directions.

    `vectors` are [N, D] by kind; `labels` [N] index `classes` and `anchors` [C, D]; `domains` names each
    image's domain. Classes without an image are left out.
    """
    present, renumbered = np.unique(labels, return_inverse=True)
    kinds = {}
    for kind, points in vectors.items():
        rows = np.asarray(points, dtype=float)
        if anchors is not None and anchors.shape[1] == rows.shape[1]:
            rows = np.vstack([rows, anchors[present]])
        plane = _project(rows).round(4).tolist()
        kinds[kind] = Projection(points=plane[: len(points)], anchors=plane[len(points) :])
    names = [classes[label] for label in present]
    return EmbeddingPlot(classes=names, labels=renumbered.tolist(), domains=list(domains), kinds=kinds)


def crop_example(
    image: Image,
    label: str,
    primary_box: Iterable[float] | None,
    crop_box: Iterable[float] | None,
    before: list[tuple[str, float]],
    after: list[tuple[str, float]],
) -> CropExample:
    """Boxes are (left, top, right, bottom) in pixels, or None. Rankings are (class, score), best first."""
    return CropExample(
        image=_as_jpeg(image, 320),
        label=label,
        primary_box=_as_shares(primary_box, image),
        crop_box=_as_shares(crop_box, image),
        before=before[:5],
        after=after[:5],
    )


def _as_shares(box: Iterable[float] | None, image: Image) -> Box | None:
    if box is None:
        return None
    left, top, right, bottom = np.clip(np.fromiter(box, float) / (image.size * 2), 0, 1).round(4).tolist()
    return left, top, right, bottom


def _project(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """[N, D] -> [N, 2]. The classifier sees directions only, so lengths are removed first."""
    unit = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    centred = unit - unit.mean(axis=0)
    plane = centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T
    return np.pad(plane, ((0, 0), (0, 2 - plane.shape[1])))


def thumbnail(pictures: Pictures, position: int, side: int) -> str:
    return _as_jpeg(reduced(pictures, position, least_side=2 * side), side)


def _as_jpeg(image: Image, side: int) -> str:
    small = image.convert("RGB")
    small.thumbnail((side, side))
    content = io.BytesIO()
    small.save(content, "JPEG", quality=82)
    return base64.b64encode(content.getvalue()).decode()

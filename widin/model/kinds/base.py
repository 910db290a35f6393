"""What a kind of task has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

from torch import Tensor

from widin.core.stage import Tensors
from widin.data import ImageSet
from widin.model.calibration import Calibration, Cuts, Presence
from widin.model.scores import Scores

Columns = dict[str, list[Any]]


class Prediction(NamedTuple):
    label: str
    score: float
    """The label's probability."""


class Evaluation(NamedTuple):
    accuracy: float
    class_accuracy: float
    """Where images have several classes, both are the mean average precision."""
    loss: float
    figures: dict[str, float]
    """The same, under the names that are shown."""


@dataclass(frozen=True)
class Answers(ABC):
    """A saved model's, for some images in their order."""

    classes: list[str]
    probabilities: Tensor
    """[N, C]"""
    distances: Tensor
    """[N] from the known classes. They are zero for a model without calibration."""

    def sure(self, cuts: Cuts) -> Tensor:
        return cuts.passed(self.probabilities.amax(1), self.distances)

    def take(self, rows: list[int]) -> Self:
        return replace(self, probabilities=self.probabilities[rows], distances=self.distances[rows])

    @abstractmethod
    def columns(self, top: int = 1, cuts: Cuts | None = None) -> Columns:
        """A row for each image."""

    @abstractmethod
    def table(self, paths: list[str], top: int, cuts: Cuts | None) -> Columns:
        """With `path`, and one value in each cell."""

    @abstractmethod
    def predictions(self) -> list[Any]: ...


@dataclass(frozen=True)
class Kind(ABC):
    measure: ClassVar[Literal["accuracy", "mean average precision"]]
    exclusive: ClassVar[bool]
    """An image has exactly one class."""

    @abstractmethod
    def truth(self, images: ImageSet) -> Tensor: ...

    @abstractmethod
    def losses(self, logits: Tensor, truth: Tensor) -> Tensor:
        """[N] each image's mean over its decisions."""

    @abstractmethod
    def headline(self, scores: Scores, truth: Tensor) -> float:
        """Its `measure`, in percent."""

    @abstractmethod
    def evaluate(self, scores: Scores, truth: Tensor, balanced: bool) -> Evaluation: ...

    @abstractmethod
    def recorded(self, scores: Scores, truth: Tensor) -> dict[str, Any]:
        """The columns that a sweep keeps of its answers on test images."""

    @abstractmethod
    def calibrate(
        self, scores: Sequence[Scores], truth: Tensor, known: Callable[[], Tensors]
    ) -> Calibration | Presence:
        """`scores` are of the same images, plain and then restyled. `known` computes KNOWN_CLASSES."""

    @abstractmethod
    def answers(
        self, classes: list[str], logits: Tensor, embeddings: Sequence[Tensor], calibration: Any
    ) -> Answers:
        """`embeddings` are each member's, and `calibration` is what `calibrate` gave."""

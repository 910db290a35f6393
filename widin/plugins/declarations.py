"""What a plug-in declares, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from widin.core import settings


class Settings(settings.Settings):
    """The base of a method's settings. Each field needs a default."""


@dataclass(frozen=True)
class TrainingData:
    """The source's training images. The tensors are copies, and lie on the device that should do the work."""

    x: Tensor
    """[N, D] embeddings of unit length."""
    labels: Tensor
    """[N] from 0 to `classes` - 1."""
    domains: Tensor
    """[N] each image's source, numbered from 0."""
    classes: int
    anchors: Tensor | None
    """[classes, D] the embedding of each class's prompt, for a method with `uses_text`."""
    seed: int


@dataclass(frozen=True)
class Method:
    label: str
    fit: Callable[[TrainingData, Any], nn.Module]
    """Given the data and the settings, it gives a network from [B, D] embeddings to [B, classes] logits."""
    settings: type[Settings] = Settings
    tuning: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """For some settings, the values that it is tuned over as a baseline."""
    uses_text: bool = False


@dataclass(frozen=True)
class Batch:
    """What a loss term is given at each step of WIDIn's training, for B images."""

    x: Tensor
    """[B, D]"""
    labels: Tensor
    """[B]"""
    anchors: Tensor
    """[classes, D] t_c"""
    worded: Tensor
    """[B, D] t_x. It has a gradient in the projector's training."""
    invariant: Tensor | None = None
    """[B, D] x + F_D(x), in the head's training."""
    logits: Tensor | None = None
    """[B, classes] the classifier's, of `invariant`."""


class Normalize(nn.Module):
    """Scales each row to unit length."""

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=-1)


class Residual(nn.Module):
    """x + output(gelu(hidden(x)))."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.output.forward(F.gelu(self.hidden(x)))

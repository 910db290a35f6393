"""What one step of a training is given, and what it gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Batch:
    rows: Tensor
    """The whole batch, as positions in the training set."""
    share: slice
    """This worker's part of `rows`. It can be empty."""
    draws: Tensor
    """Random integers [len(rows), 2], the same on every worker."""
    pixels: Tensor | None = None
    """This worker's pictures, where the loop was given `decode`."""

    @property
    def mine(self) -> Tensor:
        return self.rows[self.share]

    def mean(self, per_row: Tensor) -> Tensor:
        """This worker's term of the mean over the whole batch."""
        return per_row.sum() / len(self.rows)


TrainStep = Callable[[Batch], Mapping[str, Tensor]]
"""It leaves gradients on the weights, and gives the values of the curves."""

"""How long a stage trains. A length in epochs suits one size of data, so by default it is counted in steps."""

import math
from typing import Annotated, ClassVar

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from widin.core.settings import AddedLater, Settings

Steps = Annotated[PositiveInt | None, AddedLater(None)]

PAPER_STEPS = 5640
"""Sixty epochs of all of CUB, in batches of 64."""
FEWEST_STEPS, FEWEST_EPOCHS = 300, 10


class Schedule(Settings):
    usual: ClassVar[tuple[int, int]] = 60, PAPER_STEPS
    """With neither `epochs` nor `steps`: this many epochs, but at most this many steps."""

    lr: PositiveFloat
    epochs: PositiveInt | None = None
    """An exact length, at a constant learning rate. It overrules `steps`."""
    steps: Steps = None
    """Rounded up to whole epochs, and to at least ten of them."""
    batch_size: PositiveInt = 64
    """Over all workers."""
    weight_decay: NonNegativeFloat = 0.01

    def batches(self, images: int) -> int:
        return math.ceil(images / self.batch_size)

    def epochs_for(self, images: int) -> int:
        epochs, most = self.usual
        steps = self.steps or min(most, max(FEWEST_STEPS, epochs * self.batches(images)))
        return self.epochs or max(FEWEST_EPOCHS, math.ceil(steps / self.batches(images)))


class LoopSettings(Schedule):
    workers: PositiveInt = 1
    """With 2 or more, the stage is a Ray Train job."""

"""The settings of alignment and of WIDIn's two steps."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from widin.core.settings import AddedLater, Settings
from widin.recipe.prompts import PAPER_PROMPT, Templates
from widin.recipe.schedule import PAPER_STEPS, LoopSettings, Steps

MOST_SHRINKING = 0.01
"""The share of a weight that one step's decay may take."""
ALIGNMENT_STEPS = 1080
"""Ninety epochs of all of CUB, in batches of 512."""
LEAST_A_WORKER = 32
"""With fewer images of a batch, a GPU would mostly wait for the others' gradients."""
DEFAULT_LR = {"none": 1e-3, "linear": 1e-3, "finetune": 1e-4}


class AlignSettings(LoopSettings):
    usual = 90, ALIGNMENT_STEPS

    mode: Literal["none", "linear", "finetune"] = "none"
    workers: PositiveInt | Literal["auto"] = 1  # type: ignore[assignment]
    """With 2 or more, the stage is a Ray Train job. `auto` fine-tunes on the GPUs that the cluster has."""
    lr: PositiveFloat | None = None  # type: ignore[assignment]
    """By default 1e-3 for `linear` and 1e-4 for `finetune`."""
    batch_size: PositiveInt = 512
    temperature: PositiveFloat = 0.07
    prompts: Templates = [PAPER_PROMPT]
    """Its own, so that searching prompt sets does not repeat the alignment."""
    micro_batch: PositiveInt | None = None
    """`finetune`: how many images a worker holds activations for at once. By default as many as fit."""
    batch_norm: Literal["frozen", "train"] = "frozen"
    """`finetune`: with `train`, the result depends on `workers` and `micro_batch`."""
    augment: bool = True
    """`finetune`: random resized crops and flips."""
    precision: Annotated[Literal["auto", "fp32", "bf16"] | None, AddedLater(None)] = None
    """`finetune`: of the training. By default that of `encoders`."""

    def workers_on(self, gpus: int) -> int:
        """Under `batch_norm: train` the number changes the result, so it must not depend on the cluster."""
        if self.workers != "auto":
            return self.workers
        spreads = self.mode == "finetune" and self.batch_norm == "frozen"
        return max(1, min(gpus, self.batch_size // LEAST_A_WORKER)) if spreads else 1

    def loop(self, images: int) -> LoopSettings:
        steps = None if self.epochs else self.epochs_for(images) * self.batches(images)
        shared = self.model_dump(include={"epochs", "batch_size", "weight_decay"})
        return LoopSettings(lr=self.lr or DEFAULT_LR[self.mode], steps=steps, **shared)


class HeadSettings(LoopSettings):
    lr: PositiveFloat = 1e-4
    steps: Steps = PAPER_STEPS
    hidden: PositiveInt | None = None
    """The disentangler's hidden width. By default the embedding's."""
    temperature: PositiveFloat = 0.07
    init: Literal["anchors", "random"] = "anchors"
    scale: NonNegativeFloat = 1.0
    """k in x_e = x + k (t_c - t_x). The paper has 1."""
    adapter: bool = False
    """A square linear layer before the classifier, as in the long-tail experiments."""
    standardise: Annotated[bool, AddedLater(False)] = True
    """The disentangler's input is centred and has unit variance. CLIP's embeddings lie so close together that
    without this it learns ten times as slowly."""
    disentangler_decay: Annotated[NonNegativeFloat | None, AddedLater(None)] = 20.0
    """Its own weight decay, for a thousand images. Without one it learns its targets by heart."""

    def decay_for(self, images: int) -> float:
        """More images need less of it, and a high learning rate must not wipe the weights out."""
        if self.disentangler_decay is None:
            return self.weight_decay
        return min(self.disentangler_decay * min(1, math.sqrt(1000 / images)), MOST_SHRINKING / self.lr)


class HeadLoss(Settings):
    feature: NonNegativeFloat = 2.0
    classification: NonNegativeFloat = 1.0
    feature_kind: Literal["mse", "direction"] = "mse"
    logit_adjustment: NonNegativeFloat = 0.0


class TermSettings(Settings):
    function: str
    """`file.py:NAME` or `package.module:NAME`."""
    stage: Literal["projector", "head"] = "head"
    weight: NonNegativeFloat = 1.0


class ProjectorSettings(LoopSettings):
    lr: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.0
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    hidden: PositiveInt | None = None
    """By default the embedding's width."""
    instance_temperature: PositiveFloat = 0.07
    class_temperature: PositiveFloat = 0.07
    precision: Literal["fp32", "bf16"] = "fp32"
    compile: bool = False
    """Runs the text tower through torch.compile."""

    def until(self, epoch: int) -> Self:
        """Its learning rate stays constant, so that a shorter run is the start of a longer one."""
        return self.model_copy(update={"epochs": epoch, "steps": None})


class WordLoss(Settings):
    instance_alignment: NonNegativeFloat = 1.0
    class_alignment: NonNegativeFloat = 1.0
    instance_kind: Literal["contrastive", "supervised", "none"] = "contrastive"


class LossSettings(HeadLoss, WordLoss):
    """The spec's `loss`. Each stage is given its own half, so that the other half is not in its id."""

    terms: dict[str, TermSettings] = {}
    """Users' own, by name."""

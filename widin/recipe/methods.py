"""The table of methods, with the settings of each. A method's code is the file of its name in `widin/methods`."""

from collections.abc import Collection
from importlib import metadata
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationInfo

from widin.core.errors import suggest
from widin.core.settings import AddedLater, Settings
from widin.recipe.schedule import LoopSettings, Schedule, Steps

ENTRY_POINTS = "widin.methods"
WITH_PROJECTOR: dict[str, Literal["disentangler", "classifier"]] = {
    "projector+classifier": "classifier",
    "projector+disentangler": "disentangler",
}


class WidinSettings(Settings):
    schedule: Literal[
        "separate", "projector+classifier", "projector+disentangler", "disentangler+classifier"
    ] = "separate"
    """Which two modules train together (Table 13)."""
    residual: Literal["worded", "image"] = "worded"
    """What is specific to the domain: t_x - t_c, or x - t_c, which needs no projector."""
    classify_from: Literal["invariant", "worded"] = "invariant"
    """`worded` compares t_x with the anchors (Table 6), and needs the text tower to predict."""

    @property
    def needs_words(self) -> bool:
        return self.residual == "worded" or self.classify_from == "worded"

    @property
    def joint_part(self) -> Literal["disentangler", "classifier"] | None:
        return WITH_PROJECTOR.get(self.schedule) if self.needs_words else None


class ProbeSettings(Settings):
    weight_decay: PositiveFloat = 1e-3
    """Half this, times the mean over classes of the weights' squared length, is added to the mean cross-entropy.

    With a sum over classes, a value that suits ten of them would flatten a thousand.
    """
    iterations: PositiveInt = 200
    """Of L-BFGS, at most."""


class SolvedSettings(Settings):
    ignore_mean: Annotated[bool, AddedLater(False)] = True
    """Gives no weight to how like the source's mean embedding an image is. Every image of a new domain is less so."""


class RidgeSettings(SolvedSettings):
    penalty: PositiveFloat = 0.3
    """Times the weights' squared length, it is added to the squared errors' sum."""


class LdaSettings(SolvedSettings):
    shrinkage: Annotated[float, Field(gt=0, le=1)] = 0.5
    """How far the covariance moves towards a multiple of the identity."""


class WiseSettings(Settings):
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The trained weights' share."""


class LadsSettings(LoopSettings):
    lr: PositiveFloat = 1e-3
    steps: Steps = 4800
    """The authors' 200 epochs of CUB."""
    batch_size: PositiveInt = 256
    weight_decay: NonNegativeFloat = 0.05
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The direction loss's share. The rest is class consistency."""
    temperature: PositiveFloat = 1.0


class TipSettings(Settings):
    shots: PositiveInt = 16
    alpha: NonNegativeFloat = 1.0
    """The vote's weight."""
    beta: NonNegativeFloat = 5.5
    """How sharply a vote falls with distance."""
    views: Annotated[int, Field(ge=0, le=64), AddedLater(0)] = 10
    """A key is the mean embedding of this many random crops. With 0 it is the whole image's."""


class KeySettings(LoopSettings):
    lr: PositiveFloat = 1e-3
    steps: Steps = 1260
    """The authors' 20 epochs of 16-shot ImageNet."""
    batch_size: PositiveInt = 256
    train_alpha: NonNegativeFloat = 1.17
    train_beta: NonNegativeFloat = 1.0
    """The keys are trained at these two. `alpha` and `beta` are chosen afterwards."""


class TrainedTipSettings(TipSettings, KeySettings):
    pass


class CalipSettings(Settings):
    sharpness: PositiveFloat = 2.0
    """Multiplies the cosines before each softmax."""
    text_weight: NonNegativeFloat = 1.0
    """Of the image's score against the texts as rebuilt from its patches."""
    image_weight: NonNegativeFloat = 0.1
    """Of the texts' score against the image as rebuilt from them."""


class AdapterSettings(Schedule):
    lr: PositiveFloat = 1e-3
    steps: Steps = 2000


class CoralSettings(AdapterSettings):
    weight: NonNegativeFloat = 1.0
    """Of the distance between the sources, beside cross-entropy."""


class GroupDroSettings(AdapterSettings):
    eta: NonNegativeFloat = 0.01
    """Each step multiplies a source's weight by the exponential of this times its loss."""


class DecoupledSettings(AdapterSettings):
    lr: PositiveFloat = 0.03
    weight_decay: NonNegativeFloat = 5e-4


class RebalancedSettings(DecoupledSettings):
    balanced_epochs: PositiveInt | None = None
    """Of the second step. By default it has `steps` of its own."""


class TauNormSettings(DecoupledSettings):
    tau: NonNegativeFloat = 1.0
    """At 0 nothing changes, and at 1 every class's weights are equally long."""


class ContrastSettings(AdapterSettings):
    positives: PositiveInt = 6
    """How many images of its class each image is pulled towards, however large the class."""
    temperature: PositiveFloat = 0.07
    target_weight: NonNegativeFloat = 0.2
    """Of the pull towards the class's target, which counts as one more positive."""


class TscSettings(ContrastSettings):
    balanced_epochs: PositiveInt | None = None
    """Of the classifier that follows."""


class VlLtrSettings(AdapterSettings):
    sentences: PositiveInt = 8
    """A class with more keeps those that best tell its images from the others'."""
    temperature: PositiveFloat = 0.07
    train_temperature: Annotated[bool, AddedLater(True)] = False
    widening: Annotated[PositiveInt, AddedLater(1)] = 4
    """The MLP's hidden width over its input's."""
    image_share: Annotated[float, Field(gt=0, lt=1), AddedLater(0.5)] = 0.2
    """Of the MLP's probabilities. The authors take 0.7 on iNaturalist."""


METHODS: dict[str, type[Settings] | None] = {
    "widin": WidinSettings,
    "zero_shot": None,
    "zero_shot_domains": None,
    "linear_probe": ProbeSettings,
    "cosine_probe": None,
    "class_means": None,
    "ridge": RidgeSettings,
    "lda": LdaSettings,
    "mlp": None,
    "wise": WiseSettings,
    "global_direction": None,
    "lads": LadsSettings,
    "tip_adapter": TipSettings,
    "tip_adapter_f": TrainedTipSettings,
    "supervised": None,
    "coral": CoralSettings,
    "group_dro": GroupDroSettings,
    "ncm": None,
    "crt": RebalancedSettings,
    "tau_norm": TauNormSettings,
    "lws": RebalancedSettings,
    "tsc": TscSettings,
    "vl_ltr": VlLtrSettings,
    "calip": CalipSettings,
}
"""A method's settings become the spec's section of its name."""


def entry_point_names() -> Collection[str]:
    return metadata.entry_points(group=ENTRY_POINTS).names


def _known(name: str, info: ValidationInfo) -> str:
    """The context of the validation holds the spec's plug-ins."""
    if name not in METHODS and name not in (info.context or {}):
        advice = suggest(name, [*METHODS, *entry_point_names()])
        if "." in name:
            advice = f"Name a method of your own as {name}:METHOD."
        raise ValueError(f"there is no method '{name}'. {advice}")
    return name


MethodName = Annotated[str, AfterValidator(_known)]

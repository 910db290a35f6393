"""The formats of `results.json`, `predictions.parquet` and `audit.json`. Accuracies are percentages."""

import re
from typing import Any, Final, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field, model_validator

from orchestrator.storage.records import Curves, Scalar, Stored

BEST, FINAL_MODEL = "best", "model-final"
MEAN_PRECISION: Final = "mean average precision"
NOTHING_LEARNT = "Nothing was learnt"
"""How the warning begins that comes before all else."""

PREDICTIONS = pa.schema(
    [
        ("method", pa.string()),  # a key of Results.methods
        ("seed", pa.int32()),  # the repeat: 0, 1, ...
        ("domain", pa.string()),
        ("position", pa.int32()),  # in Index.select(domain, "test")
        ("label", pa.int32()),  # into Results.classes
        ("predicted", pa.int32()),
    ]
)
"""Where images have several classes, the lists `present` and `logits` replace the last two."""
PATH = "path"
"""A further column from format 4 on, for users: each image's path from the data's root."""


_LEAK_NOTE = re.compile(
    r"Each source is split on its own|Images of the target '.*' whose .* is also in the source"
)
_LEAK = "some groups are in several domains, and each domain was split alone"


def saved_answers(predictions: pa.Table, domains: list[str]) -> pa.Table:
    """The saved model is the winner's first repeat."""
    is_saved = (pc.field("method") == BEST) & (pc.field("seed") == 0)
    return predictions.filter(is_saved & pc.field("domain").isin(domains))


def inflated(cause: str) -> str:
    return (
        f"This sweep's figures are inflated: {cause}. For splits that do not leak, run it under a new name."
    )


class Spread(BaseModel):
    """Over seeds. `std` is the sample standard deviation, and 0 for a single seed."""

    mean: float
    std: float


class MethodResult(BaseModel):
    """One row of the comparison."""

    label: str
    """What people are shown, such as `zero-shot`, `aligned` or `best (widin)`."""
    method: str
    baseline: bool = False
    """It is there to be compared with, and is neither the winner nor a row that the spec names."""
    settings: dict[str, Any] = {}
    """How the row differs from the spec: searched, tuned or given values by dotted path."""
    told_target: bool = False
    """The method was given the target domains' names."""
    seeds: int
    source: float | None
    """The mean over source domains."""
    source_std: float | None
    target: float | None
    """The mean over target domains."""
    target_std: float | None
    domains: dict[str, Spread]
    """Each target domain."""
    balanced: dict[str, Spread] = {}
    """For imbalanced data, `source` and `target` again with every class counting the same."""
    details: dict[str, dict[str, Spread]] = {}
    """Further tables, as title -> column -> value: top-k, class frequency, groups, probes."""
    by_object_size: list[tuple[float, int, float]] = []
    """(largest object size, images, accuracy)."""
    uncropped_images: int | None = None
    """With guided cropping, the test images for which no usable box was found."""

    def on(self, role: str) -> Spread | None:
        """The `source` or the `target` figure."""
        mean, std = (self.source, self.source_std) if role == "source" else (self.target, self.target_std)
        return None if mean is None else Spread(mean=mean, std=std or 0)


class SavedModel(BaseModel):
    source: float | None
    target: float | None
    domains: dict[str, float]
    precision: list[str] = []
    """Of each member's image tower. The model was scored in it, and predicts in it."""


class LeaderboardRow(BaseModel):
    """A candidate's best trials, or the mix. No figure here comes from a test image."""

    name: str
    encoder: str | None
    """None for the mix."""
    objective: float
    weight: float
    """0 for a candidate that was dropped."""
    megabytes: float
    images_a_second: float


class PricedModel(BaseModel):
    encoders: list[str]
    objective: float | None
    megabytes: float
    images_a_second: float


class Budget(BaseModel):
    """What a limit on the model's size or speed cost."""

    limits: str
    within: PricedModel
    without: PricedModel
    """The model that would have won."""


class SavedHead(BaseModel):
    trial: int
    kind: str
    """What people call it, such as `linear probe`."""
    blended: bool = False
    """Zero-shot scores have a share of its logits."""


class SavedEncoder(BaseModel):
    """A member of the saved model: an image encoder, and the heads that are averaged on it."""

    encoder: str
    fine_tuned: bool = False
    weight: float = 1
    heads: list[SavedHead]


class Training(BaseModel):
    """One run of a stage that trained a part of the saved model."""

    stage: str
    encoder: str
    heads: list[SavedHead]
    """Those that are built on it."""
    curves: Curves
    """By the name of the figure, such as `loss`."""


class Trust(BaseModel):
    """Of the saved model, on one domain's test images."""

    calibration_error: float
    """From 0 to 1. The other two are percentages."""
    sure: float
    sure_accuracy: float | None


class Spending(BaseModel):
    """On one kind of stage, over all of a sweep's starts. What was stored already costs nothing."""

    runs: int = 0
    seconds: float = 0
    """Their sum, although many may have run side by side."""
    gpu_hours: float = 0


class TrialSummary(BaseModel):
    number: int
    state: str
    params: dict[str, Scalar]
    objective: float | None


class Results(Stored):
    name: str
    selection: str
    """The name of the rule, as in `search.select`."""
    selection_note: str
    """The rule in a sentence. Under `oracle` it says that the targets guided the choice."""
    source: str
    """Its name, or that of all the sources together."""
    sources: list[str] = Field([], exclude_if=lambda sources: len(sources) < 2)
    targets: list[str]
    classes: list[str]
    counts: dict[str, dict[str, int]]
    training_images: list[int] = []
    """Of each class. Formats 1 to 3 lack it."""
    skipped_images: int
    notes: list[str]
    warnings: list[str] = []
    """What changes how the figures should be read. They are shown before the figures."""
    exact_copies: dict[str, int] = {}
    """By domain, the test images that are the same file as a training image."""
    majority_share: dict[str, float] = {}
    """For imbalanced data, the `source` and `target` accuracy of always answering the largest class."""
    balanced_images: dict[str, float] = {}
    """Likewise, how many images of an even set would pin an accuracy down as well as these pin the balanced one."""
    ranked_by: Literal["accuracy", "balanced accuracy", "mean average precision"] = "accuracy"
    best_trial: int
    """The best of those that the saved model is made of."""
    trials: list[TrialSummary]
    saved_model: SavedModel
    members: list[SavedEncoder] = []
    chosen: dict[str, Any] = {}
    """The winner's settings that differ from the spec's, by dotted path. The first release stored neither."""
    trust: dict[str, Trust] = {}
    leaderboard: list[LeaderboardRow] = []
    """Where the search had several candidates."""
    budget: Budget | None = Field(None, exclude_if=lambda budget: budget is None)
    final_model_images: int | None = None
    """How many images `model-final` was trained on, where there is one. It was not scored."""
    methods: dict[str, MethodResult]
    """`best` comes first."""
    published: dict[str, dict[str, float]] = {}
    """A paper's figures, never ours: row -> column -> value. A row is a key of `methods`, or the name of
    a method that is only quoted. A column is `source`, `target`, a domain or a column of `details`."""
    published_in: str | None = None
    """Where those figures stand, and for what set-up."""
    trainings: list[Training] = []
    curves: Curves = Field({}, exclude_if=lambda curves: not curves)
    """What formats 1 to 3 have in place of `trainings`: by `stage/name`, those of each stage's last run."""
    spent: dict[str, Spending] = {}
    """By stage."""
    importance: dict[str, float] = {}
    """Each searched key's share of what sets the best trials apart. Empty where too few trials differ."""

    @property
    def measure(self) -> str:
        """What `source`, `target` and `domains` hold."""
        return MEAN_PRECISION if self.ranked_by == MEAN_PRECISION else "accuracy"

    @property
    def role(self) -> str:
        """Which figure the methods are judged by."""
        return "target" if self.targets else "source"

    @model_validator(mode="after")
    def _mark_baselines(self) -> Self:
        """Format 1 did not say which they are, but a row that the spec names has its name as its label."""
        for key, row in self.methods.items():
            if "baseline" not in row.model_fields_set:
                row.baseline = key not in (BEST, row.label)
        return self

    @model_validator(mode="after")
    def _warn_of_a_leak(self) -> Self:
        """Formats 1 to 3 split each domain alone, and only noted the groups that were in several."""
        if any(map(_LEAK_NOTE.match, self.notes)) and inflated(_LEAK) not in self.warnings:
            self.warnings = [inflated(_LEAK), *self.warnings]
        return self

    @model_validator(mode="after")
    def _one_source_is_not_listed(self) -> Self:
        self.sources = self.sources or [self.source]
        return self


class AuditedTrial(BaseModel):
    number: int
    objective: float
    target: float


class Audit(Stored):
    trials: list[AuditedTrial]
    chosen: int
    spearman: float | None
    """None where objective or target does not vary."""
    regret: float

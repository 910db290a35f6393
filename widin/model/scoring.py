"""From a model and pictures to ranked classes. Sweeps and saved classifiers both predict through here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from widin.core.errors import Diverged
from widin.core.pictures import Pictures
from widin.core.stage import Context, Runner, Stage, Tensors, prefixed, under
from widin.cropping import Cropped, CroppingConfig, CropPlan, DetectorRef, detect, plan_crops, refine
from widin.cropping.questioned import Questioned
from widin.data import ImageSet
from widin.model.head import Head
from widin.model.kinds import ONE_CLASS, SEVERAL_CLASSES, Kind, kind_of
from widin.model.scores import Scores
from widin.model.towers import ImageTower, embed

RANKED = 10
ROWS_AT_ONCE = 1024
ByMember = Sequence[Sequence[Tensors]]
"""Each member's embeddings of each set."""


@dataclass(frozen=True)
class Member:
    """An image tower with its head. The head's logits already carry the member's weight."""

    tower: ImageTower
    head: Head


@dataclass(frozen=True)
class Vectors:
    """The embeddings inside a method, by name, each as a head on one member's tower."""

    member: int = 0
    heads: Mapping[str, Head] = field(default_factory=dict)


@dataclass(frozen=True)
class Model:
    """The sum of its members' logits."""

    members: Sequence[Member]
    names: Sequence[str]
    cropping: CroppingConfig = field(default_factory=CroppingConfig)
    detector: DetectorRef | None = None
    kind: Kind = ONE_CLASS
    vectors: Vectors = field(default_factory=Vectors)


@dataclass(frozen=True)
class EvalSet:
    """Pictures to classify. The labels reach the loss alone, never the model or a crop."""

    pictures: Pictures
    labels: Tensor | None = None
    """[N], or [N, C] flags where an image may have several classes."""

    @property
    def truth(self) -> Tensor:
        assert self.labels is not None
        return self.labels

    @classmethod
    def of(cls, images: ImageSet) -> "EvalSet":
        kind = ONE_CLASS if images.present is None else SEVERAL_CLASSES
        return cls(images.without_annotations(), kind.truth(images))


def score(
    runner: Runner,
    model: Model,
    eval_sets: Sequence[EvalSet],
    top: int | None = None,
    whole: ByMember | None = None,
) -> list[Scores]:
    """It ranks `top` classes, by default RANKED. `whole` saves embedding the pictures again."""
    pictures = [eval_set.pictures for eval_set in eval_sets]
    inputs: dict[str, Any] = {"labels": [eval_set.labels for eval_set in eval_sets]}
    top = top if model.kind.exclusive else len(model.names)
    inputs |= {"top": top} if top else {}
    whole = whole or embedded(runner, model, pictures)
    if not model.cropping.active:
        ranked = _ranked(runner, model, {"whole": whole}, **inputs)
        return [Scores(**under(str(at), ranked), crops=None) for at in range(len(eval_sets))]
    plans = _plan(runner, model, pictures, whole)
    cut = [Cropped(uncut, plan.boxes) for uncut, plan in zip(pictures, plans, strict=True)]
    embeddings = {"whole": whole, "crops": embedded(runner, model, cut)}
    ranked = _ranked(runner, model, embeddings, cropping=model.cropping, **inputs)
    return [Scores(**under(str(at), ranked), crops=plan) for at, plan in enumerate(plans)]


def embedded(runner: Runner, model: Model, pictures: Sequence[Pictures]) -> ByMember:
    return [embed(runner, member.tower, *([images] for images in pictures)) for member in model.members]


def _ranked(runner: Runner, model: Model, embeddings: Mapping[str, ByMember], **inputs: Any) -> Tensors:
    members = [
        {"head": member.head} | {kind: sets[at] for kind, sets in embeddings.items()}
        for at, member in enumerate(model.members)
    ]
    return runner.run(SCORE, **member_inputs(members), **inputs)


def member_inputs(members: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A stage's inputs. `others` is left out where there are none, so that a model of one member keeps its ids."""
    first, *others = members
    return {**first, "others": others} if others else {**first}


def detections(
    runner: Runner, detector: DetectorRef, queries: Sequence[str], pictures: Sequence[Pictures]
) -> list[Tensors]:
    return runner.run_each(
        DETECT, [{"pictures": images, "detector": detector, "queries": queries} for images in pictures]
    )


def _plan(runner: Runner, model: Model, pictures: Sequence[Pictures], whole: ByMember) -> list[CropPlan]:
    config = model.cropping
    if model.detector is None:
        return [plan_crops(config, images, None, None) for images in pictures]
    first = _ranked(runner, model, {"whole": whole}, labels=[None] * len(pictures), top=config.top_k)
    candidates, asked = [first[f"{at}/classes"] for at in range(len(pictures))], pictures
    if config.passes == "single":
        asked = [*map(Questioned, pictures, candidates)]
        # The detections then have a column for each candidate, and not for each class.
        candidates = [torch.arange(ranked.shape[1]).expand_as(ranked) for ranked in candidates]
    found = detections(runner, model.detector, config.queries(model.names), asked)
    return [plan_crops(config, *each) for each in zip(pictures, found, candidates, strict=True)]


def _detect(context: Context, pictures: Pictures, detector: DetectorRef, queries: Sequence[str]) -> Tensors:
    rivals = pictures.candidates if isinstance(pictures, Questioned) else None
    return detect(detector, pictures, queries, context.device, context.counter(len(pictures)), rivals)


@torch.no_grad()
def _score(
    context: Context,
    head: Head,
    whole: Sequence[Tensors],
    labels: Sequence[Tensor | None],
    crops: Sequence[Tensors] = (),
    cropping: CroppingConfig | None = None,
    top: int = RANKED,
    others: Sequence[Mapping[str, Any]] = (),
) -> Tensors:
    """`others` holds `head`, `whole` and `crops` for each further member."""
    members: list[Mapping[str, Any]] = [{"head": head, "whole": whole, "crops": crops}, *others]
    heads = [member["head"].to(context.device) for member in members]

    def logits_of(kind: str, at: int, start: int, each: int) -> Tensor:
        rows = slice(start * each, (start + ROWS_AT_ONCE) * each)
        terms: list[Tensor] = [
            member_head((member[kind][at]["x"][rows] * member[kind][at]["length"][rows]).to(context.device))
            for member_head, member in zip(heads, members, strict=True)
        ]
        return sum(terms[1:], terms[0])

    def rank(at: int, start: int) -> Tensors:
        logits = logits_of("whole", at, start, 1)
        if cropping:
            each = cropping.crops_per_image
            logits = refine(logits, logits_of("crops", at, start, each).unflatten(0, (-1, each)), cropping)
        if not logits.isfinite().all():
            raise Diverged("The model's scores are not finite. Try a lower learning rate.")
        values, classes = logits.sort(dim=1, descending=True, stable=True)
        ranks = {
            "classes": classes[:, :top].clone(),
            "logits": values[:, :top].clone(),
            "confidence": logits.softmax(1).amax(1),
        }
        if (truth := labels[at]) is not None:
            truth = truth[start : start + ROWS_AT_ONCE].to(context.device)
            ranks["loss"] = kind_of(truth).losses(logits, truth)
        return ranks

    output: dict[str, Tensor] = {}
    for at, embeddings in enumerate(whole):
        parts = [rank(at, start) for start in range(0, len(embeddings["x"]), ROWS_AT_ONCE)]
        output |= prefixed(str(at), {name: torch.cat([part[name] for part in parts]) for name in parts[0]})
    return output


DETECT = Stage("detect", 1, _detect, heavy=True, per_picture=True)
SCORE = Stage("score", 1, _score, brief=True)

"""What a method works with: the source's training data, in the space that the recipe asks for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from widin.core.pictures import Pictures
from widin.core.stage import Runner, Stage, Tensors, under
from widin.cropping import DetectorRef
from widin.data import ImageSet
from widin.encoders import EncoderRef, EncodersConfig, Towers
from widin.encoders.prompts import caption, fill, read_descriptions
from widin.fitting.sections import RestyleSettings, Sections
from widin.model.head import Head
from widin.model.layers import UNIT, Layer, unit
from widin.model.scoring import EvalSet
from widin.model.towers import ANCHORS, Precision, Tower, embed
from widin.restyle import Restyled
from widin.training.alignment import ALIGN, PROJECT
from widin.training.finetuning import FINETUNE
from widin.training.validation import HeldOut

ZERO_SHOT_SCALE = 100.0
MOST_IN_A_CAPTION = 8
"""Text towers read only some 64 tokens."""


@dataclass(frozen=True)
class Task:
    """All that training may know. Of the target domains it holds only the names."""

    train: ImageSet
    classes: Sequence[str]
    names: Sequence[str]
    sources: Sequence[str]
    targets: Sequence[str]
    towers: Mapping[EncodersConfig, Towers]
    detectors: Mapping[str, DetectorRef]
    precision: Precision
    """What `encoders.precision: auto` means on this hardware."""
    validation: EvalSet | None = None
    """For validation curves alone."""
    multi_label: bool = False

    def without(self, source: str) -> "Task":
        """The task in which one of the sources is the unseen target."""
        train = self.train.take([at for at, one in enumerate(self.train.domains or ()) if one != source])
        others = [one for one in self.sources if one != source]
        return replace(self, train=train, sources=others, targets=[source], validation=None)


@dataclass(frozen=True)
class Rungs:
    """Where a long training pauses to be validated."""

    validate: Callable[[int, Head], None] | None = None
    """Given the epoch and the head so far. Without one, the same stages run without validation."""


@dataclass(frozen=True)
class Lab:
    """Each property runs its stages when first needed, so a zero-shot method embeds no training image."""

    recipe: Sections
    task: Task
    runner: Runner
    uses_text: bool
    rungs: Rungs | None = None
    sharpness: float | None = None
    """Given one, the tower also gives the scores of attention between its patches and the class texts."""

    @property
    def towers(self) -> Towers:
        return self.task.towers[self.recipe.encoders]

    @property
    def text(self) -> EncoderRef:
        assert self.towers.text is not None, "recipes are checked against their towers"
        return self.towers.text

    @property
    def frozen_tower(self) -> Tower:
        return self._tower_in(self.recipe.encoders.precision)

    def _tower_in(self, precision: Precision | Literal["auto"]) -> Tower:
        return Tower(self.towers.image, self.task.precision if precision == "auto" else precision)

    @cached_property
    def tower(self) -> Tower:
        align, base = self.recipe.align, self.frozen_tower
        if self.sharpness is not None:
            return replace(base, attention=(unit(self.zero_shot_anchors()), self.sharpness))
        if align.mode != "finetune":
            return base
        tuned = self.runner.run(
            FINETUNE,
            workers=align.workers,
            tower=self._tower_in(align.precision) if align.precision else base,
            pictures=self.task.train,
            labels=torch.tensor(self.task.train.labels),
            anchors=self.anchors(align.prompts) if self.uses_text else None,
            classes=len(self.task.classes),
            settings=align.model_copy(update={"precision": None}),  # The tower carries it.
            batch_norm_layout=(align.workers, align.micro_batch) if align.batch_norm == "train" else None,
            joint=self.towers.joint,
            seed=self.recipe.seed,
        )
        return Tower(base.ref, base.precision, tuned)

    @property
    def training_pictures(self) -> list[Pictures]:
        return [self.task.train, *training_views(self.task.train, self.recipe.restyle)]

    @cached_property
    def embeddings(self) -> Tensors:
        return embed(self.runner, self.tower, self.training_pictures)[0]

    @cached_property
    def labels(self) -> Tensor:
        return torch.tensor(self.task.train.labels).repeat(1 + self.recipe.restyle.train_views)

    @cached_property
    def present(self) -> Tensor:
        """[N, C] which classes each training row has, in a multi-label task."""
        return torch.tensor(self.task.train.present).repeat(1 + self.recipe.restyle.train_views, 1)

    def captions(self, templates: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each row's set of classes as a number [N], and the embedding of each set's caption [S, D]."""
        sets, numbers = named_classes(self.present).unique(dim=0, return_inverse=True)
        names = [[self.task.names[at] for at in one.nonzero()[:, 0]] for one in sets]
        texts = self._embed_texts([caption(template, some) for template in templates for some in names])
        return numbers, unit(texts.view(len(templates), len(sets), -1).mean(0))

    @cached_property
    def domains(self) -> Tensor:
        """[N] each training row's position in the task's sources."""
        task, numbers = self.task, {name: at for at, name in enumerate(self.task.sources)}
        each = [numbers[one] for one in task.train.domains or [task.sources[0]] * len(task.train)]
        return torch.tensor(each).repeat(1 + self.recipe.restyle.train_views)

    @cached_property
    def features(self) -> Tensors:
        """`embeddings` in the text tower's space."""
        return self._aligned if self.recipe.align.mode == "linear" else self.project(self.embeddings)

    @cached_property
    def held_out(self) -> HeldOut | None:
        if (images := self.task.validation) is None or images.labels is None or self.task.multi_label:
            return None
        return self.project(embed(self.runner, self.tower, [images.pictures])[0]), images.labels

    def train_on_embeddings(self, stage: Stage, **inputs: Any) -> Tensors:
        """Runs a stage that takes `embeddings`, `labels`, `classes` and `seed`, besides `inputs`."""
        inputs |= {"embeddings": self.embeddings, "labels": self.labels, "classes": len(self.task.classes)}
        return self.runner.run(stage, seed=self.recipe.seed, **inputs)

    def project(self, embeddings: Tensors) -> Tensors:
        if self._projection is None:
            return embeddings
        return self.runner.run(PROJECT, features=embeddings, projection=self._projection)

    def head(self, *layers: Layer) -> Head:
        """A head whose layers work on features."""
        if self.sharpness is not None and self.tower.attention:
            width = self.tower.attention[0].shape[1]
            return Head.of(Layer("columns", options={"start": 0, "stop": width}), UNIT, *layers)
        if self._projection is None:
            return Head.of(UNIT, *layers)
        return Head.of(UNIT, Layer("linear", self._projection), UNIT, *layers)

    def anchors_by_prompt(self, templates: Sequence[str]) -> Tensor:
        """t_c for each template: [P, C, D]."""
        prompts = [fill(template, name) for template in templates for name in self.task.names]
        return self._embed_texts(prompts).view(len(templates), len(self.task.names), -1)

    def anchors(self, templates: Sequence[str] | None = None) -> Tensor:
        """t_c, aggregated over the templates: [C, D]."""
        return unit(self.anchors_by_prompt(templates or self.recipe.prompts.templates).mean(0))

    def zero_shot_anchors(self) -> Tensor:
        """[C, D]. With descriptions, a class's score is its mean similarity to them, so rows are shorter than 1."""
        if self.recipe.prompts.descriptions is None:
            return self.anchors(self.recipe.prompts.zero_shot)
        texts, counts = self.sentences()
        return torch.stack([one.mean(0) for one in texts.split(counts)])

    def sentences(self) -> tuple[Tensor, list[int]]:
        """The embeddings of each class's descriptions, or else of its prompts, class by class, and their numbers."""
        prompts = self.recipe.prompts
        if prompts.descriptions is None:
            by_class = self.anchors_by_prompt(prompts.templates).transpose(0, 1)
            return by_class.flatten(0, 1), [len(prompts.templates)] * len(by_class)
        phrases = read_descriptions(prompts.descriptions, self.task.classes, self.task.names)
        pairs = zip(self.task.names, phrases, strict=True)
        texts = [fill(prompts.description, name, phrase=phrase) for name, some in pairs for phrase in some]
        return self._embed_texts(texts), [*map(len, phrases)]

    def zero_shot(self, anchors: Tensor | None = None) -> Head:
        weight = self.zero_shot_anchors() if anchors is None else anchors
        return self.head(Layer("linear", {"weight": ZERO_SHOT_SCALE * weight}))

    def _embed_texts(self, prompts: Sequence[str]) -> Tensor:
        return self.runner.run(ANCHORS, text=self.text, prompts=prompts)["t"]

    @cached_property
    def _aligned(self) -> Tensors:
        align, features = self.recipe.align, self.embeddings
        labels, anchors = (
            self.captions(align.prompts)
            if self.task.multi_label
            else (self.labels, self.anchors(align.prompts))
        )
        return self.runner.run(
            ALIGN,
            workers=align.workers,
            features=features,
            labels=labels,
            anchors=anchors,
            loop=align.loop(len(labels)),
            temperature=align.temperature,
            joint=self.towers.joint,
            seed=self.recipe.seed,
        )

    @cached_property
    def _projection(self) -> Tensors | None:
        if self.recipe.align.mode == "none":
            return None
        return under("projection", self.tower.tuned or self._aligned)


def named_classes(present: Tensor) -> Tensor:
    """[N, C] the classes that each row's caption names: all of them, or else its rarest."""
    rarest_first = present.sum(0).argsort(stable=True)
    ranks = present[:, rarest_first].cumsum(1, dtype=torch.int16)[:, rarest_first.argsort()]
    return present & (ranks <= MOST_IN_A_CAPTION)


def training_views(train: ImageSet, settings: RestyleSettings) -> list[Pictures]:
    """Each view of an image takes the next style, from a first one that differs between images."""
    if not settings.train_views:
        return []
    families = settings.train_families
    firsts = (
        range(len(train)) if settings.assign == "position" else [int(one[:8], 16) for one in train.digests]
    )
    return [
        Restyled(train, [families[(first + view) % len(families)] for first in firsts], seed=view)
        for view in range(settings.train_views)
    ]

"""What a method works with: the source's training data, as nodes of a graph that nothing has computed yet."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from widin.core.graph import Node, Step, later
from widin.core.pictures import Chained, Pictures
from widin.core.stage import Stage, Tensors, under
from widin.cropping import DetectorRef
from widin.data import ImageSet
from widin.data.index import SCHEMA
from widin.encoders import EncoderRef, EncodersConfig, Towers
from widin.model.head import Head
from widin.model.kinds import ONE_CLASS, Kind
from widin.model.layers import UNIT, Layer, unit
from widin.model.scoring import EvalSet
from widin.model.towers import ANCHORS, EMBED, ImageTower, Tower
from widin.recipe.encoders import NativePrecision
from widin.recipe.prompts import caption, fill, read_descriptions
from widin.recipe.sections import Recipe, RestyleSettings
from widin.restyle import Restyled
from widin.training.alignment import ALIGN, PROJECT
from widin.training.finetuning import FINETUNE
from widin.training.validation import HeldOut

ZERO_SHOT_SCALE = 100.0
MOST_IN_A_CAPTION = 8
"""Text towers read only some 64 tokens."""
PROMPT_KEYS = ("prompts.sets", "prompts.use")
_DESCRIPTION_KEYS = ("prompts.descriptions", "prompts.description")
_LINEAR_KEYS = ("mode", "lr", "epochs", "steps", "batch_size", "weight_decay", "workers", "temperature")


@dataclass(frozen=True)
class Task:
    """All that training may know. Of the target domains it holds only the names.

    A task without data is enough to see which stages a recipe has, and what each reads.
    """

    train: ImageSet = field(default_factory=lambda: ImageSet(SCHEMA.empty_table(), Path()))
    classes: Sequence[str] = ()
    names: Sequence[str] = ()
    sources: Sequence[str] = ()
    targets: Sequence[str] = ()
    towers: Mapping[EncodersConfig, Towers] = field(default_factory=dict)
    detectors: Mapping[str, DetectorRef] = field(default_factory=dict)
    precision: NativePrecision = "fp32"
    """What `encoders.precision: auto` means on this hardware."""
    int8: Sequence[str] = ()
    """The fingerprints of the image towers for which `fast` means int8."""
    gpus: int = 0
    """What `align.workers: auto` may take."""
    validation: EvalSet | None = None
    """For validation curves alone."""
    kind: Kind = ONE_CLASS
    pauses: bool = False
    """Long trainings are cut into a chain of stages, between which a trial can be pruned."""

    def on(self, images: ImageSet) -> "Task":
        """With these to train on. They may hold the validation images, so it has no validation curves."""
        return replace(self, train=images, validation=None)

    def without(self, source: str) -> "Task":
        """The task in which one of the sources is the unseen target."""
        train = self.train.take(
            [at for at, domain in enumerate(self.train.domains or ()) if domain != source]
        )
        others = [domain for domain in self.sources if domain != source]
        return replace(self, train=train, sources=others, targets=[source], validation=None)


@dataclass(frozen=True)
class Lab:
    recipe: Recipe
    task: Task
    uses_text: bool
    own_tower: Callable[["Lab"], Node[ImageTower]] | None = None
    """A method's hook, in place of the recipe's tower."""

    def step(self, stage: Stage, reads: Iterable[str] = (), section: str = "", **inputs: Any) -> Step:
        """One of the method's own stages. The spec's `section` gives its number of workers."""
        workers = self.recipe.section(section).workers if section else 1
        return Step(inputs, ("method", *reads), stage, workers, section)

    def on_embeddings(self, stage: Stage, **inputs: Any) -> Step:
        """A stage that takes `labelled` and `seed` too, and reads the method's section."""
        return self.step(stage, [self.recipe.method], seed=self.recipe.seed, **inputs, **self.labelled)

    @property
    def labelled(self) -> dict[str, Any]:
        """The inputs of a stage that learns from the image tower's own embeddings."""
        return {"embeddings": self.embeddings, "labels": self.labels, "classes": len(self.task.classes)}

    @property
    def towers(self) -> Towers:
        return self.task.towers[self.recipe.encoders]

    @property
    def rows(self) -> int:
        """How many embeddings it trains on. A task without data counts as one."""
        return max(1, self.recipe.restyle.rows_for(len(self.task.train)))

    @cached_property
    def text(self) -> Node[EncoderRef | None]:
        return later(lambda: self.towers.text, reads=["encoders"])

    def frozen_tower(self) -> Tower:
        image, precision = self.towers.image, self.recipe.encoders.precision
        if (
            precision == "fast"
            and image.fingerprint in self.task.int8
            and self.recipe.align.mode != "finetune"
        ):
            return Tower(image, "int8")
        return Tower(image, self.task.precision if precision in ("auto", "fast") else precision)

    def _tower_to_tune(self) -> Tower:
        """Nothing trains in int8."""
        precision = self.recipe.align.precision or self.recipe.encoders.precision
        return Tower(self.towers.image, precision if precision in ("fp32", "bf16") else self.task.precision)

    @cached_property
    def tower(self) -> Node[ImageTower]:
        if self.own_tower:
            return self.own_tower(self)
        reads = "encoders", "align.mode"
        return later(lambda tuned: replace(self.frozen_tower(), tuned=tuned), self._tuned, reads=reads)

    @cached_property
    def training_pictures(self) -> Node[Pictures]:
        def pictures() -> Pictures:
            views = training_views(self.task.train, self.recipe.restyle)
            return Chained([self.task.train, *views]) if views else self.task.train

        return later(pictures, reads=self._view_keys)

    def embedded(self, pictures: Pictures | Node[Pictures]) -> Step:
        return Step({"pictures": pictures, "tower": self.tower}, (), EMBED)

    @cached_property
    def embeddings(self) -> Step:
        return self.embedded(self.training_pictures)

    @cached_property
    def labels(self) -> Node[Tensor]:
        """Each training row's truth, in the form of the task's kind."""
        return self._for_each_view(lambda: self.task.kind.truth(self.task.train))

    @cached_property
    def domains(self) -> Node[Tensor]:
        """[N] each training row's position in the task's sources."""
        train, numbers = self.task.train, {name: at for at, name in enumerate(self.task.sources)}
        return self._for_each_view(
            lambda: torch.tensor([*map(numbers.get, train.domains or ())] or [0] * len(train))
        )

    @cached_property
    def features(self) -> Node[Tensors]:
        """`embeddings` in the text tower's space."""
        return self._aligned if self.recipe.align.mode == "linear" else self.project(self.embeddings)

    @cached_property
    def held_out(self) -> Node[HeldOut] | None:
        if (images := self.task.validation) is None:
            return None
        return later(lambda features: (features, images.truth), self.project(self.embedded(images.pictures)))

    def project(self, embeddings: Node[Tensors]) -> Node[Tensors]:
        if self._projection is None:
            return embeddings
        return Step({"features": embeddings, "projection": self._projection}, (), PROJECT)

    def head(self, *layers: Layer | Node[Layer]) -> Node[Head]:
        """A head whose layers work on features."""
        if self._projection is None:
            return later(Head.of, UNIT, *layers)
        return later(Head.of, UNIT, later(partial(Layer, "linear"), self._projection), UNIT, *layers)

    def anchors_by_prompt(self, templates: Sequence[str], reads: Iterable[str]) -> Node[Tensor]:
        """t_c for each template: [P, C, D]."""
        names = self.task.names
        texts = self._embed_texts(
            later(lambda: [fill(form, name) for form in templates for name in names], reads=reads)
        )
        return later(lambda rows: rows.view(len(templates), len(names), -1), texts)

    def anchors(
        self, templates: Sequence[str] | None = None, reads: Iterable[str] = PROMPT_KEYS
    ) -> Node[Tensor]:
        """t_c, aggregated over the templates: [C, D]."""
        by_prompt = self.anchors_by_prompt(templates or self.recipe.prompts.templates, reads)
        return later(lambda anchors: unit(anchors.mean(0)), by_prompt)

    def zero_shot_anchors(self) -> Node[Tensor]:
        """[C, D]. With descriptions, a class's score is its mean similarity to them, so rows are shorter than 1."""
        if (prompts := self.recipe.prompts).descriptions:
            return later(
                lambda texts, counts: torch.stack([rows.mean(0) for rows in texts.split(counts)]),
                *self.sentences(),
            )
        reads = ["prompts.zero_shot", "prompts.descriptions", *(() if prompts.zero_shot else PROMPT_KEYS)]
        return self.anchors(prompts.zero_shot, reads)

    def sentences(self) -> tuple[Node[Tensor], Node[list[int]]]:
        """The embeddings of each class's descriptions, or else of its prompts, class by class, and their numbers."""
        prompts, names = self.recipe.prompts, self.task.names
        if prompts.descriptions is None:
            by_prompt = self.anchors_by_prompt(prompts.templates, [*PROMPT_KEYS, "prompts.descriptions"])
            by_class = later(lambda anchors: anchors.transpose(0, 1).flatten(0, 1), by_prompt)
            return by_class, later(lambda: [len(prompts.templates)] * len(names))

        def texts(phrases: Sequence[Sequence[str]]) -> list[str]:
            pairs = zip(names, phrases, strict=True)
            return [fill(prompts.description, name, phrase=phrase) for name, some in pairs for phrase in some]

        phrases = later(
            read_descriptions, prompts.descriptions, self.task.classes, names, reads=_DESCRIPTION_KEYS
        )
        return self._embed_texts(later(texts, phrases)), later(
            lambda by_class: [*map(len, by_class)], phrases
        )

    def captions(self, templates: Sequence[str], reads: Iterable[str]) -> tuple[Node[Tensor], Node[Tensor]]:
        """Each row's set of classes as a number [N], and the embedding of each set's caption [S, D]."""
        if self.task.kind.exclusive:
            return self.labels, self.anchors(templates, reads)

        def texts(sets: tuple[Tensor, Tensor]) -> list[str]:
            names = [[self.task.names[at] for at in flags.nonzero()[:, 0]] for flags in sets[0]]
            return [caption(template, some) for template in templates for some in names]

        sets = later(lambda present: named_classes(present).unique(dim=0, return_inverse=True), self.labels)
        by_template = self._embed_texts(later(texts, sets, reads=reads))
        captions = later(lambda rows: unit(rows.unflatten(0, (len(templates), -1)).mean(0)), by_template)
        return later(lambda found: found[1], sets), captions

    def zero_shot(self, anchors: Node[Tensor] | None = None) -> Node[Head]:
        return self.head(later(zero_shot_layer, anchors or self.zero_shot_anchors()))

    def _for_each_view(self, of_images: Callable[[], Tensor]) -> Node[Tensor]:
        def of_rows() -> Tensor:
            values, restyle = of_images(), self.recipe.restyle
            views = [values[viewed(self.task.train, restyle)]] if restyle.train_views else []
            return torch.cat([values, *views * restyle.train_views])

        return later(of_rows, reads=self._view_keys)

    @property
    def _view_keys(self) -> list[str]:
        further = ["restyle.train_families", "restyle.train_images", "restyle.assign"]
        return ["restyle.train_views", *further * bool(self.recipe.restyle.train_views)]

    def _embed_texts(self, prompts: Node[list[str]]) -> Node[Tensor]:
        return later(lambda output: output["t"], Step({"text": self.text, "prompts": prompts}, (), ANCHORS))

    @cached_property
    def _tuned(self) -> Step | None:
        if (align := self.recipe.align).mode != "finetune":
            return None
        workers, held_out = align.workers_on(self.task.gpus), self.task.validation
        inputs = {
            "tower": later(self._tower_to_tune, reads=["encoders"]),
            "pictures": self.task.train,
            "labels": later(self.task.kind.truth, self.task.train),
            "anchors": self.anchors(align.prompts, ["align.prompts"]) if self.uses_text else None,
            "classes": len(self.task.classes),
            "settings": align.model_copy(update={"precision": None}),  # The tower carries it.
            "batch_norm_layout": (workers, align.micro_batch) if align.batch_norm == "train" else None,
            "joint": later(lambda: self.towers.joint),
            "seed": self.recipe.seed,
            "validation": held_out and (held_out.pictures, held_out.truth),
        }
        return Step(inputs, ("align",), FINETUNE, workers, "align")

    @cached_property
    def _aligned(self) -> Step:
        align = self.recipe.align
        labels, anchors = self.captions(align.prompts, ["align.prompts"])
        inputs = {
            "features": self.embeddings,
            "labels": labels,
            "anchors": anchors,
            "loop": align.loop(self.rows),
            "temperature": align.temperature,
            "joint": later(lambda: self.towers.joint),
            "seed": self.recipe.seed,
        }
        reads = tuple(f"align.{name}" for name in _LINEAR_KEYS)
        return Step(inputs, reads, ALIGN, align.workers_on(self.task.gpus), "align")

    @cached_property
    def _projection(self) -> Node[Tensors] | None:
        if self.recipe.align.mode == "none":
            return None
        return later(partial(under, "projection"), self._tuned or self._aligned)


def zero_shot_layer(anchors: Tensor) -> Layer:
    return Layer("linear", {"weight": ZERO_SHOT_SCALE * anchors})


def named_classes(present: Tensor) -> Tensor:
    """[N, C] the classes that each row's caption names: all of them, or else its rarest."""
    rarest_first = present.sum(0).argsort(stable=True)
    ranks = present[:, rarest_first].cumsum(1, dtype=torch.int16)[:, rarest_first.argsort()]
    return present & (ranks <= MOST_IN_A_CAPTION)


def viewed(train: ImageSet, settings: RestyleSettings) -> list[int]:
    """The positions of the images that get views. By digest, so that overlapping sets share most of them."""
    return sorted(sorted(range(len(train)), key=train.digests.__getitem__)[: settings.train_images])


def training_views(train: ImageSet, settings: RestyleSettings) -> list[Pictures]:
    """Each view of an image takes the next style, from a first one that differs between images."""
    if not settings.train_views:
        return []
    train, families = train.take(viewed(train, settings)), settings.train_families
    firsts = (
        range(len(train))
        if settings.assign == "position"
        else [int(digest[:8], 16) for digest in train.digests]
    )
    return [
        Restyled(train, [families[(first + view) % len(families)] for first in firsts], seed=view)
        for view in range(settings.train_views)
    ]

"""A model is a list of (weight, recipe, trial). This joins the recipes' graphs into the graph of that model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from widin.core.errors import InputError
from widin.core.graph import Computation, Node, Step, later
from widin.core.stage import Runner
from widin.fitting.blending import spread_of
from widin.fitting.class_names import trust_in_names
from widin.fitting.lab import Lab, Task
from widin.methods import method_of
from widin.methods.checks import check_kind, check_recipe
from widin.model.head import Head
from widin.model.scoring import Member, Model, Vectors
from widin.model.towers import ImageTower
from widin.recipe.ensemble import Component, EnsembleSettings


@dataclass(frozen=True)
class Ensemble:
    settings: EnsembleSettings
    task: Task

    @property
    def components(self) -> list[Component]:
        return self.settings.components

    @cached_property
    def labs(self) -> list[Lab]:
        """A blended head uses text, so that a fine-tuned tower serves its zero-shot classifier too."""
        return [
            Lab(
                part.recipe,
                self.task,
                (method := method_of(part.recipe)).uses_text or bool(part.blend),
                method.tower,
            )
            for part in self.components
        ]

    @cached_property
    def heads(self) -> list[Node[Head]]:
        def head(lab: Lab) -> Node[Head]:
            describe = method_of(lab.recipe).describer(self.task.kind)
            assert describe, "recipes are checked against their task"
            return describe(lab, lab.recipe.section(lab.recipe.method))

        return [*map(head, self.labs)]

    @cached_property
    def weights(self) -> Node[list[float]]:
        """A zero-shot classifier that must earn its share hands the rest back to the head that it is blended with."""
        checked = [at for at, part in enumerate(self.components) if part.is_blended_in and part.checks_names]

        def weights(*trusts: float) -> list[float]:
            found = [part.weight for part in self.components]
            for at, trust in zip(checked, trusts, strict=True):
                found[at - 1 : at + 1] = found[at - 1] + (1 - trust) * found[at], trust * found[at]
            return found

        return later(weights, *(trust_in_names(self.labs[at], self.heads[at]) for at in checked))

    @cached_property
    def model(self) -> Node[Model]:
        return self._model_of(self.heads)

    @property
    def steps(self) -> list[Step]:
        return self.model.steps

    @property
    def embeds_training_images(self) -> bool:
        return any(lab.embeddings in self.model.upstream for lab in self.labs)

    def fit(self, runner: Runner) -> Model:
        return Computation(runner)(self.model)

    def with_vectors(self, runner: Runner) -> Model:
        """The fitted model, with the inner embeddings of the first head that has any, to be saved with it."""
        compute = Computation(runner)
        for member, positions in enumerate(self.by_member(runner)):
            for heads in filter(None, (inner_heads(self.labs[at]) for at in positions)):
                vectors = Vectors(member, {name: compute(head) for name, head in heads.items()})
                return replace(compute(self.model), vectors=vectors)
        return compute(self.model)

    def rungs(self) -> dict[int, Node[Model]]:
        """The model part of the way, by epoch. One of several trained heads has none."""
        if self.settings.members or self.settings.blend.average_with or not self.task.kind.exclusive:
            return {}
        heads = method_of(self.settings).rungs(self.labs[0], self.settings.section(self.settings.method))
        return {epoch: self._model_of([head, *self.heads[1:]]) for epoch, head in heads.items()}

    @cached_property
    def shown(self) -> Lab:
        """The first component whose method has embeddings of its own to show, or else the first."""
        return next((lab for lab in self.labs if inner_heads(lab)), self.labs[0])

    def representations(self, runner: Runner) -> dict[str, Head]:
        compute = Computation(runner)
        return {name: compute(head) for name, head in inner_heads(self.shown).items()}

    def by_member(self, runner: Runner) -> list[list[int]]:
        """For each member of the model, the positions of the components that it is made of."""
        compute = Computation(runner)
        return _by_tower(compute(self.weights), [compute(lab.tower) for lab in self.labs])

    def member_labs(self, runner: Runner) -> list[Lab]:
        """One for each member of the model, with that member's tower."""
        return [self.labs[first] for first, *_ in self.by_member(runner)]

    def check(self) -> None:
        """Raises InputError where a recipe cannot work with its encoders or its data."""
        check_kind(self.settings, self.task)
        for lab in self.labs:
            if lab.recipe.cropping != self.settings.cropping:
                raise InputError("A model's heads share their cropping.", "members")
            check_recipe(lab, mixed=len(self.labs) > 1)

    def _model_of(self, heads: Sequence[Node[Head]]) -> Node[Model]:
        parts = [
            later(_Part, lab.tower, head, spread_of(lab, head) if len(heads) > 1 else 1.0)
            for lab, head in zip(self.labs, heads, strict=True)
        ]
        cropping = (f"cropping.{key}" for key in self.settings.cropping.keys_in_use)
        reads = ("method", "candidate", "members", "blend", *cropping)
        return later(partial(_assemble, self.settings, self.task), self.weights, *parts, reads=reads)


@dataclass(frozen=True)
class _Part:
    tower: ImageTower
    head: Head
    spread: float


def inner_heads(lab: Lab) -> dict[str, Node[Head]]:
    """The embeddings inside the lab's method, by name."""
    if not lab.task.kind.exclusive:
        return {}
    return method_of(lab.recipe).representations(lab, lab.recipe.section(lab.recipe.method))


def _by_tower(weights: Sequence[float], towers: Sequence[ImageTower]) -> list[list[int]]:
    positions: dict[str, list[int]] = {}
    for at, (weight, tower) in enumerate(zip(weights, towers, strict=True)):
        if weight:
            positions.setdefault(tower.fingerprint, []).append(at)
    return list(positions.values())


def _assemble(settings: EnsembleSettings, task: Task, weights: Sequence[float], *parts: _Part) -> Model:
    """The heads' logits are brought to one spread, so that a weight means what it says."""
    common = sum(weight * part.spread for weight, part in zip(weights, parts, strict=True))
    members = [
        Member(
            parts[some[0]].tower,
            Head.sum([(weights[at] * common / parts[at].spread, parts[at].head) for at in some]),
        )
        for some in _by_tower(weights, [part.tower for part in parts])
    ]
    cropping = settings.cropping
    detector = task.detectors[cropping.detector] if cropping.guide == "detector" else None
    return Model(members, task.names, cropping, detector, task.kind)

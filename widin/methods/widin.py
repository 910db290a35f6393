"""WIDIn: word the images, then learn to remove what their wording has beyond their class's."""

from collections.abc import Iterator
from typing import Literal

from pydantic import TypeAdapter
from torch import Tensor

from widin.core.settings import Settings
from widin.core.stage import Tensors, under
from widin.encoders import EncoderRef
from widin.encoders.prompts import slot
from widin.fitting.lab import Lab
from widin.fitting.sections import Sections
from widin.methods import several_objects
from widin.methods.base import PROMPT_KEYS, Method, Step
from widin.model.head import Head
from widin.model.layers import Layer
from widin.training.heads import HEAD, Part, classifier_layer, disentangler_layer
from widin.training.projector import WORD, WordLoss

RUNG_FACTOR = 3
BOTH: tuple[Part, ...] = ("disentangler", "classifier")
WITH_PROJECTOR: dict[str, Part] = {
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
    def joint_part(self) -> Part | None:
        return WITH_PROJECTOR.get(self.schedule) if self.needs_words else None


def rung_epochs(epochs: int) -> Iterator[int]:
    epoch = 1
    while epoch < epochs:
        yield epoch
        epoch *= RUNG_FACTOR


def train_words(lab: Lab, settings: WidinSettings) -> Tensors:
    """The projector. With rungs it is a chain of stages, each going on from the last, so each t_x is kept."""
    recipe, part, words = lab.recipe, settings.joint_part, None

    def until(epoch: int) -> Tensors:
        return lab.runner.run(
            WORD,
            workers=recipe.projector.workers,
            features=lab.features,
            labels=lab.labels,
            anchors=_anchors(lab),
            text=lab.text,
            slots=[slot(template) for template in recipe.prompts.templates],
            misaligned=recipe.prompts.combine == "misaligned",
            settings=recipe.projector.until(epoch),
            loss=recipe.loss.word,
            alongside=part and (part, recipe.head, recipe.loss.head),
            start=words,
            seed=recipe.seed,
            validation=lab.held_out,
            **recipe.loss.terms_of("projector"),
        )

    epochs = recipe.projector.epochs_for(len(lab.labels))
    for epoch in rung_epochs(epochs) if lab.rungs else ():
        words = until(epoch)
        if lab.rungs and lab.rungs.validate:
            lab.rungs.validate(epoch, _head_on(words, lab, settings))
    return until(epochs)


def wording_layers(lab: Lab, words: Tensors) -> tuple[Layer, Layer]:
    """From features to t_x."""
    text = TypeAdapter(EncoderRef).dump_python(lab.text, mode="json")
    slots = [slot(template) for template in lab.recipe.prompts.templates]
    return Layer("mlp", under("projector", words)), Layer("wording", options={"text": text, "slots": slots})


def train_head(words: Tensors | None, lab: Lab, settings: WidinSettings) -> Tensors:
    """`disentangler/*` and `classifier/*`, wherever each was trained."""
    recipe = lab.recipe
    trained = lab.runner.run(
        HEAD,
        workers=recipe.head.workers,
        features=lab.features,
        words=words,
        labels=lab.labels,
        anchors=_anchors(lab),
        misaligned=recipe.prompts.combine == "misaligned",
        parts=tuple(part for part in BOTH if part != settings.joint_part),
        coupled=settings.schedule == "disentangler+classifier",
        settings=recipe.head,
        loss=recipe.loss.head,
        seed=recipe.seed,
        validation=lab.held_out,
        **recipe.loss.terms_of("head"),
    )
    return {**(words or {}), **trained}


def _anchors(lab: Lab) -> Tensor:
    prompts = lab.recipe.prompts
    return lab.anchors()[None] if prompts.combine == "aggregate" else lab.anchors_by_prompt(prompts.templates)


def _head_on(words: Tensors | None, lab: Lab, settings: WidinSettings) -> Head:
    if words is not None and settings.classify_from == "worded":
        temperature = lab.recipe.projector.class_temperature
        nearest = Layer("cosine", {"weight": lab.anchors()}, {"temperature": temperature})
        return lab.head(*wording_layers(lab, words), nearest)
    # x_e holds the label, so every score comes from x + F_D(x).
    trained = train_head(words, lab, settings)
    return lab.head(disentangler_layer(trained), classifier_layer(trained, lab.recipe.head))


def _fit(lab: Lab, settings: WidinSettings) -> Head:
    return _head_on(train_words(lab, settings) if settings.needs_words else None, lab, settings)


def _representations(lab: Lab, settings: WidinSettings) -> dict[str, Head]:
    words = train_words(lab, settings) if settings.needs_words else None
    kinds = {"image": lab.head()}
    if words is not None:
        kinds["worded"] = lab.head(*wording_layers(lab, words))
    if settings.classify_from == "invariant":
        kinds["invariant"] = lab.head(disentangler_layer(train_head(words, lab, settings)))
    return kinds


def _steps(recipe: Sections, settings: WidinSettings) -> list[Step]:
    shared = (*PROMPT_KEYS, "prompts.combine", "widin")
    head: tuple[str, ...] = ("head", "loss.feature_kind", "loss.logit_adjustment")
    own = {
        stage: tuple(f"loss.terms.{name}" for name, term in recipe.loss.terms.items() if term.stage == stage)
        for stage in ("projector", "head")
    }
    # AdamW cancels the scale of a module's only loss, so a weight matters only where two losses meet.
    if settings.schedule == "disentangler+classifier" or own["head"]:
        head += ("loss.feature", "loss.classification")
    elif settings.joint_part:
        head += ("loss.feature" if settings.joint_part == "disentangler" else "loss.classification",)
    word = (*shared, "projector", *(f"loss.{name}" for name in WordLoss.model_fields), *own["projector"])
    steps = []
    if settings.needs_words:
        steps.append(
            Step(
                "word",
                word + (head if settings.joint_part else ()),
                recipe.projector.workers,
                "projector",
                costly=True,
            )
        )
    if settings.classify_from == "invariant":
        steps.append(Step("head", shared + head + own["head"], recipe.head.workers, "head"))
    return steps


METHOD = Method(
    "WIDIn",
    fit=_fit,
    steps=_steps,
    settings=WidinSettings,
    representations=_representations,
    fit_multi_label=several_objects.fit,
)

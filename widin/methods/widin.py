"""WIDIn: word the images, then learn to remove what their wording has beyond their class's."""

from itertools import count, takewhile
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from widin.core.graph import Node, Step, later
from widin.core.stage import Tensors, under
from widin.encoders import EncoderRef
from widin.fitting.lab import PROMPT_KEYS, Lab
from widin.methods import several_objects
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.kinds import SEVERAL_CLASSES
from widin.model.layers import Layer
from widin.recipe.methods import WidinSettings
from widin.recipe.prompts import slot
from widin.recipe.training import HeadLoss, WordLoss
from widin.training.disentangling import (
    DISENTANGLE,
    Part,
    classifier_layer,
    disentangler_layer,
    with_mean_length,
)
from widin.training.projector import WORD

RUNG_FACTOR = 3
BOTH: tuple[Part, ...] = ("disentangler", "classifier")
HEAD_KEYS = ("head", "loss.feature_kind", "loss.logit_adjustment")
WEIGHT_OF = {"disentangler": "loss.feature", "classifier": "loss.classification"}


def projectors(lab: Lab, settings: WidinSettings) -> dict[int, Step]:
    """By epoch. Where the task pauses, it is a chain of stages, each going on from the last, so each t_x is kept."""
    recipe, part, last = lab.recipe, settings.joint_part, lab.recipe.projector.epochs_for(lab.rows)
    rungs = takewhile(
        lambda epoch: lab.task.pauses and epoch < last, (RUNG_FACTOR**power for power in count())
    )
    term_keys, shared = _shared(lab, "projector")
    reads = ["projector", *(f"loss.{name}" for name in WordLoss.model_fields), *term_keys]
    chain: dict[int, Step] = {}
    for epoch in (*rungs, last) if settings.needs_words else ():
        chain[epoch] = lab.step(
            WORD,
            [*reads, *((*HEAD_KEYS, WEIGHT_OF[part]) if part else ())],
            "projector",
            **shared,
            text=lab.text,
            slots=[slot(template) for template in recipe.prompts.templates],
            settings=recipe.projector.until(epoch),
            loss=recipe.loss.part(WordLoss),
            alongside=part and (part, recipe.head, recipe.loss.part(HeadLoss)),
            start=_last(chain),
        )
    return chain


def _last(chain: dict[int, Step]) -> Step | None:
    return next(reversed(chain.values()), None)


def _shared(lab: Lab, stage: str) -> tuple[list[str], dict[str, Any]]:
    """The keys and the inputs that both steps have, and those of the user's own terms in one of them."""
    recipe, prompts = lab.recipe, lab.recipe.prompts
    terms = {name: term for name, term in recipe.loss.terms.items() if term.stage == stage}
    own = {name: (recipe.loaded[term.function], term.weight) for name, term in terms.items() if term.weight}
    anchors: Node[Tensor] = (
        later(lambda aggregated: aggregated[None], lab.anchors())
        if prompts.combine == "aggregate"
        else lab.anchors_by_prompt(prompts.templates, PROMPT_KEYS)
    )
    inputs = {
        "features": lab.features,
        "labels": lab.labels,
        "anchors": anchors,
        "misaligned": prompts.combine == "misaligned",
        "seed": recipe.seed,
        "validation": lab.held_out,
    }
    reads = ["widin", "prompts.combine", *(f"loss.terms.{name}" for name in terms)]
    return reads, inputs | ({"own_terms": own} if own else {})


def _modules(words: Step | None, lab: Lab, settings: WidinSettings) -> Node[Tensors]:
    """`disentangler/*` and `classifier/*`, wherever each was trained."""
    term_keys, shared = _shared(lab, "head")
    coupled = settings.schedule == "disentangler+classifier"
    # AdamW cancels the scale of a module's only loss, so a weight matters only where two losses meet.
    losses_meet = coupled or any(key.startswith("loss.terms") for key in term_keys)
    trained = lab.step(
        DISENTANGLE,
        [*HEAD_KEYS, *term_keys, *(WEIGHT_OF.values() if losses_meet else ())],
        "head",
        **shared,
        words=words,
        parts=tuple(part for part in BOTH if part != settings.joint_part),
        coupled=coupled,
        settings=lab.recipe.head,
        loss=lab.recipe.loss.part(HeadLoss),
    )
    both: Node[Tensors] = later(lambda earlier, output: {**(earlier or {}), **output}, words, trained)
    # Where the classifier learns from F_D(x) too, its loss sets that length.
    if lab.recipe.loss.feature_kind == "mse" or coupled:
        return both
    return later(with_mean_length, both, lab.features, lab.labels, shared["anchors"], lab.recipe.head.scale)


def _wording(lab: Lab, words: Step) -> tuple[Node[Layer], Node[Layer]]:
    """From features to t_x."""

    def through(text: EncoderRef) -> Layer:
        slots = [slot(template) for template in lab.recipe.prompts.templates]
        return Layer(
            "wording",
            options={"text": TypeAdapter(EncoderRef).dump_python(text, mode="json"), "slots": slots},
        )

    return later(lambda output: Layer("mlp", under("projector", output)), words), later(through, lab.text)


def _head_on(words: Step | None, lab: Lab, settings: WidinSettings) -> Node[Head]:
    if words is not None and settings.classify_from == "worded":
        options = {"temperature": lab.recipe.projector.class_temperature}
        nearest = later(lambda anchors: Layer("cosine", {"weight": anchors}, options), lab.anchors())
        return lab.head(*_wording(lab, words), nearest)
    # x_e holds the label, so every score comes from x + F_D(x).
    trained = _modules(words, lab, settings)
    return lab.head(later(disentangler_layer, trained), later(classifier_layer, trained, lab.recipe.head))


def _describe(lab: Lab, settings: WidinSettings) -> Node[Head]:
    return _head_on(_last(projectors(lab, settings)), lab, settings)


def _rungs(lab: Lab, settings: WidinSettings) -> dict[int, Node[Head]]:
    return {
        epoch: _head_on(words, lab, settings) for epoch, words in [*projectors(lab, settings).items()][:-1]
    }


def _representations(lab: Lab, settings: WidinSettings) -> dict[str, Node[Head]]:
    words, found = _last(projectors(lab, settings)), {"image": lab.head()}
    if words is not None:
        found["worded"] = lab.head(*_wording(lab, words))
    if settings.classify_from == "invariant":
        found["invariant"] = lab.head(later(disentangler_layer, _modules(words, lab, settings)))
    return found


METHOD = Method(
    "WIDIn",
    _describe,
    other_kinds={SEVERAL_CLASSES: several_objects.describe},
    rungs=_rungs,
    representations=_representations,
)

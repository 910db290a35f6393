"""WIDIn's classifier alone, on plain features: the long-tail tables' baseline. Other baselines build on it."""

from torch import Tensor

from widin.core.stage import Tensors
from widin.fitting.lab import Lab
from widin.fitting.sections import Sections
from widin.methods.base import PROMPT_KEYS, Method, Step
from widin.model.head import Head
from widin.training.heads import CLASSIFIER, Part, classifier_layer

TUNING = {"head.lr": (1e-4, 3e-5, 1e-3)}  # The default comes first, and so wins a tie.
OF_THE_DISENTANGLER = ("hidden", "standardise", "disentangler_decay")


def train_classifier(lab: Lab, features: Tensors, labels: Tensor, *also: Part) -> Tensors:
    return lab.runner.run(
        CLASSIFIER,
        workers=lab.recipe.head.workers,
        features=features,
        labels=labels,
        anchors=lab.anchors(),
        parts=(*also, "classifier"),
        settings=lab.recipe.head,
        logit_adjustment=lab.recipe.loss.logit_adjustment,
        seed=lab.recipe.seed,
        validation=lab.held_out,
    )


def classifier_step(recipe: Sections, *keys: str) -> Step:
    head = (
        f"head.{name}"
        for name in type(recipe.head).model_fields
        if name not in ("scale", *OF_THE_DISENTANGLER)
    )
    return Step(
        "classifier", (*head, *PROMPT_KEYS, "loss.logit_adjustment", *keys), recipe.head.workers, "head"
    )


def _fit(lab: Lab, _: None) -> Head:
    return lab.head(classifier_layer(train_classifier(lab, lab.features, lab.labels), lab.recipe.head))


METHOD = Method(
    "cosine classifier", fit=_fit, steps=lambda recipe, _: [classifier_step(recipe)], tuning=TUNING
)

"""WIDIn's classifier alone, on plain features: the long-tail tables' baseline. Other baselines build on it."""

from torch import Tensor

from widin.core.graph import Node, Step, later
from widin.core.stage import Tensors
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.recipe.training import HeadSettings
from widin.training.disentangling import CLASSIFIER, Part, classifier_layer

TUNING = {"head.lr": (1e-4, 3e-5, 1e-3)}  # The default comes first, and so wins a tie.
OF_THE_DISENTANGLER = ("hidden", "standardise", "disentangler_decay")


def train_classifier(lab: Lab, features: Node[Tensors], labels: Node[Tensor], *also: Part) -> Step:
    unread = ("scale", *(() if also else OF_THE_DISENTANGLER))
    return lab.step(
        CLASSIFIER,
        [
            "loss.logit_adjustment",
            *(f"head.{name}" for name in HeadSettings.model_fields if name not in unread),
        ],
        "head",
        features=features,
        labels=labels,
        anchors=lab.anchors(),
        parts=(*also, "classifier"),
        settings=lab.recipe.head,
        logit_adjustment=lab.recipe.loss.logit_adjustment,
        seed=lab.recipe.seed,
        validation=lab.held_out,
    )


def _describe(lab: Lab, _: None) -> Node[Head]:
    return lab.head(later(classifier_layer, train_classifier(lab, lab.features, lab.labels), lab.recipe.head))


METHOD = Method("cosine classifier", _describe, TUNING)

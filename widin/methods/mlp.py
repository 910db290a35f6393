"""WIDIn's disentangler and classifier under cross-entropy alone (D.2)."""

from widin.core.graph import Node, later
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.methods.cosine_probe import train_classifier
from widin.model.head import Head
from widin.training.disentangling import classifier_layer, disentangler_layer


def _describe(lab: Lab, _: None) -> Node[Head]:
    trained = train_classifier(lab, lab.features, lab.labels, "disentangler")
    return lab.head(later(disentangler_layer, trained), later(classifier_layer, trained, lab.recipe.head))


METHOD = Method(
    "MLP classifier",
    _describe,
    {"head.lr": (1e-4, 3e-5), "head.disentangler_decay": (20.0, 0.01), "head.standardise": (True, False)},
)
